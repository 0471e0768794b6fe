"""In a worker: sends what a call prints, logs or warns to the agent, as that call's own."""

import io
import os
import sys
from typing import Any

from . import current

# The level of the client's root logger, if that is not Python's default.
LOG_LEVEL = "DUNLIN_LOG_LEVEL"


class _CallStream(io.RawIOBase):
    """Between calls, and in a forked child, it writes to the file descriptor as usual."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._letter = b"%d" % descriptor
        self.name = name

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, buffer: Any) -> int:
        rest = data = bytes(buffer)
        if not current.call.print(self._letter, data):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        return len(data)

    def flush(self) -> None:
        current.call.print(self._letter, b"", flush=True)

    def close(self) -> None:
        """One call must not be able to silence those after it."""


def install() -> None:
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_CallStream(*stream), "utf-8", "backslashreplace", write_through=True)
        for stream in [(1, "<stdout>"), (2, "<stderr>")]
    )
    if level := os.environ.get(LOG_LEVEL):
        import logging

        # The root logger gets no handler, so that a function's own `basicConfig` still works.
        logging.root.setLevel(int(level))
        assert logging.lastResort is not None
        logging.lastResort.setLevel(logging.NOTSET)
        logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
