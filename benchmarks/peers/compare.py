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

from spread import ROUNDS, spread

PEERS = ["hyperqueue", "ray", "dask", "celery"]
WORKLOADS = {
    "spawn": (["floor", "dunlin", *PEERS], ["--tasks=3000"]),
    "call": (["dunlin", "dunlin_submit", *PEERS[1:]], ["--tasks=30000"]),
    "latency": (["dunlin", *PEERS], []),
    "mix": (["dunlin", *PEERS], []),
}

Run = dict[str, Any]


class Figure(NamedTuple):
    """One row of the table. `ours` names the driver that fills Dunlin's column."""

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
    """Runs one peer once. The result is empty if the peer failed."""
    command = [str(Path(__file__).with_name("run")), peer, workload, *options]
    settings = os.environ | {"PYTHON": sys.executable, "LIMIT": "240"}
    ran = subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, check=False)
    print(ran.stdout.strip() or f"{peer} failed at {workload}", file=sys.stderr)
    return json.loads(ran.stdout.splitlines()[-1]) if ran.returncode == 0 else {}


def readings(runs: list[Run], read: Callable[[Run], float]) -> list[float]:
    """Reads one figure from every run. The list is empty if any run lacks that figure."""
    try:
        return [float(read(run)) for run in runs]
    except (KeyError, TypeError):
        return []


def show(runs: dict[tuple[str, str], list[Run]]) -> None:
    print("| | Dunlin | HyperQueue | Ray | Dask | Celery | Times better than the best |")
    print("|---" * 7 + "|")
    for figure in FIGURES:
        own = readings(runs[figure.workload, figure.ours], figure.read)
        others = [readings(runs[figure.workload, peer], figure.read) for peer in PEERS]
        medians = [median(values) for values in others if values]
        if not own or not medians:
            continue
        if figure.higher_is_better:
            ratio = median(own) / max(medians)
        else:
            ratio = min(medians) / max(median(own), 0.01)
        cells = [spread(values) if values else "" for values in [own, *others]]
        print(f"| {figure.title} | {' | '.join(cells)} | {ratio:.1f} |")

    floor = readings(runs["spawn", "floor"], lambda run: run["posix_spawn"]["per_second"])
    own = readings(runs["spawn", "dunlin"], lambda run: run["per_second"])
    if floor and own:
        print(f"\nA bare posix_spawn loop starts {spread(floor)} processes a second.")
        print(f"Dunlin reaches {median(own) / median(floor):.0%} of that.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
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
