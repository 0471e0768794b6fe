"""Starts a cluster on this machine, for a script or a test."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .client import Client
from .errors import ClusterUnavailable

if TYPE_CHECKING:
    from typing import Self


class LocalCluster:
    """A cluster on this machine, which runs until it is closed or this process ends.

        with dunlin.LocalCluster(agents=2) as cluster:
            print(cluster.client().submit(pow, 2, 10).result())

    Leaving the `with` block waits for the calls of the clients that `client` made, unless an
    exception is the reason. The cluster is run by `dunlin dev`, so the `dunlin` command must be
    beside this interpreter or on the PATH.

    Args:
        agents: How many agents to start.
        cpus: How many CPUs each agent offers. By default, they share this machine's CPUs.
        home: The folder for the cluster's settings and data. Without one, a temporary folder is
            used, and is deleted when the cluster stops.

    Attributes:
        home: The cluster's folder, which `Client(home=...)` and `dunlin --home` accept.
        log: The path of the cluster's log, which has what its workers print between calls.
        dashboard: The address of its dashboard.
        pids: The id of each of its processes, by name.

    Raises:
        ClusterUnavailable: The command was not found, or the cluster did not start.
    """

    def __init__(
        self, agents: int = 1, cpus: float | None = None, home: str | os.PathLike[str] | None = None
    ) -> None:
        beside = os.path.dirname(sys.executable)
        program = shutil.which("dunlin", path=beside) or shutil.which("dunlin")
        if program is None:
            raise ClusterUnavailable("the `dunlin` command is not on the PATH")
        scratch = Path(tempfile.mkdtemp(prefix="dunlin-"))
        self.home = Path(home or scratch).absolute()
        self.log = scratch / "dev.log"
        self._clients: list[Client] = []

        options = [f"--home={self.home}", f"--agents={agents}"]
        if cpus:
            options.append(f"--cpus={cpus}")
        with self.log.open("wb") as log:
            # The cluster gets its own session, so that it survives a Ctrl-C and calls can still be
            # cancelled. It stops when its standard input closes, however this process ends.
            process = subprocess.Popen(
                [program, "dev", "--json", "--until-eof", *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._process = process
        self._scratch = scratch
        self._pid = os.getpid()
        atexit.register(self.close)
        assert process.stdout is not None
        ready = json.loads(process.stdout.readline() or "{}")
        if not ready.get("ready"):
            logged = self.log.read_text(errors="replace").strip()
            self.close()
            raise ClusterUnavailable(f"the cluster did not start: {logged}")
        self.dashboard: str = ready["dashboard"]
        self.pids: dict[str, int] = ready["pids"]

    def client(self, pool: str | None = None, **options: Any) -> Client:
        """Returns a new `Client` for this cluster, which takes the same keywords as any other."""
        client = Client(pool, home=self.home, **options)
        self._clients.append(client)
        return client

    def close(self) -> None:
        """Cancels the calls of the clients that `client` made, and stops the cluster."""
        atexit.unregister(self.close)
        # A forked child leaves its parent's cluster alone.
        if os.getpid() != self._pid:
            return
        while self._clients:
            self._clients.pop()._session.abandon()
        if self._process.returncode is None:
            self._process.terminate()
            self._process.communicate()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                for client in self._clients:
                    client.shutdown()
        finally:
            self.close()
