"""The exceptions that Dunlin raises.

An exception that a function raises in a worker is not wrapped. The client raises a copy of it.
"""


class DunlinError(Exception):
    """The base class of Dunlin's exceptions."""

    def __str__(self) -> str:
        return str(self.args[0])


class ClusterUnavailable(DunlinError):
    """No cluster is set up, or the cluster has not answered for a minute.

    The request is not sent again later. If it may have been stored already, the message says how to
    find its job.
    """


class RequestRefused(DunlinError):
    """The cluster refused a request, such as one with a bad option or for an unknown job.

    Attributes:
        code: The error code of the NATS API, such as "not_found".
    """

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, code)
        self.code = code


class TaskFailed(DunlinError):
    """A task gave no result, and has no retries left.

    A command or a named function failed, or a worker died or could not start.

    Attributes:
        error: The task's standard error or traceback, if it wrote one.
    """

    def __init__(self, reason: str, error: bytes = b"") -> None:
        super().__init__(reason, error)
        self.error = error


class TaskTimedOut(TaskFailed):
    """A task ran for longer than its timeout."""


class ActorLost(TaskFailed):
    """An actor's process or node has died. A call that was under way may have run."""


class Interrupted(BaseException):
    """Is raised inside a call that has timed out or been cancelled.

    The call has two seconds to clean up. Its worker then ends, even if the call catches this.
    """


class RemoteError(DunlinError):
    """The traceback of an exception in a worker.

    It is normally the `__cause__` of the function's own exception. It is raised in place of that
    exception if the exception could not be pickled, or was an exit or a StopIteration. It is also
    raised if unpickling a call's result raises an exit or a StopIteration.
    """


class FunctionRaised(TaskFailed):
    """A function raised an exception, which `error` holds in pickled form.

    This is internal to the package, which unpickles that exception and raises it instead.
    """
