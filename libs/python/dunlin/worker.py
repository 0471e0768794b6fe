"""A warm worker: python -m dunlin.worker [MODULE...]

A worker runs the functions that clients pickle and send. It also runs the functions of each MODULE
when they are called by name. docs/workers.md describes the protocol that it speaks with its agent.
"""

import atexit
import importlib
import json
import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from types import CoroutineType

from . import imports, outcomes, pickling
from .copies import Copies, clear_all_globals

# A frame begins with its length, and a letter that says what it is.
HEADER = struct.Struct(">Ic")
DEADLINE = struct.Struct(">Q")
TEXT_LENGTH = struct.Struct(">I")
ANSWER_BYTES_MAX = 256 << 20
# Only this much of the end of a traceback is kept.
TRACEBACK_CHARACTERS = 1 << 20

# The letter and the body of the frame that answers a call.
Answer = tuple[bytes, bytes]
# Runs a call, given its encoded arguments.
Handler = Callable[[bytes], Answer]


class Handlers:
    """Makes a handler for each function that the agent sets."""

    def __init__(self, modules: list[str]) -> None:
        self._modules = list(map(importlib.import_module, modules))
        self._imported = imports.ImportedModules()

    def for_name(self, name: str) -> Handler:
        """The handler for a function of this worker's modules. Arguments and results are JSON."""
        found = [vars(module)[name] for module in self._modules if name in vars(module)]

        def handle(payload: bytes) -> Answer:
            try:
                if not found:
                    names = [module.__name__ for module in self._modules]
                    raise NameError(f"there is no function {name!r} in the modules {names}")
                given = json.loads(payload)
                result = found[0](**given) if isinstance(given, dict) else found[0](*given)
                return b"R", json.dumps(run_if_coroutine(result), allow_nan=False).encode()
            except BaseException as error:
                return b"E", outcomes.format_error(error).encode(errors="backslashreplace")

        return handle

    def for_code(self, code: bytes) -> Handler | None:
        """The handler for a function that a client pickled.

        Returns None if this worker must be replaced, because a module that it imported has changed.
        """
        try:
            sender, copies = open_function(code)
        except Exception as error:
            failure = exception_answer(error)
            return lambda _: failure
        if not self._imported.are_current_for(sender):
            return None
        for_call = copies.for_call

        def handle(payload: bytes) -> Answer:
            try:
                function, arguments = for_call(payload)
                if type(arguments) is tuple:
                    result = function(*arguments)
                else:
                    result = function(*arguments[0], **arguments[1])
                return b"R", pickling.dump(run_if_coroutine(result))
            except BaseException as error:
                # The missing module may have been installed by the time of the next call.
                if isinstance(error, ImportError):
                    importlib.invalidate_caches()
                return exception_answer(error)

        return handle


@lru_cache(maxsize=16)
def open_function(code: bytes) -> tuple[bytes, Copies]:
    """Returns a function's sender and its copies. The cache is what makes kept state last."""
    received = pickling.open_function(code)
    return received.sender, Copies(received.pickled, received.buffers)


def exception_answer(error: BaseException) -> Answer:
    text = outcomes.format_error(error)[-TRACEBACK_CHARACTERS:]
    log = text.encode(errors="backslashreplace")
    # The frame must also have room for the text, both as the log and beside the exception.
    encoded = outcomes.dump_error(error, text, limit=ANSWER_BYTES_MAX - 3 * len(log) - 1024)
    return b"X", TEXT_LENGTH.pack(len(log)) + log + encoded


def run_if_coroutine(result: object) -> object:
    if type(result) is not CoroutineType:
        return result
    import asyncio

    return asyncio.run(result)


def serve(connection: socket.socket, handlers: Handlers) -> None:
    """Answers the agent's frames until it closes the socket, or this worker must be replaced."""
    is_forked_child = False

    def note_fork() -> None:
        nonlocal is_forked_child
        is_forked_child = True

    def send(letter: bytes, body: bytes = b"") -> None:
        # If a function forks and the child returns from it too, only the parent may answer.
        if is_forked_child:
            os._exit(0)
        if len(body) > ANSWER_BYTES_MAX:
            letter = b"E"
            body = b"the result is over the limit of 256 MiB"
        connection.sendall(HEADER.pack(1 + len(body), letter) + body)

    os.register_at_fork(after_in_child=note_fork)
    read = connection.makefile("rb", 1 << 16).read
    handle = handlers.for_name("")
    folder = os.getcwd()
    send(b"H", b"1 turns")
    while header := read(HEADER.size):
        length, letter = HEADER.unpack(header)
        body = read(length - 1)
        if letter == b"T":  # A call that must be skipped if its deadline has passed.
            if time.monotonic_ns() > DEADLINE.unpack_from(body)[0]:
                send(b"S")
            else:
                send(*handle(body[DEADLINE.size :]))
        elif letter == b"C":  # A call.
            send(*handle(body))
        elif letter == b"F":  # The name of the function for the calls that follow.
            os.chdir(folder)
            handle = handlers.for_name(body.decode())
        else:  # The pickled function for the calls that follow.
            os.chdir(folder)
            if (handler := handlers.for_code(body)) is None:
                return send(b"Q")
            handle = handler


def main() -> None:
    # All of a pool's workers must hash strings alike. Python reads the seed only as it starts, so a
    # worker that was given none starts again.
    if not os.environ.get("PYTHONHASHSEED"):
        variables = os.environ | {"PYTHONHASHSEED": imports.HASH_SEED}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)
    try:
        connection = socket.socket(fileno=os.dup(0))
    except OSError:
        sys.exit(
            "a worker must be started by an agent; define a pool with: "
            "dunlin pool set NAME -- python -m dunlin.worker MODULE"
        )
    # Standard input is the agent's socket, which a function must not be able to read by accident.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    imports.adopt_clients_path()
    # This is registered first, so it runs after any exit handlers that functions register.
    atexit.register(clear_all_globals)
    serve(connection, Handlers(sys.argv[1:]))


if __name__ == "__main__":
    main()
