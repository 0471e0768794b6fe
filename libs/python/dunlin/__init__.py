"""Run very many short function calls and commands on a Dunlin cluster.

    with dunlin.Client() as client:
        squares = list(client.map(square, range(100_000)))

`Client` connects to a cluster, and is a `concurrent.futures.Executor`. Its `submit_map` and
`submit_command` return a `Job`, which carries on after the client has gone. `Options` lists what
can be asked for, such as CPUs, a timeout or retries. `LocalCluster` starts a cluster on this
machine, for a script or a test.
"""

import importlib
from typing import TYPE_CHECKING

from .current import current_call
from .errors import (
    ActorLost,
    ClusterUnavailable,
    DunlinError,
    Interrupted,
    RemoteError,
    RequestRefused,
    TaskFailed,
    TaskTimedOut,
)

if TYPE_CHECKING:
    from .actor import Actor
    from .client import Client, Executor
    from .job import Job
    from .local import LocalCluster
    from .options import Options
    from .session import Future

__all__ = [
    "Actor",
    "ActorLost",
    "Client",
    "ClusterUnavailable",
    "DunlinError",
    "Executor",
    "Future",
    "Interrupted",
    "Job",
    "LocalCluster",
    "Options",
    "RemoteError",
    "RequestRefused",
    "TaskFailed",
    "TaskTimedOut",
    "current_call",
]

# The module of each name that is imported only when it is first used. A worker needs none of them,
# so it starts sooner and stays smaller.
_MODULES = {
    "Actor": "actor",
    "Client": "client",
    "Executor": "client",
    "Future": "session",
    "Job": "job",
    "LocalCluster": "local",
    "Options": "options",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'dunlin' has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
