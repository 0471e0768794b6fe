"""Groups the calls of a `map`: into chunks, which are tasks, and tasks into batches to submit."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count, islice, repeat
from typing import Any

from .pickle_format import PROTOCOL
from .pickling import Arguments
from .session import Payload

# `map` submits its tasks in batches, so that the first can run while the rest are being pickled. A
# batch ends when it has this many tasks, or when their arguments take more than this many bytes.
BATCH_TASKS = 1024
BATCH_BYTES = 4 << 20
# What a task that has objects or futures counts for, which makes 16 such tasks a batch.
PARTS_BYTES = BATCH_BYTES // 16
NUMBERS = frozenset({bool, float, int, type(None)})


def in_chunks(iterables: Sequence[Iterable[Any]], size: int) -> Iterator[Arguments]:
    """Yields the arguments of one task for each `size` calls."""
    if len(iterables) == 1 and type(rest := iterables[0]) is range:
        # A part of a range is a range, which is pickled as three numbers.
        while rest:
            yield [(rest[:size],)]
            rest = rest[size:]
    elif len(iterables) == 1:
        items = iter(iterables[0])
        while column := tuple(islice(items, size)):
            yield [(column,)]
    else:
        calls = zip(*iterables, strict=False)
        while columns := tuple(zip(*islice(calls, size), strict=True)):
            yield [columns]


def is_of_numbers(items: Iterable[Any]) -> bool:
    """Whether the items are at hand, and are all short and plain to pickle."""
    if type(items) in (list, tuple):
        return NUMBERS.issuperset(map(type, items))
    return type(items) is range


def numbers_in_batches(tasks: Iterator[Arguments]) -> Iterator[list[Payload]]:
    """Like `in_batches` for arguments that are all numbers, with no Python code for each task."""
    pickles = map(pickle.dumps, tasks, repeat(PROTOCOL))
    while batch := list(islice(pickles, 4 * BATCH_TASKS)):
        yield batch  # type: ignore[misc]


def in_batches(
    tasks: Iterator[Arguments], dump: Callable[[Arguments], Payload]
) -> Iterator[list[Payload]]:
    while True:
        batch = []
        size = 0
        for arguments in islice(tasks, BATCH_TASKS):
            payload = dump(arguments)
            batch.append(payload)
            size += len(payload) if type(payload) is bytes else PARTS_BYTES
            if size > BATCH_BYTES:
                break
        if not batch:
            return
        yield batch


def in_steps(
    tasks: Iterator[Arguments], buffersize: int, submit: Callable[[Iterator[Arguments]], None]
) -> Callable[[], None]:
    """Makes what is called as each task leaves a buffer. It refills an eighth of it at a time."""
    step = max(1, buffersize // 8)
    turns = count(1)

    def refill() -> None:
        if next(turns) % step == 0 and (first := next(tasks, None)) is not None:
            submit(chain([first], islice(tasks, step - 1)))

    return refill
