"""The Rust client. Requests and replies are JSON text. A call that blocks releases the GIL."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import final

OUTPUT_BYTES: int

_Payload = bytes | list[bytes | Object | Reference]
_Printed = tuple[str, int, int, bool, bytes]

def after_fork() -> None:
    """This must be called in the child after each fork."""

def to_bytes(exporter: memoryview | bytearray) -> bytes:
    """Does what `bytes` does, and is quicker for a long copy."""

def name_as_text(name: str) -> str:
    """Returns a name as a request carries it, even if it is not UTF-8."""

def inherited_env() -> dict[str, str]:
    """Returns those of this process's environment variables that its tasks inherit."""

@final
class Target:
    """A submission of calls, complete except for their arguments."""

    def __new__(cls, body: str, code: bytes | None, buffers: list[Object]) -> Target: ...

@final
class Mapping:
    """A private, writable mapping of an object."""

    address: int
    length: int

@final
class Object:
    """An object on this machine. Its file is deleted when this is, and no call needs it."""

    id: str

@final
class Reference:
    """A hold on a call's value, which the cluster keeps for as long as this lives."""

    def value(self, seconds: float | None) -> bytes | bytearray | Mapping | BaseException:
        """Waits for the value, and fetches it. Returns the call's failure if it has no value."""

    def share(self) -> tuple[int, int] | None:
        """Has the cluster keep the value, and returns its job and place, unless it is only here."""

    def fetch_eagerly(self) -> None: ...
    def fetch_on_demand(self) -> None: ...

@final
class Calls:
    """In a worker: yields the head and arguments of each call of a `B` frame that is in time."""

    def begin(self, body: bytes) -> None: ...
    def __iter__(self) -> Calls: ...
    def __next__(self) -> tuple[bytes, bytes]: ...
    def log(self, letter: bytes, body: bytes) -> bool:
        """Logs the answer to the latest call. Returns False if it must be sent as a frame."""

    def skip_rest(self) -> int:
        """Drops the calls that were too late, and returns how many they were."""

class Folder:
    """A node's folder of objects."""

    def __new__(cls, path: str) -> Folder: ...
    def read(self, id: str) -> bytearray | Mapping: ...
    def write(self, parts: Sequence[bytes | memoryview]) -> str:
        """Makes an object, and returns the body of the frame that hands it to the agent."""

@final
class Collector:
    def next(self) -> list[tuple[int, bytes | BaseException]] | None:
        """Waits for more outcomes, or returns None if the job is over.

        Each outcome comes with its task's position in the job, counting from 0.
        """

    def take_printed(self, kind: str) -> list[_Printed]: ...

@final
class TaskPages:
    def next(self) -> str | None:
        """Returns the next page's list of tasks, or None after the last page."""

@final
class Connection:
    def __new__(
        cls, home: str | PathLike[str] | None, config: str | PathLike[str] | None
    ) -> Connection: ...
    @staticmethod
    def in_worker() -> Connection: ...
    def request(self, subject: str, body: str) -> str: ...
    def submit(self, body: str, send: list[str], here: str) -> tuple[int, str | None]:
        """Stores a job of commands. Returns its id, and a warning if its deadline is out of reach.

        The tasks run in the folder `here`, unless the job has files or names a folder of its own.
        """

    def retry(self, body: str, send: list[str]) -> int: ...
    def schedule_commands(self, schedule: str, body: str, send: list[str], here: str) -> str: ...
    def schedule_call(self, schedule: str, target: Target, arguments: _Payload) -> str: ...
    def tunnel(self, outward: str, inward: str) -> int:
        """Returns the descriptor of a socket that is joined to whoever has the pipes reversed."""

    def echo(self) -> None:
        """Makes `news` return what calls print."""

    def fetch(self, job: int, into: str | None) -> list[Path]: ...
    def wait(self, job: int) -> str: ...
    def output(self, job: int, task: int, stderr: bool) -> bytes: ...
    def tasks(self, body: str) -> TaskPages: ...
    def collect(self, job: int, echoes: bool) -> Collector: ...
    def store(self, target: Target, arguments: list[_Payload]) -> tuple[int, str | None]:
        """Like `submit`, but stores a job of calls, with one for each item of `arguments`."""

    def call(self, first: int, target: Target, arguments: list[_Payload]) -> bool:
        """Makes calls with consecutive ids from `first`. `news` returns their outcomes.

        Calls wait in memory until they are stored. This returns whether there is room for more.
        """

    def call_one(self, id: int, target: Target, arguments: _Payload) -> tuple[Reference, bool]:
        """Like `call`, but a long value is left in the cluster until it is asked for."""

    def make_object(self, parts: Sequence[bytes | memoryview]) -> Object: ...
    def put(self, value: bytes | Object) -> Reference: ...
    def fetch_all(self) -> None:
        """Fetches every value that there is a reference to."""

    def forget_all(self) -> None:
        """Deletes this connection's objects, and lets the cluster drop its values."""

    def wait_for_room(self, seconds: float | None) -> bool: ...
    def is_running(self, call: Reference) -> bool: ...
    def cancel(self, first: int, count: int) -> None: ...
    def cancel_unstarted(self, first: int, count: int) -> None: ...
    def watch(self, id: int, job: int, place: int | None) -> None:
        """Makes `news` return the job's final status, or one task's outcome, under this id."""

    def news(
        self,
    ) -> (
        tuple[list[int], list[bytes | Reference | BaseException], str | None, list[_Printed]] | None
    ):
        """Waits for outcomes, or for a reason why calls cannot start. Returns None after `close`.

        It gives some ids, the outcome of each, the reason if there is one, and what calls printed.
        """

    def close(self) -> None: ...
