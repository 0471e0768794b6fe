"""The Rust client. Requests and replies are JSON text. A call that blocks releases the GIL."""

from os import PathLike
from pathlib import Path
from typing import final

OUTPUT_BYTES: int

def after_fork() -> None:
    """This must be called in the child after each fork."""

def inherited_env() -> dict[str, str]:
    """Returns those of this process's environment variables that its tasks inherit."""

@final
class Target:
    """A submission of calls, complete except for their arguments."""

    def __new__(cls, body: str, code: bytes | None) -> Target: ...

@final
class Collector:
    def next(self) -> list[tuple[int, bytes | BaseException]] | None:
        """Waits for more outcomes, or returns None if the job is over.

        Each outcome comes with its task's position in the job, counting from 0.
        """

@final
class TaskPages:
    def next(self) -> str | None:
        """Returns the next page's list of tasks, or None after the last page."""

@final
class Connection:
    def __new__(
        cls, home: str | PathLike[str] | None, config: str | PathLike[str] | None
    ) -> Connection: ...
    def request(self, subject: str, body: str) -> str: ...
    def submit(self, body: str, send: list[str], here: str) -> tuple[int, str | None]:
        """Stores a job of commands. Returns its id, and a warning if its deadline is out of reach.

        The tasks run in the folder `here`, unless the job has files or names a folder of its own.
        """

    def retry(self, body: str) -> int: ...
    def fetch(self, job: int, into: str | None) -> list[Path]: ...
    def wait(self, job: int) -> str: ...
    def output(self, job: int, task: int, stderr: bool) -> bytes: ...
    def tasks(self, body: str) -> TaskPages: ...
    def collect(self, job: int) -> Collector: ...
    def store(self, target: Target, arguments: list[bytes]) -> tuple[int, str | None]:
        """Like `submit`, but stores a job of calls, with one for each item of `arguments`."""

    def call(self, first: int, target: Target, arguments: list[bytes]) -> bool:
        """Makes calls with consecutive ids from `first`. `news` returns their outcomes.

        Calls wait in memory until they are stored. This returns whether there is room for more.
        """

    def wait_for_room(self, seconds: float | None) -> bool: ...
    def is_running(self, id: int) -> bool: ...
    def cancel(self, first: int, count: int) -> None: ...
    def cancel_unstarted(self, first: int, count: int) -> None: ...
    def watch(self, id: int, job: int) -> None:
        """Makes `news` return the job's final status, as the outcome with this id."""

    def news(self) -> tuple[list[tuple[int, bytes | BaseException]], str | None] | None:
        """Waits for outcomes, or for a reason why calls cannot start. Returns None after `close`.

        The pair holds the outcomes, each with its id, and then the reason if there is one.
        """

    def close(self) -> None: ...
