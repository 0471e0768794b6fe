"""A warm worker: python -m dunlin.worker [MODULE...]

A worker runs the functions that clients pickle and send. It also runs the functions of each MODULE
when they are called by name. docs/workers.md describes the protocol that it speaks with its agent.
"""

from __future__ import annotations

import atexit
import importlib
import json
import os
import pickle
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from io import BufferedReader
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from . import current, imports, interruption, outcomes, pickling, shared_bytes, streams, values
from .copies import Copies, clear_all_globals
from .errors import Interrupted
from .pickle_format import PROTOCOL
from .worker_setup import Retired, Setup, Setups

if TYPE_CHECKING:
    from ._native import Calls, Folder

# A frame begins with its length, and a letter that says what it is.
HEADER = struct.Struct(">Ic")
# A part begins with a letter that says what it is, and its length.
PART_HEADER = struct.Struct(">cI")
DEADLINE = struct.Struct(">Q")
TEXT_LENGTH = struct.Struct(">I")
CALL_LETTERS = (b"K", b"L")
ANSWER_BYTES_MAX = 256 << 20
# This is read now, because a function may change the environment.
FOLDER = os.environ.get("DUNLIN_OBJECTS", "")
# Only this much of the end of a traceback is kept.
TRACEBACK_CHARACTERS = 1 << 20

# A result of one of these types needs no care. The agent sees to a number that is too long.
SHORT_TYPES = frozenset({type(None), bool, int, float})
# A worker that gets no call for this long drops the copies that it kept for the next one.
IDLE_SECONDS = 1

# The letter and the body of the frame that answers a call.
Answer = tuple[bytes, bytes]
# Runs a call, given its encoded arguments and the buffers that go with those.
Handler = Callable[[bytes, Sequence[values.Data]], Answer]


class Handlers:
    """Makes a handler for each function that the agent sets."""

    def __init__(self, modules: list[str]) -> None:
        self._modules = list(map(importlib.import_module, modules))
        self._imported = imports.ImportedModules()
        self._setups = Setups(read_object)

    def for_name(self, name: str) -> Handler:
        """The handler for a function of this worker's modules. Arguments and results are JSON."""
        found = [vars(module)[name] for module in self._modules if name in vars(module)]

        def handle(payload: bytes, _: Sequence[values.Data]) -> Answer:
            try:
                if not found:
                    names = [module.__name__ for module in self._modules]
                    raise NameError(f"there is no function {name!r} in the modules {names}")
                given = json.loads(payload)
                result = found[0](**given) if isinstance(given, dict) else found[0](*given)
                return value_answer(
                    [json.dumps(run_if_coroutine(result), allow_nan=False).encode()]
                )
            except BaseException as error:
                name_classes(error)
                return b"E", outcomes.format_error(error).encode(errors="backslashreplace")

        return handle

    def for_code(self, code: bytes, objects: tuple[str, ...]) -> Handler | None:
        """The handler for a function that a client pickled.

        Returns None if this worker must be replaced, because a module that it imported has changed.
        """
        try:
            sender, copies, setup = open_function(code, objects)
        except Exception as error:
            failure = exception_answer(error)
            return lambda *_: failure
        if not self._imported.are_current_for(sender):
            return None

        def set_up_for_call(payload: bytes, buffers: Sequence[values.Data]) -> tuple[Any, Any]:
            assert setup is not None
            self._setups.begin_call(setup)
            copies.set_initialised(self._setups.initialised(setup))
            return copies.for_call(payload, buffers)

        for_call = set_up_for_call if setup else copies.for_call

        def handle(payload: bytes, buffers: Sequence[values.Data]) -> Answer:
            try:
                function, arguments = for_call(payload, buffers)
                if type(arguments) is tuple:
                    result = function(*arguments)
                elif len(arguments) == 2:
                    result = function(*arguments[0], **arguments[1])
                else:
                    result = call_each(function, *arguments[0])
                if type(result) in SHORT_TYPES:
                    return b"R", pickle.dumps(result, PROTOCOL)
                return value_answer(pickling.dump_value(run_if_coroutine(result)))
            except BaseException as error:
                # The missing module may have been installed by the time of the next call.
                if isinstance(error, ImportError):
                    importlib.invalidate_caches()
                name_classes(error)
                return exception_answer(error)

        return handle


@lru_cache(maxsize=16)
def open_function(code: bytes, objects: tuple[str, ...]) -> tuple[bytes, Copies, Setup | None]:
    """Returns a function's sender, copies and setup. The cache is what makes kept state last."""
    received = pickling.open_function(code)
    buffers: list[Callable[[], values.Data]] = [partial(bytearray, it) for it in received.buffers]
    initializer = received.setup and received.setup["initializer"]
    buffers += [partial(read_object, id) for id in objects if id != initializer]
    return received.sender, Copies(received.pickled, buffers), received.setup


@cache
def folder() -> Folder:
    from ._native import Folder

    return Folder(FOLDER)


@cache
def logged_calls() -> Calls:
    from ._native import Calls

    return Calls()


def read_object(id: str) -> values.Data:
    return values.as_data(folder().read(id), id)


def split_parts(body: bytes, start: int) -> Iterator[bytes | str]:
    """Yields each part's bytes, or the id of its object."""
    while start < len(body):
        letter, length = PART_HEADER.unpack_from(body, start)
        start += PART_HEADER.size + length
        part = body[start - length : start]
        yield part.decode() if letter == b"o" else part


def read_part(part: bytes | str) -> values.Data:
    return read_object(part) if isinstance(part, str) else part


def value_answer(parts: list[bytes | memoryview]) -> Answer:
    if len(parts) == 1 and len(parts[0]) <= values.INLINE_BYTES:
        return b"R", bytes(parts[0])
    return b"O", folder().write(parts).encode()


def call_with_parts(handle: Handler, body: bytes) -> Answer:
    parts = list(split_parts(body, current.CALL_HEADER.size))
    shared_bytes.keep_only(parts)
    try:
        payload, *buffers = map(read_part, parts)
    except FileNotFoundError:
        # The agent fetches the object again, and the call is then sent again.
        return b"S", b""
    except OSError as error:
        return exception_answer(error)
    return handle(bytes(payload), buffers)


def name_classes(error: BaseException) -> None:
    """Tells the agent what the running call has raised, for the option `retry_on`."""
    names = " ".join(map(outcomes.class_name, type(error).__mro__[:-1]))
    current.call.print(b"N", names.encode(), flush=True)


def exception_answer(error: BaseException) -> Answer:
    text = outcomes.format_error(error)[-TRACEBACK_CHARACTERS:]
    log = text.encode(errors="backslashreplace")
    # The frame must also have room for the text, both as the log and beside the exception.
    encoded = outcomes.dump_error(error, text, limit=ANSWER_BYTES_MAX - 3 * len(log) - 1024)
    return b"X", TEXT_LENGTH.pack(len(log)) + log + encoded


def call_each(function: Callable[..., object], *columns: Sequence[object]) -> list[object]:
    # The built-in `map` would take a call's StopIteration for the end of the chunk.
    if len(columns) == 1:
        results = [function(argument) for argument in columns[0]]
    else:
        results = [function(*arguments) for arguments in zip(*columns, strict=True)]
    if CoroutineType in set(map(type, results)):
        return [run_if_coroutine(result) for result in results]
    return results


def run_if_coroutine(result: object) -> object:
    if type(result) is not CoroutineType:
        return result
    import asyncio

    return asyncio.run(result)


def has_frame_soon(connection: socket.socket, reader: BufferedReader[socket.SocketIO]) -> bool:
    import select

    connection.setblocking(False)
    has_frame = bool(reader.peek())
    connection.setblocking(True)
    return has_frame or bool(select.select([connection], [], [], IDLE_SECONDS)[0])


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
        connection.sendall(HEADER.pack(1 + len(body), letter) + body)

    def answer_with_care(answer: Answer) -> None:
        if isinstance(running.ending, Interrupted):
            interruption.die_of(running.ending)
        send(*answer)
        if running.ending:
            raise running.ending

    def answer_all(calls: Calls) -> None:
        log = calls.log
        for running.frame, payload in calls:
            letter, body = handle(payload, ())
            if is_forked_child:
                os._exit(0)
            if running.end():
                log(b"", b"")
                answer_with_care((letter, body))
            elif not log(letter, body):
                send(letter, body)
        for _ in range(calls.skip_rest()):
            send(b"S")
        send(b"D")

    os.register_at_fork(after_in_child=note_fork)
    reader = BufferedReader(connection.makefile("rb", 0), 1 << 16)
    read = reader.read
    handle = handlers.for_name("")
    home = os.getcwd()
    running = current.call
    running.send = send
    send(b"H", b"1 turns objects streaks")
    while header := read(HEADER.size):
        length, letter = HEADER.unpack(header)
        body = read(length - 1)
        if letter in CALL_LETTERS:  # A call, whose arguments are whole or in parts.
            if time.monotonic_ns() > DEADLINE.unpack_from(body)[0]:
                send(b"S")
                continue
            running.frame = body
            if letter == b"K":
                shared_bytes.copies.clear()
                answer = handle(body[current.CALL_HEADER.size :], ())
            else:
                answer = call_with_parts(handle, body)
            if running.end():
                answer_with_care(answer)
            else:
                send(*answer)
            if shared_bytes.copies and not has_frame_soon(connection, reader):
                shared_bytes.copies.clear()
        elif letter == b"B":  # Many calls, whose quick answers go in the log.
            shared_bytes.copies.clear()
            logged_calls().begin(body)
            answer_all(logged_calls())
        elif letter == b"F":  # The name of the function for the calls that follow.
            os.chdir(home)
            handle = handlers.for_name(body.decode())
        else:  # The pickled function for the calls that follow, whole or in parts.
            os.chdir(home)
            code, *objects = split_parts(body, 0) if letter == b"M" else [body]
            handler = handlers.for_code(bytes(read_part(code)), tuple(map(str, objects)))
            if handler is None:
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
    streams.install()
    imports.adopt_clients_path()
    # This is registered first, so it runs after any exit handlers that functions register.
    atexit.register(clear_all_globals)
    handlers = Handlers(sys.argv[1:])
    interruption.install()
    try:
        serve(connection, handlers)
    except Retired:
        current.call.send(b"Q", b"")
    except Interrupted as error:
        interruption.die_of(error)


if __name__ == "__main__":
    main()
