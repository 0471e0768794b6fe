"""The handle on an actor."""

from __future__ import annotations

import concurrent.futures
import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .actor_host import host, message
from .actor_link import ActorLink
from .outcomes import class_name, load_pickle
from .session import Future
from .stored_future import DetachedFuture

if TYPE_CHECKING:
    from typing import Self

    from .client import Executor


class _MethodFuture(DetachedFuture[Any]):
    def cancel(self) -> bool:
        """A method's call cannot be cancelled, since those after it may count on it."""
        return False


class Actor:
    """An object that lives on a node. `Executor.actor` makes one.

    Each public method of the object's class is a method here, which returns a future. The calls run
    one at a time, in the order in which they were made.

    The actor answers all of its calls and then ends, once you leave its `with` block, delete this
    handle, or shut its executor down.
    """

    def __init__(self, executor: Executor, cls: type, args: Any, kwargs: Any) -> None:
        token = os.urandom(16).hex()
        options = executor._options
        kind = options.get("kind", class_name(cls)[-60:])
        if options.get("site") not in (None, "any"):
            raise ValueError("an actor cannot live at another site, where no client can reach it")
        at_home: Any = {"site": None}
        # Starting it again would lose its state unnoticed, unless the user has asked for that.
        executor = executor.options(kind=kind, at_most_once=not options.get("retries"), **at_home)
        self._class = cls
        self._session = executor._session
        self._host = executor.submit(host, token, cls, args, kwargs)
        self._link = link = ActorLink(self._session, self._host, token)
        self._session.actors[link.finish] = executor._scope
        # A finalizer may run in a thread that holds the link's lock, in the middle of a change.
        weakref.finalize(self, lambda: threading.Thread(target=link.finish).start()).atexit = False

    def __getattr__(self, name: str) -> Callable[..., Future[Any]]:
        if name.startswith("_") or not callable(getattr(self._class, name, None)):
            raise AttributeError(f"an actor has only its class's public methods, and no {name!r}")

        def call(*args: Any, **kwargs: Any) -> Future[Any]:
            named = {key: _value_of(value) for key, value in kwargs.items()} if kwargs else None
            request = message(b"", (name, named, *map(_value_of, args)))
            self._session._refuse_after_fork()
            future = _MethodFuture(self._session, None, load_pickle)
            self._link.call(future, request)
            return future

        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._link.finish()
        if error_type is not None and not issubclass(error_type, Exception):
            self._host.cancel()
        concurrent.futures.wait([self._host])

    def __reduce__(self) -> NoReturn:
        raise TypeError("only the process that made an actor can call it; pass on its results")

    def __repr__(self) -> str:
        return f"Actor({self._class.__qualname__})"


def _value_of(argument: object) -> object:
    return argument.result() if isinstance(argument, Future) else argument
