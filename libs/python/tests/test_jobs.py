import dunlin
import pytest


def test_each_kind_of_sweep_gives_its_results_in_order(client):
    def outputs(word, **sweep):
        return list(client.submit_command(["printf", "%s", word], **sweep).results())

    assert outputs("{index}", array=range(10, 31, 10)) == [b"10", b"20", b"30"]
    assert outputs("{index}", array=[7, 3]) == [b"3", b"7"]
    assert outputs("{a}", rows=[{"a": "$(x) é"}, {"a": 2.5}]) == ["$(x) é".encode(), b"2.5"]
    assert outputs("{b}{a}", params={"b": ["x", "y"], "a": range(2)}) == b"x0 x1 y0 y1".split()


def test_a_retry_runs_only_what_failed_and_a_dependent_can_follow_it(client, tmp_path):
    here = client.options(cwd=tmp_path)
    (tmp_path / "1").write_text("one")
    job = here.submit_command(["cat", "{index}"], array="1-2")
    doomed = here.options(after=job).submit_command(["true"])
    assert doomed.wait()["state"] == "cancelled"
    assert "No such file" in job.explain()["stderr_tail"]

    (tmp_path / "2").write_text("two")
    again = job.retry(cpus=0.5)
    assert doomed.retry(after=again).wait()["state"] == "succeeded"
    assert list(again.results()) == [b"two"]
    assert client.job("last").status()["command"] == "true"


def test_a_graph_runs_in_order_with_its_files(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_bytes(b"x" * 100_000)
    job = client.submit_graph(
        [
            {"name": "b", "command": ["cp", "in", "out"], "after": ["a"], "fetch": ["out"]},
            {"name": "a", "command": ["test", "-s", "in"]},
        ],
        send=["in"],
    )
    assert job.wait()["state"] == "succeeded"
    assert [path.read_bytes() for path in job.fetch("got")] == [b"x" * 100_000]

    with pytest.raises(dunlin.RequestRefused, match="cycle: `a` after `a`"):
        client.submit_graph([{"name": "a", "command": ["true"], "after": ["a"]}])


def test_a_swept_graph_hands_its_files_to_another_job(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"sample": sample, "reads": tmp_path / f"{sample}.fq"} for sample in "ab"]
    for row in rows:
        row["reads"].write_text(row["sample"] * 100_000)
    tasks = [
        {
            "name": "copy-{sample}",
            "command": ["mv", "{reads}", "{sample}.out"],
            "send": ["{reads}"],
            "outputs": ["*.out"],
        },
        {
            "name": "merge",
            "command": ["sh", "-c", "cat *.out > all"],
            "after": ["copy-{sample}"],
            "fetch": ["all"],
        },
    ]
    graph = client.submit_graph(tasks, rows=rows)
    nothing = client.submit_command(["true"], lines=[])
    job = client.options(inputs_from=[graph, nothing]).submit_command(
        ["cat", "all", "{line}"], lines=["a.fq"], send=["{line}"]
    )
    assert list(job.results()) == [b"a" * 100_000 + b"b" * 100_000 + b"a" * 100_000]


def test_calls_can_be_pinned_to_a_node(client):
    import os

    pinned = client.options(require={"node": "node-2"})
    assert set(pinned.map(lambda _: os.environ["DUNLIN_NODE"], range(50))) == {"node-2"}
    with pytest.raises(TypeError, match="for one job"):
        client.options(max_running=1).submit(abs, 1)


def test_a_running_tasks_output_can_be_read_from_a_folder_with_braces_in_its_name(
    client, tmp_path, monkeypatch, eventually
):
    folder = tmp_path / "{index}"
    folder.mkdir()
    monkeypatch.chdir(folder)
    job = client.submit_command(["sh", "-c", "pwd; sleep 1000"], array="1")
    assert eventually(lambda: job.output(1)) == f"{folder}\n".encode()
    job.cancel()


def test_a_jobs_results_include_those_of_its_retries(client, tmp_path):
    script = ["sh", "-c", "test {index} = 2 -o -e ok && echo {index}"]
    job = client.options(cwd=tmp_path).submit_command(script, array="1-3")
    assert job.wait()["counts"]["failed"] == 2
    (tmp_path / "ok").touch()
    retry = job.retry()
    assert list(job.results()) == [b"1\n", b"2\n", b"3\n"]
    assert list(retry.results()) == [b"1\n", b"3\n"]
