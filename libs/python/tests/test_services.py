"""Calls as a service makes them: enqueued, fetched elsewhere, retried, listed and scheduled."""

import asyncio
import concurrent.futures
import json
import os
import time
from concurrent.futures.process import BrokenProcessPool

import dunlin
import pytest


def test_another_process_fetches_a_call_by_its_id(client, script):
    ids = script("""
        import asyncio, dunlin

        with dunlin.Client() as client:
            print(client.enqueue(pow, 2, exp=10).id)
            print(asyncio.run(client.enqueue_async(int, "x", base=10)).id)
            print(client.submit(bytes, 1_000_000).id)
            fetched = client.submit(bytes, 2_000_000)
            fetched.result()
            print(fetched.id)
    """)
    power, failure, *long = map(client.future, ids.split())
    assert power.result() == 1024 and isinstance(failure.exception(), ValueError)
    assert [len(future.result()) for future in long] == [1_000_000, 2_000_000]
    assert client.future(power.id).done()
    assert client.submit(abs, power).result() == 1024


def test_an_enqueued_call_can_be_awaited_or_cancelled(client):
    async def main():
        return await (await client.enqueue_async(abs, -3))

    assert asyncio.run(main()) == 3
    future = client.enqueue(time.sleep, 600)
    assert client.future(future.id).cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()


def test_only_the_named_exceptions_are_retried_and_a_call_knows_its_attempt(client):
    def flaky(error):
        if (attempt := dunlin.current_call().attempt) < 3:
            raise error(attempt)
        return attempt

    retrying = client.options(retries=5, retry_delay=0, retry_on=OSError)
    assert retrying.submit(flaky, ConnectionResetError).result() == 3
    assert retrying.submit(flaky, KeyError).exception().args == (1,)
    assert dunlin.current_call() is None


def test_results_go_past_failures_in_order_or_as_they_end(client, tmp_path, capsys):
    def invert(number):
        while number == 1 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return 1 / number

    job = client.submit_map(invert, [1, 0, 2])
    unordered = job.results(errors="skip", ordered=False, progress=True)
    assert next(unordered) == (2, 0.5)
    (tmp_path / "go").touch()
    assert list(unordered) == [(0, 1.0)]
    assert "3/3" in capsys.readouterr().err
    assert [type(it) for it in job.results(errors="return")] == [float, ZeroDivisionError, float]


def test_calls_are_listed_and_cancelled_by_their_function(client, cli):
    def linger():
        time.sleep(600)

    futures = [client.enqueue(linger) for _ in range(6)]
    listed = json.loads(cli("jobs", "--calls", "--json").splitlines()[0])
    assert listed["function"].endswith(".linger")
    assert listed["counts"]["pending"] + listed["counts"]["running"] == 6
    assert len(cli("jobs", "--calls", "linger", "--json").splitlines()) == 6
    cli("cancel", "--calls", "linger")
    assert not concurrent.futures.wait(futures).not_done
    assert all(future.cancelled() for future in futures)


def test_the_calls_of_one_function_share_a_rate(client):
    def rare():
        return "ran"

    limited = client.options(rate="1/h")
    assert limited.enqueue(rare).result() == "ran"
    second = client.job(limited.enqueue(rare).id.split(".")[0])
    assert "--rate" in second.explain()["reason"]
    second.cancel()


def test_a_schedule_calls_a_large_function_after_its_client_has_gone(
    client, script, tmp_path, eventually
):
    script("""
        import dunlin, os

        TABLE = os.urandom(100_000)

        def note(path, *, word):
            with open(path, "a") as file:
                print(word, len(TABLE), file=file)

        dunlin.Client().schedule("note", "* * * * * *").call(note, "noted", word="hi")
    """)
    noted = tmp_path / "noted"
    eventually(lambda: noted.exists() and noted.read_text().startswith("hi 100000\n" * 2))
    client.unschedule("note")
    assert list(client.job("note").results()) == [None]


def test_an_initializer_sets_a_scripts_globals_once_in_each_worker(script):
    printed = script("""
        import dunlin, os

        MODEL, CACHE, COUNT = None, {}, 0

        class Settings:
            scale = 1

        def load(name):
            global MODEL, COUNT, UNSET
            MODEL, UNSET, COUNT = name, "set", 10
            CACHE["loads"] = CACHE.get("loads", 0) + 1
            Settings.scale = 2

        def use(_):
            global COUNT
            COUNT += 1
            return MODEL, UNSET, CACHE["loads"], Settings.scale, COUNT, os.getpid()

        with dunlin.Client(initializer=load, initargs=["big"], max_tasks_per_child=3) as client:
            results = list(client.map(use, range(30)))
        print(*{result[:4] for result in results}, sorted({result[4] for result in results}))
        print(len({result[4:] for result in results}))
    """)
    assert printed == "('big', 'set', 1, 2) [11, 12, 13]\n30"


def test_an_initializer_that_fails_breaks_each_call_with_its_traceback(client):
    with dunlin.Client(initializer=int, initargs=["seven"]) as broken:
        error = broken.submit(os.getpid).exception()
    assert isinstance(error, BrokenProcessPool) and "seven" in str(error.__cause__)


def test_shell_lines_input_and_odd_names_pass_from_python(client):
    assert list(client.submit_commands(["echo {1..2}"]).results()) == [b"1 2\n"]
    assert list(client.submit_command(["cat"], stdin=b"\xff").results()) == [b"\xff"]
    names = [os.fsdecode(b"caf\xe9"), b"\xff"]
    job = client.submit_command(["printf", "%s", "{line}"], lines=names)
    assert list(job.results()) == [b"caf\xe9", b"\xff"]
