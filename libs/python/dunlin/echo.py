"""Shows what calls have printed."""

import sys
from collections.abc import Iterable
from contextlib import suppress

# A call's kind, its job and its index, whether it wrote to standard error, and what it wrote.
Printed = tuple[str, int, int, bool, bytes]


def show(printed: Iterable[Printed]) -> None:
    """Begins each line with a label such as `[train 12.3]`, which ends with the call's id."""
    streams = set()
    # A stream that has been closed must not keep any call from its result.
    with suppress(OSError, ValueError, AttributeError):
        for kind, job, index, is_error, data in printed:
            label = f"[{kind.rpartition('.')[2]} {job}.{index}]"
            lines = data.decode(errors="replace").removesuffix("\n").split("\n")
            # Of a progress bar that has redrawn its line, only the latest state is shown.
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
            stream = sys.stderr if is_error else sys.stdout
            stream.write("".join(f"{label} {line}\n" for line in lines))
            streams.add(stream)
        for stream in streams:
            stream.flush()
