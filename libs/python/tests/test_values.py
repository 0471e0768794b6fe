"""Large values, futures as arguments, and calls that call."""

import concurrent.futures
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import time

import dunlin
import numpy as np
import pytest

MIB = 1 << 20


class Hosts:
    """A cluster whose agents and client each have a temporary folder, and so share no objects."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.agents = {}

    def start(self, name, *options):
        (self.folder / name).mkdir(exist_ok=True)
        command = ["dunlin", f"--home={self.cluster.home}", "agent", f"--name={name}", "--cpus=2"]
        variables = os.environ | {"TMPDIR": str(self.folder / name)}
        self.agents[name] = subprocess.Popen([*command, *options], env=variables)

    def kill(self, name):
        self.agents[name].kill()
        self.agents.pop(name).wait()

    def usage(self):
        command = ["dunlin", f"--home={self.cluster.home}", "--json", "nodes"]
        nodes = map(json.loads, subprocess.check_output(command).splitlines())
        return {node["name"]: node["objects"] for node in nodes if node["state"] == "ready"}

    def files(self):
        return [path.name for path in self.folder.glob("*/dunlin-*/objects/*-*")]


@pytest.fixture(scope="module")
def head():
    with dunlin.LocalCluster(agents=0) as cluster:
        yield cluster


@pytest.fixture
def hosts(head, eventually):
    with tempfile.TemporaryDirectory() as folder:
        hosts = Hosts(head, pathlib.Path(folder))
        hosts.start("a")
        hosts.start("b")
        eventually(lambda: hosts.usage().keys() == {"a", "b"})
        yield hosts
        for agent in hosts.agents.values():
            agent.terminate()
        for agent in hosts.agents.values():
            agent.wait()


def on(client, node):
    return client.options(require={"node": node})


@pytest.mark.parametrize("size", [10 << 10, 100 << 10, 3 * MIB])
def test_large_values_arrive_whole_and_writable(client, size):
    def bump(array, raw, nested):
        array += 1
        return array, raw, nested

    array = np.arange(size // 8)
    columns = np.asfortranarray(array.reshape(-1, 4))
    nested = {"columns": columns, "text": "é" * size, "raw": [bytes(size)], "strided": array[::2]}
    futures = [client.submit(bump, array, b"x" * size, nested=nested) for _ in range(3)]
    array[0] = -5
    for future in futures:
        bumped, raw, returned = future.result()
        assert np.array_equal(bumped, np.arange(size // 8) + 1)
        assert raw == b"x" * size
        assert returned["text"] == nested["text"] and returned["raw"] == nested["raw"]
        assert np.array_equal(returned["columns"], np.arange(size // 8).reshape(-1, 4))
        bumped[:] = 0

    def changing():
        for number in range(3):
            array[:] = number
            yield array

    assert list(client.map(np.max, changing())) == [0, 1, 2]
    assert [it[-1] for it in client.submit_map(np.negative, [array] * 2).results()] == [-2, -2]


def test_futures_are_arguments_wherever_they_are(client):
    small, large = client.submit(pow, 2, 5), client.submit(np.ones, MIB)
    table, number = client.put(np.arange(MIB)), client.put(7)
    total = client.submit(
        lambda first, rest, extra: first + rest["a"][0].sum() + rest["a"][1][-1] + extra,
        small,
        {"a": [large, table]},
        extra=number,
    )
    assert total.result() == 32 + MIB + MIB - 1 + 7
    assert list(client.map(lambda it, i: it[i], [table] * 3, range(3))) == [0, 1, 2]
    assert list(client.submit_map(len, [large, table]).results()) == [MIB, MIB]
    assert table.result()[5] == 5

    value = 0
    for step in range(600):
        value = (
            client.submit(abs, value) if step % 200 == 0 else client.submit(int.__add__, value, 1)
        )
    many = [client.submit(bytes, 5000) for _ in range(300)]
    assert client.submit(lambda n, parts: n + sum(map(len, parts)), value, many).result() == 1500597

    with pytest.raises(TypeError, match="only among the arguments"):
        client.submit(lambda: small)


def test_a_failure_or_a_cancel_passes_downstream(client, tmp_path):
    def wait_for(path, then):
        while not os.path.exists(path):
            time.sleep(0.01)
        return 1 // then

    failing = client.submit(wait_for, tmp_path / "go", 0)
    blocked = client.submit(wait_for, tmp_path / "never", 1)
    after_failing = client.submit(abs, client.submit(max, failing, blocked))
    after_blocked = client.submit(abs, client.submit(abs, blocked))
    (tmp_path / "go").touch()
    assert type(after_failing.exception()) is ZeroDivisionError
    assert type(client.submit(abs, failing).exception()) is ZeroDivisionError
    assert not after_blocked.done()
    blocked.cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        after_blocked.result()


def test_an_array_travels_once_to_each_node_and_values_stay_in_the_cluster(hosts, eventually):
    table = np.arange(MIB)
    with dunlin.Client(home=hosts.cluster.home) as client:
        calls = [on(client, node).submit(lambda t, i: t[i], table, 3) for node in "ab" * 10]
        assert [call.result() for call in calls] == [3] * 20
        moved = 2 * table.nbytes
        eventually(lambda: sum(it["received"] for it in hosts.usage().values()) == moved)

        sent = hosts.usage()["b"]["sent"]
        made = on(client, "a").submit(np.full, MIB, 2)
        doubled = on(client, "b").submit(np.add, made, made)
        assert on(client, "b").submit(np.sum, doubled).result() == 4 * MIB
        assert hosts.usage()["b"]["sent"] == sent
        del made, calls
    # Closing the client has fetched what it still refers to.
    eventually(lambda: not hosts.files())
    assert all(it["uploaded"] == it["downloaded"] == 0 for it in hosts.usage().values())
    assert doubled.result()[-1] == 4


def test_a_lost_value_is_made_again_but_not_by_a_call_that_runs_at_most_once(hosts, tmp_path):
    def counted(name, value):
        with open(tmp_path / name, "a") as file:
            file.write("x")
        return value + np.ones(MIB)

    with dunlin.Client(home=hosts.cluster.home) as client:
        first = on(client, "a").submit(counted, "first", np.ones(MIB))
        second = on(client, "a").submit(counted, "second", first)
        once = on(client, "a").options(at_most_once=True).submit(counted, "once", 9)
        del first
        concurrent.futures.wait([second, once])
        hosts.kill("a")
        hosts.start("a")
        total = on(client, "b").submit(lambda x, y: (x + y)[-1], second, once)
        assert total.result() == 13
        assert second.result()[0] == 3
    assert (tmp_path / "once").read_text() == "x"


def test_a_killed_client_leaves_nothing_on_any_host(hosts, eventually):
    program = """
import dunlin, numpy, os, signal
client = dunlin.Client()
table = client.put(numpy.arange(1 << 20))
results = [client.submit(numpy.add, table, n) for n in range(4)]
results[0].result()
client.submit(len, numpy.arange(1 << 22))
os.kill(os.getpid(), signal.SIGKILL)
"""
    variables = {"DUNLIN_HOME": str(hosts.cluster.home), "TMPDIR": str(hosts.folder / "a")}
    ended = subprocess.run([sys.executable, "-c", program], env=os.environ | variables)
    assert ended.returncode == -signal.SIGKILL
    assert hosts.files()
    eventually(lambda: not hosts.files())


def test_calls_that_wait_for_calls_lend_their_cpus(script):
    source = """
        import concurrent.futures, dunlin

        def fib(n):
            if n < 2:
                return n
            with dunlin.Client() as client:
                if n % 3 == 0:
                    return sum(client.map(fib, [n - 1, n - 2]))
                futures = [client.submit(fib, n - 1), client.submit(fib, n - 2)]
                if n % 3 == 1:
                    concurrent.futures.wait(futures)
                return futures[0].result() + futures[1].result()

        with dunlin.Client(cpus=2) as client:
            print(client.submit(fib, 7).result())
    """
    assert script(source) == "13"


def test_cancelling_a_call_cancels_its_calls(client, tmp_path, eventually):
    def child(path):
        pathlib.Path(path).write_text(str(os.getpid()))
        time.sleep(600)

    def parent(path):
        with pytest.raises(dunlin.RequestRefused, match="only the jobs that calls"):
            dunlin.Client().job(other).status()
        return dunlin.Client().submit(child, path).result()

    other = client.submit_command(["true"]).id
    path = tmp_path / "pid"
    future = client.submit(parent, path)
    pid = eventually(
        lambda: future.result() if future.done() else path.exists() and path.read_text()
    )
    future.cancel()
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_calls_share_a_copy_of_bytes_until_one_does_not_take_it(client):
    def copies(*values):
        from dunlin import shared_bytes

        kept = list(shared_bytes.copies.values())
        return [any(value is copy for copy in kept) for value in values], len(kept)

    first, second = client.put(b"1" * MIB), b"2" * MIB
    assert client.submit(copies, first, second).result() == ([True, True], 2)
    assert client.submit(copies, second).result() == ([True], 1)
    assert client.submit(copies).result() == ([], 0)
    assert client.submit(bytes.upper, b"a" * 5 * MIB).result() == b"A" * 5 * MIB


def test_a_call_cannot_reach_the_files_of_a_job_that_no_call_submitted(client, tmp_path):
    job = client.submit_command(["sh", "-c", "echo secret > made"], fetch=["made"])
    job.wait()

    def pry(id):
        products = f'{{"job": {id}, "product": "files"}}'
        with dunlin.Client() as inner:
            for attempt in (
                lambda: inner._session.connection.request("dunlin.products", products),
                lambda: inner.options(inputs_from=[id]).submit_command(["cat", "made"]),
            ):
                with pytest.raises(dunlin.DunlinError, match="only the jobs that calls have"):
                    attempt()
            own = inner.submit_command(["sh", "-c", "echo own > made"], fetch=["made"])
            own.wait()
            return [path.read_text() for path in own.fetch(tmp_path)]

    assert client.submit(pry, job.id).result() == ["own\n"]
