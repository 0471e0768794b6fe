"""The function that runs one task of a Dask graph. It is apart so that a worker imports little."""

from collections.abc import Callable
from typing import Any


def run(node: Callable[[dict[Any, Any]], object], keys: tuple[Any, ...], *values: Any) -> object:
    return node(dict(zip(keys, values, strict=True)))
