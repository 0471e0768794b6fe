"""CPython's own tests of process pools, from Debian's libpython3.11-testsuite."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

LIBRARY = Path("/usr/lib/python3.11")

# The tests that are known to fail, grouped by a phrase in their failure messages.
DIFFERENCES = {
    # These look inside a process pool, or use options that only a process pool has.
    "has no attribute '_": [
        "idle_process_reuse_multiple",
        "idle_process_reuse_one",
        "killed_child",
        "max_tasks_per_child",
        "max_tasks_per_child_defaults_to_spawn_context",
        "shutdown_deadlock_pickle",
    ],
    "ValueError not raised": ["max_workers_negative"],
    "is not <class 'concurrent.futures.process._RemoteTraceback'>": ["traceback"],
    # What a call prints has a label.
    "] apple' != b'apple'": ["hang_gh83386", "interpreter_shutdown"],
    # Workers are not the client's children, so they do not have its key.
    "AuthenticationError": ["ressources_gced_in_workers"],
    # What cannot be pickled is raised by `submit`, not by the future.
    "should only be shared between processes through inheritance": ["processes_terminate"],
    "cannot pickle '_multiprocessing.SemLock'": ["saturation"],
    "PicklingError: Error in pickle": ["error_at_task_pickle"],
    # What cannot be unpickled fails its own call with its own error, and breaks no pool.
    "UnpicklingError": ["error_at_task_unpickle", "error_during_result_unpickle_in_result_handler"],
    # An exit in a call is a RemoteError, so that it does not end the client.
    "dunlin.errors.RemoteError": [
        "exit_at_task_unpickle",
        "exit_during_func_exec_on_worker",
        "exit_during_result_pickle_on_worker",
        "exit_during_result_unpickle_in_result_handler",
    ],
}


@pytest.mark.skipif(
    not (LIBRARY / "test/test_concurrent_futures.py").exists() or sys.version_info[:2] != (3, 11),
    reason="it takes Python 3.11, and Debian's libpython3.11-testsuite",
)
def test_cpythons_tests_pass_but_for_the_known_differences(tmp_path):
    runner, report = Path(__file__).with_name("cpython_runner.py"), tmp_path / "report.json"
    subprocess.run([sys.executable, runner, LIBRARY, report], check=True, cwd=tmp_path, timeout=900)
    outcomes = json.loads(report.read_text())
    expected = {name: words for words, names in DIFFERENCES.items() for name in names}
    assert len(outcomes) > 2 * len(expected)
    for test, outcome in outcomes.items():
        words = expected.get(test.partition(".test_")[2])
        assert words in outcome if words else outcome in ("passed", "skipped"), f"{test}: {outcome}"
