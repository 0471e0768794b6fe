"""The futures of calls that do not belong to this client."""

from __future__ import annotations

import json
import threading
from typing import TypeVar

from . import values
from .buffers import Placeholder
from .outcomes import Loader
from .session import Future, Session

T = TypeVar("T")


class DetachedFuture(Future[T]):
    """A future that the cluster cannot pass to another call, so this client waits and passes it."""

    def _placeholder(self) -> Placeholder:
        return Placeholder(self._refer_to(self.result()), values.load, self._session)


class StoredFuture(DetachedFuture[T]):
    """The future of a call that carries on whether or not this client does.

    It costs nothing until it is first used, so a service may enqueue calls and forget them.
    """

    def __init__(self, session: Session, job: int, place: int, load: Loader) -> None:
        super().__init__(session, None, load)
        self.id = f"{job}.{place}"
        self._task = job, place
        self._is_watched = False

    @property
    def _condition(self) -> threading.Condition:  # type: ignore[override]
        with self._session.first_use:
            is_first, self._is_watched = not self._is_watched, True
        if is_first:
            try:
                self._session.watch(self, *self._task)
            except RuntimeError:
                self._is_watched = False
                raise
        return super()._condition

    def __repr__(self) -> str:
        return f"<Future {self.id}>"

    def cancel(self) -> bool:
        self._request("cancel")
        return self.cluster_state() == "cancelled" and self._mark_cancelled()

    def running(self) -> bool:
        return self.cluster_state() == "running"

    def cluster_state(self) -> str:
        return str(self._request("explain")["state"])

    def _request(self, name: str) -> dict[str, object]:
        job, task = self._task
        body = json.dumps({"job": job, "task": task})
        return dict(json.loads(self._session.connection.request(f"dunlin.{name}", body)))
