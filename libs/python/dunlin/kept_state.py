"""In a worker: the state of a script that lasts from one call to the next.

A call normally gets its function's globals as they were sent. But once a call has loaded something
into a global that was empty, as in `global MODEL`, the globals belong to this worker, as a module's
would. All of them are then kept, and so are the attributes of the function's classes, because the
code that loaded one global may have set up others too.
"""

from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

from .introspection import CACHED_FUNCTION
from .unpickler import CopyBuilder, Initialised, Namespace, SentGlobals, current_attributes


class _Candidate:
    """A namespace of the latest copy, which will be kept if a call loads something into it."""

    __slots__ = ("initially_filled", "namespace", "number")

    def __init__(self, number: int, namespace: Namespace, initialised: Initialised | None) -> None:
        self.number = number
        self.namespace = namespace
        self.initially_filled = {name for name, value in namespace.items() if _is_filled(value)}
        if initialised:
            # What an initializer has set counts as loaded.
            self.initially_filled -= initialised.globals_for(namespace).keys()


class KeptState:
    """The globals and class attributes that one function keeps in this worker."""

    def __init__(self) -> None:
        self._namespaces: dict[int, Namespace] = {}
        self._class_attributes: dict[type, Namespace] = {}
        self._candidates: list[_Candidate] = []
        self.initialised: Initialised | None = None

    @property
    def namespaces(self) -> Mapping[int, Namespace]:
        """The namespaces that are kept, by their numbers in the function's pickle."""
        return self._namespaces

    def has_classes(self) -> bool:
        return bool(self._class_attributes)

    def start_copy(self) -> CopyBuilder:
        """Stops watching the previous copy, and returns a builder that reuses what is kept."""
        self._candidates = []
        return CopyBuilder(self._namespaces, self._class_attributes, self.initialised)

    def watch(self, namespaces: list[Namespace]) -> None:
        """Notes which globals of a new copy have values before any call has run."""
        self._candidates = [
            _Candidate(number, namespace, self.initialised)
            for number, namespace in enumerate(namespaces)
            if number not in self._namespaces
        ]

    def keep_what_was_loaded(self, function: object, classes: Iterable[type]) -> bool:
        """Keeps each namespace that a call has loaded into, and returns whether there was one.

        If any namespace is kept, this also saves the attributes that `classes` have now.
        """
        # A flag that was set to True may stand for something that was put in a `self` or a closure.
        # Those do not last, so a flag counts as a load only for a function that has neither.
        flags_count = type(function) is FunctionType and not function.__closure__
        was_loaded = False
        for candidate in self._candidates:
            namespace = candidate.namespace
            for name in namespace.keys() - candidate.initially_filled:
                value = namespace[name]
                if (
                    _is_filled(value)
                    and not name.startswith("__")
                    and (flags_count or value is not True)
                ):
                    self._namespaces[candidate.number] = namespace
                    was_loaded = True
        if self._namespaces:
            for cls in classes:
                self._class_attributes[cls] = current_attributes(cls)
        return was_loaded

    def forget_classes(self, classes: Iterable[type]) -> None:
        for cls in classes:
            self._class_attributes.pop(cls, None)

    def clear_globals(self) -> None:
        """Clears the globals that are kept, and those of the latest copy."""
        namespaces = [*self._namespaces.values()]
        namespaces += [candidate.namespace for candidate in self._candidates]
        for namespace in namespaces:
            namespace.clear()


class ArgumentFunctions:
    """The globals and classes that came only with the functions among a call's arguments.

    They share namespaces with the called function, but are kept only for as long as each call
    brings the same functions with the same values.
    """

    def __init__(self, kept: KeptState) -> None:
        self._kept = kept
        self._pickled = b""
        # Each global that only these functions use, as its namespace and its name there.
        self._globals: list[tuple[Namespace, str]] = []
        self._classes: list[type] = []

    def expect(self, continuation: bytes) -> None:
        """Forgets the classes' attributes, unless these arguments bring the same functions."""
        if not continuation.startswith(self._pickled):
            self._kept.forget_classes(self._classes)

    def replace(
        self,
        pickled: bytes,
        classes: list[type],
        of_arguments: list[SentGlobals],
        of_function: list[SentGlobals],
    ) -> None:
        """Takes the functions that have just been unpickled from `pickled`.

        `of_arguments` are the globals that came with them, and `of_function` those that came with
        the called function. The called function's globals are left alone.
        """
        self._classes = classes
        if self._kept.namespaces and pickled == self._pickled:
            return
        for namespace, name in self._globals:
            namespace.pop(name, None)
        self._pickled = pickled
        self._globals = []
        shared_namespaces = {id(sent.namespace) for sent in of_function}
        shared_globals = {
            (id(sent.namespace), name) for sent in of_function for name in sent.values
        }
        for sent in of_arguments:
            namespace = sent.namespace
            for name, value in sent.values.items():
                if (
                    id(namespace) in shared_namespaces
                    and (id(namespace), name) not in shared_globals
                ):
                    namespace[name] = value
                    self._globals.append((namespace, name))


def _is_filled(value: Any) -> bool:
    """Whether a global holds something, as opposed to None, False or an empty cache."""
    if type(value) is CACHED_FUNCTION:
        return bool(value.cache_info().currsize)
    return value is not None and value is not False
