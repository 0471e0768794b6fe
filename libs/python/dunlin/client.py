"""The executor."""

from __future__ import annotations

import concurrent.futures
import json
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native, pickling
from .job import Job, load_json
from .options import OF_ONE_JOB, Options, Path, encode
from .session import Future, Loader, Session, Stream

if TYPE_CHECKING:
    from typing import Self

    from typing_extensions import Unpack

T = TypeVar("T")

# `map` hands over its calls this many at a time, so that the first run while the rest are pickled.
CALLS_AT_ONCE = 1024
# How many functions are remembered, so that their calls can share jobs and uploads.
TARGETS_MAX = 32


class Executor(concurrent.futures.Executor):
    """Runs calls and commands with one set of options.

    A function is any callable, which is pickled, or the name of one that the pool's workers know,
    whose arguments and result are JSON.
    """

    def __init__(self, session: Session, pool: str | None, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"there is no option {unknown.pop()!r}; there are {known}")
        self._session = session
        self._pool = pool
        self._options = options
        self._latest: tuple[list[object], _native.Target] | None = None

    def options(self, **options: Unpack[Options]) -> Executor:
        """An executor with these options too, on the same connection."""
        return Executor(self._session, self._pool, self._options | options)

    def submit(self, fn: Callable[..., T] | str, /, *args: Any, **kwargs: Any) -> Future[T]:
        dump, load = _coding(fn)
        future: Future[T] = Future(self._session, load)
        future._id = self._session.call(future, self._target(fn), [dump(args, kwargs)])
        return future

    def map(
        self,
        fn: Callable[..., T] | str,
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Submits all the calls, and yields their results in order.

        If one fails or the iterator is closed, the rest are cancelled. `chunksize` and `buffersize`
        are ignored.
        """
        deadline = None if timeout is None else monotonic() + timeout
        (dump, load), target, stream = _coding(fn), self._target(fn), Stream(self._session)
        calls = zip(*iterables, strict=False)
        try:
            while arguments := [dump(args, {}) for args in islice(calls, CALLS_AT_ONCE)]:
                stream.call(target, arguments)
        except BaseException:
            stream.cancel()
            raise
        return stream.results(load, deadline)

    def submit_map(self, fn: Callable[..., object] | str, *iterables: Iterable[Any]) -> Job:
        """Like `map`, but as one job that outlives this client. It is on disk on return."""
        dump, _ = _coding(fn)
        arguments = [dump(args, {}) for args in zip(*iterables, strict=False)]
        target = _native.Target(self._body(fn), self._code(fn))
        return self._stored(*self._session.connection.store(target, arguments))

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
        """Runs a command once, or as a sweep. It is on disk on return."""
        if any(isinstance(items, str) for items in (command, lines, send, fetch)):
            raise TypeError("give a list of arguments, lines or paths, not one string")
        is_range = isinstance(array, range) and array.step > 0 and len(array) > 0
        if not (array is None or isinstance(array, str) or is_range):
            array = ",".join(map(str, array))
        fields = {
            "command": list(command),
            "array": array,
            "each_line": None if lines is None else list(lines),
            "each_row": None if rows is None else list(rows),
            "param": {
                name: values if isinstance(values, str) else list(values)
                for name, values in (params or {}).items()
            },
            "fetch": list(fetch),
        }
        return self._stored(*self._submit(fields, send))

    def submit_graph(self, tasks: Iterable[Mapping[str, Any]], *, send: Sequence[Path] = ()) -> Job:
        """Runs tasks that each have a `name`, a `command`, and the names that they are `after`."""
        return self._stored(*self._submit({"tasks": list(tasks)}, send))

    def job(self, id: str | int) -> Job:
        """Attaches to a job that any client submitted, or to the "last"."""
        status = self._session.connection.request("dunlin.status", encode({"job": id}))
        return Job(self._session, int(json.loads(status)["job"]))

    def _submit(self, fields: dict[str, Any], send: Sequence[Path]) -> tuple[int, str | None]:
        body = {**self._options, **fields}
        if "cwd" in self._options:
            body["cwd"] = os.path.abspath(self._options["cwd"])
        paths = [os.fspath(path) for path in send]
        return self._session.connection.submit(encode(body), paths, os.getcwd())

    def _stored(self, id: int, warning: str | None) -> Job:
        if warning:
            warnings.warn(f"job {id} is stored, but {warning}", RuntimeWarning, stacklevel=3)
        return Job(self._session, id)

    def _target(self, fn: Callable[..., object] | str) -> _native.Target:
        marks: list[object] | None = [fn] if isinstance(fn, str) else pickling.fingerprint(fn)
        if marks and (latest := self._latest) and _are_same(marks, latest[0]):
            return latest[1]
        if misplaced := OF_ONE_JOB & self._options.keys():
            raise TypeError(f"{misplaced.pop()!r} is for one job; use submit_map or submit_command")
        targets, key = self._session.targets, (self._body(fn), self._code(fn))
        if (target := targets.get(key)) is None:
            if len(targets) >= TARGETS_MAX:
                targets.clear()
            target = targets[key] = _native.Target(*key)
        self._latest = (marks, target) if marks else None
        return target

    def _code(self, fn: Callable[..., object] | str) -> bytes | None:
        return None if isinstance(fn, str) else pickling.dump_function(fn, self._options.get("key"))

    def _body(self, fn: Callable[..., object] | str) -> str:
        body: dict[str, Any] = dict(self._options)
        if isinstance(fn, str):
            body["function"] = fn
        else:
            inner = getattr(fn, "func", fn)
            name = getattr(inner, "__qualname__", type(inner).__qualname__)
            body.setdefault("kind", f"{getattr(inner, '__module__', '')}.{name}"[-60:])
        if self._pool is not None:
            return encode(body | {"pool": self._pool})
        # The workers are to import what this process can.
        installed = (sys.prefix + os.sep, sys.base_prefix + os.sep)
        paths = [path for path in map(os.path.abspath, sys.path) if not path.startswith(installed)]
        body["env"] = {"PYTHONPATH": os.pathsep.join(paths), **body.get("env", {})}
        body["cwd"] = os.path.abspath(body.get("cwd", "."))
        return encode(body | {"worker": True, "command": [sys.executable, "-m", "dunlin.worker"]})


class Client(Executor):
    """A connection to the cluster that the `dunlin` command would use, or to that in `home` or
    `config`.

    Calls go to the workers of `pool`; without one, to workers that run this interpreter's path.
    """

    def __init__(
        self,
        pool: str | None = None,
        *,
        home: Path | None = None,
        config: Path | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(Session(home, config), pool, options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._session.close(wait, cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and not issubclass(kind, Exception):
            self._session.abandon()
        else:
            self.shutdown()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, kind)


def _coding(fn: object) -> tuple[Callable[[tuple[Any, ...], dict[str, Any]], bytes], Loader]:
    if isinstance(fn, str):
        return _dump_json, load_json
    return pickling.dump_arguments, pickling.load


def _dump_json(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    if args and kwargs:
        raise TypeError("a named function takes its arguments all by position or all by name")
    return json.dumps(kwargs or args).encode()


def _are_same(ours: Sequence[object], theirs: Sequence[object]) -> bool:
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))
