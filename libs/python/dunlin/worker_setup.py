"""A client's `initializer` and `max_tasks_per_child`, and how a worker carries them out."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, TypedDict

from . import current, unpickler
from .values import Data

# A client that has a setup gives its workers this variable, so that they serve no other client.
OWNER = "DUNLIN_WORKER_OWNER"


class Setup(TypedDict):
    """It travels in the code of each of its client's functions."""

    # Random, and different for each client.
    owner: str
    # The id of the object that has the pickled initializer and its arguments.
    initializer: str | None
    max_tasks: int | None


class Retired(BaseException):
    """The worker has run its last call."""


class Setups:
    """In a worker: runs each client's initializer once, and counts that client's calls."""

    def __init__(self, read_object: Callable[[str], Data]) -> None:
        self._read_object = read_object
        self._initialised: dict[str, unpickler.Initialised] = {}
        self._calls: dict[str, int] = {}

    def begin_call(self, setup: Setup) -> None:
        owner = setup["owner"]
        self._calls[owner] = self._calls.get(owner, 0) + 1
        if self._calls[owner] == setup["max_tasks"]:
            current.call.end_worker_with(Retired())
        if setup["initializer"] and owner not in self._initialised:
            self._initialised[owner] = self._initialise(setup["initializer"])

    def initialised(self, setup: Setup) -> unpickler.Initialised | None:
        return self._initialised.get(setup["owner"])

    def _initialise(self, object_id: str) -> unpickler.Initialised:
        builder = unpickler.CopyBuilder({}, {})
        try:
            file = io.BytesIO(self._read_object(object_id))
            loaded: Any = unpickler.CopyUnpickler(file, (), builder).load()
            loaded[0](*loaded[1])
        except Exception as error:
            from concurrent.futures.process import BrokenProcessPool

            current.call.end_worker_with(Retired())
            raise BrokenProcessPool(f"the initializer raised {error!r}") from error
        return unpickler.Initialised(builder)
