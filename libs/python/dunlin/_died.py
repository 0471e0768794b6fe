"""`WorkerDied` is kept out of `errors`, since its base class would slow every worker's start."""

from concurrent.futures.process import BrokenProcessPool

from .errors import TaskFailed


class WorkerDied(TaskFailed, BrokenProcessPool):
    """A worker died while it was running the call.

    This is a `BrokenProcessPool` so that code that was written for a process pool catches it. Only
    this call has failed, though, and the client can still be used.
    """
