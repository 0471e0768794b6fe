"""The standard library's process pool, with as many workers as the other peers have slots."""

import platform
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait

import psutil

import tasks
from harness import CallingPeer, main, sleep_argv


class Pool(CallingPeer):
    name = "pool"
    version = platform.python_version()

    def executor(self, workers: int) -> Executor:
        return ProcessPoolExecutor(workers)

    def start(self) -> None:
        self.pool = self.executor(self.nodes * self.slots)
        self.pending: dict[Future[None], int] = {}

    def root_pids(self) -> list[list[int]]:
        return [[], [worker.pid for worker in psutil.Process().children()]]

    def spawn(self, argv: list[str], count: int) -> None:
        list(self.pool.map(tasks.run_process, [argv] * count))

    def call(self, count: int) -> None:
        results = self.pool.map(tasks.noop, range(count), chunksize=self.chunk)
        assert list(results) == list(range(count))

    def submit(self, index: int, seconds: float) -> None:
        self.pending[self.pool.submit(tasks.run_process, sleep_argv(seconds))] = index

    def finished(self, timeout: float) -> list[int]:
        done, _ = wait(self.pending, timeout, FIRST_COMPLETED)
        return [self.pending.pop(future) for future in done]


if __name__ == "__main__":
    main(Pool)
