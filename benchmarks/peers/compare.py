"""Runs Dunlin and its peers in turn, and prints medians and ratios as Markdown."""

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

PEERS = ["hyperqueue", "ray", "dask", "celery"]
WORKLOADS = {
    "spawn": (["floor", "dunlin", *PEERS], ["--tasks=3000"]),
    "call": (["dunlin", "dunlin_submit", *PEERS[1:]], ["--tasks=30000"]),
    "latency": (["dunlin", *PEERS], []),
    "mix": (["dunlin", *PEERS], []),
}

Run = dict[str, Any]


class Figure(NamedTuple):
    title: str
    workload: str
    read: Callable[[Run], float]
    higher_is_better: bool = False
    ours: str = "dunlin"


FIGURES = [
    Figure("Processes a second", "spawn", lambda run: run["per_second"], True),
    Figure("Calls a second, by `map`", "call", lambda run: run["per_second"], True),
    Figure("The same, by `submit`", "call", lambda run: run["per_second"], True, "dunlin_submit"),
    Figure("A call, p50 ms", "latency", lambda run: run["call_p50_ms"]),
    Figure("A call, p99 ms", "latency", lambda run: run["call_p99_ms"]),
    Figure("A lone process, p50 ms", "latency", lambda run: run["lone_spawn_p50_ms"]),
    Figure("A lone process, p99 ms", "latency", lambda run: run["lone_spawn_p99_ms"]),
    Figure("Mix, p50 delay, ms", "mix", lambda run: run["delay_p50_ms"]),
    Figure("Mix, p99 over ideal, ms", "mix", lambda run: run["delay_p99_ms"] - run["ideal_p99_ms"]),
    Figure("A node with its workers, MiB", "spawn", lambda run: run["idle"]["node_rss_mib"]),
    Figure("Start to first result, s", "spawn", lambda run: run["startup_seconds"]),
]


def measure(peer: str, workload: str, options: list[str]) -> Run:
    """Empty if the peer failed, which leaves its cells blank."""
    command = [str(Path(__file__).with_name("run")), peer, workload, *options]
    settings = os.environ | {"PYTHON": sys.executable, "LIMIT": "240"}
    ran = subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, check=False)
    print(ran.stdout.strip() or f"{peer} failed at {workload}", file=sys.stderr)
    return json.loads(ran.stdout.splitlines()[-1]) if ran.returncode == 0 else {}


def middle(runs: list[Run], read: Callable[[Run], float]) -> float | None:
    try:
        return median(map(read, runs)) if runs else None
    except (KeyError, TypeError):
        return None


def show(runs: dict[tuple[str, str], list[Run]]) -> None:
    print("| | Dunlin | HyperQueue | Ray | Dask | Celery | Times better than the best |")
    print("|---" * 7 + "|")
    for title, workload, read, higher_is_better, ours in FIGURES:
        own, *others = (middle(runs[workload, peer], read) for peer in [ours, *PEERS])
        known = [figure for figure in others if figure is not None]
        if own is not None and known:
            ratio = own / max(known) if higher_is_better else min(known) / max(own, 0.01)
            cells = [
                "" if figure is None else f"{figure:,.{0 if figure >= 100 else 2}f}"
                for figure in [own, *others]
            ]
            print(f"| {title} | {' | '.join(cells)} | {ratio:.1f} |")
    floor = middle(runs["spawn", "floor"], lambda run: run["posix_spawn"]["per_second"])
    own = middle(runs["spawn", "dunlin"], lambda run: run["per_second"])
    if floor and own:
        print(
            f"\nA bare posix_spawn loop does {floor:,.0f} a second; Dunlin {own / floor:.0%} of it."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    runs: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for workload in arguments.workloads or WORKLOADS:
        peers, options = WORKLOADS[workload]
        for seed in range(1, 1 + arguments.rounds):
            for peer in peers:
                runs[workload, peer].append(measure(peer, workload, [*options, f"--seed={seed}"]))
    show(runs)


if __name__ == "__main__":
    main()
