"""Uses three sites as one over slow links, and then cuts and kills them. Needs root and tc."""

import fcntl
import json
import os
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from multiprocessing import Process, RawValue
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

import dunlin
import psutil
from faults import until
from hosts import Hosts, enter_own_network, shell
from live import PROGRAM, main
from spread import ROUNDS, spread

ONE_WAY_SECONDS, MEGABITS = 0.020, 100
CPUS = {"home": 24, "centre": 32, "cloud": 16}
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


class Link:
    """Two network devices, between which every packet is delayed, or during a cut is dropped."""

    def __init__(self, stack: ExitStack, *devices: str) -> None:
        self.is_cut = RawValue("b")
        ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in devices]
        for end, device in zip(ends, devices, strict=True):
            fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", device.encode(), IFF_TUN | IFF_NO_PI))
            stack.callback(os.close, end)
        for source, sink in ends, ends[::-1]:
            carrier = Process(target=self.carry, args=(source, sink))
            carrier.start()
            stack.callback(carrier.join)
            stack.callback(carrier.kill)

    def carry(self, source: int, sink: int) -> None:
        packets: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

        def deliver() -> None:
            for due, packet in iter(packets.get, None):
                if (early := due - time.perf_counter()) > 0:
                    time.sleep(early)
                if not self.is_cut.value:
                    # A device that is not up yet takes nothing.
                    with suppress(OSError):
                        os.write(sink, packet)

        Thread(target=deliver).start()
        while packet := os.read(source, 1 << 16):
            packets.put((time.perf_counter() + ONE_WAY_SECONDS, packet))

    @contextmanager
    def cut(self) -> Iterator[None]:
        self.is_cut.value = True
        yield
        self.is_cut.value = False


class Site(Hosts):
    """A whole cluster. Home is in this network namespace, and each other site is in its own."""

    def __init__(self, stack: ExitStack, name: str) -> None:
        super().__init__(stack)
        self.name, address = name, "127.0.0.1"
        self.there: list[str] = []
        if number := list(CPUS).index(name):
            address = self.join(f"10.78.{number}")
        self.dunlin("init", f"--host={address}")
        self.start_nats(*self.there)
        redis = str(Path(PROGRAM).with_name("redis-server"))
        self.start(*self.there, redis, f"{self.home}/redis.conf")
        self.services = {"controller": self.serve("controller")}
        self.serve("agent", f"--cpus={CPUS[name]}", "--task-user=root")
        self.await_agents(1)

    def join(self, network: str) -> str:
        """Makes the site's namespace and its link, and returns its address."""
        holder = self.start("unshare", "--net", "sleep", "infinity")
        until(lambda: holder.name() == "sleep")
        there = f"nsenter --target {holder.pid} --net"
        self.there, self.link = there.split(), Link(self.stack, self.name, "far")
        shell(f"ip link set dev far netns {holder.pid} && {there} ip link set lo up")
        for host, (where, device) in enumerate([("", self.name), (there, "far")], 1):
            shell(f"{where} ip address add {network}.{host}/24 dev {device}")
            shell(f"{where} ip link set dev {device} up")
            shaping = f"tbf rate {MEGABITS}mbit burst 64k latency 50ms"
            shell(f"{where} tc qdisc add dev {device} root {shaping}")
        return f"{network}.2"

    def serve(self, service: str, *options: str) -> Any:
        return self.start(*self.there, PROGRAM, service, f"--home={self.home}", *options)

    def restart(self, service: str) -> None:
        self.services[service].kill()
        self.services[service].wait()
        self.services[service] = self.serve(service)

    def rows(self, *arguments: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.dunlin("--json", *arguments).splitlines()]


@contextmanager
def federation(*options: str) -> Iterator[list[Site]]:
    """Gives home, and then the other sites, which were added with these options."""
    with ExitStack() as stack:
        home, *others = [Site(stack, name) for name in CPUS]
        home.services["gateway"] = home.serve("gateway")
        for site in others:
            login = home.home / f"{site.name}.toml"
            login.write_text(site.dunlin("user", "add", "lab"))
            home.dunlin("site", "add", site.name, str(login), *options)
        yield [home, *others]


def compare(rate: Callable[[Site, int, str | None], float], count: int) -> None:
    """`rate` runs so many tasks from a site. Alone, each site gets a fifth of its share of them."""
    with federation() as sites:
        each = count // 5 // sum(CPUS.values())
        alone = sum(rate(site, each * CPUS[site.name], None) for site in sites)
        psutil.cpu_percent()
        together = rate(sites[0], count, "any")
        busy = psutil.cpu_percent()
    print(f"Alone, the sites ran {alone:,.0f} a second in all. As one they ran {together:,.0f},")
    print(f"which is {together / alone:.1%}, and kept this machine {busy:.0f}% busy.")


def commands() -> None:
    """A sweep of 100,000 times `sleep 0.1`."""

    def rate(site: Site, count: int, where: str | None) -> float:
        options = [f"--array=1-{count}", *([f"--site={where}"] if where else [])]
        began = time.perf_counter()
        site.dunlin("submit", "--wait", *options, "--", "sleep", "0.1")
        return count / (time.perf_counter() - began)

    compare(rate, 100_000)


def calls() -> None:
    """A map of 30,000 calls that each sleep for 0.1 s, once the workers have started."""

    def rate(site: Site, count: int, where: str | None) -> float:
        with dunlin.Client(home=site.home) as client:
            pool = client.options(site=where) if where else client
            list(pool.map(time.sleep, [1] * 3 * (sum(CPUS.values()) if where else CPUS[site.name])))
            began = time.perf_counter()
            list(pool.map(time.sleep, [0.1] * count))
            return count / (time.perf_counter() - began)

    compare(rate, 30_000)


def inputs() -> None:
    """Ten tasks at another site read one file of 100 MB."""
    size, ratios = 100_000_000, []
    with federation() as (home, centre, _), chdir(home.home):
        data = home.home / "input"
        for _ in range(ROUNDS):
            data.write_bytes(os.urandom(size))
            began = time.perf_counter()
            task = ["--send=input", "--", "test", "-s", "input"]
            home.dunlin("submit", "--wait", "--site=centre", "--array=1-10", *task)
            ratios.append((time.perf_counter() - began) / (8 * size / (MEGABITS * 1e6)))
        [view] = [row for row in home.rows("site", "list") if row["name"] == centre.name]
    print(f"They took {spread(ratios)} times the link's own time for the file.")
    print(f"It crossed {view['sent_bytes'] / size / ROUNDS:.2f} times.")
    megabits, round_trip = view["bandwidth"] * 8e-6, view["round_trip_ms"]
    print(f"The link was measured at {megabits:.0f} Mbit/s and {round_trip:.0f} ms.")


class Sweep:
    """Tasks of half a second that note each of their starts in one file."""

    def __init__(self, home: Site, count: int) -> None:
        self.home, self.count, self.notes = home, count, home.home / f"starts-{time.time()}"
        self.notes.touch()
        task = ["sh", "-c", f"echo $DUNLIN_INDEX >>{self.notes}; sleep 0.5"]
        self.job = home.dunlin("submit", "--site=any", f"--array=1-{count}", "--", *task).strip()
        self.go_on()

    def starts(self) -> list[str]:
        return self.notes.read_text().split()

    def go_on(self) -> None:
        """Returns once 400 more tasks have started."""
        goal = len(self.starts()) + 400
        until(lambda: len(self.starts()) >= goal)

    def repeats(self) -> int:
        """Fails unless every task has one result. Returns how many further runs there were."""
        self.home.dunlin("wait", self.job)
        tasks = self.home.rows("tasks", self.job)
        assert [task["state"] for task in tasks] == ["succeeded"] * self.count
        assert len(set(self.starts())) == self.count
        places = Counter(task["node"].rpartition("/")[0] or "home" for task in tasks)
        print(f"{self.count:,} tasks have one result each, from {dict(places)}.")
        return len(self.starts()) - self.count


def kills() -> None:
    """A cut of 5 s, and kills of each controller and of the gateway, three times over."""
    with federation() as (home, centre, _):
        sweep = Sweep(home, 12_000)
        for _ in range(3):
            with centre.link.cut():
                time.sleep(5)
            for site, service in (home, "controller"), (centre, "controller"), (home, "gateway"):
                sweep.go_on()
                site.restart(service)
            sweep.go_on()
        assert sweep.repeats() == 0
        print("None ran twice.")


def long_cut() -> None:
    """A cut of five minutes, within the default lease, during which another job is cancelled."""
    with federation() as (home, centre, _):
        notes = home.home / "doomed"
        task = ["sh", "-c", f"echo $$ >>{notes}; exec sleep 3600"]
        doomed = home.dunlin("submit", "--site=centre", "--array=1-8", "--", *task).strip()
        until(lambda: notes.exists() and len(notes.read_text().split()) == 8)
        sweep = Sweep(home, 6_000)
        with centre.link.cut():
            time.sleep(10)
            home.dunlin("cancel", doomed)
            time.sleep(290)
        pids = notes.read_text().split()
        seconds = until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))
        print(f"The cancelled tasks had ended {seconds:.1f} s after the link came back.")
        assert sweep.repeats() == 0 and notes.read_text().split() == pids
        print("None ran twice.")


def gone() -> None:
    """A site with a lease of 20 s is cut off for good."""
    with federation("--lease=20s") as (home, centre, _):
        sweep = Sweep(home, 3_000)
        with centre.link.cut():
            print(f"{sweep.repeats()} had run at the lost site, and ran again after its lease.")


if __name__ == "__main__":
    enter_own_network()
    main(commands, calls, inputs, kills, long_cut, gone)
