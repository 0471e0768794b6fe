"""The one way in which the benchmarks print a repeated measurement.

Shell scripts run this file, with one number on each line of its standard input.
"""

import sys
from collections.abc import Iterable
from statistics import median

# How many times a benchmark repeats a measurement, unless it has a reason to do otherwise.
ROUNDS = 3


def spread(measurements: Iterable[float]) -> str:
    """Gives the median, then the least and the most: `2,788 (2,701 to 2,840)`."""
    values = sorted(measurements)
    middle = median(values)
    decimals = 0 if abs(middle) >= 100 else 1 if abs(middle) >= 10 else 2
    return f"{middle:,.{decimals}f} ({values[0]:,.{decimals}f} to {values[-1]:,.{decimals}f})"


if __name__ == "__main__":
    print(spread(map(float, sys.stdin)))
