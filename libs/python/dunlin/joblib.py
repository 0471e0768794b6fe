"""Importing this registers the backend `dunlin` with joblib, and so with scikit-learn.

with joblib.parallel_config("dunlin"):
    search.fit(X, y)
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from joblib import ParallelBackendBase, register_parallel_backend
from joblib._parallel_backends import AutoBatchingMixin, FallbackToBackend, SequentialBackend

from .client import Client, Executor
from .outcomes import load_pickle
from .payloads import Payloads
from .session import Future
from .targets import WorkerSetup, default_kind


class DunlinBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs each of joblib's batches as one call.

    Args:
        client: The executor whose cluster and options to use. By default there is one `Client()`
            for the whole process.
        initializer: Each worker calls `initializer(*initargs)` first, as under loky.
        options: Job options to add, such as `memory="2G"`.
    """

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    # A batch costs the cluster so little that short ones, which share out evenly, are better.
    MIN_IDEAL_BATCH_DURATION = 0.05
    MAX_IDEAL_BATCH_DURATION = 1

    def __init__(
        self,
        client: Executor | None = None,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **options: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._client = client
        self._options = options
        self._initializer = initializer, initargs
        self._setup: WorkerSetup | None = None
        self._run: _Run | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        # With 1, joblib would run everything here, even if the cluster is about to gain nodes.
        return n_jobs if n_jobs > 0 else max(self._executor()._max_workers + 1 + n_jobs, 2)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **settings: Any) -> int:
        if (n_jobs := self.effective_n_jobs(n_jobs)) == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        self.parallel = parallel
        initializer, initargs = self._initializer
        self._setup = WorkerSetup.of(
            self._executor()._session,
            settings.get("initializer", initializer),
            settings.get("initargs", initargs),
            None,
        )
        return n_jobs

    def start_call(self) -> None:
        self._run = _Run(self._executor())

    def submit(self, func: Any, callback: Callable[[Any], object] | None = None) -> Future[Any]:
        self._run = self._run or _Run(self._executor())
        future = self._run.submit(func)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        run, self._run = self._run, None
        if run:
            run.executor._abandon()

    def terminate(self) -> None:
        self._run = None
        self.reset_batch_stats()

    def _executor(self) -> Executor:
        threads = {"cpus": self.inner_max_num_threads} if self.inner_max_num_threads else {}
        base = self._client or _shared_client(os.getpid())
        options: Any = base._options | threads | self._options
        return Executor(base._session, base._pool, options, base._scope, self._setup or base._setup)


class _Run:
    """One call of a `Parallel`. As under loky, each large array is read only once in it."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._payloads = Payloads(executor._session, are_unchanged=True)
        self._by_kind: dict[str, Executor] = {}

    def submit(self, batch: Any) -> Future[Any]:
        function = batch.items[0][0]
        # scikit-learn wraps each function.
        kind = f"{default_kind(getattr(function, 'function', function))}*{len(batch)}"
        if kind not in self._by_kind:
            self._by_kind[kind] = self.executor.options(kind=kind)
        executor = self._by_kind[kind]
        future: Future[Any] = Future(executor._session, executor._scope, load_pickle)
        try:
            executor._submit_sharing(future, self._payloads, _run_batch, batch)
        except Exception as error:
            # joblib submits from callbacks too, where an exception would be lost.
            future.set_exception(error)
        return future


def _run_batch(batch: Callable[[], list[Any]]) -> list[Any]:
    return batch()


@functools.cache
def _shared_client(pid: int) -> Client:
    return Client()


register_parallel_backend("dunlin", DunlinBackend)
