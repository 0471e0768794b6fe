"""Times Dunlin beside the tool that it replaces under joblib, Dask, Parsl and Snakemake, and beside
Ray's actors. Prints a Markdown table of seconds.

Each measurement has a process of its own, and follows a smaller run that warms the workers. Both
sides have two workers, except under Snakemake, whose row needs `sbatch` and is left out without it.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from spread import ROUNDS, spread

WORKERS = 2
# Each row's title, with its seconds and an answer that both sides must agree on.
Rows = Iterator[tuple[str, float, object]]


@contextmanager
def cluster(agents: int = WORKERS, cpus: int = 1) -> Iterator[Any]:
    import dunlin

    with dunlin.LocalCluster(agents=agents, cpus=cpus) as local:
        os.environ["DUNLIN_HOME"] = str(local.home)
        yield local


def timed(title: str, work: Callable[[], object]) -> tuple[str, float, object]:
    began = perf_counter()
    answer = work()
    return title, perf_counter() - began, answer


def grid_search(is_dunlin: bool) -> Rows:
    import joblib
    from sklearn.datasets import make_classification
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import GridSearchCV

    features, labels = make_classification(125_000, 100, random_state=0)

    def search(candidates: int) -> float:
        grid = {"alpha": [3.0**power for power in range(candidates)]}
        found = GridSearchCV(RidgeClassifier(), grid, n_jobs=WORKERS, refit=False)
        return round(float(found.fit(features, labels).best_score_), 6)

    def rows() -> Rows:
        search(1)
        yield timed("A grid search of 60 fits on 100 MB, beside loky", lambda: search(12))

    if not is_dunlin:
        yield from rows()
        return
    import dunlin.joblib  # noqa: F401

    with cluster(), joblib.parallel_config("dunlin"):
        yield from rows()


def dask_rows(scheduler: Any) -> Rows:
    import dask.array
    import dask.bag
    import dask.datasets

    def array(side: int, chunk: int) -> Any:
        values = dask.array.random.default_rng(0).random((side, side), chunks=chunk)
        return (values + values.T).mean(axis=0).sum()

    def frame(days: int, step: str) -> Any:
        import pandas

        end = str((pandas.Timestamp("2000-01-01") + pandas.Timedelta(days=days)).date())
        series = dask.datasets.timeseries(end=end, freq=step, seed=0)
        return series[series.y > 0].groupby("name").x.mean().sum()

    def bag(count: int, partitions: int) -> Any:
        numbers = dask.bag.range(count, npartitions=partitions)
        return numbers.map(lambda n: n * n % 1009).frequencies().map(lambda it: it[0] * it[1]).sum()

    def compute(work: Any) -> float:
        return round(float(work.compute(scheduler=scheduler)), 5)

    for work in (array(400, 100), frame(8, "1h"), bag(1000, 8)):
        compute(work)
    works = {
        "Dask array, 2,500 chunks of 80 KB": array(5000, 100),
        "Dask dataframe, 500 partitions of 144 rows": frame(500, "10min"),
        "Dask bag, 2,000 partitions of 50 items": bag(100_000, 2000),
        "Dask array, 64 chunks of 32 MB": array(16_000, 2000),
        "Dask dataframe, 40 partitions of 864,000 rows": frame(40, "100ms"),
        "Dask bag, 16 partitions of 2,000,000 items": bag(32_000_000, 16),
    }
    for title, work in works.items():
        yield timed(f"{title}, beside `distributed`", lambda work=work: compute(work))  # type: ignore[misc]


def dask_work(is_dunlin: bool) -> Rows:
    import distributed

    if is_dunlin:
        with cluster() as local:
            yield from dask_rows(local.client())
        return
    settings = {"n_workers": WORKERS, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(**settings, silence_logs=logging.ERROR) as client:
        yield from dask_rows(client)


def parsl_apps(is_dunlin: bool) -> Rows:
    import parsl

    def double(number: int) -> int:
        return 2 * number

    def rows(executor: Any) -> Rows:
        app = parsl.python_app(double)

        def run(count: int) -> int:
            return sum(future.result() for future in [app(number) for number in range(count)])

        with parsl.load(parsl.Config(executors=[executor], initialize_logging=False)):
            run(100)
            yield timed("100,000 Parsl apps, beside its own executor", lambda: run(100_000))

    if is_dunlin:
        from dunlin.parsl import DunlinExecutor

        with cluster():
            yield from rows(DunlinExecutor())
    else:
        yield from rows(
            parsl.HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=WORKERS)
        )


SNAKEFILE = """
rule all:
    input: expand("out/{n}", n=range(config["count"]))
rule one:
    output: "out/{n}"
    resources: mem_mb=400
    shell: "echo {wildcards.n} > {output}"
"""


def snakemake_rules(is_dunlin: bool) -> Rows:
    def run(count: int, *executor: str) -> int:
        shutil.rmtree("out", ignore_errors=True)
        options = [
            "--jobs",
            "12",
            "--seconds-between-status-checks",
            "1",
            "--config",
            f"count={count}",
        ]
        subprocess.run(["snakemake", *executor, *options], check=True, capture_output=True)
        return sum(int(path.read_text()) for path in Path("out").iterdir())

    def rows(*executor: str) -> Rows:
        run(12, *executor)
        yield timed("300 Snakemake rules, beside `sbatch`", lambda: run(300, *executor))

    Path("Snakefile").write_text(SNAKEFILE)
    if is_dunlin:
        with cluster(agents=3, cpus=4):
            yield from rows("--executor", "dunlin")
    else:
        submit = "sbatch --parsable --mem {resources.mem_mb} --output /dev/null"
        yield from rows("--executor", "cluster-generic", "--cluster-generic-submit-cmd", submit)


class Counter:
    def __init__(self) -> None:
        self.count = 0

    def add(self) -> int:
        self.count += 1
        return self.count


def actor_calls(is_dunlin: bool) -> Rows:
    def rows(where: str, add: Callable[[], Any], get: Callable[[list[Any]], list[int]]) -> Rows:
        get([add() for _ in range(500)])
        yield timed(
            f"5,000 calls of an actor in turn{where}",
            lambda: [get([add()]) for _ in range(5000)][-1],
        )
        yield timed(
            f"20,000 calls of an actor at once{where}",
            lambda: get([add() for _ in range(20_000)])[-1],
        )

    near, far = ", beside Ray", ", relayed as from another machine"
    if not is_dunlin:
        import ray

        ray.init(num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1")
        for where in (near, far):
            handle = ray.remote(Counter).remote()
            yield from rows(where, handle.add.remote, ray.get)
        return
    import dunlin.actor_link

    with cluster() as local:
        for where in (near, far):
            with local.client().actor(Counter) as actor:
                yield from rows(where, actor.add, lambda futures: [it.result() for it in futures])
            vars(dunlin.actor_link)["local_address"] = lambda _: "\0elsewhere"


WORKLOADS = {
    "joblib": grid_search,
    "dask": dask_work,
    "parsl": parsl_apps,
    "snakemake": snakemake_rules,
    "actor": actor_calls,
}


def measure(workload: str, side: str) -> list[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, os.path.abspath(__file__), workload, "--side", side]
        quiet = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
        ran = subprocess.run(
            command, cwd=folder, env=quiet, stdout=subprocess.PIPE, text=True, check=True
        )
    rows = [json.loads(line) for line in ran.stdout.splitlines() if line.startswith('["')]
    print(side, rows, file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--side", choices=["dunlin", "other"], help="run only this side, once")
    arguments = parser.parse_args()
    available = [name for name in WORKLOADS if name != "snakemake" or shutil.which("sbatch")]
    if arguments.side:
        for row in WORKLOADS[arguments.workloads[0]](arguments.side == "dunlin"):
            print(json.dumps(row), flush=True)
        return
    times: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for workload in arguments.workloads or available:
        for _ in range(arguments.rounds):
            for ours, theirs in zip(
                measure(workload, "dunlin"), measure(workload, "other"), strict=True
            ):
                assert ours[2] == theirs[2], f"the answers differ: {ours} and {theirs}"
                times[ours[0]].append((ours[1], theirs[1]))
    print("| Seconds | Dunlin | The other | Times faster |\n|---|---|---|---|")
    for title, pairs in times.items():
        own, other = zip(*pairs, strict=True)
        print(f"| {title} | {spread(own)} | {spread(other)} | {median(other) / median(own):.1f} |")


if __name__ == "__main__":
    main()
