"""Work that moves data, on one system, used as its own docs advise. Prints each row's seconds.

    benchmarks/peers/run benchmarks/peers/data.py dunlin|dask|ray [ROW...]

`compare_data.py` runs this for each system in turn.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness import require_isolation, timed

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
NODES = 2
SLOTS = 4


class System(NamedTuple):
    # Makes a function whose calls run in the cluster, and return futures.
    remote: Callable[[Callable[..., Any]], Callable[..., Any]]
    # Makes something that stands for a value in many calls.
    share: Callable[[Any], Any]
    gather: Callable[[list[Any]], list[Any]]
    # Calls a function with the value and each item, in the way that is most convenient.
    map_with: Callable[[Callable[..., Any], Any, range], list[Any]] | None = None


def connect(name: str) -> System:
    peer = getattr(importlib.import_module(f"peer_{name}"), name.title())(NODES, SLOTS, "call")
    peer.start()
    if name == "ray":
        import ray

        return System(lambda body: ray.remote(body).remote, ray.put, ray.get)
    client = peer.client
    if name == "dask":
        return System(
            lambda body: partial(client.submit, body, pure=False),
            partial(client.scatter, broadcast=True, hash=False),
            client.gather,
        )
    return System(
        lambda body: partial(client.submit, body),
        client.put,
        lambda futures: [future.result() for future in futures],
        lambda body, value, items: list(client.map(body, repeat(value), items)),
    )


class Kind(NamedTuple):
    # Makes a value of about this many bytes, which is filled with a number.
    make: Callable[[int, int], Any]
    # Reads that number back.
    read: Callable[[Any], int]


ARRAY = Kind(lambda size, n: np.full(size // 8, n), lambda value: int(value[-1]))
BYTES = Kind(lambda size, n: n.to_bytes(8, "big") * (size // 8), lambda it: int.from_bytes(it[-8:]))
FRAME = Kind(
    lambda size, n: pd.DataFrame({"a": np.full(size // 16, n), "b": np.full(size // 16, n / 2)}),
    lambda value: int(value["a"].iat[-1]),
)


def echo(kind: Kind, count: int, size: int, system: System) -> None:
    call = system.remote(lambda value: value)
    values = [kind.make(size, n) for n in range(count)]
    assert list(map(kind.read, system.gather(list(map(call, values))))) == list(range(count))


def shared(kind: Kind, size: int, system: System, is_asked: bool = True) -> None:
    """200 calls that each read a little of one value."""
    value, items, read = kind.make(size, 7), range(200), kind.read

    def look_up(value: Any, item: int) -> int:
        return read(value) + item

    if system.map_with and not is_asked:
        found = system.map_with(look_up, value, items)
    else:
        call, handle = system.remote(look_up), system.share(value)
        found = system.gather([call(handle, item) for item in items])
    assert found == [7 + item for item in items]


def tree(kind: Kind, leaves: int, size: int, system: System, are_equal: bool = False) -> None:
    """Leaves make values, which are added in pairs."""
    numbers = [1] * leaves if are_equal else [n * n for n in range(leaves)]
    make, add = system.remote(kind.make), system.remote(lambda a, b: a + b)
    level = [make(size, n) for n in numbers]
    while len(level) > 1:
        level = [add(a, b) for a, b in zip(level[::2], level[1::2], strict=True)]
    assert kind.read(system.gather(level)[0]) == sum(numbers)


def chain(functions: int, system: System) -> None:
    """1,000 calls that each take the value of the one before, and take turns among functions."""
    steps = [system.remote(body) for body in (lambda n: n + 1, lambda n: 1 + n)[:functions]]
    value = 0
    for position in range(1000):
        value = steps[position % functions](value)
    assert system.gather([value]) == [1000]


ROWS: dict[str, Callable[[System], None]] = {
    "1,000 echoes of 100 KiB": partial(echo, ARRAY, 1000, 100 * KIB),
    "40 echoes of 10 MiB": partial(echo, ARRAY, 40, 10 * MIB),
    "200 calls on one array of 100 MiB": partial(shared, ARRAY, 100 * MIB),
    "A tree of 127 calls on 8 MiB arrays": partial(tree, ARRAY, 64, 8 * MIB, are_equal=True),
    "A tree of 8,191 small calls": partial(tree, ARRAY, 4096, 8, are_equal=True),
    "A chain of 1,000 calls": partial(chain, 1),
    "2,000 echoes of 10 KiB": partial(echo, ARRAY, 2000, 10 * KIB),
    "400 echoes of 1 MiB": partial(echo, ARRAY, 400, MIB),
    "1,000 echoes of 100 KiB of bytes": partial(echo, BYTES, 1000, 100 * KIB),
    "40 echoes of 10 MiB of bytes": partial(echo, BYTES, 40, 10 * MIB),
    "1,000 echoes of 100 KiB frames": partial(echo, FRAME, 1000, 100 * KIB),
    "40 echoes of 10 MiB frames": partial(echo, FRAME, 40, 10 * MIB),
    "200 calls on one array of 10 KiB": partial(shared, ARRAY, 10 * KIB),
    "The same on 100 MiB, without `put`": partial(shared, ARRAY, 100 * MIB, is_asked=False),
    "200 calls on one frame of 100 MiB": partial(shared, FRAME, 100 * MIB),
    "200 calls on 100 MiB of bytes": partial(shared, BYTES, 100 * MIB),
    "A tree of 127 calls on 8 MiB arrays that differ": partial(tree, ARRAY, 64, 8 * MIB),
    "A tree of 127 calls on 8 MiB frames that differ": partial(tree, FRAME, 64, 8 * MIB),
    "A tree of 1,023 calls on 100 KiB arrays that differ": partial(tree, ARRAY, 512, 100 * KIB),
    "A chain of 1,000 calls to two functions in turn": partial(chain, 2),
    "200 calls on one array of 2 GiB": partial(shared, ARRAY, 2 * GIB),
    "One echo of 2 GiB": partial(echo, ARRAY, 1, 2 * GIB),
}


def warm_up() -> None:
    """Imports what the rows need, and lasts until every worker has been started."""
    pd.DataFrame(np.ones(1))
    time.sleep(1)


def claim_memory(size: int) -> None:
    """Touches this much memory and frees it, so that the next row finds it ready for use.

    A virtual machine may hand its free memory back to its host within seconds. The first touch of
    such a page then costs ten times as much, whichever system makes it.
    """
    np.ones(size // 8)


def main() -> None:
    require_isolation()
    name, *chosen = sys.argv[1:]
    system = connect(name)
    warm = system.remote(warm_up)
    system.gather([warm() for _ in range(2 * NODES * SLOTS)])
    for title, row in ROWS.items():
        if not chosen or any(words in title for words in chosen):
            claim_memory((12 if "GiB" in title else 3) * GIB)
            print(json.dumps({title: round(timed(partial(row, system)), 3)}), flush=True)
            # Each system gets a moment to free what the row has left.
            time.sleep(0.5)
    os._exit(0)


if __name__ == "__main__":
    main()
