"""Run very many short calls and commands on a Dunlin cluster.

with dunlin.Client() as client:
    squares = list(client.map(square, range(100_000)))
"""

from .client import Client, Executor
from .errors import (
    ClusterUnavailable,
    DunlinError,
    RemoteError,
    RequestRefused,
    TaskFailed,
    TaskTimedOut,
)
from .job import Job
from .local import LocalCluster
from .options import Options
from .session import Future

__all__ = [
    "Client",
    "ClusterUnavailable",
    "DunlinError",
    "Executor",
    "Future",
    "Job",
    "LocalCluster",
    "Options",
    "RemoteError",
    "RequestRefused",
    "TaskFailed",
    "TaskTimedOut",
]
