"""Pickles the functions, arguments and results that pass between a client and a worker.

The modules that use cloudpickle are imported only when they are needed, because importing it
would be most of the time that a worker takes to start.
"""

import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .errors import DunlinError
from .introspection import ATOMS
from .pickle_format import PROTOCOL

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

# A call's arguments. If they are all positional, this is a tuple of them. Otherwise it is a list of
# two items: that tuple, and a dictionary of the keyword arguments.
Arguments = tuple[Any, ...] | list[Any]
# Encodes a call's arguments.
Dumper = Callable[[Arguments], bytes]


class DumpedFunction(NamedTuple):
    """A function as a client sends it, and the means to pickle the arguments of its calls."""

    code: bytes
    # This may be used only while the function is as it was when it was pickled.
    dump: Dumper
    # This allows for the function having changed since, and is slower.
    dump_later: Dumper


class ReceivedFunction(NamedTuple):
    """A function as a worker receives it."""

    # The revision of the client's code, or the job's key if it has one.
    sender: bytes
    pickled: bytes
    # The contents of the large arrays that were kept out of the pickle.
    buffers: list[bytes]


def _with_quick_path(dump_any: Callable[[Any], bytes]) -> Callable[[object], bytes]:
    """Wraps `dump_any` so that an atom, or a tuple of atoms, goes to plain pickle instead."""

    def dump(value: object) -> bytes:
        if ATOMS.issuperset(map(type, value)) if type(value) is tuple else type(value) in ATOMS:
            return pickle.dumps(value, PROTOCOL)
        return dump_any(value)

    return dump


def _dump_with_cloudpickle(value: object) -> bytes:
    from . import _cloud

    return _cloud.dumps(value)


# Pickles a result, an exception, or arguments that have no object in common with their function.
dump = _with_quick_path(_dump_with_cloudpickle)


def dump_function(function: object, revision: bytes, key: str | None) -> DumpedFunction:
    """Pickles a function for a job.

    A job that has a key must be the same whichever process submits it. So its pickle is made
    repeatable, and the key takes the place of this process's revision.
    """
    if key:
        from ._repeatable import RepeatableFunctionPickle

        repeatable = RepeatableFunctionPickle(function, key)
        code = _pack(key.encode(), repeatable.pickled, repeatable.buffers)
        dump_arguments = _with_quick_path(repeatable.dump_arguments)
        return DumpedFunction(code, dump_arguments, dump_arguments)

    from ._function_pickle import FunctionPickle

    pickled = FunctionPickle(function)
    return DumpedFunction(
        _pack(revision, pickled.pickled, pickled.buffers),
        _with_quick_path(pickled.dump_arguments),
        _with_quick_path(pickled.dump_later_arguments),
    )


def open_function(code: bytes) -> ReceivedFunction:
    """Unpacks the code that `dump_function` made, without unpickling the function itself."""
    python, sender, pickled, *buffers = pickle.loads(code)
    if python != PYTHON:
        raise DunlinError(
            f"the function was pickled by {python}, and the worker ({sys.executable}) is {PYTHON}; "
            "use the same version on both sides, or call the function by its name"
        )
    return ReceivedFunction(sender, pickled, buffers)


def _pack(sender: bytes, pickled: bytes, buffers: list[bytes]) -> bytes:
    return pickle.dumps((PYTHON, sender, pickled, *buffers), PROTOCOL)
