"""Every release must read the calls that earlier ones stored. `make-calls` packs the samples."""

import json
import os
import pathlib
import subprocess
import sys
import tarfile

import dunlin
import pytest

SAMPLES = pathlib.Path(__file__).parents[3] / "tests/stored"
TEXTS = ["a", "b" * 20_000, "c" * 1_000_000]
LOOKED_UP = [(len(text) % 50_000, text * 2) for text in TEXTS]


@pytest.fixture(params=sorted(path.name for path in SAMPLES.glob("*-calls.tar.gz")))
def home(request, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir(0o700)
    with tarfile.open(SAMPLES / request.param) as archive:
        archive.extractall(home, filter="data")
    (home / "controller.toml").write_text("keep_calls = '100y'\nkeep_jobs = '100y'\n")
    (tmp_path / "named.py").write_text("def double(text):\n    return text * 2\n")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    worker = tmp_path / "sample-worker"
    worker.write_text(
        f"#!/bin/sh\nPYTHONPATH='{path}' exec {sys.executable} -m dunlin.worker named\n"
    )
    worker.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return home


def error_of(job):
    with pytest.raises(Exception) as raised:
        list(job.results())
    return type(raised.value).__name__, str(raised.value)


def test_stored_calls_give_their_results_and_unfinished_ones_run(home):
    with dunlin.LocalCluster(agents=2, cpus=2, home=home), dunlin.Client(home=home) as client:
        assert list(client.job(1).results()) == [x * x for x in range(100)]
        assert list(client.job(2).results()) == LOOKED_UP
        assert error_of(client.job(3)) == ("Refused", "a")
        assert [
            task["value_bytes"] > len(text)
            for task, text in zip(client.job(3).tasks(), TEXTS, strict=True)
        ] == [True] * 3
        assert next(client.job(4).results()) == 1
        assert error_of(client.job(4))[0] == "ZeroDivisionError"
        assert "TypeError" in client.job(6).status()["reason"]
        assert [list(client.job(id).results()) for id in range(10, 130)] == [[bytes(15_000)]] * 120

        assert list(client.job(7).results()) == LOOKED_UP
        assert error_of(client.job(8)) == ("Refused", "late")
        for named in (5, 9):
            logs = ["dunlin", f"--home={home}", "logs", str(named), "--task=2"]
            assert json.loads(subprocess.check_output(logs)) == TEXTS[2] * 2
            assert client.job(named).wait()["counts"]["succeeded"] == 3
        assert b"\x80" not in client.job(4).output(1, stderr=True) + client.job(4).output(0)
