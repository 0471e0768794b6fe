"""Sends output through a narrow link, with slow syncs, and in an outage. Needs root and strace."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from faults import until
from hosts import Hosts, enter_own_network, shell
from live import PROGRAM, main
from spread import ROUNDS, spread

MIB = 1 << 20
HEAD, FAR = "10.77.0.1", "10.77.0.2"
OUTAGE_SECONDS = 120


class Cluster(Hosts):
    """A head in this network namespace, joined by one veth pair to agents in another."""

    def __init__(self, stack: ExitStack, agents: int, megabits: int) -> None:
        super().__init__(stack)
        there = self.add_host("near", FAR, megabits)
        shell(f"ip address add {HEAD}/24 dev near")
        self.start_head(HEAD)
        agent = [*there, PROGRAM, "agent", f"--home={self.home}", "--cpus=1", "--task-user=root"]
        self.agents = [self.start(*agent, f"--name=far-{number}") for number in range(agents)]
        self.await_agents(agents)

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
    enter_own_network()
    main(link, syncs, outage)
