"""In a worker: the call that is running, and what it tells its agent before it answers."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

# The start of a call's frame: its deadline, its job, its place in that job, and its attempt.
CALL_HEADER = struct.Struct(">QQII")
# Printed text is sent at the end of each line, or once there is this much.
UNSENT_BYTES_MAX = 8 << 10


class Call(NamedTuple):
    """A running call."""

    # As in `Future.id`.
    id: str
    # It is 1 for the call's first run, and rises each time that the call is run again.
    attempt: int


def current_call() -> Call | None:
    """Returns the call that this process is running, or None outside a call."""
    if (frame := call.frame) is None:
        return None
    _, job, place, attempt = CALL_HEADER.unpack_from(frame)
    return Call(f"{job}.{place}", attempt)


class RunningCall:
    """Tells the agent what the running call prints, and when it begins and ceases to wait."""

    def __init__(self) -> None:
        # The body of the call's frame. It is None between calls, and outside a worker.
        self.frame: bytes | None = None
        self.send: Callable[[bytes, bytes], object] = lambda *_: None
        # If this is set, the worker ends with the running call, by raising it.
        self.ending: BaseException | None = None
        # One token for each thing that the call is waiting for.
        self._loans: set[object] = set()
        # What has been printed and not sent, by the letter of its frame. A quiet call has no entry.
        self._unsent: dict[bytes, bytearray] = {}
        self._lock = threading.RLock()
        # Until this is set, no thread can be in the middle of sending, and `end` has nothing to do.
        self._needs_care = False

    def task(self) -> dict[str, int] | None:
        """The call, as a submission names its parent."""
        if self.frame is None:
            return None
        _, job, task, _ = CALL_HEADER.unpack_from(self.frame)
        return {"job": job, "task": task}

    def print(self, letter: bytes, data: bytes, flush: bool = False) -> bool:
        """Returns False if no call is running, and so the caller must write the data elsewhere."""
        self._needs_care = True
        with self._lock:
            if self.frame is None:
                return False
            if not data and letter not in self._unsent:
                return True
            unsent = self._unsent.setdefault(letter, bytearray())
            unsent += data
            if flush or b"\n" in data or len(unsent) > UNSENT_BYTES_MAX:
                self._flush(letter)
            return True

    def lend(self, token: object) -> None:
        self._needs_care = True
        with self._lock:
            if self.frame is not None:
                if not self._loans:
                    self.send(b"W", b"")
                self._loans.add(token)

    def take_back(self, token: object) -> None:
        with self._lock:
            if token in self._loans:
                self._loans.remove(token)
                if not self._loans:
                    self.send(b"G", b"")

    @contextmanager
    def waiting(self) -> Iterator[None]:
        token = object()
        self.lend(token)
        try:
            yield
        finally:
            self.take_back(token)

    def end_worker_with(self, ending: BaseException) -> None:
        self._needs_care = True
        self.ending = ending

    def end(self) -> bool:
        """After this, no other thread sends anything until the next call.

        Returns whether the call has printed, or is the worker's last.
        """
        self.frame = None
        if not self._needs_care:
            return False
        with self._lock:
            self._loans.clear()
            has_printed = bool(self._unsent)
            for letter in self._unsent:
                self._flush(letter)
            self._unsent.clear()
        return has_printed or self.ending is not None

    def _flush(self, letter: bytes) -> None:
        data, self._unsent[letter] = self._unsent[letter], bytearray()
        for start in range(0, len(data), 1 << 20):
            self.send(letter, bytes(data[start : start + (1 << 20)]))


call = RunningCall()
os.register_at_fork(after_in_child=lambda: RunningCall.__init__(call))
