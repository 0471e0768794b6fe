"""One connection, and the thread that hands each outcome to whoever awaits it."""

import atexit
import concurrent.futures
import logging
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from os import PathLike
from time import monotonic
from typing import Any, Protocol, TypeVar

from . import _native

T = TypeVar("T")
Outcome = bytes | BaseException
# Returns an outcome's value, or raises its exception.
Loader = Callable[[Outcome], Any]

# How long cancelling may take when the user has pressed Ctrl-C.
TIDYING_SECONDS = 3


class Sink(Protocol):
    def _settle(self, id: int, outcome: Outcome) -> None: ...


class Session:
    def __init__(
        self, home: str | PathLike[str] | None, config: str | PathLike[str] | None
    ) -> None:
        self.connection = _native.Connection(home, config)
        self.targets: dict[tuple[str, bytes | None], _native.Target] = {}
        self._sinks: dict[int, Sink] = {}
        self._next_id = 0
        self._is_open = True
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._deliver, name="dunlin", daemon=True)
        self._thread.start()
        atexit.register(self._close_at_exit)

    def call(self, sink: Sink, target: _native.Target, arguments: list[bytes]) -> int:
        """Returns the id of the first call."""
        with self._lock:
            first = self._enter(sink, len(arguments))
            self.connection.call(first, target, arguments)
            return first

    def watch(self, sink: Sink, job: int) -> None:
        with self._lock:
            self.connection.watch(self._enter(sink, 1), job)

    def close(self, wait: bool, cancel: bool) -> None:
        """Takes no more calls, and ends once those that it has are settled."""
        with self._lock:
            self._is_open = False
        if cancel:
            self.connection.cancel(0, self._next_id)
        self._stop_watching()
        if not self._sinks:
            self.connection.close()
        if wait and threading.current_thread() is not self._thread:
            try:
                self._thread.join()
            except KeyboardInterrupt:
                self.abandon()
                raise

    def abandon(self) -> None:
        self.close(wait=False, cancel=True)
        self._thread.join(TIDYING_SECONDS)
        atexit.unregister(self._close_at_exit)

    def _close_at_exit(self) -> None:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            self.abandon()
        else:
            self.close(wait=True, cancel=False)

    def _stop_watching(self) -> None:
        """Jobs carry on without this client."""
        for id, sink in self._sinks.copy().items():
            if isinstance(sink, Future) and sink._id is None:
                self._sinks.pop(id, None)
                sink._settle(id, concurrent.futures.CancelledError())

    def _enter(self, sink: Sink, count: int) -> int:
        if os.getpid() != self._pid:
            raise RuntimeError("dunlin cannot be used after a fork; use the `spawn` start method")
        if not self._is_open:
            raise RuntimeError("the client has been shut down")
        first = self._next_id
        self._next_id += count
        self._sinks.update(dict.fromkeys(range(first, first + count), sink))
        return first

    def _deliver(self) -> None:
        sinks, told = self._sinks, None
        while news := self.connection.news():
            outcomes, obstacle = news
            for id, outcome in outcomes:
                if (sink := sinks.pop(id, None)) is not None:
                    sink._settle(id, outcome)
            if obstacle and obstacle != told:
                logging.getLogger("dunlin").warning("dunlin: calls are waiting: %s", obstacle)
                told = obstacle
            if not self._is_open and not sinks:
                break
        atexit.unregister(self._close_at_exit)


class Future(concurrent.futures.Future[T]):
    """Can also be awaited. It can be cancelled until it is done, even while its call runs."""

    def __init__(self, session: Session, load: Loader) -> None:
        super().__init__()
        self._session = session
        self._load = load
        self._id: int | None = None

    def cancel(self) -> bool:
        is_cancelled = self._give_up()
        if is_cancelled and self._id is not None:
            self._session.connection.cancel(self._id, 1)
        return is_cancelled

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def _give_up(self) -> bool:
        with self._condition:
            was_cancelled = self.cancelled()
            is_cancelled = super().cancel()
            if is_cancelled and not was_cancelled:
                self.set_running_or_notify_cancel()
        return is_cancelled

    def _settle(self, id: int, outcome: Outcome) -> None:
        if type(outcome) is concurrent.futures.CancelledError:
            self._give_up()
            return
        # It may have been cancelled meanwhile.
        with suppress(concurrent.futures.InvalidStateError):
            try:
                value = self._load(outcome)
            except Exception as error:
                self.set_exception(error)
            else:
                self.set_result(value)


class Stream:
    """The outcomes of one `map`, which are spared the cost of a future each."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._runs: list[range] = []
        self._outcomes: dict[int, Outcome] = {}
        self._wanted = -1
        self._arrived = threading.Event()

    def call(self, target: _native.Target, arguments: list[bytes]) -> None:
        first = self._session.call(self, target, arguments)
        # Runs are joined where they can be, so that whole jobs are cancelled at once.
        start = self._runs.pop().start if self._runs and self._runs[-1].stop == first else first
        self._runs.append(range(start, first + len(arguments)))

    def cancel(self) -> None:
        for run in self._runs:
            self._session.connection.cancel(run.start, len(run))

    def results(self, load: Loader, deadline: float | None) -> Iterator[Any]:
        outcomes = self._outcomes
        try:
            for run in self._runs:
                for id in run:
                    if id not in outcomes:
                        self._await(id, deadline)
                    yield load(outcomes.pop(id))
        except BaseException:
            self.cancel()
            raise

    def _await(self, id: int, deadline: float | None) -> None:
        self._wanted = id
        while id not in self._outcomes:
            if not self._arrived.wait(None if deadline is None else deadline - monotonic()):
                raise concurrent.futures.TimeoutError
            self._arrived.clear()

    def _settle(self, id: int, outcome: Outcome) -> None:
        self._outcomes[id] = outcome
        if id == self._wanted:
            self._arrived.set()
