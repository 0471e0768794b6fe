"""`Client`, and the `Executor` that it is built on."""

from __future__ import annotations

import concurrent.futures
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native, current
from .grouping import in_batches, in_chunks, in_steps, is_of_numbers, numbers_in_batches
from .job import EmptyJob, Job, skip_empty_jobs
from .map_results import MapResults
from .options import Options, Path, encode
from .outcomes import load_pickle
from .payloads import Payloads
from .pickling import Arguments, dump_value
from .session import Future, Payload, Scope, Session, worker_session
from .targets import Function, PreparedFunction, Targets
from .values import INLINE_BYTES

if TYPE_CHECKING:
    from typing import Self

    from typing_extensions import Unpack

T = TypeVar("T")

# With one of these set, even a client inside a call connects as any other does.
CLUSTER_VARIABLES = frozenset({"DUNLIN_HOME", "DUNLIN_CONFIG", "DUNLIN_NATS_URL"})


class Executor(concurrent.futures.Executor):
    """Runs calls and commands on a cluster, all with the same options.

    A `Client` is an executor, and `options` makes others from it. They are safe to share between
    threads.

    Wherever a method takes a function, that can be either of these:

    - Any callable. It is pickled, and so are its arguments and its result.
    - The name of a function that the pool's workers know. Its arguments and its result are JSON.

    Leaving a `with` or `async with` block waits for the executor's calls, unless the reason is
    Ctrl-C or another exception that is not an `Exception`, which cancels them. Jobs carry on.
    """

    def __init__(
        self, session: Session, pool: str | None, options: Options, outer: Scope | None = None
    ) -> None:
        if unknown := options.keys() - Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"there is no option {unknown.pop()!r}; the options are {known}")
        self._session = session
        self._pool = pool
        self._options = skip_empty_jobs(options)
        self._scope = Scope(outer)
        self._payloads = Payloads(session)
        self._targets = Targets(session, pool, self._options)

    def options(self, **options: Unpack[Options]) -> Executor:
        """Returns an executor that uses the same connection, with these options added.

            client.options(cpus=2, retries=3).submit(train, data)

        `dunlin.Options` lists the options. This executor's own are not changed.
        """
        return Executor(self._session, self._pool, self._options | options, self._scope)

    def submit(self, fn: Callable[..., T] | str, /, *args: Any, **kwargs: Any) -> Future[T]:
        """Submits the call `fn(*args, **kwargs)`, and returns its future.

        The function and its arguments are sent as they are now. If they cannot be pickled, this
        method raises the error itself. It returns before the call is stored in the cluster, and
        blocks only if too many calls are already waiting to be stored.

        An argument may be the future of another call, or have such futures in it. The call then
        runs once those are done, with their values, and fails as soon as one of them does.
        """
        target, dump, _, load = self._targets.for_calls(fn)
        dumped = dump([args, kwargs] if kwargs else args)
        arguments = dumped if type(dumped) is bytes else self._payloads.of(dumped)
        session = self._session
        if not session.has_room:
            session.wait_for_room()
        future: Future[T] = Future(session, self._scope, load)
        session.call_one(future, target, arguments)
        return future

    def put(self, value: T) -> Future[T]:
        """Returns a future that is already done with this value, for passing to many calls.

        The value is taken as it is now. It is pickled once, and travels to each node at most once
        while the future lives.
        """
        parts = dump_value(value)
        connection = self._session.connection
        is_short = len(parts) == 1 and len(parts[0]) <= INLINE_BYTES
        future: Future[T] = Future(self._session, self._scope, load_pickle)
        reference = connection.put(bytes(parts[0]) if is_short else connection.make_object(parts))
        future._reference = reference
        future._settle([0], [reference])
        return future

    def map(
        self,
        fn: Callable[..., T] | str,
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the built-in `map`, but each call is a task that runs in the cluster.

        The results come in order. If a call fails, the iterator raises its exception and the
        remaining calls are cancelled. Closing the iterator cancels them too.

        Args:
            timeout: The iterator raises `concurrent.futures.TimeoutError` if it has to wait for a
                result after this many seconds from now. To limit each call, use the `timeout`
                option instead.
            chunksize: Run this many calls as one task, one after another. That is faster for calls
                of a few microseconds. A function that is given by its name is not chunked.
            buffersize: Submit only this many tasks ahead of the results that have been taken, so
                that the input may be endless. By default, all are submitted before this returns.
        """
        if chunksize < 0:
            raise ValueError("chunksize must not be negative")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else monotonic() + timeout
        results = MapResults(self._session, self._scope, deadline)
        targets = self._targets
        tasks: Iterator[Arguments]
        if is_chunked := chunksize > 1 and not isinstance(fn, str):
            targets, tasks = targets.for_chunks(fn, chunksize), in_chunks(iterables, chunksize)
        else:
            tasks = zip(*iterables, strict=False)
        is_simple = not (is_chunked or buffersize or isinstance(fn, str))
        are_numbers = is_simple and all(map(is_of_numbers, iterables))

        def submit(prepared: PreparedFunction, tasks: Iterator[Arguments]) -> None:
            if are_numbers:
                batches = numbers_in_batches(tasks)
            else:
                batches = in_batches(tasks, self._dumper(prepared, iterables))
            for batch in batches:
                if not results.call(prepared.target, batch):
                    break

        first = targets.for_calls(fn)
        try:
            submit(first, islice(tasks, buffersize))
        except BaseException:
            results.cancel()
            raise
        refill = None
        if buffersize:
            refill = in_steps(tasks, buffersize, lambda more: submit(targets.for_calls(fn), more))
        return results.in_order(first.load, refill, is_chunked)

    def submit_map(self, fn: Function, *iterables: Iterable[Any]) -> Job:
        """Like `map`, but submits the calls as one job, which carries on if this client goes away.

        It returns once the job is on disk. `Job.results` gives the results in order.
        """
        prepared = self._targets.for_job(fn)
        dump = self._dumper(prepared, iterables, waits=True)
        arguments = [dump(args) for args in zip(*iterables, strict=False)]
        if not arguments:
            return self._empty_job()
        return self._stored_job(*self._session.connection.store(prepared.target, arguments))

    def submit_command(
        self,
        command: Sequence[Path],
        *,
        lines: Iterable[Path] | None = None,
        array: Iterable[int] | str | None = None,
        rows: Iterable[Mapping[str, object]] | None = None,
        params: Mapping[str, Iterable[object] | str] | None = None,
        send: Sequence[Path] = (),
        fetch: Sequence[str] = (),
    ) -> Job:
        """Submits a job that runs a command once, or once for each item of a sweep.

            client.submit_command(["gzip", "{line}"], lines=["a.txt", "b.txt"])

        It returns once the job is on disk. An empty sweep gives a job that has already succeeded.

        Args:
            command: The program and its arguments, which may contain the placeholders below.
            lines: Run a task for each of these, which replaces `{line}`.
            array: Run a task for each of these numbers, which replaces `{index}`. They can also be
                given as text, such as "1-100".
            rows: Run a task for each of these mappings. Each value replaces its `{key}`.
            params: Run a task for each combination of these values. Each replaces its `{name}`.
            send: Files and folders to copy to each task's folder before it starts. A path may be a
                pattern such as "*.csv". With a placeholder in it, each task gets only its own.
            fetch: Files and folders to keep from each task's folder, for `Job.fetch` to download.
                These may be patterns too.
        """
        if any(isinstance(items, str) for items in (command, lines, send, fetch)):
            raise TypeError("`command`, `lines`, `send` and `fetch` each take a list, not a string")
        sweep = _sweep_fields(lines, array, rows, params)
        if sweep is None:
            return self._empty_job()
        fields = {"command": list(command), "fetch": list(fetch), **sweep}
        return self._stored_job(*self._submit_commands(fields, send))

    def submit_graph(
        self,
        tasks: Iterable[Mapping[str, Any]],
        *,
        lines: Iterable[Path] | None = None,
        array: Iterable[int] | str | None = None,
        rows: Iterable[Mapping[str, object]] | None = None,
        params: Mapping[str, Iterable[object] | str] | None = None,
        send: Sequence[Path] = (),
    ) -> Job:
        """Submits a job of commands that depend on each other. It returns once that is on disk.

        `lines`, `array`, `rows` and `params` give the job a sweep, as in `submit_command`. Each
        task that has a placeholder in its name then runs once for each item.

        Args:
            tasks: A dictionary for each task, with the keys that a job file has for one. It needs a
                `name` and a `command`. `after` lists the tasks that it must wait for, and whose
                `outputs` it finds in its folder. `send` lists the files that it alone is sent.
            send: Files and folders to copy to each task's folder before it starts.
        """
        if any(isinstance(items, str) for items in (lines, send)):
            raise TypeError("`lines` and `send` each take a list, not a string")
        tasks = list(tasks)
        if not tasks:
            return self._empty_job()
        sweep = _sweep_fields(lines, array, rows, params)
        if sweep is None:
            raise ValueError("the graph's sweep is empty; give it at least one item")
        return self._stored_job(*self._submit_commands({"tasks": tasks, **sweep}, send))

    def job(self, id: str | int) -> Job:
        """Returns the job with this id, whichever client submitted it. The id may be "last"."""
        status = self._session.connection.request("dunlin.status", encode({"job": id}))
        return Job(self._session, int(json.loads(status)["job"]))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses further calls to this executor, and to any that `options` made from it.

        The client stays open, and its other calls are not affected.

        Args:
            wait: Return only when all of this executor's calls are done.
            cancel_futures: Cancel the calls that have not started. The others still finish.
        """
        self._session.close_scope(self._scope, wait, cancel_unstarted=cancel_futures)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None and not issubclass(error_type, Exception):
            self._abandon()
        else:
            self.shutdown()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, error_type)

    def _abandon(self) -> None:
        self._session.abandon_scope(self._scope)

    def _dumper(
        self, prepared: PreparedFunction, iterables: Iterable[Iterable[Any]], waits: bool = False
    ) -> Callable[[Arguments], Payload]:
        """Chooses how to encode the arguments that come from these iterables.

        A lazy iterable runs the user's code between items, which may change the function's objects.
        """
        are_plain = all(type(items) in (list, tuple, range, repeat) for items in iterables)
        dump = prepared.dump if are_plain else prepared.dump_later
        payloads = Payloads(self._session, are_plain, waits)
        return lambda args: whole if type(whole := dump(args)) is bytes else payloads.of(whole)

    def _empty_job(self) -> Job:
        return EmptyJob(self._session, self._options)

    def _submit_commands(
        self, fields: dict[str, Any], send: Sequence[Path]
    ) -> tuple[int, str | None]:
        """Stores a job, and returns its id and any warning about it."""
        body = {**self._options, **fields}
        if self._session.is_in_worker:
            body["parent"] = current.call.task()
        if "cwd" in self._options:
            body["cwd"] = os.fspath(self._options["cwd"])
        paths = [os.fspath(path) for path in send]
        return self._session.connection.submit(encode(body), paths, os.getcwd())

    def _stored_job(self, id: int, warning: str | None) -> Job:
        if warning:
            warnings.warn(f"job {id} is stored, but {warning}", RuntimeWarning, stacklevel=3)
        return Job(self._session, id)


class Client(Executor):
    """A connection to a Dunlin cluster, which is also a `concurrent.futures.Executor`.

        with dunlin.Client() as client:
            squares = list(client.map(square, range(100_000)))

    By default it connects to the cluster that the `dunlin` command would use, or inside a call to
    the cluster that runs the call. It is safe to share between threads. A forked child cannot use
    its parent's client, but can make its own.
    `dunlin.Executor` says what can be called, and what leaving the `with` block does.

    Args:
        pool: The pool of workers that runs the calls. Without one, workers use the same interpreter
            path, folder and `sys.path` as this process, so every node must have those.
        home: The folder with the cluster's settings, as for `dunlin --home`.
        config: A file of settings, as for `dunlin --config`.
        options: The options for all of this client's calls and jobs. See `dunlin.Options`.

    Raises:
        ClusterUnavailable: No cluster is set up, or it does not answer.
    """

    def __init__(
        self,
        pool: str | None = None,
        *,
        home: Path | None = None,
        config: Path | None = None,
        **options: Unpack[Options],
    ) -> None:
        names_cluster = home or config or not CLUSTER_VARIABLES.isdisjoint(os.environ)
        if current.call.frame is not None and not names_cluster:
            session = worker_session(os.getpid())
        else:
            session = Session(_native.Connection(home, config))
        super().__init__(session, pool, options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses further calls to this client, and to any executor that `options` made from it.

        Jobs carry on in the cluster.

        Args:
            wait: Return only when all the calls are done.
            cancel_futures: Cancel the calls that have not started. The others still finish.
        """
        if self._session.is_in_worker:
            return super().shutdown(wait, cancel_futures=cancel_futures)
        self._session.close(wait, cancel_unstarted=cancel_futures)
        if wait:
            self._session.fetch_all()

    def _abandon(self) -> None:
        if self._session.is_in_worker:
            return super()._abandon()
        self._session.abandon()


def _sweep_fields(
    lines: Iterable[Path] | None,
    array: Iterable[int] | str | None,
    rows: Iterable[Mapping[str, object]] | None,
    params: Mapping[str, Iterable[object] | str] | None,
) -> dict[str, Any] | None:
    """Returns the fields of a request for this sweep, or None if it would have no tasks."""
    # A request can hold text or a rising range as it is. Any other indices are listed.
    is_rising_range = isinstance(array, range) and array.step > 0 and len(array) > 0
    if not (array is None or isinstance(array, str) or is_rising_range):
        array = ",".join(map(str, array))
        if not array:
            return None
    fields: dict[str, Any] = {
        "array": array,
        "each_line": None if lines is None else list(lines),
        "each_row": None if rows is None else list(rows),
        "param": {
            name: values if isinstance(values, str) else list(values)
            for name, values in (params or {}).items()
        },
    }
    sweeps = [fields["each_line"], fields["each_row"], *fields["param"].values()]
    return None if any(sweep == [] for sweep in sweeps) else fields
