"""Order and scale, through the command line. Prints Markdown."""

import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import dunlin
import psutil
from live import PROGRAM, command, main, rows, timed

MILLION = 1_000_000


def order() -> None:
    """On 4 nodes of 8 slots, behind 100,000 tasks that each sleep for half a second."""
    with dunlin.LocalCluster(agents=4, cpus=8) as cluster:
        run = partial(command, cluster)
        run("submit", "--array=1-100000", "--kind=sleep", "sh", "-c", "sleep 0.5")
        for name, options in ("Urgent", ["--priority=1"]), ("Of equal priority", []):
            waits, spans = [], []
            for _ in range(5):
                time.sleep(1.3)
                arguments = ["submit", "--array=1-10", "--wait", *options, "sleep", "0.5"]
                spans.append(timed(partial(run, *arguments)))
                waits += [task["wait_ms"] for task in rows(cluster, "tasks", "last")]
            print(f"{name}, 10 tasks: the longest wait was {max(waits) / 500:.2f} task lengths,")
            print(f"and the job took at most {max(spans) / 0.5:.2f}.")
    print("\n| Slots | Task lengths, s | CPU time, of weight 3 against 1 |\n|---|---|---|")
    for agents, cpus, lengths in (4, 8, (0.5, 0.5)), (4, 8, (0.02, 0.7)), (1, 2, (0.1, 0.03)):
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
            a, b = (sum(task["run_ms"] for task in tasks) for tasks in done)
            print(f"| {agents * cpus} | {lengths[0]} and {lengths[1]} | {a / b:.2f} |")
    print()


def size() -> None:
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
                f"{1000 * median(column):.1f}" for column in zip(*times, strict=True)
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
        stored = timed(partial(run, "submit", f"--file={graph}"))
        ran = timed(partial(run, "wait", "last"))
        print(f"\nA graph of 100,000 tasks is stored in {stored:.1f} s, and runs in {ran:.0f} s.\n")


def commands() -> None:
    """Finished jobs of calls, of which one in a thousand failed; and files of as many rows."""
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster, tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text("def invert(n):\n    return 1 / (n % 1000)")
        python = str(Path(PROGRAM).with_name("python"))
        command(
            cluster, "pool", "set", "app", f"--cwd={folder}", python, "-m", "dunlin.worker", "app"
        )
        cells: dict[str, list[str]] = {}
        for count in 10, MILLION:
            job = cluster.client("app").submit_map("invert", range(count))
            job.wait()
            table = Path(folder, "rows.csv")
            table.write_text("a,b\n" + "".join(f"{row},file {row}\n" for row in range(count)))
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
                took = timed(partial(subprocess.run, whole, capture_output=True))
                cells.setdefault(line, []).append(f"{1000 * took:,.0f}")
    print("| Milliseconds | 10 tasks | A million |\n|---|---|---|")
    for line, times in cells.items():
        print(f"| `{line}` | {' | '.join(times)} |")
    print()


if __name__ == "__main__":
    main(order, size, commands)
