"""Runs CPython's tests of process pools against `dunlin.Client`: cpython_runner.py LIBRARY REPORT

LIBRARY is a folder with CPython's `test` package. REPORT gets each test's outcome, as JSON.
"""

import importlib
import json
import os
import sys
import tempfile
import unittest
from pathlib import Path

import dunlin

SUITES = ("ProcessPoolShutdownTest", "WaitTests", "AsCompletedTests", "ProcessPoolExecutorTest")
SUITES += ("ExecutorDeadlockTest",)


class Pool(dunlin.Client):
    """Takes a process pool's arguments. The cluster decides how many workers there are."""

    def __init__(self, max_workers=None, mp_context=None, **options):
        super().__init__(**options)


def main(library, report):
    with tempfile.TemporaryDirectory() as folder, dunlin.LocalCluster(cpus=5) as cluster:
        # Only the `test` package is taken from the library, which may be of another Python build.
        os.symlink(f"{library}/test", f"{folder}/test")
        sys.path.insert(0, folder)
        os.environ["DUNLIN_HOME"] = str(cluster.home)
        tests = importlib.import_module("test.test_concurrent_futures")

        # Some tests run a program, which imports the executor from the standard library.
        prelude = f"import sys; sys.path[:] = {sys.path}; import cpython_runner"
        prelude += ", concurrent.futures, multiprocessing\n"
        prelude += "concurrent.futures.Pool = cpython_runner.Pool\n"
        run_program = tests.assert_python_ok
        tests.assert_python_ok = lambda flag, program: run_program(flag, prelude + program)

        class Mixin(tests.ExecutorMixin):
            executor_type = Pool
            ctx = "spawn"

        outcomes = {}
        for suite in SUITES:
            case = type(suite, (getattr(tests, suite), Mixin, tests.BaseTestCase), {})
            for test in unittest.defaultTestLoader.loadTestsFromTestCase(case):
                result = unittest.TestResult()
                test.run(result)
                faults = [text for _, text in result.errors + result.failures if text]
                name = f"{suite}.{test._testMethodName}"
                outcomes[name] = "skipped" if result.skipped else faults[0] if faults else "passed"
    Path(report).write_text(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
