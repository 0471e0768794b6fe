"""Turns a function and an executor's options into a target.

A target is all that the calls of one function have in common: a submission without its arguments.
Calls that have the same target can be stored in one job, and share one upload of the function.
"""

from __future__ import annotations

import functools
import json
import operator
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _native, imports, pickling
from .introspection import fingerprint
from .options import OF_ONE_JOB, Options, encode
from .outcomes import Loader, load_json, load_pickle
from .session import Session

# A callable to be pickled, or the name of a function that the pool's workers know.
Function = Callable[..., object] | str

# A job's default kind is the end of its function's full name, up to this length.
KIND_CHARACTERS = 60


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


class Targets:
    """Prepares the functions of one executor, and remembers the latest while it is unchanged."""

    def __init__(self, session: Session, pool: str | None, options: Options) -> None:
        self._session = session
        self._pool = pool
        self._options = options
        self._revision = _own_revision()
        self._import_state: _ImportState | None = None
        # The fields of a submission that say which workers run its calls.
        self._worker_fields: dict[str, Any] = {}
        self._latest: _CacheEntry | None = None

    def for_calls(self, fn: Function) -> PreparedFunction:
        """Prepares `fn` for `submit` or `map`. The whole session may share its target."""
        objects: list[object] | None = [fn] if isinstance(fn, str) else fingerprint(fn)
        self._follow_import_state()
        if objects and (latest := self._latest) and _are_identical(objects, latest.fingerprint):
            return latest.prepared
        if misplaced := OF_ONE_JOB & self._options.keys():
            raise TypeError(
                f"the option {misplaced.pop()!r} is for one job; use submit_map or submit_command"
            )
        prepared = self._prepare(fn, self._session.shared_target)
        if objects and not isinstance(fn, str):
            # A function that has a fingerprint has no objects that its arguments could share.
            prepared = prepared._replace(dump=pickling.dump, dump_later=pickling.dump)
        self._latest = _CacheEntry(objects, prepared) if objects else None
        return prepared

    def for_job(self, fn: Function) -> PreparedFunction:
        """Prepares `fn` for `submit_map`, with a target of its own."""
        self._follow_import_state()
        return self._prepare(fn, _native.Target)

    def _follow_import_state(self) -> None:
        """Starts afresh if a module has been reloaded, or `sys.path` or the folder has changed."""
        revision = self._revision.current()
        folder = "" if self._pool else os.getcwd()
        # This runs for every `submit`, and a plain tuple is quicker to make than a named one.
        if self._import_state != (revision, sys.path, folder):
            self._worker_fields = (
                self._own_workers() if self._pool is None else {"pool": self._pool}
            )
            self._latest = None
            self._import_state = _ImportState(revision, sys.path.copy(), folder)

    def _own_workers(self) -> dict[str, Any]:
        """Describes workers that run this process's interpreter, for a client that has no pool."""
        paths = imports.absolute_sys_path()
        return {
            "worker": True,
            "command": [sys.executable, "-m", "dunlin.worker"],
            "cwd": os.path.abspath(self._options.get("cwd", ".")),
            "env": {"PYTHONPATH": imports.startup_path(paths), **self._options.get("env", {})},
            "inherited_env": _native.inherited_env() | imports.worker_variables(paths),
        }

    def _prepare(
        self, fn: Function, make_target: Callable[[str, bytes | None], _native.Target]
    ) -> PreparedFunction:
        body: dict[str, Any] = {**self._options, **self._worker_fields}
        if isinstance(fn, str):
            target = make_target(encode(body | {"function": fn}), None)
            return PreparedFunction(target, _dump_json, _dump_json, load_json)
        body.setdefault("kind", _default_kind(fn))
        dumped = pickling.dump_function(fn, self._revision.current(), self._options.get("key"))
        target = make_target(encode(body), dumped.code)
        return PreparedFunction(target, dumped.dump, dumped.dump_later, load_pickle)


@functools.cache
def _own_revision() -> imports.Revision:
    """This process's revision. Imports are watched from when it first makes a client."""
    return imports.Revision()


def _default_kind(fn: object) -> str:
    # A `functools.partial` goes by the name of the function that it wraps.
    inner = getattr(fn, "func", fn)
    name = getattr(inner, "__qualname__", type(inner).__qualname__)
    return f"{getattr(inner, '__module__', '')}.{name}"[-KIND_CHARACTERS:]


def _dump_json(arguments: pickling.Arguments) -> bytes:
    if type(arguments) is tuple:
        return json.dumps(arguments).encode()
    args, kwargs = arguments
    if args:
        raise TypeError("a named function takes its arguments all by position or all by name")
    return json.dumps(kwargs).encode()


def _are_identical(ours: list[object], theirs: list[object]) -> bool:
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))
