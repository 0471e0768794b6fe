"""Carries a call's exception from its worker, and turns an outcome into a value or an exception."""

import json
import pickle
import traceback
from collections.abc import Callable
from typing import Any

from . import pickling
from .errors import FunctionRaised, RemoteError, TaskFailed
from .pickle_format import PROTOCOL

# What the cluster gives for a task: its encoded result, or the reason why there is none.
Outcome = bytes | BaseException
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


def dump_error(error: BaseException, text: str, limit: int) -> bytes:
    """Pickles a traceback's text, along with the exception if that fits in `limit` bytes."""
    try:
        pickled = pickling.dump(error)
    except BaseException:
        pickled = b""
    return pickle.dumps((text, pickled if len(pickled) <= limit else b""), PROTOCOL)


def load_pickle(outcome: Outcome) -> Any:
    """Returns the result of a call to a pickled function, or raises the call's exception."""
    if isinstance(outcome, bytes):
        return _unpickle(outcome)
    if not (isinstance(outcome, FunctionRaised) and outcome.error.startswith(pickle.PROTO)):
        raise _as_worker_died(outcome)
    text, pickled = pickle.loads(outcome.error)
    remote = RemoteError(f"in a worker:\n{text}")
    try:
        error = _unpickle(pickled)
    except Exception:
        raise remote from None
    # An exit in a worker must not end the client, and StopIteration cannot pass through a future.
    if not isinstance(error, Exception) or isinstance(error, StopIteration):
        raise remote
    raise error from remote


def load_json(outcome: Outcome) -> Any:
    """Returns the result of a call to a named function, or raises the reason why it has none."""
    if isinstance(outcome, BaseException):
        raise outcome
    return json.loads(outcome)


def _as_worker_died(failure: BaseException) -> BaseException:
    """Converts the failure to a `WorkerDied` if that is what it reports."""
    if type(failure) is not TaskFailed or not str(failure).startswith("the worker died"):
        return failure
    from ._died import WorkerDied

    return WorkerDied(*failure.args)


def _unpickle(pickled: bytes) -> Any:
    try:
        if pickled.find(b"cloudpickle") < 0:
            return pickle.loads(pickled)
        from . import _cloud

        return _cloud.loads(pickled)
    except (SystemExit, GeneratorExit, StopIteration) as error:
        raise RemoteError(f"unpickling the call's result raised {error!r}") from error
