"""Pickles a function once, and then the arguments of any number of its calls."""

import functools
import io
import pickle
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._cloud import Pickler
from .buffers import FUNCTIONS_LARGE_BYTES, BufferCollector, Keeper, Pickled
from .introspection import ATOMS, is_importable
from .pickle_format import CONTINUATION, PROTOCOL

# It makes no difference whether a worker has one copy or two of an object of these types.
VALUE_TYPES = ATOMS | {tuple, frozenset, CodeType, ModuleType}


class FunctionPickle:
    """A pickled function. An object that it shares with a call's arguments stays one object.

    Arguments that have objects in common with the function, such as its `self` or a class, are
    pickled as a continuation of the function's pickle. All others are pickled on their own.
    """

    def __init__(self, function: object, keep: Keeper) -> None:
        self._function = function
        self._file = io.BytesIO()
        # The pickler must not refer back to this object. That cycle would keep the function alive
        # after it has been submitted.
        self._collector = BufferCollector(FUNCTIONS_LARGE_BYTES)
        self._pickler = Pickler(self._file, PROTOCOL, self._collector)
        self._pickler.dump(function)
        self.pickled = self._file.getvalue()
        self._keep = keep
        self.buffers = list(map(keep, self._collector.buffers))
        self._collector.reset()

    def dump_arguments(self, arguments: object, may_have_changed: bool = False) -> Pickled:
        file = io.BytesIO()
        collector = BufferCollector(takes_futures=True)
        alone = Pickler(file, PROTOCOL, collector)
        alone.dump(arguments)
        memo = alone.memo.copy()
        if self._copied_ids.isdisjoint(memo) or (may_have_changed and self._has_changed()):
            return file.getvalue(), collector.buffers
        return self._dump_continuation(arguments, memo)

    def dump_later_arguments(self, arguments: object) -> Pickled:
        """Like `dump_arguments`, for when the function's objects may have changed since.

        If they have, the arguments are pickled on their own, so that they arrive as they are now.
        """
        return self.dump_arguments(arguments, True)

    def _dump_continuation(self, arguments: object, memo: dict[int, tuple[int, Any]]) -> Pickled:
        """`memo` maps the id of each object in the arguments to its position and the object."""
        self._pickler.memo = self._memo_after_function
        self._file.seek(0)
        self._file.truncate()
        # Any functions among the arguments go first, in a pickle of their own. A worker compares
        # its bytes to tell whether they are the same functions as in the previous call.
        functions = {
            position: obj
            for id, (position, obj) in memo.items()
            if type(obj) is FunctionType and id not in self._copied_ids and not is_importable(obj)
        }
        if functions:
            # Their arrays must be in those bytes too.
            self._collector.reset(large_bytes=sys.maxsize)
            self._pickler.dump({"functions": [functions[place] for place in sorted(functions)]})
        self._collector.reset(takes_futures=True)
        self._pickler.dump(arguments)
        buffers = self._collector.buffers
        self._collector.reset()
        return CONTINUATION + self._file.getvalue(), buffers

    def _has_changed(self) -> bool:
        now = FunctionPickle(self._function, self._keep)
        ours, theirs = ([buffer.id for buffer in one.buffers] for one in (self, now))
        return now.pickled != self.pickled or ours != theirs

    @functools.cached_property
    def _memo_after_function(self) -> Any:
        # Assigning a memo to another pickler copies it.
        holder = pickle.Pickler(io.BytesIO())
        holder.memo = self._pickler.memo
        return holder.memo

    @functools.cached_property
    def _copied_ids(self) -> set[int]:
        """The ids of the objects that the function's pickle has copies of.

        If the pickle has any code, the code type is among them. Arguments that have code of their
        own therefore continue the pickle, which lets their functions share globals with this one.
        """
        return {
            id
            for id, (_, obj) in self._memo_after_function.copy().items()
            if type(obj) not in VALUE_TYPES and not is_importable(obj)
        }
