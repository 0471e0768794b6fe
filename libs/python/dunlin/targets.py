"""Turns a function and an executor's options into a target.

A target is all that the calls of one function have in common: a submission without its arguments.
Calls that have the same target can be stored in one job, and share one upload of the function.
"""

from __future__ import annotations

import functools
import json
import logging
import operator
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _native, current, imports, pickling, streams, worker_setup
from .buffers import Pickled, Placeable
from .introspection import fingerprint
from .options import OF_ONE_JOB, Options, encode
from .outcomes import Loader, load_json, load_pickle
from .payloads import Payloads
from .session import Session
from .values import load_json as load_json_value

# A callable to be pickled, or the name of a function that the pool's workers know.
Function = Callable[..., object] | str

# A job's default kind is the end of its function's full name, up to this length.
KIND_CHARACTERS = 60
# A program may take turns among this many functions without any being pickled again.
RECENT_MAX = 8
# Stands for a future in JSON until the text is cut there.
FUTURE_MARK = os.urandom(16).hex()


class PreparedFunction(NamedTuple):
    """A function's target, and the means to encode its arguments and decode its results."""

    target: _native.Target
    # This is for arguments that are encoded before any of the user's code can change the function.
    dump: pickling.Dumper
    # This is for all other arguments.
    dump_later: pickling.Dumper
    load: Loader


class _CacheEntry(NamedTuple):
    fingerprint: list[object]
    prepared: PreparedFunction


class _ImportState(NamedTuple):
    """What decides which code a worker of this process imports."""

    revision: bytes
    path: list[str]
    folder: str
    # The call that this process is running, if its jobs are that call's.
    parent: dict[str, int] | None
    log_level: int


class WorkerSetup(NamedTuple):
    """What a client asks of each of its workers."""

    setup: worker_setup.Setup
    objects: list[_native.Object]

    @classmethod
    def of(
        cls,
        session: Session,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        max_tasks: int | None,
    ) -> WorkerSetup | None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks is not None and not isinstance(max_tasks, int):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks is not None and max_tasks < 1:
            raise ValueError("max_tasks_per_child must be >= 1")
        if initializer is None and max_tasks is None:
            return None
        from . import _cloud

        pickles = [_cloud.dumps((initializer, tuple(initargs)))] if initializer else []
        objects = [session.connection.make_object([pickled]) for pickled in pickles]
        object_id = objects[0].id if objects else None
        owner = os.urandom(16).hex()
        return cls({"owner": owner, "initializer": object_id, "max_tasks": max_tasks}, objects)


class Targets:
    """Prepares the functions of one executor, and remembers a few while they are unchanged."""

    def __init__(
        self, session: Session, pool: str | None, options: Options, setup: WorkerSetup | None
    ) -> None:
        self._session = session
        self._setup = setup
        self._pool = pool
        self._options = options
        self._revision = _own_revision()
        self._import_state: _ImportState | None = None
        # The fields of a submission that say which workers run its calls.
        self._worker_fields: dict[str, Any] = {}
        # By the id of the function, which its entry keeps alive.
        self._recent: dict[int, _CacheEntry] = {}

    def for_calls(self, fn: Function) -> PreparedFunction:
        """Prepares `fn` for `submit` or `map`. The whole session may share its target."""
        objects: list[object] | None = [fn] if isinstance(fn, str) else fingerprint(fn)
        self._follow_import_state()
        known = self._recent.get(id(fn))
        if objects and known and _are_identical(objects, known.fingerprint):
            return known.prepared
        if misplaced := OF_ONE_JOB & self._options.keys():
            raise TypeError(
                f"the option {misplaced.pop()!r} is for one job; use submit_map or submit_command"
            )
        prepared = self._prepare(fn, self._session.shared_target)
        if objects and not isinstance(fn, str):
            # A function that has a fingerprint has no objects that its arguments could share.
            prepared = prepared._replace(
                dump=pickling.dump_arguments, dump_later=pickling.dump_arguments
            )
        if objects:
            if len(self._recent) >= RECENT_MAX:
                self._recent.clear()
            self._recent[id(fn)] = _CacheEntry(objects, prepared)
        return prepared

    def for_job(self, fn: Function) -> PreparedFunction:
        """Prepares `fn` for `submit_map`, with a target of its own."""
        self._follow_import_state()
        return self._prepare(fn, _native.Target)

    def for_chunks(self, fn: Function, size: int) -> Targets:
        """Targets for chunks of `size` calls of `fn`.

        A chunk takes far longer than one call, so the cluster learns of it as another kind.
        """
        kind = f"{self._options.get('kind') or default_kind(fn)}*{size}"[-KIND_CHARACTERS:]
        return Targets(self._session, self._pool, self._options | {"kind": kind}, self._setup)

    def _follow_import_state(self) -> None:
        """Starts afresh if a module has been reloaded, or `sys.path` or the folder has changed."""
        revision = self._revision.current()
        folder = "" if self._pool else os.getcwd()
        # This runs for every `submit`, and a plain tuple is quicker to make than a named one.
        parent = current.call.task() if self._session.is_in_worker else None
        if self._import_state != (revision, sys.path, folder, parent, logging.root.level):
            self._worker_fields = self._workers(parent)
            self._recent.clear()
            self._import_state = _ImportState(
                revision, sys.path.copy(), folder, parent, logging.root.level
            )

    def _workers(self, parent: dict[str, int] | None) -> dict[str, Any]:
        fields: dict[str, Any] = {"parent": parent} if parent else {}
        if self._pool is not None:
            return fields | {"pool": self._pool}
        has_own = self._setup or worker_setup.OWNER in os.environ
        if parent and not has_own and not self._options.keys() & {"cwd", "env", "image"}:
            # The controller gives these calls the workers of their parent.
            return fields | {"worker": True}
        return fields | self._own_workers()

    def _own_workers(self) -> dict[str, Any]:
        """Describes workers that run this process's interpreter, for a client that has no pool."""
        paths = imports.absolute_sys_path()
        variables = _native.inherited_env()
        # An image has its own interpreter and packages, which ours must not shadow.
        has_image = "image" in self._options
        own_path = {} if has_image else {"PYTHONPATH": imports.startup_path(paths)}
        if not has_image:
            variables |= imports.worker_variables(paths)
        if logging.root.level != logging.WARNING:
            variables[streams.LOG_LEVEL] = str(logging.root.level)
        if self._setup:
            variables[worker_setup.OWNER] = self._setup.setup["owner"]
        return {
            "worker": True,
            "command": ["python3" if has_image else sys.executable, "-m", "dunlin.worker"],
            "cwd": os.path.abspath(self._options.get("cwd", ".")),
            "env": {**own_path, **self._options.get("env", {})},
            "inherited_env": variables,
        }

    def _prepare(
        self,
        fn: Function,
        make_target: Callable[[str, bytes | None, list[_native.Object]], _native.Target],
    ) -> PreparedFunction:
        body: dict[str, Any] = {**self._options, **self._worker_fields}
        if isinstance(fn, str):
            if self._setup:
                raise TypeError("a function that is called by name has its pool's own workers")
            target = make_target(encode(body | {"function": fn}), None, [])
            return PreparedFunction(target, _dump_json, _dump_json, load_json)
        body.setdefault("kind", default_kind(fn))
        key, keep = self._options.get("key"), Payloads(self._session).keep
        setup, objects = self._setup or (None, [])
        dumped = pickling.dump_function(fn, self._revision.current(), key, keep, setup)
        target = make_target(encode(body), dumped.code, dumped.buffers + objects)
        return PreparedFunction(target, dumped.dump, dumped.dump_later, load_pickle)


@functools.cache
def _own_revision() -> imports.Revision:
    """This process's revision. Imports are watched from when it first makes a client."""
    return imports.Revision()


def default_kind(fn: object) -> str:
    # A `functools.partial` goes by the name of the function that it wraps.
    inner = getattr(fn, "func", fn)
    name = getattr(inner, "__qualname__", type(inner).__qualname__)
    return f"{getattr(inner, '__module__', '')}.{name}"[-KIND_CHARACTERS:]


def _dump_json(arguments: pickling.Arguments) -> bytes | Pickled:
    """The text is cut where a future's value belongs. The node puts the pieces together."""
    if type(arguments) is not tuple and arguments[0]:
        raise TypeError("a named function takes its arguments all by position or all by name")
    futures: list[memoryview] = []

    def mark(value: object) -> str:
        if not isinstance(value, Placeable):
            raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
        if value._placeholder().load is not load_json_value:
            raise TypeError("a named function can take only the futures of named functions")
        futures.append(memoryview(value._placeholder()))
        return FUTURE_MARK

    text = json.dumps(arguments if type(arguments) is tuple else arguments[1], default=mark)
    if not futures:
        return text.encode()
    first, *rest = text.encode().split(f'"{FUTURE_MARK}"'.encode())
    pairs = zip(futures, [memoryview(text) for text in rest], strict=True)
    return first, [part for pair in pairs for part in pair]


def _are_identical(ours: list[object], theirs: list[object]) -> bool:
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))
