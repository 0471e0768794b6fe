"""What a call prints, and what a timeout or a cancel does inside it."""

import hashlib
import sys
import time

import dunlin
import pytest


def test_prints_logs_and_warnings_reach_the_client_with_their_label(script):
    printed = script("""
        import logging, subprocess, sys, warnings
        import dunlin

        def work():
            print("plain", end="")
            logging.getLogger("app").info("logged")
            warnings.warn("warned")

        logging.basicConfig(level=logging.INFO)
        sys.stderr = sys.stdout
        with dunlin.Client() as client:
            for function in (work, lambda: subprocess.call(["echo", "child"])):
                future = client.submit(function)
                future.result()
                print(future.id)
    """).splitlines()
    assert printed[:2] == [f"[work {printed[4]}] plain", f"[work {printed[4]}] INFO:app:logged"]
    assert printed[2].endswith("UserWarning: warned")
    assert printed[5:] == [f"[<lambda> {printed[6]}] child", printed[6]]


def test_each_of_many_short_calls_has_its_own_output(client, cli, capsys):
    job = client.submit_map(lambda n: print(n) if n % 100 == 0 else None, range(5000))
    assert list(job.results()) == [None] * 5000
    expected = [f"[<lambda> {job.id}.{n}] {n}" for n in range(0, 5000, 100)]
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(expected)
    assert cli("logs", job.id, "--task", 300) == "300\n"


def test_a_long_call_is_heard_while_it_runs_and_its_error_is_not_echoed(
    client, tmp_path, capsys, eventually
):
    def work():
        print("early", file=sys.stderr)
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        print("late " * 100_000, file=sys.stderr)
        raise KeyError

    future = client.submit(work)
    assert eventually(lambda: capsys.readouterr().err) == f"[work {future.id}] early\n"
    (tmp_path / "go").touch()
    assert isinstance(future.exception(), KeyError)
    rest = capsys.readouterr().err
    assert rest.count("late") == 100_000 and "early" not in rest and "KeyError" not in rest


def test_output_comes_in_the_notebook_cell_that_waits_for_it(client):
    from jupyter_client.manager import run_kernel

    cells = ["import dunlin; client = dunlin.Client()", "client.submit(print, 'hello').result()"]
    outputs = []

    def note(message):
        if message["msg_type"] == "stream":
            outputs.append(message["content"]["text"])

    with run_kernel() as kernel:
        for cell in cells:
            kernel.execute_interactive(cell, output_hook=note, timeout=120)
    assert "".join(outputs).endswith("] hello\n")


def stall(marker):
    try:
        marker.write_text("started")
        time.sleep(600)
    finally:
        marker.write_text("cleaned")


def test_a_timeout_raises_inside_the_call_and_says_where_it_was(client, tmp_path):
    with pytest.raises(dunlin.TaskTimedOut) as raised:
        client.options(timeout=3).submit(stall, tmp_path / "marker").result()
    assert "time.sleep(600)" in str(raised.value.__cause__)
    assert (tmp_path / "marker").read_text() == "cleaned"


def test_a_timeout_in_compiled_code_says_where_it_was_too(client):
    def grind():
        hashlib.pbkdf2_hmac("sha256", b"", b"", 1 << 30)

    with pytest.raises(dunlin.TaskTimedOut) as raised:
        client.options(timeout=3).submit(grind).result()
    assert "in grind" in str(raised.value.__cause__)


def test_a_cancel_runs_finally(client, tmp_path, eventually):
    future = client.submit(stall, marker := tmp_path / "marker")
    eventually(marker.exists)
    future.cancel()
    eventually(lambda: marker.read_text() == "cleaned")
