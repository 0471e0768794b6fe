"""Runs a pipeline of 30 samples from one job file, on hosts that share no files. Needs root."""

import argparse
import filecmp
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
from faults import until
from hosts import shell
from links import FAR, HEAD, MIB
from live import PROGRAM

SAMPLES = [f"sample{number:02}" for number in range(1, 31)]
AGENTS = 3
READ_BYTES = 101
# The reads, the aligned reads, the sorted reads and the merged result are all the same size.
STAGES = 4

ALIGN = 'tr ACGT TGCA < "$1" > "$2.aligned"'
SORT = 'sort -S 64M -o "$1.sorted" "$1.aligned"'
MERGE = "sort -m -o merged *.sorted"
JOB_FILE = f"""
each_row = "samples.csv"
env.LC_ALL = "C"

[[task]]
name = "align-{{sample}}"
command = ["sh", "-c", '{ALIGN}', "sh", "{{reads}}", "{{sample}}"]
send = ["{{reads}}"]
outputs = ["*.aligned"]

[[task]]
name = "sort-{{sample}}"
command = ["sh", "-c", '{SORT}', "sh", "{{sample}}"]
after = ["align-{{sample}}"]
outputs = ["*.sorted"]

[[task]]
name = "merge"
command = ["sh", "-c", '{MERGE}']
after = ["sort-{{sample}}"]
fetch = ["merged"]
"""


class Cluster:
    """A head, some agents and a client. The client's only link to the others is one veth pair.

    Each agent and the client has a folder in `hosts`, and sees that folder in place of `hosts`.
    """

    def __init__(self, stack: ExitStack) -> None:
        self.stack, root = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.home, self.hosts = root / "home", root / "hosts"
        holder = self.start("unshare", "--net", "sleep", "infinity")
        until(lambda: holder.name() == "sleep")
        there = f"nsenter --target {holder.pid} --net"
        shell(f"ip link add name near type veth peer name far netns {holder.pid}")
        for where, device, address in [("", "near", HEAD), (there, "far", FAR)]:
            shell(f"{where} ip address add {address}/24 dev {device}")
            shell(f"{where} ip link set {device} up")
        self.client_program = [*there.split(), *self.program_on("client")]

        self.dunlin("init", f"--host={HEAD}")
        nats = json.loads(self.dunlin("setup", "--json"))["nats_server"]
        self.nats = self.start(nats, "-c", f"{self.home}/nats.conf")
        self.start(str(Path(PROGRAM).with_name("redis-server")), f"{self.home}/redis.conf")
        self.controller = self.start(PROGRAM, "controller", f"--home={self.home}")
        agent = ["agent", "--cpus=1", "--task-user=root", f"--object-listen={HEAD}:0"]
        names = [f"node-{number}" for number in range(AGENTS)]
        self.agents = [self.start(*self.program_on(it), *agent, f"--name={it}") for it in names]
        until(lambda: self.dunlin("nodes", check=False).count(" ready ") == AGENTS)

    def program_on(self, host: str) -> list[str]:
        """The words that start `dunlin` where it sees only this host's files."""
        (self.hosts / host / "tmp").mkdir(parents=True)
        script = 'mount --bind "$0/$1" "$0" && cd "$0" && shift && TMPDIR="$0/tmp" exec "$@"'
        hidden = ["unshare", "--mount", "sh", "-c", script, str(self.hosts), host]
        return [*hidden, PROGRAM, f"--home={self.home}"]

    def start(self, *command: str) -> Any:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.callback(lambda: process.is_running() and (process.terminate(), process.wait()))
        return process

    def dunlin(self, *arguments: str, check: bool = True) -> str:
        command = [PROGRAM, f"--home={self.home}", *arguments]
        return subprocess.run(command, check=check, capture_output=True, text=True).stdout

    def client(self, *arguments: str) -> tuple[float, int]:
        """Runs a command on the client's host. Returns its seconds, and its peak memory."""
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen([*self.client_program, *arguments], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, peak_memory(process.pid))
            time.sleep(0.02)
        assert process.returncode == 0, arguments
        return time.perf_counter() - began, peak

    def moved(self) -> dict[str, int]:
        """The sums of what the nodes say that they have moved."""
        nodes = [json.loads(line) for line in self.dunlin("--json", "nodes").splitlines()]
        kinds = ["received", "downloaded", "uploaded"]
        return {kind: sum(node["objects"][kind] for node in nodes) for kind in kinds}


def peak_memory(pid: int) -> int:
    """The most that a process has had resident, in bytes, or 0 if it is gone."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) << 10
    return 0


def write_job(folder: Path, sample_bytes: int) -> int:
    """Writes the job file, its sheet, and random reads for each sample. Returns the reads' size."""
    bases = bytes(b"ACGT"[byte % 4] for byte in range(256))
    count = max(1, sample_bytes // READ_BYTES)
    (folder / "reads").mkdir()
    for sample in SAMPLES:
        reads = bytearray(random.Random(sample).randbytes(count * READ_BYTES).translate(bases))
        reads[READ_BYTES - 1 :: READ_BYTES] = b"\n" * count
        (folder / "reads" / sample).write_bytes(reads)
    rows = [f"{sample},reads/{sample}\n" for sample in SAMPLES]
    (folder / "samples.csv").write_text("".join(["sample,reads\n", *rows]))
    (folder / "pipeline.toml").write_text(JOB_FILE)
    return count * READ_BYTES * len(SAMPLES)


def run_locally(folder: Path, reads: Path) -> float:
    """Runs the same commands one after another, and returns their seconds."""

    def run(script: str, *arguments: str) -> None:
        command = ["sh", "-c", script, "sh", *arguments]
        subprocess.run(command, check=True, cwd=folder, env=os.environ | {"LC_ALL": "C"})

    folder.mkdir()
    began = time.perf_counter()
    for sample in SAMPLES:
        run(ALIGN, str(reads / sample), sample)
        run(SORT, sample)
        (folder / f"{sample}.aligned").unlink()
    run(MERGE)
    return time.perf_counter() - began


def measure(cluster: Cluster, gib: float) -> None:
    mine = cluster.hosts / "client"
    stage = write_job(mine, int(gib * 1024 * MIB / STAGES / len(SAMPLES)))
    sending, sending_peak = cluster.client("submit", "--file=pipeline.toml")
    waiting, _ = cluster.client("wait", "last")
    fetching, fetching_peak = cluster.client("fetch", "last", "--into=.")
    link = psutil.net_io_counters(pernic=True)["near"]
    supervisors = [child for agent in cluster.agents for child in agent.children()]
    peaks = {
        "the client, sending": sending_peak,
        "the client, fetching": fetching_peak,
        "an agent": max(peak_memory(agent.pid) for agent in cluster.agents),
        "an agent's supervisor": max(peak_memory(child.pid) for child in supervisors),
        "the controller": peak_memory(cluster.controller.pid),
        "NATS": peak_memory(cluster.nats.pid),
    }
    local = run_locally(mine / "local", mine / "reads")
    assert filecmp.cmp(mine / "merged", mine / "local/merged", shallow=False), "the results differ"
    # By now each node has long since reported its last transfer.
    moved = cluster.moved()

    seconds = {
        "Time in all": sending + waiting + fetching,
        "Time to send and submit": sending,
        "Time to run": waiting,
        "Time to fetch": fetching,
        "Time of the same commands here, one at a time": local,
    }
    sizes = {
        "Inputs": stage,
        "Intermediate files": (STAGES - 2) * stage,
        "Result": (mine / "merged").stat().st_size,
        "From the client, on the wire": link.bytes_recv,
        "To the client, on the wire": link.bytes_sent,
        "Through the head to nodes": moved["downloaded"],
        "Through the head from nodes": moved["uploaded"],
        "Between nodes": moved["received"],
        **{f"Peak memory of {who}": peak for who, peak in peaks.items()},
    }
    print(f"{len(SAMPLES)} samples on {AGENTS} agents gave the same result as a local run.\n")
    print("| What | Measured |\n|---|---|")
    for title, took in seconds.items():
        print(f"| {title} | {took:.1f} s |")
    for title, size in sizes.items():
        print(f"| {title} | {size / MIB:,.0f} MiB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    meaning = "the size of the inputs, the intermediate files and the result together (default: 5)"
    parser.add_argument("--gib", type=float, default=5, help=meaning)
    options = parser.parse_args()
    if "OWN_NETWORK" not in os.environ:
        os.environ["OWN_NETWORK"] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])
    shell("ip link set lo up")
    with ExitStack() as stack:
        measure(Cluster(stack), options.gib)
