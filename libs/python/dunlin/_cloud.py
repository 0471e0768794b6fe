"""cloudpickle, with three of its habits changed."""

import importlib
import io
import pickle
import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import cloudpickle

NAMELESS = "<dunlin>"
# The generators behind `random.random` and its like. Each process keeps its own, or every worker
# would draw the same numbers.
GENERATORS = [("random", "_inst"), ("numpy.random.mtrand", "_rand")]

own_classes: weakref.WeakSet[type] = weakref.WeakSet()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        # Tracebacks need the file's name, which cloudpickle drops.
        if type(obj) is CodeType and obj.co_filename != NAMELESS:
            return named, (obj.replace(co_filename=NAMELESS), obj.co_filename)
        for module, name in GENERATORS:
            if obj is getattr(sys.modules.get(module), name, self):
                return attribute, (module, name)
        if isinstance(obj, type):
            own_classes.add(obj)
        return super().reducer_override(obj)


class Unpickler(pickle.Unpickler):
    """Leaves a class that this process sent as it is, where cloudpickle would overwrite it with the
    copy that comes back."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(set_unless_own, found) if name == "_class_setstate" else found


def named(code: CodeType, file: str) -> CodeType:
    return code.replace(co_filename=file)


def attribute(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def set_unless_own(set_state: Callable[[type, object], object], kind: type, state: object) -> None:
    if kind not in own_classes:
        set_state(kind, state)


def dumps(value: object, protocol: int) -> bytes:
    file = io.BytesIO()
    Pickler(file, protocol).dump(value)
    return file.getvalue()


def loads(pickled: bytes) -> Any:
    return Unpickler(io.BytesIO(pickled)).load()
