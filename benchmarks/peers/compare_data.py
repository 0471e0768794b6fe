"""Runs `data.py` for Dunlin, Dask and Ray in turn, and prints a Markdown table of seconds.

Each cell gives the median of the rounds, then the least and the most. Ratios compare medians.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parents[1]))

from spread import ROUNDS, spread

SYSTEMS = ["dunlin", "dask", "ray"]


def measure(system: str, rows: list[str]) -> dict[str, float]:
    """Runs one system once. If it fails, the result has only the rows before that."""
    here = Path(__file__).parent
    command = [str(here / "run"), str(here / "data.py"), system, *rows]
    settings = os.environ | {"PYTHON": sys.executable, "LIMIT": "240"}
    ran = subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, check=False)
    lines = [json.loads(line) for line in ran.stdout.splitlines() if line.startswith("{")]
    seconds = {title: value for line in lines for title, value in line.items()}
    print(system, seconds, "and then it failed" if ran.returncode else "", file=sys.stderr)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="words from the titles of the rows (default: all)")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(arguments.rounds):
        for system in SYSTEMS:
            for title, seconds in measure(system, arguments.rows).items():
                times[title][system].append(seconds)

    print("| Seconds | Dunlin | Dask | Ray | Times better than the best |")
    print("|---" * 5 + "|")
    for title, of_row in times.items():
        own, *others = (of_row[system] for system in SYSTEMS)
        cells = [spread(values) if values else "failed" for values in [own, *others]]
        best = min((median(values) for values in others if values), default=None)
        ratio = f"{best / median(own):.1f}" if own and best else ""
        print(f"| {title} | {' | '.join(cells)} | {ratio} |")


if __name__ == "__main__":
    main()
