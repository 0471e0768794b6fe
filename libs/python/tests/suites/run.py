"""Runs the tests that other tools ship in their packages, with Dunlin plugged in.

It fails unless each test passes, or is one of the exceptions below.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import dunlin
import parsl

HERE = Path(__file__).parent.resolve()
PARSL = [
    Path(parsl.__file__).parent / "tests" / name
    for name in ("test_python_apps", "test_bash_apps", "test_error_handling")
]
# The first of these write to the root folder if they can, and the others need the internet.
PARSL_SAFE = "not unix_filesystem_permissions_required and not cleannet"

SUITES = {
    "joblib": ["-p", "for_joblib", "--pyargs", "joblib.test.test_parallel"],
    "dask": ["-p", "for_dask", "--pyargs", "dask.tests.test_multiprocessing"],
    "parsl": [*PARSL, f"--config={HERE / 'for_parsl.py'}", "-m", PARSL_SAFE],
    "snakemake": [HERE / "for_snakemake.py"],
}

MANAGER = "It uses a multiprocessing.Manager, whose key only the client's own children have."
MEMMAP = "It wants the class numpy.memmap. Large arrays are mapped, but are plain arrays."
EXCEPTIONS = {
    "joblib": {
        "test_auto_memmap_on_arrays_from_generator": MEMMAP,
        "test_dispatch_multiprocessing": MANAGER,
        "test_error_capture": "It wants a task's KeyboardInterrupt, and looks inside loky's pool.",
        "test_initializer_context": MANAGER,
        "test_initializer_parallel": MANAGER,
        "test_memmapping_leaks": MEMMAP,
    },
    "dask": {"test_custom_context_used_python3_posix": "It wants workers forked from the client."},
    "parsl": {"test_resource": "It lets only four of Parsl's own executors refuse bad resources."},
}


def run(suite):
    """Prints how the suite went, and returns whether that was as expected."""
    with tempfile.TemporaryDirectory() as folder, dunlin.LocalCluster(agents=2, cpus=2) as cluster:
        report = Path(folder, "report.xml")
        options = ["--quiet", "--timeout=120", "-p", "no:cacheprovider", f"--junit-xml={report}"]
        if suite == "joblib":
            # Its tests start programs of their own, which need the backend too.
            Path(folder, "sitecustomize.py").write_text("import dunlin.joblib")
        variables = os.environ | {
            "DUNLIN_HOME": str(cluster.home),
            "PYTHONPATH": f"{HERE}:{folder}",
        }
        command = [sys.executable, "-m", "pytest", "--tb=short", *options, *SUITES[suite]]
        subprocess.run(command, cwd=folder, env=variables)
        ran = [
            it for it in ElementTree.parse(report).iter("testcase") if it.find("skipped") is None
        ]
    failed = [it.get("name") for it in ran if {"failure", "error"} & {part.tag for part in it}]
    exceptions = EXCEPTIONS.get(suite, {})
    print(f"{suite}: {len(ran) - len(failed)} of {len(ran)} tests passed.")
    for name in failed:
        print(f"  {name}: {exceptions.get(name.partition('[')[0], 'THIS WAS NOT EXPECTED.')}")
    return bool(ran) and all(name.partition("[")[0] in exceptions for name in failed)


if __name__ == "__main__":
    outcomes = [run(suite) for suite in sys.argv[1:] or SUITES]
    sys.exit(not all(outcomes))
