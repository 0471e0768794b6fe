"""The values that options may have, and how they are written in a request."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from datetime import date, timedelta
from numbers import Integral, Real
from typing import Any, Protocol, runtime_checkable

from .outcomes import class_name

Path = str | os.PathLike[str]
# Seconds, or text such as "90s".
Duration = float | str | timedelta
# Bytes, or text such as "512M".
Size = int | str


@runtime_checkable
class JobLike(Protocol):
    """A `Job`. The methods keep other objects that have an `id` from passing for one."""

    @property
    def id(self) -> str: ...

    def explain(self) -> Any: ...

    def retry(self) -> Any: ...


def _simplify(value: Any) -> object:
    """Converts a value that JSON cannot hold to one that it can."""
    if isinstance(value, range):
        return f"{value[0]}-{value[-1]}:{value.step}"
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, type) and issubclass(value, BaseException):
        return class_name(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    # This test comes last because it is slow, and a sweep may have millions of the values above.
    if isinstance(value, JobLike):
        return value.id
    raise TypeError(f"{value!r} cannot be an option, an argument of a command or a value")


encode = json.JSONEncoder(default=_simplify).encode
