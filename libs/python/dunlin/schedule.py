"""Sets a schedule's job."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .options import Path
from .targets import Function

if TYPE_CHECKING:
    from .client import Executor


class Schedule:
    """A name and some times, which `Executor.schedule` returns.

    Each method sets the schedule, in place of any with the same name, and returns a description of
    it with its `next` time. The schedule lasts until it is removed, whatever becomes of the client.
    """

    def __init__(self, executor: Executor, fields: str) -> None:
        self._executor = executor
        self._connection = executor._session.connection
        self._fields = fields

    def call(self, fn: Function, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Has `fn(*args, **kwargs)` called at each time."""
        prepared = self._executor._targets.for_job(fn)
        dump = self._executor._dumper(prepared, (), waits=True)
        arguments = dump([args, kwargs] if kwargs else args)
        return _only(self._connection.schedule_call(self._fields, prepared.target, arguments))

    def command(self, command: Sequence[Path], *, send: Sequence[Path] = ()) -> dict[str, Any]:
        """Has the command run at each time."""
        if isinstance(command, str):
            raise TypeError("`command` takes a list, not a string")
        body = self._executor._commands_body({"command": list(command)})
        paths = [os.fspath(path) for path in send]
        return _only(self._connection.schedule_commands(self._fields, body, paths, os.getcwd()))


def _only(reply: str) -> dict[str, Any]:
    return dict(json.loads(reply)["schedules"][0])
