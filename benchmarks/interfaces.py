"""Times each feature through Python, Rust and bare NATS, on a small input and on a large one."""

import asyncio
import concurrent.futures
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dunlin
import nats
from live import command, echo, main, timed
from spread import ROUNDS, spread

SMALL = 7
# A feature's title, the size of its large input, and what uses it on an input of a given size.
Case = tuple[str, int, Callable[[int], object]]


def drain(values: Iterable[object]) -> None:
    deque(values, maxlen=0)


def show(seconds: dict[tuple[str, int], dict[int, list[float]]]) -> None:
    print(f"| Feature | {SMALL} tasks, ms | Many tasks | Microseconds for each |")
    print("|---" * 4 + "|")
    for (title, large), times in seconds.items():
        small_ms = spread(1e3 * one for one in times[SMALL])
        each_us = spread(1e6 * one / large for one in times[large])
        print(f"| {title} | {small_ms} | {large:,} | {each_us} |")


def run(cases: list[Case]) -> None:
    def times(action: Callable[[int], object], count: int) -> list[float]:
        return [timed(partial(action, count), after=0.05) for _ in range(ROUNDS)]

    show(
        {
            (title, large): {count: times(action, count) for count in (SMALL, large)}
            for title, large, action in cases
        }
    )


@contextmanager
def warm_cluster() -> Iterator[dunlin.LocalCluster]:
    """A cluster of 2 nodes of 4 slots, whose pool `app` has the function `echo`."""
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster, tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text("from time import sleep\ndef echo(value): return value")
        worker = [sys.executable, "-m", "dunlin.worker", "app"]
        command(cluster, "pool", "set", "app", f"--cwd={folder}", *worker)
        drain(cluster.client("app").map("sleep", [0.3] * 16))
        yield cluster


def python() -> None:
    with warm_cluster() as cluster:
        client, pool = cluster.client(), cluster.client("app")
        drain(client.map(time.sleep, [0.3] * 16))
        finished = {count: client.submit_map(echo, range(count)) for count in (SMALL, 300_000)}
        for job in finished.values():
            job.wait()

        def records(count: int) -> Iterator[dict[str, Any]]:
            return (
                {"id": number, "name": f"row {number}", "score": 0.5} for number in range(count)
            )

        def submitted(count: int) -> list[concurrent.futures.Future[Any]]:
            return [client.submit(echo, number) for number in range(count)]

        async def gathered(count: int) -> None:
            await asyncio.gather(*map(asyncio.wrap_future, submitted(count)))

        def chained(count: int) -> None:
            future = client.submit(echo, 0)
            for _ in range(count - 1):
                future = client.submit(echo, future)
            future.result()

        def in_pairs(count: int) -> None:
            seconds = [client.submit(echo, first) for first in submitted((count + 1) // 2)]
            drain(future.result() for future in seconds)

        def failing(count: int) -> None:
            futures = [client.submit(divmod, number, 0) for number in range(count)]
            assert all(future.exception() for future in futures)

        def cancelled(count: int) -> None:
            futures = [client.submit(time.sleep, 0.2) for _ in range(count)]
            drain(future.cancel() for future in reversed(futures))
            client.submit(echo, 0).result()

        def mapped(values: Callable[[int], Iterable[Any]], **how: Any) -> Callable[[int], None]:
            return lambda count: drain(client.map(echo, values(count), **how))

        def with_options(**options: Any) -> Callable[[int], None]:
            return lambda count: drain(client.options(**options).map(echo, range(count)))

        def commands(count: int) -> dunlin.Job:
            return client.submit_command(["echo", "{line}"], lines=map(str, range(count)))

        run(
            [
                ("`map` over a range", 300_000, mapped(range)),
                ("`map` over dictionaries", 300_000, mapped(records)),
                ("The same in chunks of 100", 300_000, mapped(records, chunksize=100)),
                ("`map` with a buffer of 1,000", 100_000, mapped(range, buffersize=1000)),
                ("`map` with `timeout=60`", 100_000, with_options(timeout=60)),
                ("`map` with `retries=2`", 100_000, with_options(retries=2)),
                ("`map` with `at_most_once`", 30_000, with_options(at_most_once=True)),
                ("`map` by name", 300_000, lambda count: drain(pool.map("echo", range(count)))),
                ("`submit`", 100_000, lambda n: drain(one.result() for one in submitted(n))),
                (
                    "`as_completed`",
                    100_000,
                    lambda count: drain(concurrent.futures.as_completed(submitted(count))),
                ),
                ("`asyncio.gather`", 50_000, lambda count: asyncio.run(gathered(count))),
                ("Calls that raise", 20_000, failing),
                ("Calls that are cancelled", 20_000, cancelled),
                ("A chain of futures", 3000, chained),
                ("Pairs of futures", 30_000, in_pairs),
                (
                    "`submit_map` and `results`",
                    300_000,
                    lambda count: drain(client.submit_map(echo, range(count)).results()),
                ),
                ("`results` of a finished job", 300_000, lambda n: drain(finished[n].results())),
                ("`tasks`", 300_000, lambda count: drain(finished[count].tasks())),
                ("`submit_command` and `results`", 3000, lambda n: drain(commands(n).results())),
            ]
        )


def bare_nats() -> None:
    with warm_cluster() as cluster, asyncio.Runner() as runner:
        settings = tomllib.loads((cluster.home / "client.toml").read_text())
        login = {"user": settings["user"], "password": settings["password"]}
        connection = runner.run(nats.connect(settings["nats_url"], **login))
        call = {"pool": "app", "function": "echo"}

        async def ask(name: str, **fields: object) -> Any:
            reply = await connection.request(f"dunlin.{name}", json.dumps(fields).encode(), 60)
            return json.loads(reply.data)

        async def read(name: str, job: str, **fields: object) -> None:
            page = await ask(name, job=job, **fields)
            while page.get("next") is not None and not page.get("done"):
                page = await ask(name, job=job, **fields, **{"from": page["next"]})
            assert "error" not in page, page

        async def submit(count: int) -> str:
            return str((await ask("submit", **call, each_args=[[n] for n in range(count)]))["job"])

        async def collected(count: int) -> None:
            await read("collect", await submit(count), timeout=30)

        async def paged(count: int) -> None:
            job = await submit(count)
            await ask("wait", job=job)
            await read("results", job, output=["stdout"])

        async def in_turn(count: int) -> None:
            for number in range(count):
                assert (await ask("submit", **call, args=[number], wait=True))["result"] == number

        async def side_by_side(count: int) -> None:
            await asyncio.gather(*(in_turn(len(range(lane, count, 100))) for lane in range(100)))

        def using(action: Callable[[int], Any]) -> Callable[[int], object]:
            return lambda count: runner.run(action(count))

        run(
            [
                ("`each_args` and `collect`", 80_000, using(collected)),
                ("`each_args`, `wait` and `results`", 80_000, using(paged)),
                ("A request for each call, one at a time", 1000, using(in_turn)),
                ("The same, 100 at a time", 20_000, using(side_by_side)),
            ]
        )
        runner.run(connection.close())


def rust() -> None:
    program, large = os.environ["DUNLIN_TIMING"], 300_000
    seconds: dict[tuple[str, int], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
        command(cluster, "pool", "set", "timing", program)
        variables = os.environ | {"DUNLIN_HOME": str(cluster.home)}
        for count in [SMALL, large] * ROUNDS:
            printed = subprocess.check_output([program, str(count)], env=variables, text=True)
            for title, taken in (line.split("\t") for line in printed.splitlines()):
                seconds[title, large][count].append(float(taken))
    show(seconds)


if __name__ == "__main__":
    main(python, bare_nats, rust)
