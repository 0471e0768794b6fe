"""Measures Dunlin alone, on clusters that this script starts, and prints Markdown."""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

import dunlin
import psutil
from spread import ROUNDS, spread

PROGRAM = os.path.join(os.path.dirname(sys.executable), "dunlin")


def timed(action: Callable[[], object], after: float = 0) -> float:
    """Pauses for `after` seconds, runs the action, and returns the seconds that the action took."""
    time.sleep(after)
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def rate(count: int, action: Callable[[], object]) -> str:
    """Repeats an action that runs `count` tasks, and gives the spread of tasks a second."""
    return spread(count / timed(action) for _ in range(ROUNDS))


def echo(value: Any) -> Any:
    return value


def command(cluster: dunlin.LocalCluster, *arguments: str) -> bytes:
    whole = [PROGRAM, f"--home={cluster.home}", *arguments]
    return subprocess.run(whole, check=True, capture_output=True).stdout


def rows(cluster: dunlin.LocalCluster, *arguments: str) -> list[Any]:
    return [json.loads(line) for line in command(cluster, "--json", *arguments).splitlines()]


def inputs() -> None:
    """Times the inputs that the comparison with peers leaves out, on 2 nodes of 4 slots."""
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
        client = cluster.client()
        crowd = [cluster.client() for _ in range(50)]

        def calls(function: Callable[..., object], value: object, count: int) -> None:
            assert len(list(client.map(function, [value] * count))) == count

        def lambdas() -> None:
            futures = [client.submit(lambda step=step: step) for step in range(5000)]
            assert [future.result() for future in futures] == list(range(5000))

        def together() -> None:
            with ThreadPoolExecutor(len(crowd)) as threads:
                sums = threads.map(lambda one: sum(one.map(echo, range(1000))), crowd)
                assert set(sums) == {sum(range(1000))}

        def chatty(lines: int, count: int) -> None:
            job = command(cluster, "submit", "--wait", f"--array=1-{count}", "seq", str(lines))
            assert command(cluster, "logs", job.decode().strip()).count(b"\n") == lines * count

        def bare(lines: int, count: int) -> None:
            tasks = f"{lines}\n".encode() * count
            subprocess.run(
                ["xargs", "-P8", "-n1", "seq"], input=tasks, capture_output=True, check=True
            )

        calls(time.sleep, 0.3, 16)
        cases: list[tuple[str, int, Callable[[], object]]] = [
            ("Calls that echo 1 KiB", 20_000, partial(calls, echo, os.urandom(1 << 10), 20_000)),
            ("Calls that echo 100 KiB", 1000, partial(calls, echo, os.urandom(100 << 10), 1000)),
            ("Calls that echo 10 MiB", 20, partial(calls, echo, os.urandom(10 << 20), 20)),
            ("Calls that sleep for 1 ms", 10_000, partial(calls, time.sleep, 0.001, 10_000)),
            ("Calls of a different lambda each", 5000, lambdas),
            ("Calls from 50 clients at once", 50_000, together),
            ("Commands that print 4 KB, with `logs`", 2000, partial(chatty, 1000, 2000)),
            ("The same through `xargs`", 2000, partial(bare, 1000, 2000)),
            ("Commands that print 590 KB, with `logs`", 200, partial(chatty, 100_000, 200)),
            ("The same through `xargs`", 200, partial(bare, 100_000, 200)),
        ]
        print("| Input | Tasks a second |\n|---|---|")
        for title, count, action in cases:
            print(f"| {title} | {rate(count, action)} |", flush=True)


def ingest() -> None:
    """Sends one-task JSON requests from a bare socket, 256 in flight, while agents run them."""
    count, body = 100_000, b'{"command": ["/bin/true"]}'
    request = b"PUB dunlin.submit _INBOX.ingest %d\r\n%b\r\n" % (len(body), body)

    def once() -> float:
        with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
            settings = tomllib.loads((cluster.home / "client.toml").read_text())
            login = json.dumps(
                {"user": settings["user"], "pass": settings["password"], "verbose": False}
            )
            port = int(settings["nats_url"].rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port)) as nats:
                nats.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                nats.sendall(f"CONNECT {login}\r\nSUB _INBOX.ingest 1\r\n".encode())
                began, sent, stored, rest = time.perf_counter(), 0, 0, b""
                while stored < count:
                    more = min(count, stored + 256) - sent
                    nats.sendall(request * more)
                    sent += more
                    lines, _, rest = (rest + nats.recv(1 << 16)).rpartition(b"\n")
                    assert b'{"error"' not in lines
                    stored += lines.count(b'{"job"')
                    nats.sendall(b"PONG\r\n" * lines.count(b"PING"))
                return count / (time.perf_counter() - began)

    print(f"Requests are stored at {spread(once() for _ in range(ROUNDS))} a second.")


def cpu_seconds(pid: int) -> float:
    """Reads the CPU clock that Linux keeps for each process, which counts nanoseconds."""
    return time.clock_gettime(~pid << 3 | 2)


def spent(pids: dict[str, int], action: Callable[[], object]) -> dict[str, float]:
    """Runs the action, and returns the CPU seconds that each process used meanwhile."""
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    action()
    return {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}


def fleet() -> None:
    """Measures each server's CPU time for a task, in microseconds, with few agents and many."""
    print("| Agents | Tasks | A second | Controller | NATS | Redis |\n" + "|---" * 6 + "|")
    for agents in (2, 100):
        with dunlin.LocalCluster(agents=agents, cpus=4) as cluster:
            client = cluster.client()
            servers = {name: cluster.pids[name] for name in ("controller", "nats", "redis")}

            def spawns(client: dunlin.Client = client) -> None:
                status = client.submit_command(["/bin/true"], array=range(30_000)).wait()
                assert status["counts"]["succeeded"] == 30_000

            def calls(client: dunlin.Client = client) -> None:
                assert sum(client.map(echo, range(1_000_000))) == sum(range(1_000_000))

            cases = [("commands", 30_000, spawns)]
            # Busy workers that far outnumber the cores starve the agents and the controller.
            if agents <= (os.cpu_count() or 1):
                list(client.map(time.sleep, [1] * 8 * agents))
                cases.append(("calls", 1_000_000, calls))
            for title, count, action in cases:
                rates, rounds = [], []
                for _ in range(ROUNDS):
                    began = time.perf_counter()
                    rounds.append(spent(servers, action))
                    rates.append(count / (time.perf_counter() - began))
                cells = [spread(1e6 * cpu[name] / count for cpu in rounds) for name in servers]
                print(
                    f"| {agents} | {count:,} {title} | {spread(rates)} | {' | '.join(cells)} |",
                    flush=True,
                )

            time.sleep(2)
            seconds = 10
            rounds = [spent(servers, partial(time.sleep, seconds)) for _ in range(ROUNDS)]
            cells = [
                spread(1e6 * cpu[name] / seconds / agents for cpu in rounds) for name in servers
            ]
            print(f"| {agents} | none: for each agent and second | | {' | '.join(cells)} |")


def swarm() -> None:
    """Like `fleet`, with nodes that share one process and whose tasks succeed at once."""
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    count, seconds = 2_000_000, 5
    print("| Nodes | Cost | Controller | NATS | Redis |\n" + "|---" * 5 + "|")
    for nodes in (2, 2000):
        with dunlin.LocalCluster(agents=0) as cluster, ExitStack() as cleanup:
            program = [os.environ["DUNLIN_SWARM"], str(cluster.home / "agent.toml"), str(nodes)]
            cleanup.callback(cleanup.enter_context(subprocess.Popen(program)).kill)
            while len(rows(cluster, "nodes")) < nodes:
                time.sleep(1)
            time.sleep(seconds)
            servers = {name: cluster.pids[name] for name in ("controller", "nats", "redis")}
            job = partial(command, cluster, "submit", "--wait", f"--array=1-{count}", "true")
            cases: list[tuple[str, Callable[[], object], float]] = [
                ("Percent of a core, when idle", partial(time.sleep, seconds), 100 / seconds),
                ("Microseconds for each task", job, 1e6 / count),
            ]
            for title, action, scale in cases:
                rounds = [spent(servers, action) for _ in range(ROUNDS)]
                cells = [spread(scale * cpu[name] for cpu in rounds) for name in servers]
                print(f"| {nodes:,} | {title} | {' | '.join(cells)} |", flush=True)


def idle() -> None:
    """Measures how soon a new cluster answers, and what an agent costs when it has no work."""
    seconds = 10
    first_results = []
    mebibytes, private, percent_of_core = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(ROUNDS):
        began = time.perf_counter()
        with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
            command(cluster, "run", "true")
            first_results.append(time.perf_counter() - began)
            command(cluster, "submit", "--wait", "--array=1-5000", "true")
            time.sleep(2)
            agent = psutil.Process(cluster.pids["node-1"])
            pids = {"agent": agent.pid, "supervisor": agent.children()[0].pid}
            for name, cpu in spent(pids, partial(time.sleep, seconds)).items():
                memory = psutil.Process(pids[name]).memory_info()
                mebibytes[name].append(memory.rss / 2**20)
                private[name].append((memory.rss - memory.shared) / 2**20)
                percent_of_core[name].append(100 * cpu / seconds)
    print(f"`dev` gives its first result after {spread(first_results)} s.")
    for name, sizes in mebibytes.items():
        print(
            f"An idle {name} holds {spread(sizes)} MiB, "
            f"of which {spread(private[name])} are not mapped from files, "
            f"and uses {spread(percent_of_core[name])} percent of a core."
        )


def floors() -> None:
    """Times a synced write and a spawn, which set the least latency of any durable scheduler."""
    with tempfile.TemporaryFile(buffering=0) as file:

        def write() -> None:
            file.write(b"x" * 200)
            os.fsync(file.fileno())

        def spawn() -> None:
            os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)

        for title, action in [("A synced write", write), ("A spawn", spawn)]:
            busy, lone = [], []
            for _ in range(ROUNDS):
                busy.append(1e3 * median(timed(action) for _ in range(300)))
                lone.append(1e3 * median(timed(action, after=0.1) for _ in range(50)))
            print(f"{title} takes {spread(busy)} ms, or {spread(lone)} ms after a pause.")


def main(*all_parts: Callable[[], None]) -> None:
    """Runs the parts that the command line names, or all of them."""
    parts = {part.__name__: part for part in all_parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    for name in parser.parse_args().parts or parts:
        print(f"\n### {name}\n", flush=True)
        parts[name]()


if __name__ == "__main__":
    main(inputs, ingest, fleet, swarm, idle, floors)
