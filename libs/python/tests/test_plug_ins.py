"""joblib, Dask, Parsl and Snakemake on a cluster. `./run suites` runs those projects' own tests."""

import os
import subprocess
import sys

import dask
import dask.array
import dask.bag
import dask.dataframe
import dunlin.joblib  # noqa: F401
import joblib
import numpy
import pytest
from dask.diagnostics import ProgressBar


def test_joblib_runs_on_the_whole_cluster_and_raises_what_a_function_did(client):
    table = numpy.arange(1_000_000)
    with joblib.parallel_config("dunlin", client=client):
        assert joblib.effective_n_jobs(None) == 4
        calls = (joblib.delayed(lambda a, n: (a[n], os.getpid()))(table, n) for n in range(500))
        values, pids = zip(*joblib.Parallel()(calls), strict=True)
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(divmod)(1, n) for n in (1, 0))
    assert values == tuple(range(500)) and os.getpid() not in pids


def test_joblib_runs_an_initializer_given_in_either_way(client):
    def count(**settings):
        return joblib.Parallel(**settings)([joblib.delayed(sys.getrecursionlimit)()])

    def limit(number):
        return {"initializer": sys.setrecursionlimit, "initargs": [number]}

    with joblib.parallel_config("dunlin", client=client, **limit(1234)):
        assert (count(), count(**limit(2345))) == ([1234], [2345])


def test_dask_gives_the_answers_of_its_own_scheduler(client):
    array = dask.array.random.default_rng(1).random((600, 600), chunks=100)
    frame = dask.dataframe.from_dict(
        {"key": [n % 7 for n in range(700)], "n": range(700)}, npartitions=5
    )
    works = [
        (array @ array.T).sum(axis=0)[:5].round(6),
        frame.shuffle("key").groupby("key").n.sum(),
        dask.bag.range(100, npartitions=4).groupby(lambda n: n % 3).map(lambda pair: sum(pair[1])),
    ]
    with ProgressBar():
        ours = dask.compute(*works, scheduler=client.options(retries=1))
    theirs = dask.compute(*works, scheduler="sync")
    assert [sorted(values) for values in ours] == [sorted(values) for values in theirs]
    with pytest.raises(ZeroDivisionError):
        dask.delayed(abs)(dask.delayed(divmod)(1, 0)).compute(scheduler=client)


def test_dask_uses_every_cpu_of_the_cluster_and_leaves_its_values_there(client, tmp_path):
    class Unwelcome:
        def __init__(self, home):
            self.home = home

        def __setstate__(self, state):
            assert state["home"] != os.getpid()

    def meet(number, home):
        (tmp_path / str(number)).touch()
        while len(os.listdir(tmp_path)) < 4:
            pass
        return Unwelcome(home)

    parts = [dask.delayed(meet)(number, os.getpid()) for number in range(4)]
    assert dask.delayed(len)(parts).compute(scheduler=client) == 4


def test_a_dask_graph_that_shuffles_on_disk_stays_on_one_node(client):
    groups = dask.bag.range(10, npartitions=4).groupby(lambda n: n % 2, shuffle="disk")
    with pytest.warns(RuntimeWarning, match="one node"):
        assert sorted(len(items) for _, items in groups.compute(scheduler=client)) == [5, 5]


def test_parsl_apps_run_with_their_resources(script):
    printed = script("""
        import os, parsl
        from dunlin.parsl import DunlinExecutor

        @parsl.python_app
        def cpus(parsl_resource_specification={}):
            return os.environ["DUNLIN_CPUS"]

        @parsl.bash_app
        def fail(code):
            return f"exit {code}"

        with parsl.load(parsl.Config(executors=[DunlinExecutor()])):
            print(fail(cpus(parsl_resource_specification={"cores": 2})).exception().exitcode)
    """)
    assert printed == "2"


def test_snakemake_runs_rules_as_calls_and_shows_why_one_failed(client, tmp_path):
    (tmp_path / "Snakefile").write_text("""
rule total:
    input: expand("{n}.txt", n=["a", "b c"])
    output: "total"
    shell: "cat {input:q} > {output}"
rule part:
    output: "{n}.txt"
    threads: 2
    shell: "echo {wildcards.n} $DUNLIN_CPUS > {output:q}"
rule broken:
    output: "broken"
    shell: "echo out of $((6 * 7)) >&2; exit 1"
""")
    command = [sys.executable, "-m", "snakemake", "--executor", "dunlin", "--jobs", "4"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "total").read_text() == "a 2\nb c 2\n"
    failed = subprocess.run([*command, "broken"], cwd=tmp_path, capture_output=True, text=True)
    assert failed.returncode == 1 and "out of 42" in failed.stderr
