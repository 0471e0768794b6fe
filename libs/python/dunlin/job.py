"""The handle on a job, which lives in the cluster whether or not any client is attached to it."""

from __future__ import annotations

import concurrent.futures
import json
import os
import pathlib
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from . import _native, current, echo
from .errors import RequestRefused
from .options import Changes, Options, Path, encode
from .outcomes import Loader, Outcome, load_json, load_pickle
from .session import Future, Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A reply of the NATS API.
Reply = dict[str, Any]


class Job:
    """A set of tasks that is stored in the cluster, and runs even if this client goes away.

    A client's `submit_map`, `submit_command`, `submit_graph` and `job` each return one. `await job`
    gives its final status. Statuses and tasks are dictionaries, as docs/nats-api.md describes them.
    """

    def __init__(self, session: Session, id: int) -> None:
        self._session = session
        self._id = id
        self._future: Future[Reply] | None = None

    @property
    def id(self) -> str:
        """The job's id, which `Client.job` and the `dunlin` command accept."""
        return str(self._id)

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def status(self) -> Reply:
        """Returns the job's status now, with its `state` and the `counts` of its tasks."""
        return self._request("status")

    def future(self) -> Future[Reply]:
        """Returns a future of the job's final status."""
        if self._future is None or self._future.cancelled():
            self._future = Future(self._session, None, load_json)
            self._session.watch(self._future, self._id)
        return self._future

    def wait(self, timeout: float | None = None) -> Reply:
        """Waits for the job to end, and returns its final status, whether or not it succeeded.

        If `timeout` seconds pass first, this raises `concurrent.futures.TimeoutError`, and the job
        carries on.
        """
        if timeout is not None:
            return self.future().result(timeout)
        with current.call.waiting():
            status: Reply = json.loads(self._session.connection.wait(self._id))
        return status

    def __await__(self) -> Generator[Any, None, Reply]:
        return self.future().__await__()

    def cancel(self, task: int | None = None) -> Reply:
        """Cancels the job, or only the task with this index. Returns the job's status."""
        return self._request("cancel", task=task)

    def retry(
        self,
        *,
        tasks: Iterable[int] = (),
        env: Mapping[str, str] | None = None,
        send: Sequence[Path] = (),
        **changes: Unpack[Changes],
    ) -> Job:
        """Submits the tasks that did not succeed as a new job, and returns that job.

        Args:
            tasks: Run only the tasks with these indices.
            env: Variables to add or replace.
            send: Files and folders to add or replace.
            changes: Options to replace, such as `memory` or `timeout`.
        """
        fields = {"job": self.id, "tasks": list(tasks), "env": env or {}}
        body = encode(fields | skip_empty_jobs(cast(Options, changes)))
        paths = [os.fspath(path) for path in send]
        return Job(self._session, self._session.connection.retry(body, paths))

    def explain(self, task: int | None = None) -> Reply:
        """Describes a task: why it is waiting or has failed, and which nodes it passed through.

        `task` is the task's index. The default is the first pending task, or else the first that
        failed.
        """
        return self._request("explain", task=task)

    def fetch(self, into: Path | None = None) -> list[pathlib.Path]:
        """Downloads the files that the job's tasks left, and returns their paths.

        `into` is the folder to put them in. Any `{index}` in it is replaced by each task's index.
        """
        return self._session.connection.fetch(self._id, None if into is None else os.fspath(into))

    def tasks(self, state: str | None = None) -> Iterator[Reply]:
        """Yields each of the job's tasks, or only those in a `state` such as "failed"."""
        body = json.dumps({"job": self.id, "state": state, "output": []})
        pages = self._session.connection.tasks(body)
        while (page := pages.next()) is not None:
            yield from json.loads(page)

    def output(self, task: int = 0, *, stderr: bool = False) -> bytes:
        """Returns what the task with this index has written so far to its standard output.

        With `stderr`, it returns the task's standard error instead.
        """
        return _load_output(self._session.connection.output(self._id, task, stderr))

    def results(
        self,
        *,
        errors: Literal["raise", "return", "skip"] = "raise",
        ordered: bool = True,
        progress: bool = False,
    ) -> Iterator[Any]:
        """Yields each task's result: a call's value, or a command's standard output.

        Args:
            errors: What to do at a task that failed or was cancelled: raise its exception, yield
                that exception in place of a result, or leave the task out.
            ordered: If this is false, each result comes as soon as its task ends, in a pair after
                the task's position in the job, counted from 0.
            progress: Show a progress bar on standard error, or in a notebook.
        """
        if errors not in ("raise", "return", "skip"):
            raise ValueError(f"`errors` is {errors!r}; give 'raise', 'return' or 'skip'")
        status = self.status()
        count = sum(status["counts"].values())
        if count == 0:
            return
        load = LOADERS[status["form"]]
        outcomes = self._outcomes(count, status["command"])
        if progress:
            from tqdm.auto import tqdm

            outcomes = iter(tqdm(outcomes, total=count, desc=f"job {self.id}", unit="task"))
        for position, outcome in _in_order(outcomes) if ordered else outcomes:
            try:
                result = load(outcome)
            except Exception as error:
                if errors == "raise":
                    raise
                if errors == "skip":
                    continue
                result = error
            yield result if ordered else (position, result)

    def _outcomes(self, count: int, kind: str) -> Iterator[tuple[int, Outcome]]:
        """Yields each task's position and outcome, as the tasks end."""
        collector = self._session.connection.collect(self._id, self._session.echoes)
        has_ended = bytearray(count)
        while True:
            with current.call.waiting():
                if (outcomes := collector.next()) is None:
                    break
            echo.show(collector.take_printed(kind))
            for position, _ in outcomes:
                has_ended[position] = 1
            yield from outcomes
        position = -1
        while (position := has_ended.find(0, position + 1)) >= 0:
            yield position, concurrent.futures.CancelledError()

    def _request(self, name: str, **fields: object) -> Reply:
        body = json.dumps({"job": self.id, **fields})
        reply: Reply = json.loads(self._session.connection.request(f"dunlin.{name}", body))
        return reply


class EmptyJob(Job):
    """The job for an empty input. It has already succeeded, and is not stored in the cluster."""

    def __init__(self, session: Session, options: Options) -> None:
        super().__init__(session, 0)
        self._options = options

    def status(self) -> Reply:
        states = ("pending", "running", "succeeded", "failed", "cancelled", "lost")
        return {"job": self.id, "state": "succeeded", "counts": dict.fromkeys(states, 0)}

    def future(self) -> Future[Reply]:
        future: Future[Reply] = Future(self._session, None, load_json)
        future.set_result(self.status())
        return future

    def wait(self, timeout: float | None = None) -> Reply:
        return self.status()

    def cancel(self, task: int | None = None) -> Reply:
        return self.status()

    def retry(self, **_: Any) -> Job:
        return self

    def explain(self, task: int | None = None) -> Reply:
        raise RequestRefused("the job has no tasks", "not_found")

    def output(self, task: int = 0, *, stderr: bool = False) -> bytes:
        raise RequestRefused("the job has no tasks", "not_found")

    def fetch(self, into: Path | None = None) -> list[pathlib.Path]:
        return []

    def tasks(self, state: str | None = None) -> Iterator[Reply]:
        return iter(())


def skip_empty_jobs(options: Options) -> Options:
    """Replaces each dependency on an empty job with that job's own dependencies.

    The cluster does not know of empty jobs, so a request must not name one.
    """
    sources = _dependencies(options, "inputs_from")
    jobs = _dependencies(options, "after") + _dependencies(options, "after_any") + sources
    if not any(isinstance(job, EmptyJob) for job in jobs):
        return options
    after: list[Job | str] = []
    after_any: list[Job | str] = []

    def add(job: Job | str, same_option: list[Job | str]) -> None:
        if isinstance(job, EmptyJob):
            same_option.extend(_dependencies(job._options, "after"))
            after_any.extend(_dependencies(job._options, "after_any"))
        else:
            same_option.append(job)

    empty_sources = [job for job in sources if isinstance(job, EmptyJob)]
    for job in _dependencies(options, "after") + empty_sources:
        add(job, after)
    for job in _dependencies(options, "after_any"):
        add(job, after_any)
    changed = options | {"after": after, "after_any": after_any}
    if empty_sources:
        changed["inputs_from"] = [job for job in sources if not isinstance(job, EmptyJob)]
    if not after_any:
        del changed["after_any"]
    return changed


def _dependencies(options: Options, name: str) -> list[Any]:
    """The jobs in the option `name`, which may hold one job or several."""
    jobs = options.get(name, [])
    return list(jobs) if isinstance(jobs, list | tuple) else [jobs]


def _in_order(outcomes: Iterator[tuple[int, Outcome]]) -> Iterator[tuple[int, Outcome]]:
    early: dict[int, Outcome] = {}
    awaited = 0
    for position, outcome in outcomes:
        early[position] = outcome
        while awaited in early:
            yield awaited, early.pop(awaited)
            awaited += 1


def _load_output(outcome: Outcome) -> bytes:
    if isinstance(outcome, BaseException):
        raise outcome
    assert isinstance(outcome, bytes)
    if len(outcome) == _native.OUTPUT_BYTES:
        warning = f"only the first {len(outcome) >> 20} MiB of a task's output is kept"
        warnings.warn(warning, RuntimeWarning, stacklevel=3)
    return outcome


# What reads a task's outcome, by the form of its job.
LOADERS: dict[str, Loader] = {"command": _load_output, "named": load_json, "code": load_pickle}
