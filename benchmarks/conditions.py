"""Times calls with a slow disk, a slow network and three NATS servers. Needs root and strace."""

import json
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing import Process
from pathlib import Path
from queue import SimpleQueue
from statistics import quantiles

import dunlin
from hosts import Hosts, enter_own_network
from live import PROGRAM, echo, timed
from spread import spread

sys.path.append(str(Path(__file__).with_name("peers")))

from compare import ROUNDS, measure

CALLS, MAPPED, PROCESSES = 2000, 300_000, 50
NATS_PORT, DELAYED_PORT = 4222, 4223
ONE_WAY_SECONDS = 0.0005
HOSTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]


def plain(cluster: Hosts) -> None:
    cluster.start_head(HOSTS[0])


def slow_syncs(cluster: Hosts) -> None:
    delay = ["--seccomp-bpf", "-etrace=fsync", "-einject=fsync:delay_exit=5ms"]
    cluster.dunlin("init", f"--host={HOSTS[0]}")
    cluster.start_nats("strace", "-f", "-o/dev/null", *delay)
    cluster.stack.callback(lambda: [nats.kill() for nats in cluster.nats.children()])
    cluster.start_services()


def slow_network(cluster: Hosts) -> None:
    """The client and the agents reach NATS through a relay. The controller is beside NATS."""
    plain(cluster)
    delayer = Process(target=relay)
    delayer.start()
    cluster.stack.callback(delayer.join)
    cluster.stack.callback(delayer.kill)
    for name in "client.toml", "agent.toml":
        path = cluster.home / name
        path.write_text(path.read_text().replace(f":{NATS_PORT}", f":{DELAYED_PORT}"))


def three_servers(cluster: Hosts) -> None:
    cluster.dunlin("init", f"--host={','.join(HOSTS)}", "--no-tls")
    for host, name in zip(HOSTS, ["nats.conf", "nats-2.conf", "nats-3.conf"], strict=True):
        path = cluster.home / name
        settings = json.loads(path.read_text().partition("\n")[2])
        for part in settings, settings["cluster"]:
            part["listen"] = f"{host}:{part['listen'].rpartition(':')[2]}"
        path.write_text(json.dumps(settings, indent=2))
        cluster.start_nats(settings=name)
    cluster.start_services()


def relay() -> None:
    def receive(source: socket.socket, queue: SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                queue.put((time.perf_counter() + ONE_WAY_SECONDS, data))

    def send(sink: socket.socket, queue: SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            for due, data in iter(queue.get, None):
                time.sleep(max(0, due - time.perf_counter()))
                sink.sendall(data)

    listener = socket.create_server((HOSTS[0], DELAYED_PORT))
    while True:
        near, _ = listener.accept()
        with suppress(ConnectionRefusedError):
            far = socket.create_connection((HOSTS[0], NATS_PORT))
            for source, sink in (near, far), (far, near):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                queue: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
                threading.Thread(target=receive, args=(source, queue)).start()
                threading.Thread(target=send, args=(sink, queue)).start()


def figures(start_head: Callable[[Hosts], None]) -> list[float]:
    with ExitStack() as stack:
        cluster = Hosts(stack)
        start_head(cluster)
        agent = [PROGRAM, "agent", f"--home={cluster.home}", "--cpus=4", "--task-user=root"]
        for name in "ab":
            cluster.start(*agent, f"--name={name}")
        cluster.await_agents(2)
        client = stack.enter_context(dunlin.Client(home=cluster.home))
        list(client.map(time.sleep, [0.3] * 16))
        list(client.map(echo, range(200)))

        def process() -> None:
            assert client.submit_command(["/bin/true"]).wait()["state"] == "succeeded"

        calls = quantiles(
            [timed(lambda: client.submit(echo, 0).result()) for _ in range(CALLS)], n=100
        )
        lone = quantiles([timed(process, after=0.1) for _ in range(PROCESSES)], n=100)
        mapped = timed(lambda: sum(client.map(echo, range(MAPPED))))
        return [1000 * calls[49], 1000 * calls[98], 1000 * lone[49], MAPPED / mapped]


def main() -> None:
    cases = {
        "This machine's disk": plain,
        "Syncs of 5 ms": slow_syncs,
        "A network of 1 ms": slow_network,
        "Three NATS servers": three_servers,
    }
    rows = defaultdict(list)
    for _ in range(ROUNDS):
        for title, start_head in cases.items():
            rows[title].append(figures(start_head))
        for peer in "ray", "celery":
            run = measure(peer, ["latency"])
            keys = "call_p50_ms", "call_p99_ms", "lone_spawn_p50_ms"
            rows[peer.capitalize()].append([run[key] for key in keys])
    print("| | A call, p50 ms | p99 | A lone process, p50 ms | Calls a second by `map` |")
    print("|---" * 5 + "|")
    for title, rounds in rows.items():
        print(f"| {title} | {' | '.join(map(spread, zip(*rounds, strict=True)))} |")


if __name__ == "__main__":
    enter_own_network()
    main()
