"""Pickles the functions, arguments and results that pass between a client and a worker.

The modules that use cloudpickle are imported only when they are needed, because importing it
would be most of the time that a worker takes to start.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .buffers import BufferCollector, Keeper, Pickled, Placeable
from .errors import DunlinError
from .introspection import ATOMS
from .pickle_format import PROTOCOL
from .values import LargeBytes, lay_out

if TYPE_CHECKING:
    from ._native import Object
    from .worker_setup import Setup

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

# A call's arguments. If they are all positional, this is a tuple of them. Otherwise it is a list of
# two items: that tuple, and a dictionary of the keyword arguments. For a chunk of calls it is a
# list of one item: a tuple that holds, for each parameter, its values in all of the calls.
Arguments = tuple[Any, ...] | list[Any]
# Pickles a call's arguments. It gives the pickle alone if nothing was kept out of it.
Dumper = Callable[[Arguments], bytes | Pickled]

# Values of these types have nothing that could be kept out of a pickle.
SIMPLE_TYPES = ATOMS - {bytes}


class DumpedFunction(NamedTuple):
    """A function as a client sends it, and the means to pickle the arguments of its calls."""

    code: bytes
    # The large arrays that were kept out of it.
    buffers: list[Object]
    # This may be used only while the function is as it was when it was pickled.
    dump: Dumper
    # This allows for the function having changed since, and is slower.
    dump_later: Dumper


class ReceivedFunction(NamedTuple):
    """A function as a worker receives it."""

    # The revision of the client's code, or the job's key if it has one.
    sender: bytes
    pickled: bytes
    # The contents of its large arrays, if its job has them in its code and not as objects.
    buffers: list[bytes]
    setup: Setup | None


def _with_quick_paths(dump_any: Callable[[Arguments], Pickled]) -> Dumper:
    """Wraps `dump_any` so that positional atoms and futures go to plain pickle instead."""

    def dump(arguments: Arguments) -> bytes | Pickled:
        if type(arguments) is not tuple:
            return dump_any(arguments)
        if SIMPLE_TYPES.issuperset(map(type, arguments)):
            return pickle.dumps(arguments, PROTOCOL)
        wrapped = []
        is_plain = True
        for argument in arguments:
            if isinstance(argument, Placeable):
                argument = argument._placeholder()
            elif type(argument) is bytes:
                argument = LargeBytes.wrap_if_large(argument)
            elif type(argument) not in ATOMS:
                is_plain = False
            wrapped.append(argument)
        if not is_plain:
            return dump_any(tuple(wrapped))
        collector = BufferCollector(takes_futures=True)
        return pickle.dumps(tuple(wrapped), PROTOCOL, buffer_callback=collector), collector.buffers

    return dump


def _dump_unrelated(arguments: Arguments) -> Pickled:
    from . import _cloud

    collector = BufferCollector(takes_futures=True)
    return _cloud.dumps(arguments, collector), collector.buffers


# Pickles arguments that have no object in common with their function.
dump_arguments = _with_quick_paths(_dump_unrelated)


def dump_value(value: object) -> list[bytes | memoryview]:
    """Pickles a result, or a value that is put. Returns the parts that `values` describes."""
    cls = type(value)
    if cls in SIMPLE_TYPES or (cls in (tuple, list) and SIMPLE_TYPES.issuperset(map(type, value))):  # type: ignore[call-overload]
        return [pickle.dumps(value, PROTOCOL)]
    collector = BufferCollector()
    if cls is bytes:
        pickled = pickle.dumps(LargeBytes.wrap_if_large(value), PROTOCOL, buffer_callback=collector)
    else:
        from . import _cloud

        pickled = _cloud.dumps(value, collector)
    return lay_out(pickled, collector.buffers)


def dump_function(
    function: object, revision: bytes, key: str | None, keep: Keeper, setup: Setup | None
) -> DumpedFunction:
    """Pickles a function for a job.

    A job that has a key must be the same whichever process submits it. So its pickle is made
    repeatable, and the key takes the place of this process's revision.
    """
    if key:
        from ._repeatable import RepeatableFunctionPickle

        repeatable = RepeatableFunctionPickle(function, key, keep)
        dump = _with_quick_paths(repeatable.dump_arguments)
        code = _pack(key.encode(), repeatable.pickled, setup and setup | {"owner": key})
        return DumpedFunction(code, repeatable.buffers, dump, dump)

    from ._function_pickle import FunctionPickle

    pickled = FunctionPickle(function, keep)
    return DumpedFunction(
        _pack(revision, pickled.pickled, setup),
        pickled.buffers,
        _with_quick_paths(pickled.dump_arguments),
        _with_quick_paths(pickled.dump_later_arguments),
    )


def open_function(code: bytes) -> ReceivedFunction:
    """Unpacks the code that `dump_function` made, without unpickling the function itself."""
    python, sender, pickled, *buffers = pickle.loads(code)
    if python != PYTHON:
        raise DunlinError(
            f"the function was pickled by {python}, and the worker ({sys.executable}) is {PYTHON}; "
            "use the same version on both sides, or call the function by its name"
        )
    setup = buffers.pop() if buffers and type(buffers[-1]) is dict else None
    return ReceivedFunction(sender, pickled, buffers, setup)


def _pack(sender: bytes, pickled: bytes, setup: Setup | None) -> bytes:
    return pickle.dumps((PYTHON, sender, pickled, *([setup] if setup else [])), PROTOCOL)
