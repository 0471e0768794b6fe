"""Measures how live clusters of uneven nodes learn with no operator, and prints Markdown.

Each case runs calls that arrive at random on 8 agents of 4 CPUs, with the default settings.
"""

import argparse
import fcntl
import math
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import quantiles

import dunlin
import psutil
from live import command, rows
from spread import ROUNDS, spread

SLOW = ("node-1", "node-5")
SLOW_LATER = ("node-2", "node-7")
CGROUPS = Path("/sys/fs/cgroup")


def node() -> str:
    return os.environ["DUNLIN_NODE"]


def sleep_on(slow_nodes: tuple[str, ...]) -> str:
    time.sleep(0.4 if node() in slow_nodes else 0.1)
    return node()


def compute() -> str:
    end = time.process_time() + 0.02
    while time.process_time() < end:
        pass
    return node()


def hold_lock(folder: Path) -> str:
    with open(folder / node(), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        time.sleep(0.1)
    return node()


def rebuild_index(folder: Path) -> str:
    with open(folder / node(), "w") as lock, tempfile.TemporaryFile(dir=folder) as index:
        fcntl.flock(lock, fcntl.LOCK_SH)
        index.write(bytes(16 << 20))
        time.sleep(0.5)
    return node()


def look_up(folder: Path) -> str:
    """Takes four times as long if an index is being rebuilt on its node when it starts."""
    with open(folder / node(), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            seconds = 0.1
        except BlockingIOError:
            seconds = 0.4
    time.sleep(seconds)
    return node()


@dataclass
class Calls:
    """For each call: when it was made, how many milliseconds it took, and where it ran."""

    made: list[tuple[float, float, str]] = field(default_factory=list)

    def between(self, start: float, end: float) -> "Calls":
        return Calls([call for call in self.made if start <= call[0] < end])

    def percentile(self, rank: int) -> float:
        return quantiles([taken for _, taken, _ in self.made], n=100)[rank - 1]

    def percent_over(self, milliseconds: float) -> float:
        return 100 * sum(taken > milliseconds for _, taken, _ in self.made) / len(self.made)

    def percent_on(self, nodes: tuple[str, ...]) -> float:
        return 100 * sum(ran_on in nodes for _, _, ran_on in self.made) / len(self.made)


def drive(rate: float, seconds: float, submit: Callable[[float], Future[str]]) -> Calls:
    """Calls `submit`, with the seconds since the start, at random times."""
    calls, futures = Calls(), []
    began, due = time.perf_counter(), 0.0

    def record(due: float, future: Future[str]) -> None:
        calls.made.append((due, 1000 * (time.perf_counter() - began - due), future.result()))

    while (due := due + random.expovariate(rate)) < seconds:
        time.sleep(max(0.0, began + due - time.perf_counter()))
        futures.append(submit(due))
        futures[-1].add_done_callback(partial(record, due))
    wait(futures)
    return calls


@contextmanager
def started(policy: str) -> Iterator[tuple[dunlin.LocalCluster, dunlin.Client, Path]]:
    """A cluster whose workers have started, and a scratch folder on disk."""
    with dunlin.LocalCluster(agents=8, cpus=4) as cluster:
        command(cluster, "policy", "set", policy)
        client = cluster.client()
        list(client.map(time.sleep, [2] * 32))
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            yield cluster, client, Path(folder)


def slow_nodes(policy: str) -> dict[str, Calls]:
    with started(policy) as (_, client, _):
        calls = drive(100, 50, lambda at: client.submit(sleep_on, SLOW if at < 30 else SLOW_LATER))
    # The slow nodes of the second part are renamed, so that all rows count the same names.
    renamed = dict(zip(SLOW + SLOW_LATER, SLOW_LATER + SLOW, strict=True))
    later = [(at, taken, renamed.get(on, on)) for at, taken, on in calls.between(35, 40).made]
    return {
        "Two slow nodes, from 10 to 20 s": calls.between(10, 20),
        "From 5 to 10 s after the slowness moves": Calls(later),
    }


def quarter_of_a_cpu(name: str) -> Path:
    """Makes a control group, of either version, that has 2.5 ms of CPU time in each 10 ms."""
    if (CGROUPS / "cpu").exists():
        group = CGROUPS / "cpu" / name
        settings = {"cpu.cfs_period_us": "10000", "cpu.cfs_quota_us": "2500"}
    else:
        group, settings = CGROUPS / name, {"cpu.max": "2500 10000"}
    group.mkdir()
    for setting, value in settings.items():
        (group / setting).write_text(value)
    return group


def quota(policy: str) -> dict[str, Calls]:
    with ExitStack() as cleanup, started(policy) as (cluster, client, _):
        for slow in (row for row in rows(cluster, "nodes") if row["name"] in SLOW):
            group = quarter_of_a_cpu(f"dunlin-quota-{slow['pid']}")
            cleanup.callback(group.rmdir)
            for process in psutil.Process(slow["pid"]).children(recursive=True):
                (group / "cgroup.procs").write_text(str(process.pid))
        calls = drive(25, 40, lambda _: client.submit(compute))
    return {"A CPU quota on two nodes, from 20 to 40 s": calls.between(20, math.inf)}


def contention(policy: str) -> dict[str, Calls]:
    with started(policy) as (_, client, folder):
        calls = drive(30, 40, lambda _: client.submit(hold_lock, folder))
    return {"One lock on each node, from 20 to 40 s": calls.between(20, math.inf)}


def compare(case: Callable[[str], dict[str, Calls]], rounds: int) -> None:
    print(
        "| Case | Policy | Percent on the slow nodes | p90, ms | p99, ms |\n|---|---|---|---|---|"
    )
    for policy in ("heuristic", "learned"):
        runs = [case(policy) for _ in range(rounds)]
        for title in runs[0]:
            parts = [run[title] for run in runs]
            share = "" if case is contention else spread(it.percent_on(SLOW) for it in parts)
            p90, p99 = (spread(it.percentile(rank) for it in parts) for rank in (90, 99))
            print(f"| {title} | `{policy}` | {share} | {p90} | {p99} |", flush=True)


def quirk(rebuilds_per_look_up: float, rounds: int) -> None:
    """One kind of task slows another, which the built-in model has never seen."""

    def once(is_pinned: bool) -> tuple[Calls, int]:
        with started("learned") as (cluster, client, folder):
            if is_pinned:
                command(cluster, "model", "pin")

            def submit(_: float) -> Future[str]:
                if random.random() < rebuilds_per_look_up:
                    client.submit(rebuild_index, folder).add_done_callback(Future.result)
                return client.submit(look_up, folder)

            seconds = 40 if is_pinned else 120
            calls = drive(100, seconds, submit).between(seconds - 30, seconds)
            states = [model["state"] for model in rows(cluster, "model", "list")]
            return calls, states.count("retired")

    print("| Model | Promotions | Percent slowed | p99, ms |\n|---|---|---|---|")
    for title, is_pinned in [("Built-in, pinned", True), ("Left to retrain", False)]:
        runs = [once(is_pinned) for _ in range(rounds)]
        slowed = spread(calls.percent_over(400) for calls, _ in runs)
        p99 = spread(calls.percentile(99) for calls, _ in runs)
        print(f"| {title} | {spread(count for _, count in runs)} | {slowed} | {p99} |", flush=True)


CASES: dict[str, Callable[[int], None]] = {
    "slow": partial(compare, slow_nodes),
    "quota": partial(compare, quota),
    "contention": partial(compare, contention),
    "quirk": partial(quirk, 0.02),
    "frequent-quirk": partial(quirk, 0.04),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    for name in options.cases or CASES:
        print(f"\n### {name}\n")
        CASES[name](options.rounds)
