"""Hosts in network namespaces of their own, for the benchmarks that shape links. Needs root."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil
from faults import until
from live import PROGRAM


class Hosts:
    """A cluster's home folder and its processes, all of which end when `stack` does."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack, self.home = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def add_host(self, device: str, address: str, megabits: int) -> list[str]:
        """Joins a new namespace to `device` here, and returns the prefix for commands there."""
        holder = self.start("unshare", "--net", "sleep", "infinity")
        until(lambda: holder.name() == "sleep")
        there = f"nsenter --target {holder.pid} --net"
        shell(f"ip link add name {device} type veth peer name far netns {holder.pid}")
        self.stack.callback(shell, f"ip link delete dev {device}")
        shell(f"{there} ip address add {address}/24 dev far")
        shell(f"{there} ip link set lo up")
        for where, end in [("", device), (there, "far")]:
            shell(f"{where} ip link set dev {end} up")
            shaping = f"tbf rate {megabits}mbit burst 256k latency 50ms"
            shell(f"{where} tc qdisc add dev {end} root {shaping}")
        return there.split()

    def start(self, *command: str) -> Any:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.callback(lambda: process.is_running() and (process.terminate(), process.wait()))
        return process

    def start_head(self, address: str, *there: str) -> None:
        self.dunlin("init", f"--host={address}")
        self.start_nats(*there)
        self.start_services(*there)

    def start_services(self, *there: str) -> None:
        self.start(*there, str(Path(PROGRAM).with_name("redis-server")), f"{self.home}/redis.conf")
        self.start(*there, PROGRAM, "controller", f"--home={self.home}")

    def start_nats(self, *there: str, settings: str = "nats.conf") -> None:
        program = json.loads(self.dunlin("setup", "--json"))["nats_server"]
        self.nats = self.start(*there, program, "-c", f"{self.home}/{settings}")

    def await_agents(self, count: int) -> None:
        until(lambda: self.dunlin("nodes", check=False).count(" ready ") == count)

    def dunlin(self, *arguments: str, check: bool = True) -> str:
        command = [PROGRAM, f"--home={self.home}", *arguments]
        return subprocess.run(command, check=check, capture_output=True, text=True).stdout


def shell(line: str) -> None:
    subprocess.run(line, shell=True, check=True)


def enter_own_network() -> None:
    """Starts this script again in a new namespace, so that it changes nothing on the machine."""
    if "OWN_NETWORK" not in os.environ:
        os.environ["OWN_NETWORK"] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])
    shell("ip link set lo up")
