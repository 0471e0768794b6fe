"""Moves a file between hosts that share nothing, over shaped links. Needs root."""

import json
import re
import threading
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from faults import until
from hosts import Hosts, enter_own_network, shell
from live import PROGRAM, main
from spread import ROUNDS, spread

MIB = 1 << 20
SUBNET = "10.78.0"
READERS = [f"reader-{number}" for number in range(1, 9)]
# The agent `closed` has no port, so its files go through the head.
ORIGIN, CLOSED = "origin", "closed"
DASHBOARD_PORT = 8420
POLL_SECONDS = 0.05


@dataclass
class Transfer:
    """Both times count from the moment when the readers' tasks were free to be dealt."""

    # Until the last reader had the whole object, and had checked its hash.
    arrived: float
    # Until the last reader's command began, with its own copy of the file.
    started: float
    # How many times over the maker sent the file.
    copies: float


class Cluster(Hosts):
    """A head and ten agents, each on a link of its own to one switch."""

    def __init__(self, stack: ExitStack, megabits: int) -> None:
        super().__init__(stack)
        shell("ip link add name switch type bridge")
        stack.callback(shell, "ip link delete switch")
        shell(f"ip address add {SUBNET}.254/24 dev switch && ip link set switch up")
        hosts = {}
        for number, name in enumerate(["head", ORIGIN, CLOSED, *READERS], 1):
            hosts[name] = self.add_host(name, f"{SUBNET}.{number}", megabits)
            shell(f"ip link set dev {name} master switch")
        self.start_head(f"{SUBNET}.1", *hosts.pop("head"))

        settings = (self.home / "agent.toml").read_text()
        (self.home / "closed.toml").write_text(re.sub("object_listen.*", "", settings))
        for name, there in hosts.items():
            (self.home / name).mkdir()
            config = self.home / ("closed.toml" if name == CLOSED else "agent.toml")
            agent = [PROGRAM, "agent", f"--config={config}", f"--name={name}", "--task-user=root"]
            self.start(*there, "env", f"TMPDIR={self.home / name}", *agent)
        self.await_agents(len(hosts))

        dashboard = self.start(PROGRAM, "dashboard", f"--home={self.home}")
        until(lambda: any(socket.status == "LISTEN" for socket in dashboard.net_connections()))
        self.token = tomllib.loads((self.home / "dashboard.toml").read_text())["token"]

    def nodes(self) -> Any:
        """Asks the dashboard, which takes less from the transfers than starting a command would."""
        with closing(HTTPConnection("127.0.0.1", DASHBOARD_PORT)) as dashboard:
            headers = {"Authorization": f"Bearer {self.token}"}
            dashboard.request("POST", "/api/dunlin.nodes", "{}", headers)
            return json.load(dashboard.getresponse())["nodes"]

    def sent_by(self, name: str) -> int:
        """Counts the bytes that have left the host, whatever they were for."""
        with open("/proc/net/dev") as devices:
            row = next(row for row in devices if row.split(":")[0].strip() == name)
        return int(row.split(":")[1].split()[0])

    def pass_file(self, size: int, maker: str, readers: list[str]) -> Transfer:
        """Fails unless each task ran once, and each reader got all of the file."""
        now = "date +%s.%N"
        # The file begins with the time, so that no node has it from an earlier round.
        make = f"{now} >data; truncate --size={size} data"
        graph = task("make", maker, make, outputs=["data"])
        graph += task("ready", maker, now, after=["make"])
        for name in readers:
            # An object's file last changes when it is given its name.
            arrival = f"stat --format=%.9Z {self.home / name}/*/objects/*-* | sort | tail -1"
            read = f"{now}; {arrival}; test $(stat --format=%s data) = {size}"
            graph += task(name, name, read, after=["make", "ready"])
        (self.home / "job.toml").write_text(graph)

        sent = self.sent_by(maker)
        job = self.dunlin("submit", "--wait", f"--file={self.home}/job.toml").strip()
        copies = (self.sent_by(maker) - sent) / size
        tasks = self.dunlin("--json", "tasks", job).splitlines()
        assert all(json.loads(task)["attempts"] == 1 for task in tasks)
        ready, *times = map(float, self.dunlin("logs", job).split())
        return Transfer(max(times[1::2]) - ready, max(times[::2]) - ready, copies)

    @contextmanager
    def watch_heartbeats(self) -> Iterator[list[float]]:
        """Gathers the age of each node's last heartbeat. Fails if a node is lost meanwhile."""
        ages: list[float] = []
        states: set[str] = set()
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(POLL_SECONDS):
                nodes = self.nodes()
                ages.extend(node["heard_ms"] for node in nodes)
                states.update(node["state"] for node in nodes)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield ages
        finally:
            is_over.set()
            watcher.join()
        assert states == {"ready"}, states


def task(name: str, node: str, script: str, **lists: list[str]) -> str:
    """One task of a job file."""
    keys = {"name": name, "command": ["sh", "-c", script], "require.node": node, **lists}
    return "[[task]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def measure(megabits: int, size: int) -> None:
    cases = [
        ("Node to node", ORIGIN, READERS[:1]),
        (f"To {len(READERS)} nodes", ORIGIN, READERS),
        ("Through the head", CLOSED, READERS[:1]),
    ]
    ideal = size * 8 / (megabits * 1e6)
    print(f"A file of {size // MIB} MiB takes {ideal:.2f} s at {megabits} Mbit/s.\n")
    print(
        "| Route | Arrives, s | Percent of the link's rate | Times one transfer | Task starts, s "
        "| Copies that the maker sends | Oldest heartbeat, ms |\n" + "|---" * 7 + "|"
    )
    with ExitStack() as stack:
        cluster = Cluster(stack, megabits)
        singles: list[Transfer] = []
        for title, maker, readers in cases:
            transfers, oldest = [], []
            for _ in range(ROUNDS):
                with cluster.watch_heartbeats() as ages:
                    transfers.append(cluster.pass_file(size, maker, readers))
                oldest.append(max(ages))
            singles = singles or transfers
            cells = [
                spread(it.arrived for it in transfers),
                spread(100 * ideal / it.arrived for it in transfers),
                spread(
                    it.arrived / one.arrived for it, one in zip(transfers, singles, strict=True)
                ),
                spread(it.started for it in transfers),
                spread(it.copies for it in transfers),
                spread(oldest),
            ]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
    print("\nHeartbeats are due every 500 ms. No node was lost, and no task ran twice.")


def slow() -> None:
    measure(200, 64 * MIB)


def fast() -> None:
    measure(1000, 256 * MIB)


if __name__ == "__main__":
    enter_own_network()
    main(slow, fast)
