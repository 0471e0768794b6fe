"""An executor for Parsl.

parsl.load(Config(executors=[DunlinExecutor()]))
"""

from __future__ import annotations

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

from parsl.executors.base import ParslExecutor
from parsl.executors.errors import InvalidResourceSpecification

from .client import Client, Executor
from .introspection import Frozen

# The names that Parsl's own executors give to Dunlin's options. Their memory is in megabytes.
RESOURCES = {"cores": "cpus", "memory": "memory", "gpus": "gpus", "priority": "priority"}


class DunlinExecutor(ParslExecutor):  # type: ignore[misc]
    """Runs each app as a call.

    Args:
        label: The name by which apps choose this executor.
        storage_access: Parsl's providers for staging files, as for its other executors.
        working_dir: The folder to which those stage files.
        arguments: What `dunlin.Client` takes, such as `pool`, `home` or `memory`.
    """

    def __init__(
        self,
        label: str = "dunlin",
        storage_access: Any = None,
        working_dir: str | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__()
        self.label = label
        self.storage_access = storage_access
        self.working_dir = working_dir
        self._arguments = arguments
        self._client: Client | None = None
        self._by_resources: dict[tuple[Any, ...], Executor] = {}
        # Parsl's own executors also pickle each app only once.
        self._freeze = functools.lru_cache(Frozen)

    def start(self) -> None:
        super().start()
        self._client = Client(**self._arguments)

    def submit(
        self,
        func: Callable[..., Any],
        resource_specification: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> concurrent.futures.Future[Any]:
        return self._executor_for(resource_specification).submit(
            self._freeze(func), *args, **kwargs
        )

    def shutdown(self) -> None:
        if self._client:
            self._client._abandon()
        super().shutdown()

    def monitor_resources(self) -> bool:
        return False

    def _executor_for(self, resources: dict[str, Any]) -> Executor:
        assert self._client is not None, "Parsl starts an executor before it submits to it"
        if not resources:
            return self._client
        if unknown := resources.keys() - RESOURCES.keys():
            raise InvalidResourceSpecification(unknown, f"Dunlin takes only {', '.join(RESOURCES)}")
        key = tuple(resources.items())
        if key not in self._by_resources:
            options: Any = {RESOURCES[name]: amount for name, amount in resources.items()}
            if "memory" in options:
                options["memory"] = f"{options['memory']}M"
            if "priority" in options:
                # In Parsl, a lower number goes first.
                options["priority"] = -round(options["priority"])
            self._by_resources[key] = self._client.options(**options)
        return self._by_resources[key]
