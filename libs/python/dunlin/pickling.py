"""How functions, values and exceptions pass between a client and a worker."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .errors import DunlinError, RemoteError, TaskFailed

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
PROTOCOL = 5
# Values of these types never change, and need nothing that plain pickle lacks.
ATOMS = frozenset({bool, bytes, float, int, str, type(None)})
SENDER = os.urandom(8)


def dump(value: object) -> bytes:
    if type(value) in ATOMS or (type(value) is tuple and ATOMS.issuperset(map(type, value))):
        return pickle.dumps(value, PROTOCOL)
    # Imported late, as it is most of the time that a worker takes to start.
    from . import _cloud

    return _cloud.dumps(value, PROTOCOL)


def dump_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
    """A tuple of positional arguments, or a list of that and the named ones."""
    return dump([args, kwargs] if kwargs else args)


def dump_function(function: Callable[..., object], key: str | None) -> bytes:
    """A job with a key must be the same whichever process sends it."""
    return pickle.dumps((PYTHON, key.encode() if key else SENDER, dump(function)), PROTOCOL)


def open_function(code: bytes) -> tuple[bytes, bytes]:
    """Who sent it, and its pickle."""
    python, sender, pickled = pickle.loads(code)
    if python != PYTHON:
        raise DunlinError(
            f"the function was pickled by {python}, and the worker ({sys.executable}) is {PYTHON}; "
            "use the same version on both sides, or call the function by its name"
        )
    return sender, pickled


def fingerprint(function: Callable[..., object]) -> list[object] | None:
    """What a function's pickle depends on, or None if any of that could change unseen.

    While each of these stays the same object, the function need not be pickled again.
    """
    if type(function) is not FunctionType or function.__dict__ or function.__kwdefaults__:
        return None
    module = sys.modules.get(function.__module__) if function.__module__ != "__main__" else None
    if getattr(module, function.__qualname__, None) is function:
        return [function, module]
    try:
        values = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        return None
    values += function.__defaults__ or ()
    values += map(function.__globals__.get, _names(function.__code__))
    is_fixed = all(type(value) in ATOMS or type(value) is ModuleType for value in values)
    return [function, function.__code__, *values] if is_fixed else None


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (_names(constant) for constant in code.co_consts if type(constant) is CodeType)
    return sum(inner, code.co_names)


def describe(error: BaseException) -> str:
    """Its traceback, without the worker's own frame."""
    below = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, below))


def dump_error(error: BaseException) -> bytes:
    try:
        pickled = dump(error)
    except Exception:
        pickled = b""
    return pickle.dumps((describe(error), pickled), PROTOCOL)


def load(outcome: bytes | BaseException) -> Any:
    """Returns a call's result, or raises its exception."""
    if isinstance(outcome, bytes):
        return _load_value(outcome)
    if not (isinstance(outcome, TaskFailed) and outcome.error.startswith(pickle.PROTO)):
        raise outcome
    text, pickled = pickle.loads(outcome.error)
    remote = RemoteError(f"in a worker:\n{text}")
    try:
        error = _load_value(pickled)
    except Exception:
        raise remote from None
    # An exit there is no reason for one here, and StopIteration cannot pass through a future.
    if not isinstance(error, Exception) or isinstance(error, StopIteration):
        raise remote
    raise error from remote


def _load_value(pickled: bytes) -> Any:
    if b"cloudpickle" not in pickled:
        return pickle.loads(pickled)
    from . import _cloud

    return _cloud.loads(pickled)
