"""Dunlin with its processes in a graph, in which each waits for two that are well before it."""

from harness import main
from peer_dunlin import Dunlin

WIDTH = 100


class DunlinGraph(Dunlin):
    name = "dunlin_graph"

    def spawn(self, argv: list[str], count: int) -> None:
        def after(task: int) -> list[str]:
            return [str(other) for other in (task - WIDTH, task - WIDTH - 1) if other >= 0]

        tasks = [
            {"name": str(task), "command": argv, "after": after(task)} for task in range(count)
        ]
        assert self.client.submit_graph(tasks).wait()["counts"]["succeeded"] == count


if __name__ == "__main__":
    main(DunlinGraph)
