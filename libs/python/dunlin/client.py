"""`Client`, and the `Executor` that it is built on."""

from __future__ import annotations

import base64
import concurrent.futures
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native, current
from .actor import Actor
from .grouping import in_batches, in_chunks, in_steps, is_of_numbers, numbers_in_batches
from .job import LOADERS, EmptyJob, Job, skip_empty_jobs
from .map_results import MapResults
from .option_values import Duration
from .options import Options, Path, encode
from .outcomes import load_pickle
from .payloads import Payloads
from .pickling import Arguments
from .schedule import Schedule
from .session import Future, Payload, Scope, Session, worker_session
from .stored_future import StoredFuture
from .targets import Function, PreparedFunction, Targets, WorkerSetup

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
        self,
        session: Session,
        pool: str | None,
        options: Options,
        outer: Scope | None = None,
        setup: WorkerSetup | None = None,
    ) -> None:
        if unknown := options.keys() - Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"there is no option {unknown.pop()!r}; the options are {known}")
        self._session = session
        self._pool = pool
        self._options = skip_empty_jobs(options)
        if isinstance(cause := options.get("retry_on"), type | str | int):
            self._options = self._options | {"retry_on": [cause]}
        self._setup = setup
        self._scope = Scope(outer, pool)
        self._payloads = Payloads(session)
        self._targets = Targets(session, pool, self._options, setup)

    def options(self, **options: Unpack[Options]) -> Executor:
        """Returns an executor that uses the same connection, with these options added.

            client.options(cpus=2, retries=3).submit(train, data)

        `dunlin.Options` lists the options. This executor's own are not changed.
        """
        return Executor(
            self._session, self._pool, self._options | options, self._scope, self._setup
        )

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

    def enqueue(self, fn: Callable[..., T] | str, /, *args: Any, **kwargs: Any) -> Future[T]:
        """Like `submit`, but returns once the call is on disk, and the client need not stay for it.

        Any process can get the result with `future`, given the `id` of the future.
        """
        prepared = self._targets.for_job(fn)
        arguments = self._dumper(prepared, (), waits=True)([args, kwargs] if kwargs else args)
        job = self._stored_job(*self._session.connection.store(prepared.target, [arguments]))
        return StoredFuture(self._session, int(job.id), 0, prepared.load)

    async def enqueue_async(
        self, fn: Callable[..., T] | str, /, *args: Any, **kwargs: Any
    ) -> Future[T]:
        """Like `enqueue`, but does not block the event loop. Its future can be awaited too."""
        import asyncio

        return await asyncio.to_thread(self.enqueue, fn, *args, **kwargs)

    def future(self, id: str) -> Future[Any]:
        """Returns a future of the call with this id, whichever client made the call."""
        job, _, place = id.partition(".")
        if not (job.isdecimal() and place.isdecimal()):
            raise ValueError(f"{id!r} is not the id of a call, such as '12.0'")
        load = LOADERS[Job(self._session, int(job)).status()["form"]]
        future: StoredFuture[Any] = StoredFuture(self._session, int(job), int(place), load)
        if future.cluster_state() not in ("pending", "running"):
            concurrent.futures.wait([future])
        return future

    def actor(self, cls: type, /, *args: Any, **kwargs: Any) -> Actor:
        """Makes `cls(*args, **kwargs)` on a node, and returns a handle whose methods call it.

        The actor holds this executor's resources for as long as it lives. If it dies, its calls
        raise `ActorLost`, unless the option `retries` lets it be made afresh.
        """
        return Actor(self, cls, args, kwargs)

    def schedule(
        self,
        name: str,
        cron: str,
        *,
        zone: str = "UTC",
        overlap: str = "wait",
        catch_up: Duration | None = None,
    ) -> Schedule:
        """Describes a schedule, as `dunlin schedule set` does. Its `call` or `command` sets it.

        client.schedule("tidy", "0 3 * * *", zone="Europe/Paris").call(tidy, days=30)
        """
        fields = {
            "name": name,
            "cron": cron,
            "zone": zone,
            "overlap": overlap,
            "catch_up": catch_up,
        }
        return Schedule(self, encode(fields))

    def unschedule(self, name: str) -> None:
        """Ends the schedule with this name, if there is one."""
        self._session.connection.request("dunlin.schedule.remove", encode({"name": name}))

    def __call__(self, graph: Any, keys: Any, **_: object) -> Any:
        """Computes a graph of Dask's, which is what makes `scheduler=client` work there."""
        from .dask import compute

        return compute(self, graph, keys)

    @property
    def _max_workers(self) -> int:
        """How many of its calls can run at once. Libraries read this from any executor."""
        cpus = float(self._options.get("cpus", 1))
        return max(1, sum(math.floor(node["cpus"] / cpus) for node in self._nodes()))

    def _nodes(self) -> Iterator[dict[str, Any]]:
        """The nodes that take tasks."""
        request: dict[str, Any] = {}
        while True:
            page = json.loads(self._session.connection.request("dunlin.nodes", encode(request)))
            yield from (node for node in page["nodes"] if node["state"] == "ready")
            if page.get("next") is None:
                return
            request = {"from": page["next"]}

    def put(self, value: T) -> Future[T]:
        """Returns a future that is already done with this value, for passing to many calls.

        The value is taken as it is now. It is pickled once, and travels to each node at most once
        while the future lives.
        """
        future: Future[T] = Future(self._session, self._scope, load_pickle)
        reference = future._reference = future._refer_to(value)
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
        stdin: bytes | None = None,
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
            stdin: What each task finds on its standard input.
        """
        if any(isinstance(items, str) for items in (command, lines, send, fetch)):
            raise TypeError("`command`, `lines`, `send` and `fetch` each take a list, not a string")
        sweep = _sweep_fields(lines, array, rows, params)
        if sweep is None:
            return self._empty_job()
        fields = {"command": list(command), "fetch": list(fetch), **sweep}
        if stdin is not None:
            fields["stdin"] = {"base64": base64.b64encode(stdin).decode()}
        return self._stored_job(*self._submit_commands(fields, send))

    def submit_commands(self, commands: Iterable[str], *, send: Sequence[Path] = ()) -> Job:
        """Submits a job with a task for each of these lines of shell, which bash runs."""
        if isinstance(commands, str):
            raise TypeError("`commands` takes a list, not a string")
        if not (lines := list(map(_as_text, commands))):
            return self._empty_job()
        return self._stored_job(*self._submit_commands({"commands": lines}, send))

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
        """Returns the job with this id or name, or the "last", whichever client submitted it."""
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
        paths = [os.fspath(path) for path in send]
        return self._session.connection.submit(self._commands_body(fields), paths, os.getcwd())

    def _commands_body(self, fields: dict[str, Any]) -> str:
        body = {**self._options, **fields}
        if self._session.is_in_worker:
            body["parent"] = current.call.task()
        if "cwd" in self._options:
            body["cwd"] = os.fspath(self._options["cwd"])
        return encode(body)

    def _submit_sharing(
        self, future: Future[Any], payloads: Payloads, fn: Function, *args: Any
    ) -> None:
        """Like `submit`, for a caller whose arrays do not change, and which has its own future."""
        target, dump, _, _ = self._targets.for_calls(fn)
        self._session.call_one(future, target, payloads.of(dump(args)))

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
        initializer: Each worker calls `initializer(*initargs)` before its first call.
        max_tasks_per_child: A worker is replaced once it has run this many of this client's tasks.
        show_output: Show here what calls print, log or warn.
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
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        max_tasks_per_child: int | None = None,
        show_output: bool = True,
        **options: Unpack[Options],
    ) -> None:
        names_cluster = home or config or not CLUSTER_VARIABLES.isdisjoint(os.environ)
        if current.call.frame is not None and not names_cluster:
            session = worker_session(os.getpid())
        else:
            session = Session(_native.Connection(home, config), echoes=show_output)
        setup = WorkerSetup.of(session, initializer, initargs, max_tasks_per_child)
        super().__init__(session, pool, options, None, setup)
        if "dask" in sys.modules:
            from .dask import prefer_shuffling_by_tasks

            prefer_shuffling_by_tasks()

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
        "each_line": None if lines is None else list(map(_as_text, lines)),
        "each_row": None if rows is None else list(rows),
        "param": {
            name: values if isinstance(values, str) else list(values)
            for name, values in (params or {}).items()
        },
    }
    sweeps = [fields["each_line"], fields["each_row"], *fields["param"].values()]
    return None if any(sweep == [] for sweep in sweeps) else fields


def _as_text(line: Any) -> object:
    """A file's name may not be UTF-8."""
    is_plain = line.isascii() if type(line) is str else not isinstance(line, bytes | os.PathLike)
    return line if is_plain else _native.name_as_text(os.fsdecode(line))
