"""Estimate pi with many short calls, on a cluster that this script starts for itself."""

import random

import dunlin


def hits(seed: int) -> int:
    draw = random.Random(seed).random
    return sum(draw() ** 2 + draw() ** 2 <= 1 for _ in range(1000))


with dunlin.LocalCluster() as cluster, cluster.client() as client:
    print(f"{4 * sum(client.map(hits, range(2000))) / 2_000_000:.2f}")
