"""A client's connection, the thread that delivers the outcomes of its calls, and their futures.

A stored function that mentions `Future` refers to it by this module's name, so it must stay here.
"""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import logging
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from itertools import groupby, repeat
from time import monotonic
from typing import Any, Protocol, TypeVar, cast

from . import _native, current, echo, values
from .buffers import Placeable, Placeholder
from .outcomes import Loader, Outcome, load_json
from .pickling import dump_value

T = TypeVar("T")

# A call's arguments: either whole, or their pickle followed by what was kept out of it.
Payload = bytes | list[bytes | _native.Object | _native.Reference]

# How long a client waits for its calls to be cancelled after the user has pressed Ctrl-C.
CANCEL_SECONDS = 3
# How many targets are remembered, so that calls of the same function can share jobs and uploads.
TARGETS_MAX = 32

os.register_at_fork(after_in_child=_native.after_fork)
log = logging.getLogger("dunlin")
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Scope:
    """Identifies the calls of one executor, and of the executors that `options` made from it."""

    def __init__(self, parent: Scope | None, pool: str | None) -> None:
        self.parent = parent
        self.pool = pool
        self.is_open = True

    def is_within(self, other: Scope) -> bool:
        return self is other or (self.parent is not None and self.parent.is_within(other))


class Sink(Protocol):
    """Receives the outcomes of calls. Its members are private because `Future` is one."""

    # This is None if the sink is waiting for a job to end, and not for a call.
    _scope: Scope | None

    def _settle(self, ids: list[int], outcomes: list[Outcome]) -> None: ...


class Session:
    """The connection that a client shares with the executors that are made from it.

    Each call gets an id and a sink. A background thread hands each outcome to its sink once.
    """

    def __init__(
        self, connection: _native.Connection, is_in_worker: bool = False, echoes: bool = True
    ) -> None:
        self.connection = connection
        # Whether what calls print is shown here.
        self.echoes = echoes
        if echoes:
            connection.echo()
        # What ends each actor, once that has answered its calls, with the scope that it belongs to.
        self.actors: dict[Callable[[], None], Scope] = {}
        # Whether it reaches the cluster through the agent of the worker that it is in.
        self.is_in_worker = is_in_worker
        # This is False while the calls that are not yet stored have used up their share of memory.
        self.has_room = True
        # This is held while a future's lock is made, or while one that has none gets its result.
        self.first_use = threading.RLock()
        self._targets: dict[tuple[object, ...], _native.Target] = {}
        self._sinks: dict[int, Sink] = {}
        self._next_id = 0
        self._is_open = True
        self._pid = os.getpid()
        self._lock = threading.Lock()
        # The background thread holds this while it hands out outcomes, and notifies it afterwards.
        self._delivery = threading.Condition()
        self._thread = threading.Thread(target=self._deliver, name="dunlin", daemon=True)
        self._thread.start()
        _sessions.add(self)
        atexit.register(self._close_at_exit)

    def shared_target(
        self, body: str, code: bytes | None, buffers: list[_native.Object]
    ) -> _native.Target:
        """Makes a target, or returns the same one that was recently made from these parts."""
        key = (body, code, *(buffer.id for buffer in buffers))
        if (target := self._targets.get(key)) is None:
            # A target keeps its buffers on disk, so only the latest that has any is remembered.
            if len(self._targets) >= TARGETS_MAX or buffers:
                self._targets.clear()
            target = self._targets[key] = _native.Target(body, code, buffers)
        return target

    def call(self, sink: Sink, target: _native.Target, arguments: list[Payload]) -> int:
        """Makes a call for each item of `arguments`. Returns the first of their consecutive ids."""
        self._refuse_after_fork()
        with self._lock:
            first = self._register(sink, len(arguments))
            try:
                self.has_room = self.connection.call(first, target, arguments)
            except OSError:
                self._unregister_from(first)
                raise
            return first

    def call_one(self, future: Future[Any], target: _native.Target, arguments: Payload) -> None:
        self._refuse_after_fork()
        with self._lock:
            id = future._id = self._register(future, 1)
            try:
                future._reference, self.has_room = self.connection.call_one(id, target, arguments)
            except OSError:
                self._unregister_from(id)
                raise

    def wait_for_room(self, deadline: float | None = None) -> bool:
        """Waits until there is room for more calls. Returns False if the deadline passes first."""
        seconds = None if deadline is None else deadline - monotonic()
        with current.call.waiting():
            return self.connection.wait_for_room(seconds)

    def watch(self, sink: Sink, job: int, place: int | None = None) -> None:
        """Gives the sink the job's final status, or with `place` the outcome of that task."""
        self._refuse_after_fork()
        with self._lock:
            self.connection.watch(self._register(sink, 1), job, place)

    def cancel(self, id_ranges: Iterable[range], only_unstarted: bool = False) -> None:
        cancel = self.connection.cancel_unstarted if only_unstarted else self.connection.cancel
        # Adjacent ranges are joined, so that a whole job can be cancelled with one request.
        joined: list[range] = []
        for ids in id_ranges:
            if joined and joined[-1].stop == ids.start:
                joined[-1] = range(joined[-1].start, ids.stop)
            else:
                joined.append(ids)
        for ids in joined:
            cancel(ids.start, len(ids))

    def close_scope(self, scope: Scope, wait: bool, cancel_unstarted: bool) -> None:
        """Like `close`, but only for the calls in this scope. The connection stays open."""
        calls = self._close_and_list_calls(scope)
        if cancel_unstarted:
            self.cancel(calls, only_unstarted=True)
        if wait and os.getpid() == self._pid and threading.current_thread() is not self._thread:
            try:
                if calls:
                    with current.call.waiting(), self._delivery:
                        for call in calls:
                            while call.start in self._sinks:
                                self._delivery.wait()
            except KeyboardInterrupt:
                self.cancel(calls)
                raise

    def abandon_scope(self, scope: Scope) -> None:
        """Like `abandon`, but only for the calls in this scope. The connection stays open."""
        self.cancel(self._close_and_list_calls(scope))

    def close(self, wait: bool, cancel_unstarted: bool = False) -> None:
        """Refuses new calls, and closes the connection once every call has its outcome."""
        # A forked child leaves its parent's calls alone.
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._is_open = False
        if cancel_unstarted:
            self.cancel([range(self._next_id)], only_unstarted=True)
        self._stop_watching()
        for finish in self.actors.copy():
            finish()
        if not self._sinks:
            self.connection.close()
        if wait and threading.current_thread() is not self._thread:
            try:
                with current.call.waiting():
                    self._thread.join()
            except KeyboardInterrupt:
                self.abandon()
                raise

    def fetch_all(self) -> None:
        """Fetches the values that futures still refer to, so that they outlast the cluster."""
        if os.getpid() == self._pid:
            self.connection.fetch_all()

    def abandon(self) -> None:
        """Closes the session and cancels all of its calls, even those that are running."""
        if os.getpid() != self._pid:
            return
        self.close(wait=False)
        self.cancel([range(self._next_id)])
        self._thread.join(CANCEL_SECONDS)
        atexit.unregister(self._close_at_exit)

    def _close_and_list_calls(self, scope: Scope) -> list[range]:
        """Refuses new calls in this scope, and returns the ids of its unfinished calls."""
        if os.getpid() != self._pid:
            return []
        with self._lock:
            scope.is_open = False
            sinks = self._sinks.copy().items()
        for finish, own in self.actors.copy().items():
            if own.is_within(scope):
                finish()
        return [
            range(id, id + 1) for id, sink in sinks if sink._scope and sink._scope.is_within(scope)
        ]

    def _close_at_exit(self) -> None:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            self.abandon()
        else:
            self.close(wait=True)

    def _stop_watching(self) -> None:
        """Cancels the futures that are waiting for jobs. The jobs themselves carry on."""
        for id, sink in self._sinks.copy().items():
            if sink._scope is None:
                self._sinks.pop(id, None)
                sink._settle([id], [concurrent.futures.CancelledError()])

    def _refuse_after_fork(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("this client was made before a fork; make a new one in this process")

    def _register(self, sink: Sink, count: int) -> int:
        """Gives the sink `count` consecutive ids, and returns the first. The lock must be held."""
        if not self._is_open:
            raise RuntimeError("cannot schedule new futures: the client has been shut down")
        scope = sink._scope
        while scope is not None:
            if not scope.is_open:
                raise RuntimeError("cannot schedule new futures: the executor has been shut down")
            scope = scope.parent
        first = self._next_id
        self._next_id += count
        if count == 1:
            self._sinks[first] = sink
        else:
            self._sinks.update(dict.fromkeys(range(first, first + count), sink))
        return first

    def _unregister_from(self, first: int) -> None:
        for id in range(first, self._next_id):
            del self._sinks[id]

    def _deliver(self) -> None:
        """The background thread's loop."""
        logged_reason = None
        while news := self.connection.news():
            ids, outcomes, pending_reason, printed = news
            if printed:
                echo.show(printed)
            with self._delivery:
                self._hand_out(ids, outcomes)
                self._delivery.notify_all()
            if pending_reason and pending_reason != logged_reason:
                log.warning("dunlin: calls are waiting: %s", pending_reason)
                logged_reason = pending_reason
            if not self._is_open and not self._sinks:
                break
        atexit.unregister(self._close_at_exit)

    def _hand_out(self, ids: list[int], outcomes: list[Outcome]) -> None:
        end = 0
        for sink, group in groupby(map(self._sinks.pop, ids, repeat(None))):
            start, end = end, end + len(list(group))
            if sink is not None:
                try:
                    sink._settle(ids[start:end], outcomes[start:end])
                except BaseException:
                    # This thread must survive, because every other future depends on it.
                    log.exception("dunlin: a future's callback failed")


@functools.cache
def worker_session(pid: int) -> Session:
    """The session that all the clients in one worker share."""
    return Session(_native.Connection.in_worker(), is_in_worker=True)


# This is registered before any session's own handler, and so runs after them all.
@atexit.register
def _forget_all() -> None:
    for session in list(_sessions):
        if session._pid == os.getpid():
            session.connection.forget_all()


class _LendingWaiters(list[Any]):
    """The waiters that `concurrent.futures.wait` and `as_completed` put on a future."""

    def append(self, waiter: Any) -> None:
        super().append(waiter)
        current.call.lend((id(self), waiter))

    def remove(self, waiter: Any) -> None:
        super().remove(waiter)
        current.call.take_back((id(self), waiter))


class Future(Placeable, concurrent.futures.Future[T]):
    """The future of a call, or of a job's final status.

    It is a `concurrent.futures.Future` with three differences: it can be awaited, it can be
    cancelled even while its call is running, and it can be an argument of another call.
    """

    # The base class's lock and lists cost more than a short call, and most futures are done before
    # anything waits for them. So those are made only when the lock is first asked for.
    def __init__(self, session: Session, scope: Scope | None, load: Loader) -> None:
        self._state = "PENDING"
        self._result = self._exception = None
        self._lock: threading.Condition | None = None
        self._session = session
        self._scope = scope
        self._load = load
        self._id: int | None = None
        self._reference: _native.Reference | None = None

    @property
    def _condition(self) -> threading.Condition:  # type: ignore[override]
        if self._lock is None:
            with self._session.first_use:
                if self._lock is None:
                    may_lend = self._session.is_in_worker or current.call.frame is not None
                    self._waiters = _LendingWaiters() if may_lend else []
                    self._done_callbacks: list[Callable[[Any], object]] = []
                    self._lock = threading.Condition()
        return self._lock

    @functools.cached_property
    def id(self) -> str:
        """The call's id, by which `Client.future` gives any process a future of the same call.

        Asking for it waits until the call is stored.
        """
        if self._reference is None or self._scope is None:
            raise AttributeError("only the future of a stored call has an id")
        if task := self._reference.share():
            return "{}.{}".format(*task)
        # The cluster has dropped its copy of this long value, and must be given one again.
        from .client import Executor

        executor = Executor(self._session, self._scope.pool, {})
        return executor.enqueue(operator.itemgetter(0), [self]).id

    def result(self, timeout: float | None = None) -> T:
        """Waits for the call, and returns its value. A long value may be fetched only now."""
        # A result is set before the state is, so one that is seen with this state needs no lock.
        is_here = self._state == "FINISHED" and type(self._result) is not _native.Reference
        if is_here and self._exception is None:
            return self._result  # type: ignore[return-value]
        started = 0.0 if timeout is None else monotonic()
        if current.call.frame is None or self.done():
            value = super().result(timeout)
        else:
            with current.call.waiting():
                value = super().result(timeout)
        if type(value) is not _native.Reference:
            return value
        reference = cast(_native.Reference, value)
        with current.call.waiting():
            if timeout is not None:
                reference.value(timeout - (monotonic() - started))
            loaded = self._load(reference)
        with self._condition:
            if self._result is value:
                self._result = loaded
            return cast(T, self._result)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self.done():
            return super().exception()
        with current.call.waiting():
            return super().exception(timeout)

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        # A callback may run on an event loop, where it must not wait for the value to be fetched.
        if self._reference is not None:
            self._reference.fetch_eagerly()
        if not self.done():
            current.call.lend(self)
        elif type(self._result) is _native.Reference:
            with suppress(Exception):
                self.result()
        super().add_done_callback(fn)

    def cancel(self) -> bool:
        """Cancels the call, and returns True unless it has already finished.

        A call that is running gets `dunlin.Interrupted`, and ends along with its worker.
        Cancelling a job's future leaves the
        job running; use `Job.cancel` to stop it.
        """
        is_cancelled = self._mark_cancelled()
        if is_cancelled and self._id is not None:
            self._session.connection.cancel(self._id, 1)
        return is_cancelled

    def running(self) -> bool:
        """Asks the cluster whether the call is running.

        The cluster learns that a call has started within about a tenth of a second.
        """
        if self._reference is None or self.done():
            return False
        return self._session.connection.is_running(self._reference) and not self.done()

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def _refer_to(self, value: T) -> _native.Reference:
        """Makes a reference to a value that is here, by which other calls can take it."""
        parts = dump_value(value)
        connection = self._session.connection
        is_short = len(parts) == 1 and len(parts[0]) <= values.INLINE_BYTES
        return connection.put(bytes(parts[0]) if is_short else connection.make_object(parts))

    def _placeholder(self) -> Placeholder:
        if self._reference is None:
            raise TypeError("a job's future cannot be an argument; use the option `after`")
        if (placeholder := vars(self).get("_argument")) is None:
            load = values.load_json if self._load is load_json else values.load
            placeholder = self._argument = Placeholder(self._reference, load, self._session)
        return placeholder

    def _invoke_callbacks(self) -> None:
        if current.call.frame is not None:
            current.call.take_back(self)
        super()._invoke_callbacks()  # type: ignore[misc]

    def _mark_cancelled(self) -> bool:
        """Cancels this future and wakes whatever waits for it, without telling the cluster."""
        with self._condition:
            was_cancelled = self.cancelled()
            is_cancelled = super().cancel()
            if is_cancelled and not was_cancelled:
                self.set_running_or_notify_cancel()
        return is_cancelled

    def _set_if_unused(self, value: T) -> bool:
        """Sets the result, unless the lock has been made and so something may have to be told."""
        with self._session.first_use:
            if self._lock is None:
                self._result = value
                self._state = "FINISHED"
            return self._lock is None

    def _settle(self, ids: list[int], outcomes: list[Outcome]) -> None:
        (outcome,) = outcomes
        if type(outcome) is concurrent.futures.CancelledError:
            self._mark_cancelled()
            return
        # Another thread may have cancelled this future in the meantime.
        try:
            try:
                is_lazy = type(outcome) is _native.Reference and not (
                    self._lock and self._done_callbacks
                )
                value: Any = outcome if is_lazy else self._load(outcome)
            except BaseException as error:
                self.set_exception(error)
            else:
                if not self._set_if_unused(value):
                    self.set_result(value)
        except concurrent.futures.InvalidStateError:
            return
