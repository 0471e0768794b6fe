"""Workers import the same code as their client."""

import os
import site
import sys
import time
import venv

import dunlin


def test_workers_have_the_clients_path_in_order_and_follow_it(script, tmp_path):
    (tmp_path / "last").mkdir()
    # These would stop a worker from starting, if it looked there first.
    for trap in "json.py", "last/socket.py":
        (tmp_path / trap).write_text("raise SystemExit('the wrong module')")
    source = """
        import dunlin, os, sys
        with dunlin.Client() as client:
            look = lambda: (sys.path, os.getcwd())
            for change in (lambda: sys.path.append(os.path.abspath("last")), lambda: os.chdir("/")):
                client.submit(look).result()
                change()
                print(client.submit(look).result() == look())
    """
    assert script(source, name="tools/main.py") == "True\nTrue"


def test_a_project_may_lie_inside_its_venv(script, tmp_path):
    venv.create(tmp_path, symlinks=True)
    packages = next(tmp_path.glob("lib/*/site-packages"))
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    (tmp_path / "src").mkdir()
    (tmp_path / "src/helper.py").write_text("def seven(): return 7")
    source = "import dunlin, helper; print(dunlin.Client().submit(helper.seven).result())"
    assert script(source, name="src/main.py", python=tmp_path / "bin/python") == "7"


def test_a_module_that_the_client_imports_again_is_imported_again_in_workers(script, tmp_path):
    (tmp_path / "outer.py").write_text("def call(_):\n import inner\n return inner.VERSION")
    source = """
        import dunlin, importlib, outer, pathlib, sys
        client = dunlin.Client()
        for version, again in [
            (1, lambda: None),
            (22, lambda: importlib.import_module("inner")),
            (333, lambda: importlib.reload(sys.modules["inner"])),
            (4444, lambda: (sys.modules.pop("inner"), importlib.import_module("inner"))),
        ]:
            pathlib.Path("inner.py").write_text(f"VERSION = {version}")
            importlib.invalidate_caches()
            again()
            print(*set(client.map(outer.call, range(200))))
    """
    assert script(source).split() == ["1", "22", "333", "4444"]


def test_the_next_run_keeps_warm_workers_unless_it_finds_other_modules(script, tmp_path):
    for folder in "one", "two", "lib":
        (tmp_path / folder).mkdir()
    for folder in "one", "two":
        (tmp_path / folder / "app.py").write_text(f"def name(): return {folder!r}")
    (tmp_path / "current").symlink_to("one")
    source = """
        import dunlin, os, sys
        sys.path += ["lib", "current"]
        import app
        client = dunlin.Client(require={"node": "node-1"})
        print(*client.submit(lambda: (app.name(), os.getpid())).result())
    """
    first = script(source)
    assert first.startswith("one") and script(source) == first
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to("two")
    assert script(source).startswith("two")
    (tmp_path / "lib/app.py").write_text("def name(): return 'nearer'")
    assert script(source).startswith("nearer")


def test_all_workers_hash_alike(client, cli):
    def hashed(_):
        time.sleep(0.01)
        return os.getpid(), hash("apple")

    path = f"--env=PYTHONPATH={os.environ['PYTHONPATH']}"
    cli("pool", "set", "hashing", path, "--", sys.executable, "-m", "dunlin.worker")
    with dunlin.Client("hashing") as pooled:
        for executor in client, pooled:
            nodes = [executor.options(require={"node": node}) for node in ("node-1", "node-2")]
            pids, hashes = zip(*(node.submit(hashed, 0).result() for node in nodes), strict=True)
            assert pids[0] != pids[1] and hashes[0] == hashes[1]
    cli("pool", "remove", "hashing")


def test_the_clients_time_zone_reaches_commands_graphs_and_calls(client, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("SECRET", "kept")
    own = client.options(lost_after="1m")
    command = ["sh", "-c", "echo $TZ$SECRET"]
    for job in own.submit_command(command), own.submit_graph([{"name": "a", "command": command}]):
        assert list(job.results()) == [b"Asia/Tokyo\n"]
    assert list(own.map(os.getenv, ["TZ", "SECRET"])) == ["Asia/Tokyo", None]
