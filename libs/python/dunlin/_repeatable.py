"""Pickles a function and its arguments to the same bytes each time that a program runs.

A job with a key needs this. cloudpickle alone would give each class a random id, and would list the
members of each set in the order of their hashes.
"""

import functools
import hashlib
import io
import pickle
from collections import Counter
from typing import Any, TypeVar

from cloudpickle import cloudpickle as internals

from ._cloud import Pickler
from .buffers import FUNCTIONS_LARGE_BYTES, BufferCollector, Keeper, Pickled
from .introspection import ATOMS
from .pickle_format import PROTOCOL

# A pickle that has a set or a frozenset in it contains one of these.
SET_OPCODES = (pickle.EMPTY_SET + pickle.MEMOIZE, pickle.FROZENSET + pickle.MEMOIZE)


class RepeatableFunctionPickle:
    """A pickled function. The arguments of its calls are always pickled on their own."""

    def __init__(self, function: object, key: str, keep: Keeper) -> None:
        self._ids = _ClassIds(key)
        collector = BufferCollector(FUNCTIONS_LARGE_BYTES)
        self.pickled = self._dump(function, collector)
        self.buffers = list(map(keep, collector.buffers))

    def dump_arguments(self, arguments: object) -> Pickled:
        collector = BufferCollector(takes_futures=True)
        return self._dump(arguments, collector), collector.buffers

    def _dump(self, value: object, collector: BufferCollector) -> bytes:
        file = io.BytesIO()
        _StableIdPickler(file, self._ids, collector).dump(value)
        pickled = file.getvalue()
        if not any(opcodes in pickled for opcodes in SET_OPCODES):
            return pickled
        # The value seems to have a set, so it is pickled again by the slower pickler.
        collector.buffers.clear()
        file = io.BytesIO()
        _SetSortingPickler(file, self._ids, collector).dump(value)
        return file.getvalue()


class _ClassIds:
    """Makes a class's id from the job's key, its name, and how many of that name came before it."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._ids: dict[object, str] = {}
        self._name_counts: Counter[str] = Counter()

    def of(self, cls: Any) -> str:
        if cls not in self._ids:
            name = f"{cls.__module__}.{getattr(cls, '__qualname__', cls.__name__)}"
            self._name_counts[name] += 1
            identity = repr((self._key, name, self._name_counts[name]))
            id = hashlib.sha256(identity.encode()).hexdigest()
            self._ids[cls] = id
            # This makes a result that comes back with the id an instance of this very class.
            internals._DYNAMIC_CLASS_TRACKER_BY_ID[id] = cls
        return self._ids[cls]


class _StableIdPickler(Pickler):
    """Replaces the random id that cloudpickle gives each class and each `TypeVar`."""

    def __init__(
        self, file: io.BytesIO, ids: _ClassIds, collector: BufferCollector | None = None
    ) -> None:
        super().__init__(file, PROTOCOL, buffer_callback=collector)
        self._ids = ids

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is TypeVar:
            reduced = self.dispatch_table[TypeVar](obj)
        else:
            reduced = super().reducer_override(obj)
        if reduced is NotImplemented or not isinstance(obj, type | TypeVar):
            return reduced
        if (random_id := internals._DYNAMIC_CLASS_TRACKER_BY_CLASS.get(obj)) is None:
            return reduced
        make, arguments, *rest = reduced
        arguments = tuple(self._ids.of(obj) if item is random_id else item for item in arguments)
        return make, arguments, *rest


class _SetSortingPickler(pickle._Pickler):
    """Like `_StableIdPickler`, but also sorts each set.

    It is built on the slower pickler that is written in Python, because the one that is written in
    C does not let sets be overridden.
    """

    dispatch_table = Pickler.dispatch_table

    def __init__(self, file: io.BytesIO, ids: _ClassIds, collector: BufferCollector | None) -> None:
        super().__init__(file, PROTOCOL, buffer_callback=collector)
        self._ids = ids

    @functools.cached_property
    def _delegate(self) -> _StableIdPickler:
        return _StableIdPickler(io.BytesIO(), self._ids)

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in (set, frozenset):
            return type(obj), (sorted(obj, key=self._sort_key),)
        return NotImplemented if type(obj) in ATOMS else self._delegate.reducer_override(obj)

    def _sort_key(self, member: Any) -> str:
        if type(member) in ATOMS:
            return repr(member)
        if type(member) is tuple:
            return repr(tuple(map(self._sort_key, member)))
        if type(member) is frozenset:
            return repr(sorted(map(self._sort_key, member)))
        file = io.BytesIO()
        _StableIdPickler(file, self._ids).dump(member)
        return hashlib.sha256(file.getvalue()).hexdigest()
