"""Collects the outcomes of one `map`, without the cost of a future for each call."""

import concurrent.futures
import threading
from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from . import _native, current
from .outcomes import Loader, Outcome
from .session import Payload, Scope, Session


class MapResults:
    """Makes the calls of one `map`, and yields their results in the order of the calls.

    `deadline` is the time by `time.monotonic` at which the whole `map` times out.
    """

    def __init__(self, session: Session, scope: Scope, deadline: float | None) -> None:
        self._session = session
        self._scope: Scope | None = scope
        self._deadline = deadline
        # Whether some calls were never made, because there was no room for them by the deadline.
        self._is_cut_short = False
        self._id_ranges: deque[range] = deque()
        self._outcomes: dict[int, Outcome] = {}
        self._awaited_id = -1
        self._awaited_arrived = threading.Event()

    def call(self, target: _native.Target, arguments: list[Payload]) -> bool:
        """Makes a call for each item of `arguments`, once the session has room.

        If the deadline passes first, it makes no call and returns False.
        """
        if not (self._session.has_room or self._session.wait_for_room(self._deadline)):
            self._is_cut_short = True
        if self._is_cut_short:
            return False
        first = self._session.call(self, target, arguments)
        self._id_ranges.append(range(first, first + len(arguments)))
        return True

    def cancel(self) -> None:
        self._session.cancel(self._id_ranges)

    def in_order(
        self, load: Loader, refill: Callable[[], object] | None, is_chunked: bool
    ) -> Iterator[Any]:
        """Yields the results. `refill` is called as each task's turn comes, and may submit more.

        If a call has failed, or the iterator is closed, the remaining calls are cancelled.
        """
        outcomes = self._outcomes
        try:
            while self._id_ranges:
                for id in self._id_ranges[0]:
                    if id not in outcomes:
                        self._wait_for(id)
                    if refill:
                        refill()
                    if is_chunked:
                        yield from load(outcomes.pop(id))
                    else:
                        yield load(outcomes.pop(id))
                self._id_ranges.popleft()
            if self._is_cut_short:
                raise concurrent.futures.TimeoutError
        except BaseException:
            self.cancel()
            raise

    def _wait_for(self, id: int) -> None:
        self._awaited_id = id
        while id not in self._outcomes:
            timeout = None if self._deadline is None else self._deadline - monotonic()
            with current.call.waiting():
                if not self._awaited_arrived.wait(timeout):
                    raise concurrent.futures.TimeoutError
            self._awaited_arrived.clear()

    def _settle(self, ids: list[int], outcomes: list[Outcome]) -> None:
        self._outcomes.update(zip(ids, outcomes, strict=True))
        if self._awaited_id in self._outcomes:
            self._awaited_arrived.set()
