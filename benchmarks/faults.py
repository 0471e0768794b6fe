"""Puts live clusters through kills, failover, long runs and restarts. Fails if a promise breaks."""

import os
import random
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import Any

import dunlin
import numpy as np
import psutil
from live import PROGRAM, command, main, rows
from spread import ROUNDS, spread

TASKS, JOBS, KILLS = 100_000, 100, 50
FAILOVER_ROUNDS = 5
VALUE_MIB = 16


def until(condition: Callable[[], object]) -> float:
    """Waits until the condition holds, and returns how many seconds that took."""
    began = time.monotonic()
    while not condition():
        time.sleep(0.01)
    return time.monotonic() - began


def role(process: psutil.Process) -> str:
    return str(process.cmdline()[1] if process.name() == "dunlin" else process.name())


class Killer:
    """Kills a cluster's processes at random, and then checks which tasks ran twice."""

    def __init__(self, dev: psutil.Process) -> None:
        self.dev, self.chance, self.began = dev, random.Random(1), time.monotonic()
        self.victims: Counter[str] = Counter()
        self.orphaned: set[str] = set()

    def kill_one(self) -> None:
        victim = self.chance.choice(
            [one for one in self.dev.children() if one.status() != "zombie"]
        )
        self.victims[role(victim)] += 1
        self.orphaned.update(str(supervisor.pid) for supervisor in victim.children())
        victim.kill()

    def judge(self, results: list[str], ran: Path) -> None:
        runs = ran.read_text().splitlines()
        repeats = set(runs) - set(results)
        assert len(runs) == len(results) + len(repeats)
        unexcused = [line for line in repeats if line.split()[1] not in self.orphaned]
        print(f"{KILLS} kills in {time.monotonic() - self.began:.0f} s: {dict(self.victims)}.")
        print(
            f"{len(results):,} tasks have one result each, and {len(repeats)} other runs were seen,"
        )
        print(f"of which {len(unexcused)} were not on an agent that was killed.\n")
        assert not unexcused


def kills() -> None:
    """Kills the cluster's processes at random while it works, and checks which tasks ran twice.

    Each run of a task appends a line to one file: the task's index, its supervisor's process id
    and its own. It prints the same line, so a line that is in no task's output is a repeated run.
    """
    with dunlin.LocalCluster(agents=4, cpus=2) as cluster, tempfile.TemporaryDirectory() as folder:
        script = 'line="{index} $PPID $$"; echo $line >> ran; echo $line'
        dev, size = psutil.Process(cluster.pids["nats"]).parent(), TASKS // JOBS
        assert dev is not None
        jobs: list[str] = []

        def submit() -> None:
            for first in range(0, TASKS, size):
                options = [f"--array={first}-{first + size - 1}", f"--cwd={folder}"]
                jobs.append(command(cluster, "submit", *options, "sh", "-c", script).decode())
                if len(jobs) > 2:
                    command(cluster, "wait", jobs[-3].strip())

        submitter = threading.Thread(target=submit)
        submitter.start()
        ran, killer = Path(folder, "ran"), Killer(dev)
        for kill in range(KILLS):
            due = (kill + killer.chance.random()) * 0.98 * TASKS / KILLS
            while not ran.exists() or ran.read_bytes().count(b"\n") < due:
                time.sleep(0.05)
            killer.kill_one()
        submitter.join()

        results = []
        for job in map(str.strip, jobs):
            command(cluster, "wait", job)
            results += command(cluster, "logs", job).decode().splitlines()
        assert [int(line.split()[0]) for line in results] == list(range(TASKS))
        killer.judge(results, ran)


def noted(path: Path, number: int) -> str:
    """Appends a line to a file, as each task of `kills` does, and returns it."""
    line = f"{number} {os.getppid()} {os.getpid()}.{time.monotonic_ns()}"
    with path.open("a") as file:
        file.write(line + "\n")
    return line


def calls() -> None:
    """Like `kills` for calls: some are made one after another, and others are mapped meanwhile."""
    with dunlin.LocalCluster(agents=4, cpus=2) as cluster, tempfile.TemporaryDirectory() as folder:
        dev, ran = psutil.Process(cluster.pids["nats"]).parent(), Path(folder, "ran")
        assert dev is not None
        is_over = threading.Event()

        def work(size: int, first: int) -> list[str]:
            client = cluster.client(kind=f"{size} at a time")
            lines: list[str] = []
            while not is_over.wait(size * 1e-4):
                numbers = range(first + len(lines), first + len(lines) + size)
                lines += client.map(noted, repeat(ran), numbers)
            assert [int(line.split()[0]) - first for line in lines] == list(range(len(lines)))
            return lines

        with ThreadPoolExecutor() as threads:
            lone, mapped = threads.submit(work, 1, 0), threads.submit(work, 2000, 10**9)
            killer = Killer(dev)
            for _ in range(KILLS):
                size = ran.stat().st_size if ran.exists() else 0
                until(lambda size=size: ran.exists() and ran.stat().st_size > size + 200_000)  # type: ignore[misc]
                time.sleep(killer.chance.random())
                killer.kill_one()
            is_over.set()
        print(f"{len(lone.result()):,} calls were made alone.")
        killer.judge(lone.result() + mapped.result(), ran)


def failover() -> None:
    """Times recovery from a killed agent, and from a paused or killed controller."""
    seconds = defaultdict(list)
    for _ in range(FAILOVER_ROUNDS):
        with dunlin.LocalCluster(agents=3) as cluster, tempfile.TemporaryDirectory() as folder:
            ran = Path(folder, "ran")
            ran.touch()
            script = "echo $DUNLIN_NODE >> ran; exec sleep 600"
            command(cluster, "submit", f"--cwd={folder}", "sh", "-c", script)
            time.sleep(4 + random.random())
            os.kill(cluster.pids[ran.read_text().strip()], signal.SIGKILL)
            took = until(lambda ran=ran: len(ran.read_text().split()) == 2)  # type: ignore[misc]
            seconds["A killed agent's task starts again"].append(took)

            active = cluster.pids["controller"]
            for harm, name in (signal.SIGSTOP, "paused"), (signal.SIGKILL, "killed"):
                arguments = [PROGRAM, f"--home={cluster.home}", "controller"]
                standby = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
                assert standby.stderr is not None
                next(line for line in standby.stderr if "standing by" in line)
                time.sleep(random.random())
                os.kill(active, harm)
                began = time.monotonic()
                next(line for line in standby.stderr if "in charge" in line)
                command(cluster, "run", "true")
                took = time.monotonic() - began
                seconds[f"A standby takes over from a {name} controller and runs a task"].append(
                    took
                )
                active = standby.pid
            time.sleep(4)
            assert len(ran.read_text().split()) == 2, "a running task was started again"
            standby.kill()
            os.kill(cluster.pids["controller"], signal.SIGCONT)
    print("| Until | Seconds |\n|---|---|")
    for name, times in seconds.items():
        print(f"| {name} | {spread(times)} |")
    print()


def rates() -> None:
    """Runs a job at 50 tasks a second, and a schedule each second, through a controller's death."""
    with dunlin.LocalCluster(agents=3, cpus=2) as cluster, tempfile.TemporaryDirectory() as folder:
        arguments = [PROGRAM, f"--home={cluster.home}", "controller"]
        standby = subprocess.Popen(arguments, stderr=subprocess.DEVNULL)
        note = [f"--cwd={folder}", "--", "sh", "-c", "date -d $DUNLIN_SCHEDULED +%s >> times"]
        command(cluster, "schedule", "set", "tick", "--cron=* * * * * *", *note)
        sweep = ["--array=1-6000", "--rate=50/s", "--spread", "date", "+%s.%N"]
        job = command(cluster, "submit", *sweep).decode().strip()
        time.sleep(60)
        killed = time.time()
        os.kill(cluster.pids["controller"], signal.SIGKILL)
        command(cluster, "wait", job)
        starts = np.sort([float(line) for line in command(cluster, "logs", job).split()])
        times = list(map(int, Path(folder, "times").read_text().split()))
        standby.kill()
    assert times == list(range(times[0], times[-1] + 1)), "a time was missed or repeated"
    print(f"Each of the schedule's {len(times)} times came once.")
    for title, part in ("before the kill", starts[starts < killed]), ("in all", starts):
        print(f"{(len(part) - 1) / (part[-1] - part[0]):.2f} tasks started each second {title}.")
    busiest = (np.searchsorted(starts, starts + 1) - np.arange(len(starts))).max()
    print(f"The longest gap was {np.diff(starts).max():.2f} s, and one second had {busiest}.\n")


def levels() -> None:
    """Shows whether memory and disk use level off over 1.5 million calls.

    The calls come in jobs of 10, carry 200 bytes each way, and are kept for 2 s. One other job
    never ends, so the journal cannot shrink just by dropping its oldest part.
    """
    with tempfile.TemporaryDirectory() as home:
        Path(home, "controller.toml").write_text('keep_calls = "2s"')
        with dunlin.LocalCluster(agents=2, cpus=4, home=home) as cluster:
            client = cluster.client()
            script = "[ {index} = 1 ] || exec sleep 6000"
            client.submit_command(["sh", "-c", script], array="1-2")
            executors = [client.options(kind=f"kind {number}") for number in range(100)]
            watched = [
                psutil.Process(cluster.pids[name]) for name in ("controller", "node-1", "nats")
            ]
            print(
                "| Tasks | Controller, MiB | Agent | NATS | Journal on disk | Files |\n|"
                + "---|" * 6
            )
            for thousand in range(1, 1501):
                for results in [one.map(bytes, [b"x" * 200] * 10) for one in executors]:
                    assert len(list(results)) == 10
                if thousand % 250 == 0:
                    files = [path for path in Path(home).rglob("*") if path.is_file()]
                    journal = sum(path.stat().st_size for path in files if "JOURNAL" in str(path))
                    sizes = [process.memory_info().rss for process in watched] + [journal]
                    cells = " | ".join(str(size >> 20) for size in sizes)
                    print(f"| {1000 * thousand:,} | {cells} | {len(files)} |", flush=True)
    print()


def data() -> None:
    """Shows whether memory and disk use level off while 100 GiB of values move between hosts.

    The client and each agent have their own temporary folder, so they share no files. Each value
    goes from the client to one node, its result to the other node, and that one's result back.
    """
    with tempfile.TemporaryDirectory() as root, dunlin.LocalCluster(agents=0) as cluster:
        watched = {name: psutil.Process(cluster.pids[name]) for name in ("controller", "nats")}
        for name in "ab":
            Path(root, name).mkdir()
            agent = [PROGRAM, f"--home={cluster.home}", "agent", "--cpus=2", f"--name={name}"]
            variables = os.environ | {"TMPDIR": f"{root}/{name}"}
            watched[name] = psutil.Popen([*agent, f"--label=host={name}"], env=variables)
        Path(root, "client").mkdir()
        os.environ["TMPDIR"] = f"{root}/client"
        client = cluster.client()
        on_a, on_b = (client.options(require={"host": name}) for name in "ab")

        def mebibytes(folder: Path) -> int:
            usage = subprocess.run(["du", "-sm", folder], capture_output=True, check=False)
            return int(usage.stdout.split()[0])

        print("| GiB moved | Client, MiB | Controller | NATS | A node | Objects | Head's disk |")
        print("|---" * 7 + "|")
        under_way: deque[tuple[int, Future[Any]]] = deque()
        for number in range(1, 100 * 1024 // (3 * VALUE_MIB) + 2):
            value = np.full(VALUE_MIB << 17, number)
            under_way.append((number, on_b.submit(np.square, on_a.submit(np.negative, value))))
            if len(under_way) == 8:
                sent, future = under_way.popleft()
                assert future.result()[-1] == sent**2
            moved = 3 * VALUE_MIB * number
            if moved % (20 * 1024) < 3 * VALUE_MIB:
                node = [watched["a"], *watched["a"].children(recursive=True)]
                groups = [psutil.Process()], [watched["controller"]], [watched["nats"]], node
                sizes = [sum(it.memory_info().rss for it in group) >> 20 for group in groups]
                sizes += mebibytes(Path(root)), mebibytes(Path(cluster.home))
                print(f"| {moved >> 10} | {' | '.join(map(str, sizes))} |", flush=True)
        client.shutdown()
        received = sum(node["objects"]["received"] for node in rows(cluster, "nodes")) >> 30
        del future
        under_way.clear()
        took = until(lambda: not any(Path(root).glob("*/dunlin-*/objects/*-*")))
        print(
            f"\nThe nodes received {received} GiB. No object was left {took:.1f} s after the end."
        )
        for name in "ab":
            watched[name].terminate()
            watched[name].wait()
        del os.environ["TMPDIR"]


def restarts() -> None:
    """Times a controller's restart, with default retention and a history of jobs of 10 calls."""
    print("| Tasks kept | Seconds until it takes charge | Until history is back |\n|---|---|---|")
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
        executors = [cluster.client(kind=f"kind {number}") for number in range(10)]
        dev, kept = psutil.Process(cluster.pids["nats"]).parent(), 0
        assert dev is not None
        for goal in 10_000, 1_000_000:
            for _ in range((goal - kept) // 100):
                for results in [one.map(abs, range(10)) for one in executors]:
                    list(results)
            kept = goal
            in_charge, history_read = [], []
            for _ in range(ROUNDS):
                # `dev` restarts a child at once only if that child has run for a second.
                time.sleep(1)
                controller = next(child for child in dev.children() if role(child) == "controller")
                began = time.monotonic()
                controller.kill()
                controller.wait()
                rows(cluster, "nodes")
                in_charge.append(time.monotonic() - began)
                rows(cluster, "status", "1")
                history_read.append(time.monotonic() - began)
            print(f"| {kept:,} | {spread(in_charge)} | {spread(history_read)} |")
    print()


if __name__ == "__main__":
    main(kills, calls, failover, rates, levels, data, restarts)
