"""A warm worker: python -m dunlin.worker [MODULE...]

It calls the functions that clients send, and by name those of the modules given.
"""

import importlib
import json
import os
import pickle
import socket
import struct
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from types import CoroutineType, ModuleType
from typing import Any

from . import pickling

HEADER = struct.Struct(">Ic")
DEADLINE = struct.Struct(">Q")
RESULT_BYTES = 256 << 20

# From a call's encoded arguments to the kind and the body of its answer.
Handler = Callable[[bytes], tuple[bytes, bytes]]


class Outdated(Exception):
    """A module has been edited since this worker imported it."""


class Functions:
    def __init__(self, modules: list[str]) -> None:
        self.began = time.time()
        self.modules = list(map(importlib.import_module, modules))
        self.ready = time.monotonic()
        self.senders: set[bytes] = set()

    def named(self, name: str) -> Handler:
        found = [vars(module)[name] for module in self.modules if name in vars(module)]

        def handle(payload: bytes) -> tuple[bytes, bytes]:
            try:
                if not found:
                    names = [module.__name__ for module in self.modules]
                    raise NameError(f"there is no function {name!r} in the modules {names}")
                given = json.loads(payload)
                result = found[0](**given) if isinstance(given, dict) else found[0](*given)
                return b"R", json.dumps(settle(result), allow_nan=False).encode()
            except BaseException as error:
                return b"E", pickling.describe(error).encode(errors="backslashreplace")

        return handle

    def sent(self, code: bytes, is_retry: bool = False) -> Handler:
        try:
            sender, pickled = pickling.open_function(code)
            self.meet(sender)
            function = load_function(sender, pickled)
        except Outdated:
            raise
        except Exception as error:
            failure = pickling.dump_error(error)
            if is_retry:
                return lambda _: (b"E", failure)
            return self.retrying(code)

        def handle(payload: bytes) -> tuple[bytes, bytes]:
            try:
                given = pickle.loads(payload)
                args, kwargs = (given, {}) if type(given) is tuple else given
                return b"R", pickling.dump(settle(function(*args, **kwargs)))
            except BaseException as error:
                return b"E", pickling.dump_error(error)

        return handle

    def retrying(self, code: bytes) -> Handler:
        """For a function that did not load: what it lacks may be installed by the next call."""

        def handle(payload: bytes) -> tuple[bytes, bytes]:
            importlib.invalidate_caches()
            return self.sent(code, is_retry=True)(payload)

        return handle

    def meet(self, sender: bytes) -> None:
        """A program that has just been started expects its modules as they are now."""
        if sender in self.senders:
            return
        importlib.invalidate_caches()
        is_new = not self.senders and time.monotonic() - self.ready < 1
        if not is_new and any(map(self.has_changed, list(sys.modules.values()))):
            raise Outdated
        self.senders.add(sender)

    def has_changed(self, module: ModuleType) -> bool:
        try:
            # The clock that stamps files may lag by a tick.
            return os.stat(vars(module)["__file__"]).st_ctime > self.began - 0.01
        except (KeyError, OSError, TypeError):
            return False


@lru_cache(maxsize=16)
def load_function(_sender: bytes, pickled: bytes) -> Any:
    return pickle.loads(pickled)


def settle(result: object) -> object:
    if type(result) is not CoroutineType:
        return result
    import asyncio

    return asyncio.run(result)


def serve(connection: socket.socket, functions: Functions) -> None:
    def send(kind: bytes, body: bytes = b"") -> None:
        # A process that a function forked has found its way back here.
        if forked:
            os._exit(0)
        if len(body) > RESULT_BYTES:
            kind, body = b"E", b"the result is over the limit of 256 MiB"
        connection.sendall(HEADER.pack(1 + len(body), kind) + body)

    forked: list[bool] = []
    os.register_at_fork(after_in_child=lambda: forked.append(True))
    read = connection.makefile("rb", 1 << 16).read
    handle, folder = functions.named(""), os.getcwd()
    send(b"H", b"1 turns")
    while header := read(HEADER.size):
        length, kind = HEADER.unpack(header)
        body = read(length - 1)
        if kind == b"T":
            is_late = time.monotonic_ns() > DEADLINE.unpack_from(body)[0]
            send(b"S") if is_late else send(*handle(body[DEADLINE.size :]))
        elif kind == b"C":
            send(*handle(body))
        elif kind == b"F":
            os.chdir(folder)
            handle = functions.named(body.decode())
        else:
            os.chdir(folder)
            try:
                handle = functions.sent(body)
            except Outdated:
                return send(b"Q")


def main() -> None:
    try:
        connection = socket.socket(fileno=os.dup(0))
    except OSError:
        sys.exit("an agent starts this: dunlin pool set NAME -- python -m dunlin.worker MODULE")
    # A function that reads its standard input must not get calls there.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    serve(connection, Functions(sys.argv[1:]))


if __name__ == "__main__":
    main()
