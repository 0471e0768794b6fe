"""Sends output through a narrow link, with slow syncs, and in an outage. Needs root and strace."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
from faults import until
from live import PROGRAM, main
from spread import ROUNDS, spread

MIB = 1 << 20
HEAD, FAR = "10.77.0.1", "10.77.0.2"
OUTAGE_SECONDS = 120


class Cluster:
    """A head in this network namespace, joined by one veth pair to agents in another."""

    def __init__(self, stack: ExitStack, agents: int, megabits: int) -> None:
        self.stack, self.home = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        holder = self.start("unshare", "--net", "sleep", "infinity")
        until(lambda: holder.name() == "sleep")
        there = f"nsenter --target {holder.pid} --net"
        shell(f"ip link add name near type veth peer name far netns {holder.pid}")
        stack.callback(shell, "ip link delete near")
        for where, device, address in [("", "near", HEAD), (there, "far", FAR)]:
            shell(f"{where} ip address add {address}/24 dev {device}")
            shell(f"{where} ip link set {device} up")
            shaping = f"tbf rate {megabits}mbit burst 256k latency 50ms"
            shell(f"{where} tc qdisc add dev {device} root {shaping}")
        self.dunlin("init", f"--host={HEAD}")
        self.start_nats()
        self.start(str(Path(PROGRAM).with_name("redis-server")), f"{self.home}/redis.conf")
        self.start(PROGRAM, "controller", f"--home={self.home}")
        agent = [*there.split(), PROGRAM, "agent", f"--home={self.home}", "--cpus=1"]
        agent.append("--task-user=root")
        self.agents = [self.start(*agent, f"--name=far-{number}") for number in range(agents)]
        until(lambda: self.dunlin("nodes", check=False).count(" ready ") == agents)

    def start(self, *command: str) -> Any:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.callback(lambda: process.is_running() and (process.terminate(), process.wait()))
        return process

    def start_nats(self) -> None:
        program = json.loads(self.dunlin("setup", "--json"))["nats_server"]
        self.nats = self.start(program, "-c", f"{self.home}/nats.conf")

    def dunlin(self, *arguments: str, check: bool = True) -> str:
        command = [PROGRAM, f"--home={self.home}", *arguments]
        return subprocess.run(command, check=check, capture_output=True, text=True).stdout

    def submit(self, tasks: int, script: str, *options: str) -> str:
        """Each task notes its start in a file, and then runs the script."""
        command = ["sh", "-c", f"echo >>{self.home}/starts; {script}"]
        return self.dunlin("submit", f"--array=1-{tasks}", *options, "--", *command).strip()

    def check(self, job: str, tasks: int, size: int) -> str:
        """Fails unless each task ran once and all its output arrived. Says how much is stored."""
        self.dunlin("wait", job)
        assert (self.home / "starts").read_text() == "\n" * tasks
        assert len(self.dunlin("logs", job)) == tasks * size
        blocks = self.home.glob("data/**/DUNLIN_OUTPUT/msgs/*.blk")
        stored = sum(block.stat().st_size for block in blocks)
        return f"{stored / tasks / size:.3f} times the output is stored, and no task ran twice"

    def watch_memory(self, seconds: int) -> str:
        """Waits, and reads the first agent's resident size after each quarter of the time."""
        sizes = []
        for _ in range(4):
            time.sleep(seconds / 4)
            sizes.append(f"{self.agents[0].memory_info().rss / MIB:.0f}")
        return f"the agent held {', '.join(sizes)} MiB"


def shell(line: str) -> None:
    subprocess.run(line, shell=True, check=True)


@contextmanager
def cluster(agents: int, megabits: int) -> Iterator[Cluster]:
    with ExitStack() as stack:
        yield Cluster(stack, agents, megabits)


def link() -> None:
    """8 agents each print 30 MiB through one link of 200 Mbit/s."""
    agents = 8
    size = 30 * MIB
    megabits = 200
    seconds = []
    for _ in range(ROUNDS):
        with cluster(agents, megabits) as far:
            began = time.perf_counter()
            job = far.submit(agents, f"head -c {size} /dev/zero", "--wait")
            seconds.append(time.perf_counter() - began)
            tasks = far.dunlin("--json", "tasks", job).splitlines()
            nodes = {json.loads(task)["node"] for task in tasks}
            print(f"{len(nodes)} agents ran the tasks. {far.check(job, agents, size)}.")
    ideal = agents * size * 8 / (megabits * 1e6)
    print(f"They took {spread(seconds)} s,")
    print(f"or {spread(took / ideal for took in seconds)} times the link's own time.")


def syncs() -> None:
    """One agent prints 250 MiB while each of NATS's syncs takes 200 ms."""
    size = 250 * MIB
    with cluster(1, 1000) as far:
        delay = ["-etrace=fsync", "-einject=fsync:delay_exit=200ms"]
        far.start("strace", "-f", "-o/dev/null", *delay, f"-p{far.nats.pid}")
        time.sleep(1)
        began, job = time.monotonic(), far.submit(1, f"head -c {size} /dev/zero")
        memory = far.watch_memory(60)
        far.dunlin("wait", job)
        print(f"One run took {time.monotonic() - began:.0f} s, and {memory}.")
        print(f"{far.check(job, 1, size)}.")


def outage() -> None:
    """One agent prints 250 MiB in a minute. After five seconds NATS is down for two minutes."""
    with cluster(1, 1000) as far:
        job = far.submit(1, "for _ in $(seq 250); do head -c 1M /dev/zero; sleep 0.24; done")
        time.sleep(5)
        far.nats.kill()
        far.nats.wait()
        memory = far.watch_memory(OUTAGE_SECONDS)
        far.start_nats()
        until(lambda: far.dunlin("nodes", check=False))
        print(f"In the outage {memory}. {far.check(job, 1, 250 * MIB)}.")


if __name__ == "__main__":
    if "OWN_NETWORK" not in os.environ:
        os.environ["OWN_NETWORK"] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])
    shell("ip link set lo up")
    main(link, syncs, outage)
