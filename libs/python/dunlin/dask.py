"""Runs a graph of Dask's as calls that take each other's futures, so values stay on the nodes."""

from __future__ import annotations

import queue
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

import dask
from dask._task_spec import Alias, DataNode, convert_legacy_graph, cull
from dask.callbacks import local_callbacks
from dask.core import flatten
from dask.local import nested_get
from dask.order import order
from dask.utils import key_split

from . import current
from .dask_task import run
from .outcomes import Outcome, load_pickle
from .payloads import Payloads
from .session import Future

if TYPE_CHECKING:
    from .client import Executor

# As many tasks are kept submitted as end in this long. With more, the early tasks of a graph would
# run far ahead of those that use up their values.
WINDOW_SECONDS = 0.25
WINDOW_PER_CPU_MIN = 4
WINDOW_MAX = 20_000
# The keys of the tasks that make a folder on one machine, to shuffle through.
DISK_SHUFFLES = ("partd-", "zpartd-")


def prefer_shuffling_by_tasks() -> None:
    """Dask's default would shuffle through one machine's disk."""
    if dask.config.get("dataframe.shuffle.method", None) is None:
        dask.config.set({"dataframe.shuffle.method": "tasks"})


def compute(executor: Executor, graph: Any, keys: Any) -> Any:
    prefer_shuffling_by_tasks()
    wanted = set(flatten(keys)) if isinstance(keys, list) else {keys}
    mapping = graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph
    nodes = dict(cull(convert_legacy_graph(dict(mapping)), wanted))
    executor = _for_graph(executor, nodes)
    try:
        with _observed(nodes) as observer:
            futures = _Run(executor, nodes, wanted, observer).finish()
        return nested_get(keys, {key: futures[key].result() for key in wanted})
    finally:
        executor._abandon()


def _for_graph(executor: Executor, nodes: dict[Any, Any]) -> Executor:
    if not any(type(key) is tuple and str(key[0]).startswith(DISK_SHUFFLES) for key in nodes):
        return executor.options()
    warnings.warn(
        "this graph shuffles through one machine's disk, so all of it runs on one node; make the "
        "dunlin.Client after importing dask, and before building the graph",
        RuntimeWarning,
        stacklevel=2,
    )
    largest = max(executor._nodes(), key=lambda node: node["cpus"])
    return executor.options(require={"node": largest["name"]})


class _Step(Future[Any]):
    """A task's future. Its value is unpickled only if it is asked for."""

    key: Any
    ended: queue.SimpleQueue[tuple[_Step, BaseException | None]]

    def _settle(self, ids: list[int], outcomes: list[Outcome]) -> None:
        has_failed = isinstance(outcomes[0], BaseException)
        super()._settle(ids, outcomes if has_failed else [self._reference])  # type: ignore[list-item]
        self.ended.put((self, outcomes[0] if has_failed else None))  # type: ignore[arg-type]


class _Run:
    """Submits a graph's tasks in Dask's own order, a window at a time."""

    def __init__(
        self,
        executor: Executor,
        nodes: dict[Any, Any],
        wanted: set[Any],
        observer: _Observer | None,
    ) -> None:
        self._executor = executor
        self._nodes = nodes
        self._wanted = wanted
        self._observer = observer
        self._payloads = Payloads(executor._session, are_unchanged=True)
        self._by_kind: dict[str, Executor] = {}
        self._ended: queue.SimpleQueue[tuple[_Step, BaseException | None]] = queue.SimpleQueue()
        self._unfinished = 0
        # The future of each task that is wanted, or that a task which is not submitted yet takes.
        self._futures: dict[Any, Future[Any]] = {}
        self._takers = Counter(key for node in nodes.values() for key in node.dependencies)
        self._depths: dict[Any, int] = {}

    def finish(self) -> dict[Any, Future[Any]]:
        places = order(self._nodes)
        unsubmitted = sorted(self._nodes, key=places.__getitem__, reverse=True)
        window = least = WINDOW_PER_CPU_MIN * self._executor._max_workers
        while unsubmitted or self._unfinished:
            count = min(len(unsubmitted), max(0, window - self._unfinished))
            self._submit_all([unsubmitted.pop() for _ in range(count)])
            began = monotonic()
            awaited = max(1, self._unfinished - window // 2) if unsubmitted else self._unfinished
            ended = sum(self._await_one() for _ in range(min(awaited, self._unfinished)))
            rate = ended / max(monotonic() - began, 1e-6)
            window = max(least, min(int(rate * WINDOW_SECONDS), 4 * window, WINDOW_MAX))
        return self._futures

    def _submit_all(self, keys: list[Any]) -> None:
        """Tasks of one depth and kind are submitted together, to be stored as one job."""
        tasks = []
        for place, key in enumerate(keys):
            depths = map(self._depths.__getitem__, self._nodes[key].dependencies)
            self._depths[key] = depth = 1 + max(depths, default=0)
            tasks.append((depth, key_split(key), place))
        for _, kind, place in sorted(tasks):
            self._submit(keys[place], kind)

    def _submit(self, key: Any, kind: str) -> None:
        node = self._nodes[key]
        inputs = {other: self._futures[other] for other in node.dependencies}
        if type(node) is Alias:
            self._futures[key] = inputs[node.target]
        elif type(node) is DataNode:
            self._futures[key] = self._executor.put(node.value)
        else:
            if (executor := self._by_kind.get(kind)) is None:
                executor = self._by_kind[kind] = self._executor.options(kind=f"dask.{kind}"[:60])
            step = self._futures[key] = _Step(executor._session, executor._scope, load_pickle)
            step.key, step.ended = key, self._ended
            if self._observer:
                self._observer.on_submitted(key)
            if not executor._session.has_room:
                executor._session.wait_for_room()
            executor._submit_sharing(
                step, self._payloads, run, node, tuple(inputs), *inputs.values()
            )
            if key not in self._wanted and step._reference:
                step._reference.fetch_on_demand()
            self._unfinished += 1
        for other in inputs:
            self._takers[other] -= 1
            if not self._takers[other] and other not in self._wanted:
                del self._futures[other]

    def _await_one(self) -> int:
        if self._ended.empty():
            with current.call.waiting():
                step, failure = self._ended.get()
        else:
            step, failure = self._ended.get()
        if failure is not None:
            step.result()
        if self._observer:
            self._observer.on_ended(step)
        self._unfinished -= 1
        return 1


class _Observer:
    """Calls Dask's callbacks. A task counts as running from when it is submitted."""

    # These never look at a task's value, which so need not be fetched for them.
    PROGRESS_BARS = ("ProgressBar", "TqdmCallback")

    def __init__(self, callbacks: list[Any], nodes: dict[Any, Any]) -> None:
        self._callbacks = callbacks
        self._nodes = nodes
        waiting = {key for key, node in nodes.items() if type(node) not in (Alias, DataNode)}
        self.state: dict[str, Any] = {
            "waiting": waiting,
            "ready": [],
            "running": set(),
            "finished": set(),
        }
        self.state |= {"cache": {}, "released": set()}
        self.state["dependencies"] = {key: node.dependencies for key, node in nodes.items()}

    def on_submitted(self, key: Any) -> None:
        self.state["waiting"].remove(key)
        self.state["running"].add(key)
        for _, _, pretask, _, _ in self._callbacks:
            if pretask:
                pretask(key, self._nodes, self.state)

    def on_ended(self, step: _Step) -> None:
        self.state["running"].remove(step.key)
        self.state["finished"].add(step.key)
        for _, _, _, posttask, _ in self._callbacks:
            if posttask:
                is_bar = type(getattr(posttask, "__self__", None)).__name__ in self.PROGRESS_BARS
                posttask(step.key, None if is_bar else step.result(), self._nodes, self.state, 0)


@contextmanager
def _observed(nodes: dict[Any, Any]) -> Iterator[_Observer | None]:
    with local_callbacks() as active:
        callbacks = list(active)
        if not callbacks:
            yield None
            return
        for start, *_ in callbacks:
            if start:
                start(nodes)
        # A cache puts the values that it has in place of their tasks.
        nodes.update(convert_legacy_graph(nodes))
        observer, has_failed = _Observer(callbacks, nodes), True
        try:
            for _, start_state, *_ in callbacks:
                if start_state:
                    start_state(nodes, observer.state)
            yield observer
            has_failed = False
        finally:
            for *_, finish in callbacks:
                if finish:
                    finish(nodes, observer.state, has_failed)
