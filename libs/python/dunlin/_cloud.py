"""Extends cloudpickle to objects that it cannot pickle, or that it pickles incompletely.

Stored pickles refer to `named`, `attribute` and `cached` by name. Those functions must stay in this
module, and keep their names and their parameters.
"""

import copyreg
import functools
import importlib
import io
import pickle
import sys
import weakref
from collections.abc import Callable, Iterable
from enum import Enum
from types import CodeType
from typing import Any

import cloudpickle
from cloudpickle import cloudpickle as internals

from . import _exceptions
from .buffers import BufferCollector, Placeable
from .introspection import CACHED_FUNCTION, is_importable
from .pickle_format import PROTOCOL, set_class_state

# The file name of a code object whose real file name is pickled beside it.
PLACEHOLDER_FILE = "<dunlin>"
# The generators behind `random.random` and the like, by module and name. They are pickled by
# reference, since copying one would make every worker draw the same numbers.
GLOBAL_GENERATORS = [("random", "_inst"), ("numpy.random.mtrand", "_rand")]

# The classes that this process has pickled.
sent_classes: weakref.WeakSet[type] = weakref.WeakSet()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if issubclass(cls, Placeable):
            return obj._placeholder().__reduce_ex__(PROTOCOL)
        # Tracebacks need the name of a function's file, which cloudpickle drops.
        if cls is CodeType and obj.co_filename != PLACEHOLDER_FILE:
            return named, (obj.replace(co_filename=PLACEHOLDER_FILE), obj.co_filename)
        for module, name in GLOBAL_GENERATORS:
            # The default is `self` because `obj` may be None, but is never this pickler.
            if obj is getattr(sys.modules.get(module), name, self):
                return attribute, (module, name)
        if isinstance(obj, type):
            sent_classes.add(obj)
            return _complete_class(obj, super().reducer_override(obj))
        if cls is CACHED_FUNCTION and not is_importable(obj):
            settings = obj.cache_parameters()
            state = {name: value for name, value in vars(obj).items() if name != "cache_parameters"}
            return cached, (obj.__wrapped__, settings["maxsize"], settings["typed"]), state
        if cls is functools.cached_property:
            return cls, (obj.func,), {"attrname": obj.attrname}
        # Every function that uses `functools.singledispatch` has one of these.
        if cls is weakref.WeakKeyDictionary:
            return cls, (), None, None, iter(list(obj.items()))
        if issubclass(cls, BaseException) and cls not in copyreg.dispatch_table:
            return _exceptions.reduce(obj)
        return super().reducer_override(obj)


class Unpickler(pickle.Unpickler):
    """Leaves a class that this process sent unchanged when a copy of it comes back.

    cloudpickle would overwrite the class's attributes with those of the copy.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return functools.partial(set_unless_own, found) if name == "_class_setstate" else found


def dumps(value: object, collector: BufferCollector | None = None) -> bytes:
    file = io.BytesIO()
    Pickler(file, PROTOCOL, collector).dump(value)
    return file.getvalue()


def loads(pickled: bytes, buffers: Iterable[Any] = ()) -> Any:
    return Unpickler(io.BytesIO(pickled), buffers=buffers).load()


def named(code: CodeType, file: str) -> CodeType:
    """Gives a code object back the name of its file."""
    return code.replace(co_filename=file)


def attribute(module: str, name: str) -> object:
    """Looks up a variable of a module in the process that is unpickling."""
    return getattr(importlib.import_module(module), name)


def cached(function: Callable[..., object], maxsize: int | None, typed: bool) -> object:
    """Wraps a function in a new, empty cache."""
    return functools.lru_cache(maxsize, typed)(function)


def set_unless_own(set_state: Callable[[type, object], object], cls: type, state: object) -> None:
    """Gives an unpickled class its attributes, unless this process has the original."""
    if cls not in sent_classes:
        set_class_state(set_state, cls, state)


def _complete_class(cls: type, reduced: Any) -> Any:
    """Adds what cloudpickle leaves out of a class: its slots, or its enum members' attributes."""
    if reduced is NotImplemented or len(reduced) < 3:
        return reduced
    make, arguments, (attributes, members), *_ = reduced
    # Pickling an instance caches this on its class, which would change the class's own pickle.
    attributes.pop("__slotnames__", None)
    if issubclass(cls, Enum):
        for member in cls:
            # Names that begin and end with an underscore belong to `enum` itself.
            own = {
                name: value
                for name, value in vars(member).items()
                if not (name[0] == "_" and name[-1] == "_")
            }
            if own:
                members[member._name_] = own
    elif make is internals._make_skeleton_class and "__slots__" in vars(cls):
        # `typing.NamedTuple` makes its own slots, and refuses to be given any.
        is_named_tuple = (
            issubclass(cls, tuple) and {"_fields", "__orig_bases__"} <= vars(cls).keys()
        )
        if not is_named_tuple:
            class_body = arguments[3]
            class_body["__slots__"] = vars(cls)["__slots__"]
    return reduced
