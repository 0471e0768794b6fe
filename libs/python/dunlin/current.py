"""In a worker: the call that is running, and the lending of its CPUs while it waits for others."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The start of a call's frame: its deadline, its job, and its place in that job.
CALL_HEADER = struct.Struct(">QQI")


class RunningCall:
    """Tells the agent when the running call begins to wait, and when it ceases to."""

    def __init__(self) -> None:
        # The body of the call's frame. It is None between calls, and outside a worker.
        self.frame: bytes | None = None
        self.send: Callable[[bytes], object] = lambda _: None
        # One token for each thing that the call is waiting for.
        self._loans: set[object] = set()
        self._lock = threading.Lock()
        # Until this is set, no thread can be in the middle of sending.
        self._has_lent = False

    def task(self) -> dict[str, int] | None:
        """The call, as a submission names its parent."""
        if self.frame is None:
            return None
        _, job, task = CALL_HEADER.unpack_from(self.frame)
        return {"job": job, "task": task}

    def lend(self, token: object) -> None:
        self._has_lent = True
        with self._lock:
            if self.frame is not None:
                if not self._loans:
                    self.send(b"W")
                self._loans.add(token)

    def take_back(self, token: object) -> None:
        with self._lock:
            if token in self._loans:
                self._loans.remove(token)
                if not self._loans:
                    self.send(b"G")

    @contextmanager
    def waiting(self) -> Iterator[None]:
        token = object()
        self.lend(token)
        try:
            yield
        finally:
            self.take_back(token)

    def end(self) -> None:
        """After this, no other thread sends anything until the next call."""
        self.frame = None
        if self._has_lent:
            with self._lock:
                self._loans.clear()


call = RunningCall()
os.register_at_fork(after_in_child=lambda: RunningCall.__init__(call))
