"""Objects that live on a node."""

import os
import signal
import subprocess
import sys
import time

import dunlin
import dunlin.actor_link
import pytest


class Log:
    def __init__(self, first):
        self.items = [first + 0]

    def add(self, item, *, times=1):
        self.items += [item] * times
        return len(self.items)

    def get(self, position):
        return self.items[position]

    def pid(self):
        return os.getpid()

    def stall(self):
        time.sleep(600)


@pytest.fixture(params=["same machine", "elsewhere"])
def route(request, monkeypatch):
    if request.param == "elsewhere":
        monkeypatch.setattr(dunlin.actor_link, "local_address", lambda _: "\0nowhere")
    return request.param


def test_calls_run_in_order_with_any_arguments_and_past_exceptions(client, route):
    with client.actor(Log, client.submit(abs, -7)) as log:
        futures = [log.add(number) for number in range(2000)]
        large = os.urandom(3_000_000)
        log.add(large, times=2)
        with pytest.raises(IndexError):
            log.get(9999).result()
        last = log.get(-1)
        assert client.submit(str, log.get(0)).result() == "7"
    assert [future.result() for future in futures] == list(range(2, 2002))
    assert last.result() == large
    with pytest.raises(RuntimeError, match="stopped"):
        log.pid()


def test_a_constructors_exception_reaches_every_call(client):
    log = client.actor(Log, "text")
    assert isinstance(log.pid().exception(), TypeError)
    assert isinstance(log.pid().exception(), TypeError)


def test_an_actor_holds_its_resources_until_its_handle_is_gone(client):
    whole = client.options(cpus=2)
    logs = [whole.actor(Log, 0) for _ in range(2)]
    assert len({log.pid().result() for log in logs}) == 2
    waiting = whole.submit_command(["true"])
    assert waiting.status()["state"] == "pending"
    del logs
    assert waiting.wait()["state"] == "succeeded"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_an_actor_whose_node_dies_is_lost_or_with_retries_made_afresh(route, fault):
    with dunlin.LocalCluster(agents=2, cpus=2) as cluster:
        client = cluster.client()
        logs = [client.options(retries=n, cpus=0.1, affinity="same").actor(Log, 0) for n in (0, 1)]
        pids = [log.pid().result() for log in logs]
        assert [log.add(1).result() for log in logs] == [2, 2]
        stalled = [log.stall() for log in logs]
        (agent,) = {
            node["pid"] for node in client._nodes() if node["name"] == _node_of(client, logs[0])
        }
        assert _node_of(client, logs[0]) == _node_of(client, logs[1])
        os.kill(agent, fault)
        assert all(isinstance(future.exception(), dunlin.ActorLost) for future in stalled)
        assert isinstance(logs[0].add(1).exception(), dunlin.ActorLost)
        assert logs[1].add(1).result() == 2 and logs[1].pid().result() not in pids
        if fault == signal.SIGSTOP:
            os.kill(agent, signal.SIGCONT)


def _node_of(client, actor):
    job, task = actor._host.id.split(".")
    while not (node := client.job(job).explain(int(task))["node"]):
        time.sleep(0.02)
    return node


def test_an_actor_outlasts_the_controller(route):
    with dunlin.LocalCluster() as cluster:
        log = cluster.client().actor(Log, 0)
        log.pid().result()
        futures = [log.add(bytes(10_000)) for _ in range(500)]
        os.kill(cluster.pids["controller"], signal.SIGKILL)
        futures += [log.add(0) for _ in range(500)]
        assert [future.result() for future in futures] == list(range(2, 1002))


def test_a_busy_actor_ends_when_its_client_is_killed(client, tmp_path):
    program = """if True:
        import dunlin, os, time

        class Busy:
            def ready(self): ...
            def stall(self): time.sleep(600)

        actor = dunlin.Client().actor(Busy)
        actor.ready().result()
        actor.stall()
        print(actor._host.id, flush=True)
        os.kill(os.getpid(), 9)
    """
    ran = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path
    )
    assert client.future(ran.stdout.strip()).result() is None
