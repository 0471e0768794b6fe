"""The executor, as a user calls it."""

import asyncio
import concurrent.futures
import itertools
import os
import pickle
import random
import subprocess
import sys
import threading
from dataclasses import dataclass

import dunlin
import pytest
from dunlin import pickling


def test_map_keeps_order_and_runs_each_call_once(client, tmp_path):
    def note(number, name):
        with open(tmp_path / "ran", "a") as ran:
            ran.write(f"{number}\n")
        return f"{name}{number}"

    assert list(client.map(note, range(5000), "ab" * 2500)) == [
        f"{'ab'[n % 2]}{n}" for n in range(5000)
    ]
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(5000))
    assert list(client.map(abs, [])) == []


def test_a_chunk_is_one_task(client):
    def with_task(*arguments):
        return arguments, tuple(dunlin.current.call.task().values())

    for columns in [(range(25),), (range(25), iter("ab" * 20))]:
        results, tasks = zip(*client.map(with_task, *columns, chunksize=10), strict=True)
        assert results == tuple((n, "ab"[n % 2])[: len(columns)] for n in range(25))
        assert [tasks.count(task) for task in dict.fromkeys(tasks)] == [10, 10, 5]
    assert list(client.map(abs, [], chunksize=10)) == list(client.map(abs, chunksize=10)) == []


def test_a_buffer_counts_chunks(client):
    numbers = itertools.count()
    results = client.map(str, numbers, chunksize=3, buffersize=2)
    assert next(numbers) == 6
    assert list(itertools.islice(results, 8)) == list("01234578")
    results.close()


def test_a_chunk_takes_whatever_a_call_takes(client):
    async def length(value):
        return len(value)

    values = [client.submit(str, 1234), bytes(1 << 20), client.put([1, 2]), {"a": lambda: 0}]
    assert list(client.map(length, values, chunksize=3)) == [4, 1 << 20, 2, 1]


def test_a_chunk_fails_as_a_whole(client):
    results = client.map(lambda n: 12 // (n - 4), range(9), chunksize=3)
    assert list(itertools.islice(results, 3)) == [-3, -4, -6]
    with pytest.raises(ZeroDivisionError):
        next(results)
    with pytest.raises(dunlin.RemoteError, match="StopIteration"):
        list(client.map(next, [iter("a"), iter(""), iter("b")], chunksize=3))


def test_futures_work_with_the_standard_library(client):
    futures = [client.submit(pow, 2, exp=power) for power in range(500)]
    done = {future.result() for future in concurrent.futures.as_completed(futures)}
    assert done == {2**power for power in range(500)}


def test_it_works_with_asyncio(client):
    async def double(value):
        return 2 * value

    async def main():
        async with dunlin.Client() as own:
            in_executor = asyncio.get_running_loop().run_in_executor(own, abs, -3)
            calls = await asyncio.gather(own.submit(double, 21), in_executor)
            return calls, (await own.submit_command(["echo", "hi"]))["stdout"]

    assert asyncio.run(main()) == ([42, 3], "hi\n")


def test_a_function_is_sent_as_it_is_at_each_submit(client):
    step, seen = 1, []
    by_value, by_content = (lambda: step), (lambda: list(seen))
    futures = []
    for step in (1, 2):
        seen.append(step)
        futures += [client.submit(by_value), client.submit(by_value), client.submit(by_content)]
    assert [future.result() for future in futures] == [1, 1, [1], 2, 2, [1, 2]]


def test_a_local_class_goes_there_and_back(client):
    @dataclass
    class Point:
        x: int

    assert client.submit(lambda point: Point(point.x + 1), Point(1)).result() == Point(2)


@pytest.mark.parametrize("size", [0, 16 << 10, 64 << 10, 1 << 20, 5 << 20])
def test_large_functions_arguments_and_results_are_exact(client, size):
    held, given = os.urandom(size), os.urandom(size)
    assert list(client.map(lambda tail: held + tail, [given, b"x"])) == [held + given, held + b"x"]


def test_an_exception_is_raised_with_its_traceback(client):
    def divide(by):
        return 1 / by

    futures = [client.submit(divide, by) for by in (1, 0, 2)]
    error = futures[1].exception()
    assert type(error) is ZeroDivisionError
    assert "return 1 / by" in str(error.__cause__)
    assert (futures[0].result(), futures[2].result()) == (1, 0.5)


def test_what_cannot_be_pickled_is_explained(client):
    def fail():
        raise ValueError(threading.Lock())

    with pytest.raises(TypeError, match="cannot pickle"):
        client.submit(id, threading.Lock())
    with pytest.raises(TypeError, match="cannot pickle"):
        client.submit(lambda: threading.Lock()).result()
    with pytest.raises(dunlin.RemoteError, match="ValueError: <unlocked"):
        client.submit(fail).result()


def test_another_version_of_python_is_explained(client, monkeypatch):
    monkeypatch.setattr(pickling, "PYTHON", "cpython 3.2")
    with pytest.raises(dunlin.DunlinError, match=r"pickled by cpython 3\.2, and the worker"):
        client.submit(lambda: 1).result()


def test_a_failed_call_is_retried(client, tmp_path):
    def third_time():
        (tmp_path / str(tries := len(os.listdir(tmp_path)))).touch()
        assert tries == 2
        return "lucky"

    assert client.options(retries=2).submit(third_time).result() == "lucky"


def test_mistakes_are_named(client, tmp_path):
    with pytest.raises(TypeError, match="no option 'cpu'"):
        client.options(cpu=2)
    with pytest.raises(dunlin.RequestRefused, match="`cpus` is -1"):
        client.options(cpus=-1).submit(abs, 1).result()
    with (
        pytest.raises(dunlin.RequestRefused, match="no pool `absent`"),
        dunlin.Client("absent") as lost,
    ):
        lost.submit(abs, 1).result()
    with pytest.raises(dunlin.RequestRefused, match="no job 999999") as refusal:
        client.job(999999)
    assert pickle.loads(pickle.dumps(refusal.value)).code == "not_found"
    with pytest.raises(dunlin.ClusterUnavailable, match="dunlin dev"):
        dunlin.Client(home=tmp_path)


def test_another_client_attaches_to_a_job_by_its_id(client, cli):
    with dunlin.Client() as first:
        calls = first.submit_map(lambda value: -value, range(100)).id
        commands = first.submit_command(["echo", "{line}"], lines=["a b", "c"]).id
    assert list(client.job(calls).results()) == [-value for value in range(100)]
    assert list(client.job(commands).results()) == [b"a b\n", b"c\n"]
    assert [task["input"] for task in client.job(commands).tasks()] == ["a b", "c"]
    listed = [line.split()[0] for line in cli("jobs").splitlines()]
    assert commands in listed
    assert calls not in listed


def test_a_key_gives_the_same_job_to_another_process_even_when_it_is_over(client):
    script = """
import dunlin, sys
big = b"x" * 100_000
client = dunlin.Client(key="once")
job = client.submit_map(lambda data: len(big + data), [big, sys.argv[1].encode()])
print(job.id, list(job.results()))
"""
    first, again, other = (
        subprocess.run([sys.executable, "-c", script, word], capture_output=True, text=True)
        for word in ("a", "a", "b")
    )
    assert first.stdout == again.stdout
    assert first.stdout.endswith("[200000, 100001]\n")
    assert "differs in its function or inputs" in other.stderr


def test_a_job_does_not_keep_its_client_from_closing(client):
    with dunlin.Client() as own, pytest.raises(concurrent.futures.TimeoutError):
        job = own.submit_command(["sleep", "1000"])
        job.wait(timeout=0)
    assert client.job(job.id).cancel()["state"] == "cancelled"


def test_a_class_that_comes_back_does_not_overwrite_the_clients(client):
    class Settings:
        rate = 1

    job = client.submit_map(lambda settings: settings, [Settings()])
    Settings.rate = 2
    assert type(next(job.results())) is Settings
    assert Settings.rate == 2


def test_workers_draw_their_own_random_numbers(client):
    draw = random.random
    futures = [client.submit(lambda salt=salt: draw()) for salt in range(20)]
    assert len({future.result() for future in futures}) == 20


def test_a_change_of_folder_does_not_reach_another_function(client):
    list(client.map(os.chdir, ["/"] * 50))
    assert set(client.map(lambda _: os.getcwd(), range(50))) == {os.getcwd()}
