"""In a worker: unpickles one copy of a function, and records the globals and classes that it has.

cloudpickle gives the functions of each script a new dictionary of globals, which is called a
namespace here. A pickle's namespaces are numbered in the order in which they appear in it.
"""

import functools
import io
import pickle
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any

from .pickle_format import set_class_state

Namespace = dict[str, Any]

# Python itself adds these attributes to a class when it first needs them.
IMPLICIT_ATTRIBUTES = {"__annotations__", "__slotnames__"}
# The functions of cloudpickle that are intercepted, each with the method that takes its place.
HOOKS = {
    "_make_function": "make_function",
    "_function_setstate": "set_function_state",
    "_class_setstate": "set_class_state",
}

# For each class, the names of the attributes that it had before any pickle gave it some.
_initial_attributes: weakref.WeakKeyDictionary[type, frozenset[str]] = weakref.WeakKeyDictionary()


class SentGlobals:
    """The globals that one function was sent with, and the namespace that they are meant for."""

    __slots__ = ("namespace", "values")

    def __init__(self, namespace: Namespace, values: Namespace) -> None:
        self.namespace = namespace
        self.values = values


class Initialised:
    """The globals and class attributes of a script, as an initializer has left them."""

    def __init__(self, builder: "CopyBuilder") -> None:
        self.classes = {cls: current_attributes(cls) for cls in builder.classes}
        self._namespaces = {it.get("__name__"): it for it in builder.namespaces.values()}

    def globals_for(self, namespace: Namespace) -> Namespace:
        """Those of the script that `namespace` is a copy of."""
        own = self._namespaces.get(namespace.get("__name__"), {})
        return {name: value for name, value in own.items() if not name.startswith("__")}


class CopyBuilder:
    """Builds the functions and classes of one copy, in place of cloudpickle, and records them.

    Each namespace in `kept_namespaces` is used instead of the new one with the same number. Each
    class in `kept_classes` gets the attributes there, in preference to those that were sent. What
    is `initialised` comes next after those.
    """

    def __init__(
        self,
        kept_namespaces: Mapping[int, Namespace],
        kept_classes: Mapping[type, Namespace],
        initialised: Initialised | None = None,
    ) -> None:
        self._initialised = initialised
        self._kept_namespaces = kept_namespaces
        self._kept_classes = kept_classes
        self.classes: list[type] = []
        # The namespaces in use, in order, each under the id of the one that cloudpickle made.
        self.namespaces: dict[int, Namespace] = {}
        self.sent_globals: list[SentGlobals] = []

    def make_function(
        self, make: Callable[..., FunctionType], code: CodeType, new: Namespace, *rest: object
    ) -> FunctionType:
        next_number = len(self.namespaces)
        namespace = self.namespaces.setdefault(id(new), self._kept_namespaces.get(next_number, new))
        return make(code, namespace, *rest)

    def set_function_state(
        self, set_state: Callable[..., object], function: FunctionType, state: Any
    ) -> None:
        namespace = function.__globals__
        slots = state[1]
        values = slots["__globals__"]
        self.sent_globals.append(SentGlobals(namespace, values))
        if self._initialised:
            values = slots["__globals__"] = values | self._initialised.globals_for(namespace)
        kept = self._kept_namespaces
        if kept and any(namespace is other for other in kept.values()):
            # A kept namespace gets only the globals that it does not have yet.
            slots["__globals__"] = {name: values[name] for name in values if name not in namespace}
        set_state(function, state)

    def set_class_state(self, set_state: Callable[..., object], cls: type, state: Any) -> None:
        """cloudpickle makes each class only once in a worker, and after that only adds to it. So
        this also deletes the attributes that an earlier copy or an earlier call left on it.
        """
        self.classes.append(cls)
        initial = _initial_attributes.setdefault(cls, frozenset(vars(cls)))
        if cls in self._kept_classes:
            state = state[0] | self._kept_classes[cls], {}
        elif self._initialised and cls in self._initialised.classes:
            state = state[0] | self._initialised.classes[cls], {}
        for name in vars(cls).keys() - initial - state[0].keys() - IMPLICIT_ATTRIBUTES:
            delattr(cls, name)
        set_class_state(set_state, cls, state)


class CopyUnpickler(pickle.Unpickler):
    """Hands the making of functions and classes to a `CopyBuilder`.

    The builder is a separate object because an unpickler remembers whatever `find_class` returns.
    Its own methods would make a cycle, and the copy would not be freed as soon as it is dropped.
    """

    def __init__(self, file: io.BytesIO, buffers: Iterable[Any], builder: CopyBuilder) -> None:
        super().__init__(file, buffers=buffers)
        self.builder = builder

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name in HOOKS and module.startswith("cloudpickle"):
            return functools.partial(getattr(self.builder, HOOKS[name]), found)
        return found

    def loaded_ids(self) -> set[int]:
        """The ids of the objects that have been loaded, whether they were made or imported."""
        return set(map(id, self.memo.copy().values()))


def current_attributes(cls: type) -> Namespace:
    """The attributes that pickles and calls have put on a class that a `CopyBuilder` recorded."""
    return {name: vars(cls)[name] for name in vars(cls).keys() - _initial_attributes[cls]}
