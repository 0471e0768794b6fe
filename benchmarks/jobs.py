"""Measures priorities, shares and very large jobs through the command line. Prints Markdown."""

import json
import subprocess
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import dunlin
import psutil
from live import PROGRAM, command, main, rows, timed
from spread import ROUNDS, spread

MILLION = 1_000_000


def order() -> None:
    """Times small jobs behind a long queue, and then measures how two groups share a cluster.

    The queue is 100,000 tasks that each sleep for half a second, on 4 nodes of 8 slots.
    """
    with dunlin.LocalCluster(agents=4, cpus=8) as cluster:
        run = partial(command, cluster)
        run("submit", "--array=1-100000", "--kind=sleep", "sh", "-c", "sleep 0.5")
        for name, options in ("Urgent", ["--priority=1"]), ("Of equal priority", []):
            waits, spans = [], []
            for _ in range(5):
                time.sleep(1.3)
                arguments = ["submit", "--array=1-10", "--wait", *options, "sleep", "0.5"]
                spans.append(timed(partial(run, *arguments)) / 0.5)
                waits.append(max(task["wait_ms"] for task in rows(cluster, "tasks", "last")) / 500)
            print(f"{name}, 10 tasks: the longest wait was {spread(waits)} task lengths,")
            print(f"and the job took {spread(spans)} task lengths.")
    print("\n| Slots | Task lengths, s | CPU time, of weight 3 against 1 |\n|---|---|---|")
    for agents, cpus, lengths in (4, 8, (0.5, 0.5)), (4, 8, (0.02, 0.7)), (1, 2, (0.1, 0.03)):
        ratios = spread(share_ratio(agents, cpus, lengths) for _ in range(ROUNDS))
        print(f"| {agents * cpus} | {lengths[0]} and {lengths[1]} | {ratios} |")
    print()


def share_ratio(agents: int, cpus: int, lengths: tuple[float, float]) -> float:
    """Runs groups of weights 3 and 1 for 15 s, and returns the ratio of their CPU times."""
    with dunlin.LocalCluster(agents=agents, cpus=cpus) as cluster:
        run = partial(command, cluster)
        run("group", "set", "a", "--weight=3")
        for group, length in zip("ab", lengths, strict=True):
            options = ["--array=1-100000", f"--group={group}", f"--kind={group}"]
            run("submit", *options, "sleep", str(length))
        time.sleep(15)
        for job in "12":
            run("cancel", job)
        done = [rows(cluster, "tasks", job, "--state=succeeded") for job in "12"]
        heavy, light = (sum(task["run_ms"] for task in tasks) for tasks in done)
        return float(heavy / light)


def size() -> None:
    """Times a small array, a huge array and a large graph."""
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster, tempfile.TemporaryDirectory() as folder:
        run, controller = partial(command, cluster), psutil.Process(cluster.pids["controller"])
        print("| Array | Submit, ms | Status | Cancel | Controller, MiB more |\n|" + "---|" * 5)
        for count in 10, 10 * MILLION:
            before, times = controller.memory_info().rss, []
            for _ in range(9):
                steps = [("submit", f"--array=1-{count}", "sleep", "9"), ("status", "last")]
                times.append(
                    [timed(partial(run, *step), 0.1) for step in [*steps, ("cancel", "last")]]
                )
            cells = " | ".join(
                spread(1000 * seconds for seconds in column) for column in zip(*times, strict=True)
            )
            print(
                f"| {count:,} | {cells} | {(controller.memory_info().rss - before) / 2**20:.1f} |"
            )

        graph = Path(folder, "graph.toml")
        with graph.open("w") as file:
            for task in range(100_000):
                after = [str(other) for other in (task // 2 - 1, task - 1000) if other >= 0]
                print(
                    f'[[task]]\nname="{task}"\ncommand=["true"]\nafter={json.dumps(after)}',
                    file=file,
                )
        # The graph runs for half a minute, so only its last submission is left to finish.
        stored = []
        for number in range(1, ROUNDS + 1):
            stored.append(timed(partial(run, "submit", f"--file={graph}"), after=1))
            if number < ROUNDS:
                run("cancel", "last")
        ran = timed(partial(run, "wait", "last"))
        print(f"\nA graph of 100,000 tasks is stored in {spread(stored)} s.")
        print(f"One run of it took {ran:.0f} s.\n")


def commands() -> None:
    """Times each command on a job of 10 tasks and on a job of a million."""
    counts = [10, MILLION]
    milliseconds: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    # `retry` changes a job, so each round has a new cluster and new jobs.
    for _ in range(ROUNDS):
        with (
            dunlin.LocalCluster(agents=2, cpus=4) as cluster,
            tempfile.TemporaryDirectory() as folder,
        ):
            Path(folder, "app.py").write_text("def invert(n):\n    return 1 / (n % 1000)")
            worker = [str(Path(PROGRAM).with_name("python")), "-m", "dunlin.worker", "app"]
            command(cluster, "pool", "set", "app", f"--cwd={folder}", *worker)
            for count in counts:
                for line, seconds in time_commands(cluster, folder, count).items():
                    milliseconds[line][count].append(1000 * seconds)
    print("| Milliseconds | 10 tasks | A million |\n|---|---|---|")
    for line, times in milliseconds.items():
        print(f"| `{line}` | {' | '.join(spread(times[count]) for count in counts)} |")
    print()


def time_commands(cluster: dunlin.LocalCluster, folder: str, count: int) -> dict[str, float]:
    """Runs each command once, and returns the seconds that each took.

    JOB is a finished job of `count` calls, one in a thousand of them failed. FILE has `count` rows.
    """
    job = cluster.client("app").submit_map("invert", range(count))
    job.wait()
    table = Path(folder, "rows.csv")
    table.write_text("a,b\n" + "".join(f"{row},file {row}\n" for row in range(count)))
    seconds = {}
    for line in [
        *(f"{verb} JOB" for verb in ("status", "wait", "explain", "cancel", "retry")),
        *(f"{verb} JOB" for verb in ("tasks", "logs", "results", "fetch")),
        "tasks JOB --state failed",
        "tasks JOB --json",
        "logs JOB --task 9",
        "jobs",
        "submit --delay 1h --each-line FILE echo {line}",
        "submit --delay 1h --each-row FILE echo {b}",
    ]:
        words = line.replace("JOB", job.id).replace("FILE", str(table)).split()
        whole = [PROGRAM, f"--home={cluster.home}", *words]
        seconds[line] = timed(partial(subprocess.run, whole, capture_output=True))
    return seconds


if __name__ == "__main__":
    main(order, size, commands)
