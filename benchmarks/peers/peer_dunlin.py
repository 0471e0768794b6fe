"""Dunlin through its Python package, with every default left on."""

from importlib.metadata import version
from queue import Empty, SimpleQueue

import dunlin

import tasks
from harness import CallingPeer, main, sleep_argv


class Dunlin(CallingPeer):
    name = "dunlin"
    version = version("dunlin")

    def start(self) -> None:
        self.cluster = dunlin.LocalCluster(agents=self.nodes, cpus=self.slots)
        self.client = self.cluster.client()
        self.done: SimpleQueue[tuple[int, str]] = SimpleQueue()

    def root_pids(self) -> list[list[int]]:
        pids = self.cluster.pids
        nodes = [[pid] for name, pid in pids.items() if name.startswith("node-")]
        return [[pid for pid in pids.values() if [pid] not in nodes], *nodes]

    def spawn(self, argv: list[str], count: int) -> None:
        status = self.client.submit_command(argv, array=range(count)).wait()
        assert status["counts"]["succeeded"] == count

    def call(self, count: int) -> None:
        results = self.client.map(tasks.noop, range(count), chunksize=self.chunk)
        assert list(results) == list(range(count))

    def submit(self, index: int, seconds: float) -> None:
        ending = self.client.submit_command(sleep_argv(seconds)).future()
        ending.add_done_callback(lambda done: self.done.put((index, done.result()["state"])))

    def finished(self, timeout: float) -> list[int]:
        try:
            index, state = self.done.get(timeout=timeout)
        except Empty:
            return []
        assert state == "succeeded"
        return [index]


if __name__ == "__main__":
    main(Dunlin)
