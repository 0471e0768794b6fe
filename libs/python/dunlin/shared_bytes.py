"""In a worker: lets consecutive calls share one copy of a large `bytes` that they all take.

An array can be a view of its object's file, but `bytes` must be copied out of it. As no call can
change `bytes`, one copy can serve them all.

Stored pickles refer to `load` by name, so it must stay in this module.
"""

from __future__ import annotations

from collections.abc import Container

# Each copy, by the id of its object and its own length.
copies: dict[tuple[str, int], bytes] = {}


def keep_only(objects: Container[object]) -> None:
    """Drops each copy that is not from one of the objects with these ids."""
    for key in [key for key in copies if key[0] not in objects]:
        del copies[key]


def load(data: memoryview | bytearray) -> bytes:
    """`data` must be the only `bytes` that was kept out of a pickle in its object."""
    from ._native import to_bytes

    object_id = getattr(data.obj, "object_id", None) if type(data) is memoryview else None
    if object_id is None:
        return to_bytes(data)
    key = object_id, len(data)
    if key not in copies:
        copies[key] = to_bytes(data)
    return copies[key]
