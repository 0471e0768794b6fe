"""What the standard library promises of an executor, and what happens when the cluster is full."""

import concurrent.futures
import itertools
import os
import queue
import signal
import sys
import time

import dunlin
import pytest


@pytest.fixture
def held(tmp_path):
    """A function that notes its start, and does not return until the file `go` exists."""

    def hold(number):
        (tmp_path / f"started-{number}").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return number

    yield hold
    (tmp_path / "go").touch()


def test_buffersize_bounds_how_far_map_reads(client):
    source = itertools.count()
    results = client.map(abs, source, buffersize=4)
    assert list(itertools.islice(results, 50)) == list(range(50))
    results.close()
    assert next(source) == 54
    assert list(client.map(abs, range(-9, 0), buffersize=2)) == list(range(9, 0, -1))
    with pytest.raises(ValueError, match="buffersize"):
        client.map(abs, [], buffersize=0)


@pytest.mark.parametrize("estimate", ["1h", "1ms"])
def test_cancel_futures_lets_running_calls_finish(client, held, tmp_path, eventually, estimate):
    # Calls that are expected to be short are dealt far ahead, into the queues of nodes.
    executor = client.options(estimate=estimate, kind=tmp_path.name)
    futures = [executor.submit(held, number) for number in range(100)]
    eventually(lambda: list(tmp_path.glob("started-*")))
    client.shutdown(wait=False, cancel_futures=True)
    eventually(lambda: sum(future.cancelled() for future in futures) >= 80)
    (tmp_path / "go").touch()
    client.shutdown()
    finished = {f"started-{future.result()}" for future in futures if not future.cancelled()}
    assert finished == {path.name for path in tmp_path.glob("started-*")}


def test_a_future_says_whether_it_is_running(client, held, tmp_path, eventually):
    running, waiting = client.submit(held, 0), client.options(delay="1h").submit(held, 1)
    eventually(running.running)
    assert not waiting.running() and waiting.cancel()
    (tmp_path / "go").touch()
    assert running.result() == 0 and not running.running()


def test_an_executor_with_options_waits_for_its_own_calls_only(client, held, tmp_path):
    other = client.submit(held, 0)
    with client.options(cpus=0.5) as own:
        futures = [own.submit(time.sleep, 0.2), own.options(retries=1).submit(time.sleep, 0.2)]
    assert all(future.done() for future in futures) and not other.done()
    with pytest.raises(RuntimeError, match="cannot schedule new futures"):
        own.submit(abs, 1)
    (tmp_path / "go").touch()
    assert client.submit(abs, -1).result() == 1


def test_empty_input_gives_no_results_and_holds_up_nothing(client):
    for job in (
        client.submit_map(abs, []),
        client.submit_command(["echo", "{line}"], lines=iter([])),
        client.submit_command(["true"], array=range(0)),
        client.submit_graph([]),
    ):
        assert list(job.results()) == [] and job.wait()["state"] == "succeeded"
        assert client.options(after=job).submit(abs, -1).result() == 1
    empty = client.options(after=client.submit_command(["false"])).submit_map(abs, [])
    assert client.options(after=empty).submit_command(["true"]).wait()["state"] == "cancelled"


def test_an_exit_in_a_result_or_a_callback_harms_nothing_else(client, held, tmp_path):
    class Exits:
        def __reduce__(self):
            return sys.exit, (1,)

    with pytest.raises(dunlin.RemoteError, match="SystemExit"):
        client.submit(Exits).result()
    with pytest.raises(dunlin.RemoteError, match="SystemExit"):
        list(client.map(lambda _: Exits(), [0]))
    future = client.submit(held, 0)
    future.add_done_callback(sys.exit)
    (tmp_path / "go").touch()
    assert future.result() == 0 and client.submit(abs, -1).result() == 1


def test_forked_children_make_clients_of_their_own(script):
    source = """
        import dunlin, os, sys
        with dunlin.LocalCluster(cpus=2) as cluster:
            parent = cluster.client()
            parent.submit_command(["true"]).wait()
            for child in range(3):
                if os.fork() == 0:
                    try:
                        parent.submit(abs, 1)
                    except RuntimeError:
                        own, numbers = cluster.client(), range(100 * child, 100 * child + 20)
                        jobs = [own.submit_map(abs, [number]) for number in numbers]
                        sys.exit([next(job.results()) for job in jobs] != list(numbers))
                    sys.exit(2)
            print([os.wait()[1] for _ in range(3)], cluster.log.exists())
            print(parent.submit(abs, -1).result())
    """
    assert script(source) == "[0, 0, 0] True\n1"


def test_calls_wait_in_bounded_memory_while_the_cluster_is_full(tmp_path, held):
    (tmp_path / "controller.toml").write_text('journal_size = "256MiB"')
    read = itertools.count()
    with dunlin.LocalCluster(cpus=2, home=tmp_path) as cluster, cluster.client() as client:
        endless = (bytes(25_000) for _ in read)
        results = client.map(lambda data: held(0), endless, timeout=4)
        # The cluster takes 16 MiB, and the client holds 64 MiB more.
        assert next(read) * 25_000 < 100 << 20
        with pytest.raises(concurrent.futures.TimeoutError):
            next(results)
        (tmp_path / "go").touch()
        sizes = client.map(lambda data: (time.sleep(0.005), len(data))[1], [bytes(25_000)] * 1600)
        assert list(sizes) == [25_000] * 1600


def test_a_large_buffer_is_kept_nearly_full_and_never_overfilled(client):
    read = []
    numbers = (read.append(number) or number for number in range(1003))
    for taken, result in enumerate(client.map(abs, numbers, buffersize=80), start=1):
        assert result == taken - 1
        assert min(1003, taken + 70) <= len(read) <= taken + 80
    assert taken == 1003


def test_a_call_that_is_cancelled_before_it_is_stored_is_never_sent(tmp_path, held):
    # Such calls have no head start, so the ids count the jobs.
    with dunlin.LocalCluster(cpus=2) as cluster, cluster.client(at_most_once=True) as client:
        client.submit(abs, 1).result()
        os.kill(cluster.pids["controller"], signal.SIGSTOP)
        # These are more jobs than the client sends at once, so the next call has to wait.
        ahead = [client.options(priority=rank).submit(abs, rank) for rank in range(40)]
        assert client.submit(held, 0).cancel()
        os.kill(cluster.pids["controller"], signal.SIGCONT)
        assert [future.result() for future in ahead] == list(range(40))
        assert client.submit_command(["true"]).id == "42"


def test_futures_that_are_first_used_as_they_finish_wake_whatever_waits(client):
    for _ in range(20):
        futures = [client.submit(abs, -number) for number in range(300)]
        called = queue.SimpleQueue()
        for future in futures[::2]:
            future.add_done_callback(called.put)
        assert len(list(concurrent.futures.as_completed(futures[1::2]))) == 150
        assert {called.get().result() for _ in range(150)} == set(range(0, 300, 2))
