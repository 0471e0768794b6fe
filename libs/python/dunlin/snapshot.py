"""Checks that a call has not changed an object. That is far quicker than unpickling it again."""

import builtins
import gc
import operator
from collections import deque
from collections.abc import Container, Iterable
from itertools import chain
from types import BuiltinFunctionType, FunctionType
from typing import Any

# The types whose instances never change. They are listed by name so that none has to be imported.
IMMUTABLE = {
    f"{module}.{name}"
    for module, names in {
        "builtins": "NoneType bool bytes code complex ellipsis float int object range str "
        "getset_descriptor member_descriptor method_descriptor wrapper_descriptor",
        "_abc": "_abc_data",
        "_collections": "_tuplegetter",
        "collections": "_tuplegetter",
        "datetime": "date datetime time timedelta timezone",
        "decimal": "Decimal",
        "numpy": "float32 float64 int32 int64",
        "re": "Pattern",
        "types": "GenericAlias UnionType",
    }.items()
    for name in names.split()
}
# The types whose whole state is in their keys and the references that the garbage collector sees.
TRANSPARENT = {
    f"{module}.{name}"
    for module, names in {
        "builtins": "builtin_function_or_method cell classmethod dict frozenset function list "
        "mappingproxy method property set staticmethod tuple",
        "collections": "OrderedDict defaultdict deque",
        "functools": "partial",
        "types": "SimpleNamespace",
    }.items()
    for name in names.split()
}
# The bit of `__flags__` that marks a class that was made at run time.
HEAP_TYPE = 1 << 9


class OpaqueObject(Exception):
    """An object could change in a way that a snapshot cannot see, as an array or iterator can."""


class Snapshot:
    """A record of every reference that can be reached from `root`, `classes` and `namespaces`.

    It does not look inside any other class or any other function's globals, nor inside the objects
    whose ids are in `ignored`. Making one raises `OpaqueObject` if some object that it reaches has
    state other than references.
    """

    def __init__(
        self,
        root: object,
        classes: Iterable[type],
        namespaces: Iterable[dict[str, Any]],
        ignored: Container[int],
    ) -> None:
        self._objects: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._sized: list[Any] = []
        # `vars` gives a read-only proxy, whose only referent is the class's dictionary.
        unvisited = [root, *namespaces, *gc.get_referents(*map(vars, classes))]
        seen = {id(vars(builtins))}
        is_immutable: dict[type, bool] = {}
        while unvisited:
            obj = unvisited.pop()
            cls = type(obj)
            if is_immutable.get(cls) or id(obj) in seen or id(obj) in ignored:
                continue
            if cls not in is_immutable:
                is_immutable[cls] = _is_immutable(cls)
            if not is_immutable[cls]:
                seen.add(id(obj))
                unvisited += self._watch(obj)
        self._references = self._current_references()
        self._sizes = list(map(len, self._sized))

    def is_unchanged(self) -> bool:
        references = self._current_references()
        return (
            len(references) == len(self._references)
            and all(map(operator.is_, references, self._references))
            and list(map(len, self._sized)) == self._sizes
        )

    def _current_references(self) -> list[object]:
        references = gc.get_referents(*self._objects)
        references += chain.from_iterable(map(dict.keys, self._dicts))
        return references

    def _watch(self, obj: Any) -> list[object]:
        """Adds an object to the snapshot, and returns the objects to be visited from it."""
        # Python makes an object's `__dict__` only when it is first asked for. Asking for it now
        # stops that from looking like a change later.
        attributes = object.__getattribute__(obj, "__dict__") if type(obj).__dictoffset__ else None
        self._objects.append(obj)
        if type(obj) is FunctionType:
            return [obj.__closure__, obj.__defaults__, obj.__kwdefaults__, attributes]
        if issubclass(type(obj), dict):
            self._dicts.append(obj)
        # All references are compared as one list. Without the containers' sizes, an item could move
        # unseen from the end of one container to the start of the next.
        if issubclass(type(obj), (dict, list, set, deque)):
            self._sized.append(obj)
        return gc.get_referents(obj) + (list(dict.keys(obj)) if issubclass(type(obj), dict) else [])


def _is_immutable(cls: type) -> bool:
    """Whether instances of `cls` need no watching. That includes classes and modules.

    Raises `OpaqueObject` if they need watching, but a snapshot cannot see all of their state.
    """
    if issubclass(cls, type) or _name(cls) in IMMUTABLE or _name(cls) == "builtins.module":
        return True
    for base in cls.__mro__:
        if not (_name(base) in IMMUTABLE or _name(base) in TRANSPARENT or _is_plain_class(base)):
            raise OpaqueObject
    return False


def _is_plain_class(cls: type) -> bool:
    """Whether `cls` was made by a class statement, and so adds no state other than attributes."""
    members = vars(cls)
    if not cls.__flags__ & HEAP_TYPE or type(members.get("__new__")) is BuiltinFunctionType:
        return False
    base_size = max(base.__basicsize__ for base in cls.__bases__)
    return "__dict__" in members or "__slots__" in members or cls.__basicsize__ == base_size


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
