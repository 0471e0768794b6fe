"""Times a sweep that starts on an idle cluster and gets its nodes from Slurm, beside the same
tasks as a Slurm array. Prints a Markdown table.

Run it under `tests/with-slurm`. Everything but Slurm itself runs as the user `nobody`.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spread import ROUNDS, spread

NOBODY = 65534
TASKS = 10_000
# Slurm takes so long over an array that only this much of it is timed.
ARRAY_PART = 300
NODES, CPUS = 3, 4
# The second sweep takes longer than an allocation lasts, which is a minute at the least.
SWEEPS = {"`echo`": "true", "`sleep 0.1`, then `echo`": "sleep 0.1"}


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.2)


@contextmanager
def head() -> Iterator[None]:
    serve = ["dunlin", "serve", "--host", "localhost", "--free-ports"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout and process.stdout.readline()
        try:
            yield
        finally:
            process.terminate()
    shutil.rmtree(".dunlin")


def check_each_ran_once(count: int) -> None:
    done = Path("done")
    assert Counter(map(int, done.read_text().split())) == Counter(range(1, count + 1))
    done.unlink()


def through_dunlin(work: str) -> dict[str, float]:
    def source() -> Any:
        return json.loads(output("dunlin", "alloc", "list", "--json"))

    with head():
        shape = f"--time-limit 1m --cpus {CPUS} --max-nodes {NODES} --idle-timeout 10s"
        output("dunlin", "alloc", "add", "slurm", *shape.split())
        began = time.perf_counter()
        task = ["sh", "-c", f"{work}; echo {{index}} >>done"]
        output("dunlin", "submit", "--wait", "--array", f"1-{TASKS}", "--", *task)
        seconds = time.perf_counter() - began
        check_each_ran_once(TASKS)
        until(lambda: not source()["allocations"] and not output("squeue", "--noheader"))
        held = source()["granted_cpu_seconds"] - source()["final_idle_cpu_seconds"]
        return {"seconds": seconds, "use": 100 * source()["used_cpu_seconds"] / held}


def through_array(work: str) -> float:
    began = time.perf_counter()
    task = f"{work}; echo $SLURM_ARRAY_TASK_ID >>done"
    output("sbatch", f"--array=1-{ARRAY_PART}", "--output=/dev/null", "--wrap", task)
    until(lambda: not output("squeue", "--noheader"))
    seconds = time.perf_counter() - began
    check_each_ran_once(ARRAY_PART)
    return seconds * TASKS / ARRAY_PART


def become_nobody(folder: Path) -> None:
    """Copies the programs to where that user can run them, as unpacking the archive would."""
    found = json.loads(output("dunlin", "setup", "--json"))
    shutil.copy(str(shutil.which("dunlin")), folder)
    shutil.copytree(Path(found["onnxruntime"]).parent, folder / ".cache/dunlin")
    shutil.chown(folder, NOBODY)
    os.chdir(folder)
    os.environ.update(HOME=str(folder), PATH=f"{folder}:/usr/bin:/bin")
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def main() -> None:
    print("| Each task | Dunlin, s | Slurm array, s | Times faster | CPU time used, % |")
    print("|---|---|---|---|---|")
    for title, work in SWEEPS.items():
        ours = [through_dunlin(work) for _ in range(ROUNDS)]
        theirs = [through_array(work) for _ in range(ROUNDS)]
        ratios = (array / it["seconds"] for it, array in zip(ours, theirs, strict=True))
        columns = [[it["seconds"] for it in ours], theirs, ratios, [it["use"] for it in ours]]
        print(f"| {title} | {' | '.join(map(spread, columns))} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if child := os.fork():
            raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        become_nobody(Path(scratch))
        main()
        os._exit(0)
