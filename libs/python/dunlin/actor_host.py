"""In a worker: keeps an actor's object, and runs its methods for the client that made it.

The actor is one long call. It greets its client through a tunnel, which the controller relays. A
client on the same machine then moves to a local socket, whose name only it has been told.
"""

from __future__ import annotations

import hmac
import os
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from typing import Any

from . import current, outcomes, pickling, values

# Each message begins with its length.
LENGTH = struct.Struct(">Q")
# An actor whose client does not answer its greeting for this long ends.
GREETING_SECONDS = 60
SECRET_BYTES = 16
# A client's replies to the greeting.
STAYS, MOVES = b"T", b"L"
# The first byte of an answer.
RETURNED, RAISED = b"R", b"X"


class _ClientGone(BaseException):
    """Is raised inside a method whose client has ended."""


def pipes(token: str, attempt: int) -> tuple[str, str]:
    """The pipes of the tunnel, to the actor and from it."""
    return f"{token}.{attempt}.calls", f"{token}.{attempt}.answers"


def local_address(name: bytes) -> str:
    return f"\0dunlin-actor-{name.hex()}"


def message(head: bytes, value: object) -> bytes:
    parts = pickling.dump_value(value)
    return b"".join([LENGTH.pack(len(head) + sum(map(len, parts))), head, *parts])


def read_message(reader: BufferedReader) -> bytes | None:
    """Returns None once the other end is gone."""
    with suppress(OSError, struct.error):
        (length,) = LENGTH.unpack(reader.read(LENGTH.size))
        if len(body := reader.read(length)) == length:
            return body
    return None


def host(token: str, cls: Callable[..., object], args: Any, kwargs: Any) -> None:
    instance = cls(*args, **kwargs)
    if (connection := _meet_client(token)) is None:
        return
    is_serving = True

    def on_hang_up(*_: object) -> None:
        if is_serving:
            raise _ClientGone

    previous = signal.signal(signal.SIGHUP, on_hang_up)
    watcher = threading.Thread(target=_signal_hang_up, args=(connection,), daemon=True)
    with connection, connection.makefile("rb") as reader:
        with suppress(_ClientGone, ConnectionError):
            try:
                watcher.start()
                while (request := read_message(reader)) is not None:
                    connection.sendall(_answer(instance, request))
            finally:
                is_serving = False
        connection.shutdown(socket.SHUT_RDWR)
        watcher.join()
    signal.signal(signal.SIGHUP, previous)


def _meet_client(token: str) -> socket.socket | None:
    from .session import worker_session

    call = current.current_call()
    assert call is not None
    calls, answers = pipes(token, call.attempt)
    name, secret = os.urandom(SECRET_BYTES), os.urandom(SECRET_BYTES)
    tunnel = socket.socket(fileno=worker_session(os.getpid()).connection.tunnel(answers, calls))
    with tunnel, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(local_address(name))
        listener.listen()
        tunnel.sendall(name + secret)
        reply = tunnel.recv(1) if wait_for(tunnel, select.POLLIN, GREETING_SECONDS) else b""
        if reply == STAYS:
            return socket.socket(fileno=tunnel.detach())
        # Any process on this machine can connect, but only the client has sent the secret.
        while reply == MOVES and wait_for(listener, select.POLLIN, 0):
            caller, _ = listener.accept()
            with suppress(OSError):
                if hmac.compare_digest(caller.recv(SECRET_BYTES, socket.MSG_DONTWAIT), secret):
                    return caller
            caller.close()
    return None


def _answer(instance: object, request: bytes) -> bytes:
    from .worker import run_if_coroutine

    try:
        name, kwargs, *args = values.load(request)
        return message(RETURNED, run_if_coroutine(getattr(instance, name)(*args, **(kwargs or {}))))
    except Exception as error:
        body = RAISED + outcomes.dump_error(error, outcomes.format_error(error), limit=1 << 30)
        return LENGTH.pack(len(body)) + body


def _signal_hang_up(connection: socket.socket) -> None:
    wait_for(connection, select.POLLRDHUP, None)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGHUP)


def wait_for(connection: socket.socket, events: int, seconds: float | None) -> bool:
    poller = select.poll()
    poller.register(connection, events)
    return bool(poller.poll(None if seconds is None else 1000 * seconds))
