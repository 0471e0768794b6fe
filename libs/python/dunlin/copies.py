"""In a worker: gives each call its function, and that function's classes, as they were sent.

The simple way is to unpickle a new copy of the function for every call. To save that time, a copy
is used again if it cannot change, or if a `Snapshot` shows that it has not changed. `kept_state`
describes the one exception to the rule: a script's globals, once a call has loaded one.
"""

import gc
import io
import pickle
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .introspection import is_constant
from .kept_state import ArgumentFunctions, KeptState
from .pickle_format import CONTINUATION
from .snapshot import OpaqueObject, Snapshot
from .unpickler import CopyBuilder, CopyUnpickler, Initialised
from .values import PLAIN_PICKLE_BYTES, Data

# Once calls have changed a function more often than this, no more snapshots of it are taken.
CHANGES_MAX = 2
# Copies often have reference cycles, so garbage is collected whenever they add up to this much.
GARBAGE_BYTES = 64 << 20
# A copy's large arrays are mapped, and count as only this much more garbage.
MAPPING_BYTES = 1 << 20

_all_copies: weakref.WeakSet["Copies"] = weakref.WeakSet()


class Copies:
    """Makes the copies of one function. A copy is used again only if no call has changed it.

    Each of `buffers` gives a new, private view of one of the function's large arrays.
    """

    # The instance that served the latest call. Functions can share a class, and it is this one's
    # attributes that are on the classes now.
    _active: "Copies | None" = None

    def __init__(self, pickled: bytes, buffers: Sequence[Callable[[], Data]]) -> None:
        self._pickled = pickled
        self._buffers = buffers
        self._kept = KeptState()
        self._argument_functions = ArgumentFunctions(self._kept)
        self._garbage_bytes = 0
        # The latest copy, and its classes for as long as they have this function's attributes.
        self._function: Any = None
        self._classes: list[type] = []
        # What is known about whether that copy can be used again.
        self._is_constant = False
        self._snapshot: Snapshot | None = None
        self._change_count = 0
        # The unpickler of the latest copy that was made without any arguments.
        self._unpickler: CopyUnpickler | None = None
        _all_copies.add(self)

    def for_call(self, payload: bytes, buffers: Sequence[Data]) -> tuple[Any, Any]:
        """Returns the function to call, and the arguments that are in `payload` and `buffers`."""
        if Copies._active is not self:
            if Copies._active is not None:
                Copies._active._deactivate()
            Copies._active = self
        if payload[0] == CONTINUATION[0]:
            self._keep_what_was_loaded()
            _, arguments = self._make_copy(payload[1:], buffers)
            return self._function, arguments
        if not self._is_constant:
            self._refresh()
        if len(payload) <= PLAIN_PICKLE_BYTES and not buffers:
            return self._function, pickle.loads(payload)
        if payload.find(b"cloudpickle") < 0:
            return self._function, pickle.loads(payload, buffers=buffers)
        unpickler = CopyUnpickler(
            io.BytesIO(payload), buffers, CopyBuilder({}, {}, self._kept.initialised)
        )
        return self._function, unpickler.load()

    def set_initialised(self, initialised: Initialised | None) -> None:
        self._kept.initialised = initialised

    def clear_globals(self) -> None:
        self._kept.clear_globals()

    def _deactivate(self) -> None:
        """Saves what must last, since the next function may overwrite the classes' attributes."""
        if self._classes:
            self._keep_what_was_loaded()
            self._classes = []
        if self._kept.has_classes():
            # Only a new copy puts the saved attributes back.
            self._snapshot = None
        if self._buffers:
            # The copy's mappings would keep the space of objects that have been deleted.
            self._keep_what_was_loaded()
            self._function = self._snapshot = self._unpickler = None

    def _refresh(self) -> None:
        """Makes a new copy, unless the snapshot shows that the latest one is unchanged."""
        if self._snapshot is not None:
            if self._snapshot.is_unchanged():
                self._classes = self._unpickler.builder.classes if self._unpickler else []
                return
            self._change_count += 1
        self._keep_what_was_loaded()
        unpickler, _ = self._make_copy(b"", ())
        if self._unpickler is None:
            # Many functions are called only once, so no snapshot is taken of the first copy.
            self._is_constant = is_constant(self._function)
        elif self._change_count <= CHANGES_MAX:
            self._take_snapshot(unpickler, previous=self._unpickler)
        self._unpickler = unpickler

    def _take_snapshot(self, unpickler: CopyUnpickler, previous: CopyUnpickler) -> None:
        # An object that two copies share was imported by name, so a new copy would not restore it.
        imported = previous.loaded_ids() & unpickler.loaded_ids()
        kept = self._kept.namespaces
        ignored = imported | set(map(id, kept.values()))
        classes = () if kept else unpickler.builder.classes
        namespaces = unpickler.builder.namespaces.values()
        try:
            self._snapshot = Snapshot(self._function, classes, namespaces, ignored)
        except OpaqueObject:
            self._change_count = CHANGES_MAX + 1

    def _make_copy(
        self, continuation: bytes, their_buffers: Sequence[Data]
    ) -> tuple[CopyUnpickler, Any]:
        """Unpickles a new copy of the function, and then any arguments that continue its pickle.

        Returns the unpickler, and those arguments or None.
        """
        self._function = self._snapshot = None
        self._is_constant = False
        builder = self._kept.start_copy()
        self._count_garbage()
        buffers = [*(view() for view in self._buffers), *their_buffers]
        if continuation:
            self._argument_functions.expect(continuation)

        file = io.BytesIO(self._pickled + continuation)
        unpickler = CopyUnpickler(file, buffers, builder)
        self._function = unpickler.load()
        namespaces = list(builder.namespaces.values())
        self._classes = builder.classes.copy()
        arguments = self._load_arguments(unpickler, file, continuation) if continuation else None
        builder.sent_globals.clear()
        self._kept.watch(namespaces)
        return unpickler, arguments

    def _load_arguments(
        self, unpickler: CopyUnpickler, file: io.BytesIO, continuation: bytes
    ) -> Any:
        """`unpickler` has just loaded the function from `file`, where `continuation` comes next."""
        builder = unpickler.builder
        own_globals = len(builder.sent_globals)
        loaded = unpickler.load()
        if type(loaded) is not dict:
            return loaded
        # Arguments are never a dictionary. This one has the functions that are among them.
        classes = builder.classes[len(self._classes) :]
        self._argument_functions.replace(
            pickled=continuation[: file.tell() - len(self._pickled)],
            classes=classes,
            of_arguments=builder.sent_globals[own_globals:],
            of_function=builder.sent_globals[:own_globals],
        )
        self._classes += classes
        return unpickler.load()

    def _count_garbage(self) -> None:
        self._garbage_bytes += len(self._pickled) + (MAPPING_BYTES if self._buffers else 0)
        if self._garbage_bytes > GARBAGE_BYTES:
            self._garbage_bytes = 0
            gc.collect()

    def _keep_what_was_loaded(self) -> None:
        if self._kept.keep_what_was_loaded(self._function, self._classes):
            # What changed is now kept, so snapshots of the rest are worth trying again.
            self._change_count = 0


def clear_all_globals() -> None:
    """Clears the globals of every function, as Python clears a module's globals at exit.

    Otherwise the garbage collector would close the files in them in no particular order, and lose
    what is still in their buffers.
    """
    for copies in list(_all_copies):
        copies.clear_globals()
