"""Keeps a function's large arrays out of its pickle, so that workers need not copy them."""

import mmap
import os
import pickle
import weakref

# An array of at least this many bytes is kept out of its function's pickle.
LARGE_BYTES = 256 << 10


class BufferCollector:
    """In a client: a pickler's `buffer_callback`, which takes large arrays until it is closed."""

    def __init__(self) -> None:
        self.buffers: list[bytes] = []
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True

    def __call__(self, buffer: pickle.PickleBuffer) -> bool:
        """Returns True if the buffer is to stay in the pickle."""
        if self._is_closed or buffer.raw().nbytes < LARGE_BYTES:
            return True
        self.buffers.append(buffer.raw().tobytes())
        return False


class MappedBuffers:
    """In a worker: the contents of a function's large arrays, in a file that lives in memory.

    Each copy of the function maps the file privately, and so pays only for the pages it writes to.
    """

    def __init__(self, buffers: list[bytes]) -> None:
        self._descriptor = os.memfd_create("dunlin-buffers")
        weakref.finalize(self, os.close, self._descriptor)
        self._slices = []
        with open(self._descriptor, "wb", closefd=False) as file:
            for buffer in buffers:
                self._slices.append(slice(file.tell(), file.tell() + len(buffer)))
                padding = bytes(-len(buffer) % mmap.PAGESIZE)
                file.writelines([buffer, padding])

    def new_views(self) -> list[memoryview]:
        """Maps the buffers afresh. Writes to these views are not seen through any others."""
        whole = memoryview(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY))
        return [whole[part] for part in self._slices]
