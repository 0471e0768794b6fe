"""In a worker: runs the command by which Snakemake has one job done."""

import os
import shlex
import subprocess
import sys
import traceback


def launch(command: str, folder: str, variables: dict[str, str]) -> None:
    words = shlex.split(command)
    # Starting Python and importing Snakemake takes far longer than a short rule, so if the command
    # does only that, a fork of this worker takes its place.
    if words[1:3] == ["-m", "snakemake"] and "&&" not in words:
        status = _in_fork(words[3:], folder, variables)
    else:
        status = subprocess.run(
            command, shell=True, cwd=folder, env=os.environ | variables
        ).returncode
    if status != 0:
        raise RuntimeError(f"Snakemake exited with status {status}")


def _in_fork(arguments: list[str], folder: str, variables: dict[str, str]) -> int:
    import snakemake.cli
    import snakemake.workflow

    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        os.chdir(folder)
        os.environ.update(variables)
        sys.argv = ["snakemake", *arguments]
        snakemake.cli.main(arguments)
    except SystemExit as ending:
        status = 0 if not ending.code else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
