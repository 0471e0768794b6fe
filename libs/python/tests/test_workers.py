"""Workers that misbehave, and the pools that keep them."""

import concurrent.futures
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import dunlin
import pytest


def is_alive(pid):
    return Path(f"/proc/{pid}").exists()


@pytest.fixture
def odd_one_out(client, tmp_path):
    """Runs `action` as one of many quick calls, which are sent to workers in large launches.

    It checks that all the others succeed and run once, and returns the future of the odd one.
    """

    def run(action, **options):
        def call(number):
            with open(tmp_path / "ran", "a") as ran:
                ran.write(f"{number}\n")
            return action() if number == 2500 else number

        executor = client.options(kind=tmp_path.name, **options)
        list(executor.map(abs, range(500)))
        futures = list(map(executor.submit, [call] * 3000, range(3000)))
        odd = futures.pop(2500)
        assert [future.result() for future in futures] == [n for n in range(3000) if n != 2500]
        assert set(Counter((tmp_path / "ran").read_text().split()).values()) == {1}
        return odd

    return run


def test_a_call_that_kills_its_worker_fails_alone(odd_one_out):
    def die():
        print("final output", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(dunlin.TaskFailed, match=r"(?s)the worker died: .*SIGKILL.*final output"):
        odd_one_out(die).result()


def test_a_call_that_hangs_holds_up_no_other_and_can_be_cancelled(
    odd_one_out, tmp_path, eventually
):
    pid = tmp_path / "pid"
    hung = odd_one_out(lambda: (pid.write_text(str(os.getpid())), signal.pause()))
    worker = eventually(lambda: pid.exists() and pid.read_text())
    assert hung.cancel()
    assert concurrent.futures.wait([hung]).done == {hung}
    eventually(lambda: not is_alive(worker))


def test_a_call_that_hangs_times_out_alone(odd_one_out):
    with pytest.raises(dunlin.TaskTimedOut):
        odd_one_out(signal.pause, timeout=2).result()


def test_a_forked_child_answers_no_call(odd_one_out):
    assert (
        odd_one_out(lambda: "child" if os.fork() == 0 else (os.wait(), "parent")[1]).result()
        == "parent"
    )


def test_a_worker_that_dies_takes_its_children_with_it(client, tmp_path, eventually):
    def orphan():
        if (child := os.fork()) == 0:
            signal.pause()
        (tmp_path / "pid").write_text(str(child))
        os._exit(3)

    with pytest.raises(dunlin.TaskFailed, match="exit status: 3"):
        client.submit(orphan).result()
    eventually(lambda: not is_alive((tmp_path / "pid").read_text()))


def test_printing_and_reading_garble_nothing(client, cluster, eventually):
    def noisy(number):
        os.write(1, b"\0\0\0\2Rx noise\n")
        return number, sys.stdin.read()

    assert list(client.map(noisy, range(200))) == [(number, "") for number in range(200)]
    eventually(lambda: b"noise" in cluster.log.read_bytes())


def test_a_worker_that_leaks_is_replaced(client, eventually):
    def leak():
        vars(sys).setdefault("hoard", []).append(b"x" * (150 << 20))
        return os.getpid()

    leaky = client.options(env={"POOL": "of its own"})
    first = leaky.submit(leak).result()
    eventually(lambda: leaky.submit(leak).result() != first and not is_alive(first))


def test_a_named_pool_is_kept_warm_and_replaced_when_set_again(client, cli, tmp_path, eventually):
    source = "import os\ndef greet(name): return [os.environ['WORD'] + name, os.getpid()]\n"
    (tmp_path / "app.py").write_text(source)
    path = f"PYTHONPATH={os.environ['PYTHONPATH']}"

    def define(word):
        options = ["--min-warm=1", "--cwd", tmp_path, "--env", path, "--env", f"WORD={word}"]
        cli("pool", "set", "app", *options, "--", sys.executable, "-m", "dunlin.worker", "app")

    define("hello ")
    eventually(lambda: json.loads(cli("pool", "list", "--json"))["warm_nodes"] == 2)
    with dunlin.Client("app") as app:
        greeting, old = app.submit("greet", name="you").result()
        assert greeting == "hello you"
        define("bye ")
        assert app.submit("greet", "you").result()[0] == "bye you"
        eventually(lambda: not is_alive(old))
        with pytest.raises(dunlin.TaskFailed, match="no function 'absent'"):
            app.submit("absent").result()
    cli("pool", "remove", "app")


def test_a_worker_that_cannot_start_says_why(client, cli):
    cli("pool", "set", "broken", "--", sys.executable, "-c", "import absent")
    with dunlin.Client("broken") as broken:
        errors = [future.exception() for future in [broken.submit(abs, n) for n in range(20)]]
    assert all("No module named 'absent'" in str(error) for error in errors)
    cli("pool", "remove", "broken")


def test_a_module_that_was_edited_is_imported_afresh(client, tmp_path):
    script = "import dunlin, lib\nprint(set(dunlin.Client().map(lib.f, range(50))))"
    for source, printed in [("1", "{1}\n"), ("'two'", "{'two'}\n")]:
        (tmp_path / "lib.py").write_text(f"def f(_): return {source}")
        assert (
            subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
            == printed
        )


def test_ctrl_c_cancels_calls_and_ends_the_program(client, tmp_path, eventually):
    script = """
import dunlin, os, pathlib, signal
def hang(_): pathlib.Path("pid").write_text(str(os.getpid())); signal.pause()
with dunlin.Client() as client: list(client.map(hang, [0]))
"""
    pid = tmp_path / "pid"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as program:
        worker = eventually(lambda: pid.exists() and pid.read_text())
        program.send_signal(signal.SIGINT)
    assert program.returncode == -signal.SIGINT
    eventually(lambda: not is_alive(worker))


def test_calls_outlast_the_controller(tmp_path):
    def slow(number):
        with open(tmp_path / "ran", "a") as ran:
            ran.write(f"{number}\n")
        time.sleep(0.002)
        return number

    with dunlin.LocalCluster(agents=2, cpus=2) as cluster:
        results = cluster.client().map(slow, range(2000))
        assert next(results) == 0
        os.kill(cluster.pids["controller"], signal.SIGKILL)
        assert list(results) == list(range(1, 2000))
    assert len((tmp_path / "ran").read_text().split()) == 2000


def test_the_example_runs():
    example = Path(__file__).parents[3] / "examples/python_map.py"
    assert subprocess.check_output([sys.executable, example], text=True) == "3.14\n"


def test_a_worker_that_is_replaced_or_outlived_cleans_up(tmp_path, eventually):
    def work(name, size):
        import atexit

        sys.kept = open(tmp_path / f"{name}.log", "w")  # noqa: SIM115
        sys.kept.write("a line")
        sys.hoard = b"x" * size
        atexit.register(lambda: (print("leaving"), time.sleep(0.1), (tmp_path / name).touch()))

    def has_cleaned_up(name):
        return (tmp_path / name).exists() and (tmp_path / f"{name}.log").read_text() == "a line"

    with dunlin.LocalCluster(cpus=1) as cluster, cluster.client() as client:
        client.submit(abs, 1).result()
        client.submit(work, "leaky", 300 << 20).result()
        eventually(lambda: has_cleaned_up("leaky"))
        client.submit(work, "last", 0).result()
    assert has_cleaned_up("last")


def test_a_call_that_takes_more_than_its_memory_fails_alone(odd_one_out):
    with pytest.raises(dunlin.TaskFailed, match="ran out of memory"):
        odd_one_out(lambda: (b"x" * (200 << 20), signal.pause()), memory="100MiB").result()


def test_a_workers_thread_limit_is_its_calls_cpus(client):
    for cpus in 1, 2, 1:
        limits = client.options(cpus=cpus).map(os.getenv, ["OMP_NUM_THREADS", "DUNLIN_CPUS"] * 10)
        assert set(limits) == {str(cpus)}


def test_a_file_in_a_scripts_global_is_flushed(script, tmp_path):
    source = """
        import dunlin, gzip
        LOG = None
        def log():
            global LOG
            LOG = LOG or gzip.open("log.gz", "wt")
            return LOG
        with dunlin.LocalCluster(cpus=1) as cluster:
            list(cluster.client().map(lambda word: log().write(word), "abc"))
        print(gzip.open("log.gz", "rt").read())
    """
    assert script(source) == "abc"


def test_quick_calls_keep_their_own_outcomes_among_failures_and_long_values(client, cli):
    def varied(number):
        return "x" * (number % 7 * 3000) if number % 50 == 0 else 1000 // (number % 97)

    executor = client.options(estimate="5us")
    futures = list(map(executor.submit, [varied] * 5000, range(5000)))
    for number, future in enumerate(futures):
        if number % 97 == 0 and number % 50:
            assert type(future.exception()) is ZeroDivisionError
        else:
            assert future.result() == varied(number)

    job = executor.submit_map(abs, range(-3000, 0))
    assert list(job.results()) == list(range(3000, 0, -1))
    rows = [json.loads(row) for row in cli("tasks", job.id, "--json").splitlines()]
    assert [(row["index"], row["state"]) for row in rows] == [(n, "succeeded") for n in range(3000)]


def test_a_lone_call_that_kills_the_controller_runs_once(tmp_path):
    def call(name, victim=0):
        with open(tmp_path / name, "a") as ran:
            ran.write("ran")
        if victim:
            os.kill(victim, signal.SIGKILL)
        return name

    with dunlin.LocalCluster() as cluster:
        client = cluster.client(estimate="1ms")
        # The first calls earn the later ones a head start.
        for number in range(20):
            client.submit(call, str(number)).result()
        assert client.submit(call, "last", cluster.pids["controller"]).result() == "last"
        client.submit_command(["true"]).wait()
    assert {path.read_text() for path in tmp_path.iterdir()} == {"ran"}
