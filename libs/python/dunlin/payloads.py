"""Turns pickled arguments into what a connection sends: bytes, objects and references."""

from __future__ import annotations

from . import _native, current, values
from .buffers import Pickled, Placeholder
from .session import Payload, Session

# How many arrays are remembered within one `map`.
REMEMBERED_MAX = 16


class Payloads:
    """Takes each large array as it is at that moment, so that the caller may go on to change it.

    Args:
        are_unchanged: No array changes between one call and the next, so one that is passed again
            need not be looked at again.
        waits: Wait for each future and fetch its value, for a job that must not depend on it.
    """

    def __init__(self, session: Session, are_unchanged: bool = False, waits: bool = False) -> None:
        self._session = session
        self._waits = waits
        self._are_unchanged = are_unchanged
        # By the address and size of the array, which is held so that no other can take its place.
        self._remembered: dict[tuple[int, int], tuple[object, _native.Object]] = {}

    def of(self, dumped: bytes | Pickled) -> Payload:
        if isinstance(dumped, bytes):
            return dumped
        pickled, buffers = dumped
        return [pickled, *map(self._part, buffers)] if buffers else pickled

    def keep(self, view: memoryview) -> _native.Object:
        return self._session.connection.make_object([view])

    def _part(self, view: memoryview) -> bytes | _native.Object | _native.Reference:
        source = view.obj
        if type(source) is Placeholder:
            return self._value_of(source)
        if view.nbytes < values.LARGE_BYTES:
            return bytes(view)
        if not self._are_unchanged:
            return self.keep(view)
        # A data frame gives the pickler a new view of the same memory each time.
        interface = getattr(source, "__array_interface__", None)
        key = (interface["data"][0] if interface else id(source), view.nbytes)
        if key not in self._remembered:
            if len(self._remembered) == REMEMBERED_MAX:
                del self._remembered[next(iter(self._remembered))]
            self._remembered[key] = source, self.keep(view)
        entry = self._remembered[key] = self._remembered.pop(key)
        return entry[1]

    def _value_of(self, future: Placeholder) -> bytes | _native.Object | _native.Reference:
        if future.owner is self._session and not self._waits:
            return future.reference
        with current.call.waiting():
            found = future.reference.value(None)
        if isinstance(found, BaseException):
            raise ValueError("one of the futures among the arguments has no value") from found
        return found if type(found) is bytes else self.keep(memoryview(values.as_data(found)))
