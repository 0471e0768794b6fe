"""A client's connection to one actor, through all the times that the actor is started."""

from __future__ import annotations

import json
import select
import socket
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from .actor_host import (
    MOVES,
    RETURNED,
    SECRET_BYTES,
    STAYS,
    local_address,
    pipes,
    read_message,
    wait_for,
)
from .errors import ActorLost, DunlinError, FunctionRaised, TaskFailed
from .session import Future, Session

# Calls block while this much is waiting to be sent.
UNSENT_BYTES_MAX = 64 << 20
# How often the cluster is asked about an actor that owes its client a greeting or an answer.
CHECK_SECONDS = 0.5


class ActorLink:
    """Sends calls in order, and settles each future once. No call is ever sent twice.

    `host` is the future of the call that keeps the actor.
    """

    def __init__(self, session: Session, host: Future[None], token: str) -> None:
        self._session = session
        self._host = host
        self._token = token
        self._changed = threading.Condition()
        self._socket: socket.socket | None = None
        # Each call that is not wholly sent, with the rest of its message.
        self._unsent: deque[tuple[Future[Any], memoryview]] = deque()
        self._unsent_bytes = 0
        # The calls of which anything has been sent.
        self._awaited: deque[Future[Any]] = deque()
        self._is_finishing = False
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="dunlin-actor", daemon=True)
        self._thread.start()

    def call(self, future: Future[Any], message: bytes) -> None:
        with self._changed:
            if self._is_finishing:
                raise RuntimeError("cannot call an actor that has been stopped")
            while (
                self._unsent_bytes > UNSENT_BYTES_MAX
                and threading.current_thread() is not self._thread
            ):
                self._changed.wait()
            if (failure := self._failure) is None:
                self._unsent.append((future, memoryview(message)))
                self._unsent_bytes += len(message)
                if len(self._unsent) == 1 and not self._send():
                    self._changed.notify_all()
                return
        future._settle([0], [failure])

    def finish(self) -> None:
        """Has the actor end once it has answered the calls that have been made."""
        with self._changed:
            self._is_finishing = True
            if self._is_idle():
                self._hang_up()

    def _run(self) -> None:
        attempt = 0
        try:
            while met := self._meet(attempt):
                connection, attempt = met
                with connection:
                    self._serve(connection, attempt)
            self._host.result()
            failure: BaseException = ActorLost("the actor has ended")
        except TaskFailed as error:
            failure = ActorLost(f"the actor is lost: {error}", error.error)
        except BaseException as error:
            failure = error
        with self._changed:
            self._failure, unsent = failure, [future for future, _ in self._unsent]
            self._unsent.clear()
            self._unsent_bytes = 0
            self._changed.notify_all()
        self._session.actors.pop(self.finish, None)
        self._host.cancel()
        for future in unsent:
            future._settle([0], [failure])

    def _meet(self, previous: int) -> tuple[socket.socket, int] | None:
        """Waits for an attempt after `previous` to greet this client. Returns None if none will."""
        attempt = previous + 1
        while True:
            tunnel = socket.socket(
                fileno=self._session.connection.tunnel(*pipes(self._token, attempt))
            )
            with tunnel:
                while not wait_for(tunnel, select.POLLIN, CHECK_SECONDS):
                    if self._host.done() or (self._is_finishing and self._is_idle()):
                        self._host.cancel()
                        return None
                    if (running := self._running_attempt()) > attempt:
                        attempt = running
                        break
                else:
                    return _answer_greeting(tunnel), attempt

    def _serve(self, connection: socket.socket, attempt: int) -> None:
        with self._changed:
            self._socket = connection
            if self._is_finishing and self._is_idle():
                self._hang_up()
        writer = threading.Thread(target=self._write, args=(connection, attempt), daemon=True)
        writer.start()
        with connection.makefile("rb") as reader:
            while answer := read_message(reader):
                outcome = answer[1:] if answer[:1] == RETURNED else FunctionRaised("", answer[1:])
                with self._changed:
                    future = self._awaited.popleft()
                future._settle([0], [outcome])
                if self._is_finishing:
                    self.finish()
        with self._changed:
            self._hang_up()
            self._socket = None
            if self._unsent and self._awaited and self._unsent[0][0] is self._awaited[-1]:
                self._unsent_bytes -= len(self._unsent.popleft()[1])
            lost, self._awaited = self._awaited, deque()
            self._changed.notify_all()
        writer.join()
        for future in lost:
            future._settle([0], [ActorLost("the actor ended before it had answered this call")])

    def _write(self, connection: socket.socket, attempt: int) -> None:
        """Sends what did not fit at once, and hangs up on an attempt that has been given up."""
        while self._socket is connection:
            oldest = self._oldest_awaited()
            with self._changed:
                is_sent = self._send()
                if not is_sent or self._unsent_bytes == 0:
                    self._changed.notify_all()
                has_news = (
                    is_sent and self._socket is connection and self._changed.wait(CHECK_SECONDS)
                )
            has_news = has_news or (
                not is_sent and wait_for(connection, select.POLLOUT, CHECK_SECONDS)
            )
            is_stuck = not has_news and oldest is not None and oldest is self._oldest_awaited()
            if is_stuck and (self._host.done() or self._running_attempt() > attempt):
                with self._changed:
                    self._hang_up()

    def _send(self) -> bool:
        """With the lock held, sends what the socket takes now. Returns whether that was all."""
        while self._socket and self._unsent:
            future, rest = self._unsent[0]
            try:
                sent = self._socket.send(rest, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return False
            except OSError:
                # The reader is about to find that the actor is gone.
                return True
            if not (self._awaited and self._awaited[-1] is future):
                self._awaited.append(future)
            self._unsent_bytes -= sent
            self._unsent[0] = future, rest[sent:]
            if sent == len(rest):
                self._unsent.popleft()
        return True

    def _oldest_awaited(self) -> Future[Any] | None:
        with self._changed:
            return self._awaited[0] if self._awaited else None

    def _is_idle(self) -> bool:
        return not (self._unsent or self._awaited)

    def _hang_up(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _running_attempt(self) -> int:
        """It is 0 unless the cluster says that the actor is running."""
        with suppress(DunlinError):
            job, place = self._host.id.split(".")
            body = json.dumps({"job": job, "task": int(place)})
            task = json.loads(self._session.connection.request("dunlin.explain", body))
            return int(task["attempts"]) if task["state"] == "running" else 0
        return 0


def _answer_greeting(tunnel: socket.socket) -> socket.socket:
    """Returns the local socket if the actor is on this machine, and otherwise the tunnel."""
    greeting = tunnel.recv(2 * SECRET_BYTES, socket.MSG_WAITALL)
    if len(greeting) < 2 * SECRET_BYTES:
        raise ActorLost("the cluster does not answer, so the actor cannot be reached")
    local = socket.socket(socket.AF_UNIX)
    if local.connect_ex(local_address(greeting[:SECRET_BYTES])) == 0:
        local.sendall(greeting[SECRET_BYTES:])
        tunnel.sendall(MOVES)
        return local
    local.close()
    tunnel.sendall(STAYS)
    return socket.socket(fileno=tunnel.detach())
