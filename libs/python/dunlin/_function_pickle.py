"""Pickles a function once, and then the arguments of any number of its calls."""

import functools
import io
import pickle
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._cloud import Pickler
from .buffers import BufferCollector
from .introspection import ATOMS, is_importable
from .pickle_format import CONTINUATION, PROTOCOL

# It makes no difference whether a worker has one copy or two of an object of these types.
VALUE_TYPES = ATOMS | {tuple, frozenset, CodeType, ModuleType}


class FunctionPickle:
    """A pickled function. An object that it shares with a call's arguments stays one object.

    Arguments that have objects in common with the function, such as its `self` or a class, are
    pickled as a continuation of the function's pickle. All others are pickled on their own.
    """

    def __init__(self, function: object) -> None:
        self._function = function
        self._file = io.BytesIO()
        # The pickler must not refer back to this object. That cycle would keep the function alive
        # after it has been submitted.
        collector = BufferCollector()
        self._pickler = Pickler(self._file, PROTOCOL, collector)
        self._pickler.dump(function)
        collector.close()
        self.pickled = self._file.getvalue()
        self.buffers = collector.buffers

    def dump_arguments(self, arguments: object, may_have_changed: bool = False) -> bytes:
        file = io.BytesIO()
        alone = Pickler(file, PROTOCOL)
        alone.dump(arguments)
        memo = alone.memo.copy()
        if self._copied_ids.isdisjoint(memo) or (may_have_changed and self._has_changed()):
            return file.getvalue()
        return self._dump_continuation(arguments, memo)

    def dump_later_arguments(self, arguments: object) -> bytes:
        """Like `dump_arguments`, for when the function's objects may have changed since.

        If they have, the arguments are pickled on their own, so that they arrive as they are now.
        """
        return self.dump_arguments(arguments, True)

    def _dump_continuation(self, arguments: object, memo: dict[int, tuple[int, Any]]) -> bytes:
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
            self._pickler.dump({"functions": [functions[place] for place in sorted(functions)]})
        self._pickler.dump(arguments)
        return CONTINUATION + self._file.getvalue()

    def _has_changed(self) -> bool:
        now = FunctionPickle(self._function)
        return now.pickled != self.pickled or now.buffers != self.buffers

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
