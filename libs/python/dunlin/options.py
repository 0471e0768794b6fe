"""A job's options.

They are defined in Rust, as the fields of `Submit`, and `./run schemas` writes them out for Python.
Their values are sent as they are given, and checked by the cluster.
"""

from __future__ import annotations

from collections.abc import Mapping

from ._generated_options import OF_ONE_JOB, Changes, SharedOptions
from .option_values import Path, encode

__all__ = ["OF_ONE_JOB", "Changes", "Options", "Path", "encode"]


class Options(SharedOptions, total=False):
    """The options of a job, which have the same meanings as on the command line."""

    # These are declared here because the client combines them with its own variables and folder.
    env: Mapping[str, str]
    cwd: Path
