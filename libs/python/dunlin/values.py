"""How a value is laid out when its large arrays are kept out of its pickle.

A call's result, or a value that is put, is its pickle alone if it has no such array. Otherwise it
begins with `MAGIC`, the number of its segments, and their lengths. The segments follow, each at a
multiple of `ALIGNMENT`: first the pickle, and then the contents of each array.

Stored pickles refer to `load` and `load_json` by name, so those must stay in this module.
"""

from __future__ import annotations

import functools
import json
import pickle
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import shared_bytes
from .errors import RemoteError

if TYPE_CHECKING:
    from ._native import Mapping

# The last byte is the layout's version. No pickle and no JSON begins like this.
MAGIC = b"\0DV1"
ALIGNMENT = 64
# An array or `bytes` of at least this many bytes is kept out of the pickle of a value or arguments.
LARGE_BYTES = 32 << 10
# A value of more bytes than this does not travel inside a message.
INLINE_BYTES = 16 << 10

# A pickle this short, as that of a number is, has no room to name a function or a class.
PLAIN_PICKLE_BYTES = 21

Data = bytes | bytearray | memoryview


class LargeBytes:
    """Is unpickled as `bytes`, but passes through the pickler as an array would."""

    __slots__ = ("_value",)

    def __init__(self, value: bytes) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_bytes.load, (pickle.PickleBuffer(self._value),)

    @classmethod
    def wrap_if_large(cls, value: object) -> object:
        return cls(value) if type(value) is bytes and len(value) >= LARGE_BYTES else value


def lay_out(pickled: bytes, arrays: Sequence[memoryview]) -> list[bytes | memoryview]:
    """Returns the parts that make up a value, without copying any array."""
    if not arrays:
        return [pickled]
    segments: list[bytes | memoryview] = [pickled, *arrays]
    header = MAGIC + struct.pack(f"<I{len(segments)}Q", len(segments), *map(len, segments))
    parts: list[bytes | memoryview] = [header]
    for segment in segments:
        parts += [bytes(-len(parts[-1]) % ALIGNMENT), segment]
    return parts


def load(data: Data) -> Any:
    """Unpickles a value. Its arrays are views of `data`, if that can be written to."""
    if data[:4] != MAGIC:
        return unpickle(bytes(data))
    view = memoryview(bytearray(data) if type(data) is bytes else data)
    (count,) = struct.unpack_from("<I", view, 4)
    segments = []
    end = 8 + 8 * count
    for length in struct.unpack_from(f"<{count}Q", view, 8):
        start = end + -end % ALIGNMENT
        end = start + length
        segments.append(view[start:end])
    return unpickle(bytes(segments[0]), segments[1:])


def load_json(data: Data) -> Any:
    return json.loads(bytes(data))


def unpickle(pickled: bytes, buffers: Sequence[Data] = ()) -> Any:
    try:
        if pickled.find(b"cloudpickle") < 0:
            return pickle.loads(pickled, buffers=buffers)
        from . import _cloud

        return _cloud.loads(pickled, buffers)
    except (SystemExit, GeneratorExit, StopIteration) as error:
        raise RemoteError(f"unpickling the call's result raised {error!r}") from error


def as_data(contents: Data | Mapping, object_id: str | None = None) -> Data:
    """Makes a view of a mapping, which keeps the mapping alive."""
    if isinstance(contents, bytes | bytearray | memoryview):
        return contents
    memory = _memory_at()(contents.address)
    memory.mapping = contents
    memory.object_id = object_id
    return memoryview(memory).cast("B")[: contents.length]


@functools.cache
def _memory_at() -> Callable[[int], Any]:
    """One type of array, longer than any mapping, serves for all of them."""
    import ctypes

    return (ctypes.c_char * (1 << 48)).from_address
