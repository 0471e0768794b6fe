"""Keeps large arrays and the values of futures out of a pickle, so that each travels by itself."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .values import LARGE_BYTES, Data

if TYPE_CHECKING:
    from ._native import Object, Reference

# An array of at least this many bytes is kept out of its function's pickle.
FUNCTIONS_LARGE_BYTES = 256 << 10
MISPLACED_FUTURE = (
    "a future can be passed only among the arguments of a call; use its result() anywhere else"
)

# A pickle, and the buffers that were kept out of it.
Pickled = tuple[bytes, list[memoryview]]
# Makes an object of an array's contents as they are now.
Keeper = Callable[[memoryview], "Object"]


class Placeholder(bytearray):
    """Stands in a pickle for a future's value. A worker is given that value in its place."""

    __slots__ = ("load", "owner", "reference")

    def __init__(self, reference: Reference, load: Callable[[Data], Any], owner: object) -> None:
        self.reference = reference
        self.load = load
        # The connection that the reference belongs to.
        self.owner = owner

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return self.load, (pickle.PickleBuffer(self),)


class Placeable:
    """Something that a `Placeholder` stands for among a call's arguments."""

    def _placeholder(self) -> Placeholder:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(MISPLACED_FUTURE)


class BufferCollector:
    """A pickler's `buffer_callback`, which takes large arrays and placeholders, in order."""

    def __init__(self, large_bytes: int = LARGE_BYTES, takes_futures: bool = False) -> None:
        self.reset(large_bytes, takes_futures)

    def reset(self, large_bytes: int = LARGE_BYTES, takes_futures: bool = False) -> None:
        self.buffers: list[memoryview] = []
        self._large_bytes = large_bytes
        self._takes_futures = takes_futures

    def __call__(self, buffer: pickle.PickleBuffer) -> bool:
        """Returns True if the buffer is to stay in the pickle."""
        view = buffer.raw()
        if type(view.obj) is Placeholder:
            if not self._takes_futures:
                raise TypeError(MISPLACED_FUTURE)
        elif view.nbytes < self._large_bytes:
            return True
        self.buffers.append(view)
        return False
