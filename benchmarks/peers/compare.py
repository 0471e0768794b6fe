"""Runs Dunlin and its peers in turn, and prints a Markdown table.

Each cell gives the median of the rounds, then the least and the most. Ratios compare medians.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

sys.path.append(str(Path(__file__).parents[1]))

from spread import spread

ROUNDS = 5
PEERS = ["hyperqueue", "ray", "dask", "celery"]
# These use one machine and store nothing, so they are shown but are not rivals.
LOCAL_POOLS = ["pool", "loky"]

Run = dict[str, Any]


class Trial(NamedTuple):
    """The drivers that take part, and their command line."""

    drivers: list[str]
    arguments: list[str]


TRIALS = {
    "graph": Trial(["dunlin_graph"], ["spawn", "--tasks=3000"]),
    "spawn": Trial(["floor", "dunlin", *PEERS, *LOCAL_POOLS], ["spawn", "--tasks=3000"]),
    "call": Trial(["dunlin", "dunlin_submit", *PEERS[1:], *LOCAL_POOLS], ["call", "--tasks=30000"]),
    "million": Trial(["dunlin", "dunlin_submit"], ["call", "--tasks=1000000"]),
    "chunks": Trial(["dunlin", "ray", *LOCAL_POOLS], ["call", "--tasks=1000000", "--chunk=256"]),
    "latency": Trial(["dunlin", *PEERS, *LOCAL_POOLS], ["latency"]),
    "mix": Trial(["dunlin", *PEERS], ["mix"]),
}


class Figure(NamedTuple):
    """One row of the table. `ours` is the trial and the driver of Dunlin's column, if unusual."""

    title: str
    trial: str
    read: Callable[[Run], float]
    higher_is_better: bool = False
    ours: tuple[str, str] | None = None


def rate(title: str, trial: str, ours: tuple[str, str] | None = None) -> Figure:
    return Figure(title, trial, lambda run: run["per_second"], True, ours)


FIGURES = [
    rate("Processes a second, of 3,000", "spawn"),
    rate("The same, with Dunlin's as a graph", "spawn", ("graph", "dunlin_graph")),
    rate("Calls a second, of 30,000, by `map`", "call"),
    rate("The same, with Dunlin by `submit`", "call", ("call", "dunlin_submit")),
    rate("Calls a second, of a million, in chunks of 256", "chunks"),
    rate("The same, with Dunlin in no chunks", "chunks", ("million", "dunlin")),
    rate("The same, with Dunlin by `submit`", "chunks", ("million", "dunlin_submit")),
    Figure("A call, p50 ms", "latency", lambda run: run["call_p50_ms"]),
    Figure("A call, p99 ms", "latency", lambda run: run["call_p99_ms"]),
    Figure("A lone process, p50 ms", "latency", lambda run: run["lone_spawn_p50_ms"]),
    Figure("A lone process, p99 ms", "latency", lambda run: run["lone_spawn_p99_ms"]),
    Figure("Mix, p50 delay, ms", "mix", lambda run: run["delay_p50_ms"]),
    Figure("Mix, p99 over ideal, ms", "mix", lambda run: run["delay_p99_ms"] - run["ideal_p99_ms"]),
    Figure("A node with its workers, MiB", "spawn", lambda run: run["idle"]["node_rss_mib"]),
    Figure("Start to first result, s", "spawn", lambda run: run["startup_seconds"]),
]


def measure(peer: str, arguments: list[str]) -> Run:
    """Runs one peer once. The result is empty if the peer failed."""
    command = [str(Path(__file__).with_name("run")), peer, *arguments]
    settings = os.environ | {"PYTHON": sys.executable, "LIMIT": "240"}
    ran = subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, check=False)
    print(ran.stdout.strip() or f"{peer} failed at {arguments}", file=sys.stderr)
    return json.loads(ran.stdout.splitlines()[-1]) if ran.returncode == 0 else {}


def readings(runs: list[Run], read: Callable[[Run], float]) -> list[float]:
    """Reads one figure from every run. The list is empty if any run lacks that figure."""
    try:
        return [float(read(run)) for run in runs]
    except (KeyError, TypeError):
        return []


def show(runs: dict[tuple[str, str], list[Run]]) -> None:
    print("| | Dunlin | HyperQueue | Ray | Dask | Celery | Times better than the best", end="")
    print(" | `ProcessPoolExecutor` | loky |")
    print("|---" * 9 + "|")
    for figure in FIGURES:
        own = readings(runs[figure.ours or (figure.trial, "dunlin")], figure.read)
        others = [readings(runs[figure.trial, peer], figure.read) for peer in PEERS]
        pools = [readings(runs[figure.trial, pool], figure.read) for pool in LOCAL_POOLS]
        medians = [median(values) for values in others if values]
        if not own or not medians:
            continue
        if figure.higher_is_better:
            ratio = median(own) / max(medians)
        else:
            ratio = min(medians) / max(median(own), 0.01)
        cells = [spread(values) if values else "" for values in [own, *others, *pools]]
        cells.insert(1 + len(others), f"{ratio:.1f}")
        print(f"| {figure.title} | {' | '.join(cells)} |")

    floor = readings(runs["spawn", "floor"], lambda run: run["posix_spawn"]["per_second"])
    own = readings(runs["spawn", "dunlin"], lambda run: run["per_second"])
    if floor and own:
        print(f"\nA bare posix_spawn loop starts {spread(floor)} processes a second.")
        print(f"Dunlin reaches {median(own) / median(floor):.0%} of that.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"of {', '.join(TRIALS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    runs: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for name in arguments.trials or TRIALS:
        trial = TRIALS[name]
        for seed in range(1, 1 + arguments.rounds):
            for driver in trial.drivers:
                runs[name, driver].append(measure(driver, [*trial.arguments, f"--seed={seed}"]))
    show(runs)


if __name__ == "__main__":
    main()
