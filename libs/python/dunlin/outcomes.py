"""Carries a call's exception from its worker, and turns an outcome into a value or an exception."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Union

from . import values
from .errors import FunctionRaised, RemoteError, TaskFailed, TaskTimedOut
from .pickle_format import PROTOCOL

if TYPE_CHECKING:
    from ._native import Reference

# What the cluster gives for a task: its encoded result, a reference to that if it is long, or the
# reason why there is none.
Outcome = Union[bytes, "Reference", BaseException]
# Returns an outcome's value, or raises its exception.
Loader = Callable[[Outcome], Any]


def format_error(error: BaseException) -> str:
    """Formats a call's traceback, without the worker's own frame.

    The last line always names the exception, because that is the line that `dunlin tasks` shows.
    """
    frames = error.__traceback__ and error.__traceback__.tb_next
    report = traceback.TracebackException(type(error), error, frames, compact=True)
    text = "".join(report.format())
    # Python prints notes, the rest of a long message, and the members of an exception group after
    # the line that names the exception. In those cases the line is repeated at the end.
    naming = next(line for line in report.format_exception_only() if line[0] != " ")
    summary = naming.splitlines()[0] + "\n"
    return text if text.endswith(summary) else text + summary


def class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def dump_error(error: BaseException, text: str, limit: int) -> bytes:
    """Pickles a traceback's text, along with the exception if that fits in `limit` bytes."""
    from . import _cloud

    try:
        pickled = _cloud.dumps(error)
    except BaseException:
        pickled = b""
    return pickle.dumps((text, pickled if len(pickled) <= limit else b""), PROTOCOL)


def load_pickle(outcome: Outcome) -> Any:
    """Returns the result of a call to a pickled function, or raises the call's exception."""
    if type(outcome) is bytes and outcome[0] != values.MAGIC[0]:
        if len(outcome) <= values.PLAIN_PICKLE_BYTES:
            return pickle.loads(outcome)
        return values.unpickle(outcome)
    found = _fetch(outcome)
    if not isinstance(found, BaseException):
        return values.load(found)
    if not (isinstance(found, FunctionRaised) and found.error.startswith(pickle.PROTO)):
        raise _with_place(_as_worker_died(found))
    text, pickled = pickle.loads(found.error)
    remote = RemoteError(f"in a worker:\n{text}")
    try:
        error = values.unpickle(pickled)
    except Exception:
        raise remote from None
    # An exit in a worker must not end the client, and StopIteration cannot pass through a future.
    if not isinstance(error, Exception) or isinstance(error, StopIteration):
        raise remote
    raise error from remote


def load_json(outcome: Outcome) -> Any:
    """Returns the result of a call to a named function, or raises the reason why it has none."""
    found = _fetch(outcome)
    if isinstance(found, BaseException):
        raise _with_place(found)
    return values.load_json(found)


def _fetch(outcome: Outcome) -> values.Data | BaseException:
    if isinstance(outcome, bytes | BaseException):
        return outcome
    found = outcome.value(None)
    return found if isinstance(found, BaseException) else values.as_data(found)


def _with_place(failure: BaseException) -> BaseException:
    """Gives a timeout, as its cause, the worker's account of where the call was."""
    if isinstance(failure, TaskTimedOut):
        text = failure.error.decode(errors="replace")
        for heading in ("Traceback (most recent call last)", "Stack (most recent call first)"):
            if heading in text:
                failure.__cause__ = RemoteError(f"in a worker:\n{text[text.rindex(heading) :]}")
                break
    return failure


def _as_worker_died(failure: BaseException) -> BaseException:
    """Converts the failure to a `WorkerDied` if that is what it reports."""
    if type(failure) is not TaskFailed or not str(failure).startswith("the worker died"):
        return failure
    from ._died import WorkerDied

    return WorkerDied(*failure.args)
