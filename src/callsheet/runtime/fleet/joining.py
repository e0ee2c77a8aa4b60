"""An engine's part in the fleet, from its arguments."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from callsheet.catalog.versions import Catalog
from callsheet.errors import Refused, missing_extra
from callsheet.flow.names import check_name
from callsheet.runtime.fleet.executor import ExecutorPlacement
from callsheet.runtime.fleet.worker import FleetPlacement
from callsheet.runtime.scheduling.placement import Placement
from callsheet.runtime.scheduling.run_cache import RunCache
from callsheet.runtime.scheduling.scheduler import Scheduler
from callsheet.store.runs import RunStore

if TYPE_CHECKING:
    from taskiq import AsyncBroker

    from callsheet.runtime.fleet.broker import Messenger

CONCURRENCY = 100


@dataclass
class Role:
    """With no broker an engine runs queued nodes itself. With one it is a worker, or an executor of `queues`."""

    broker: str | AsyncBroker | None
    queues: Sequence[str] = ()
    concurrency: int = CONCURRENCY
    _messenger: Messenger | None = None

    def __post_init__(self) -> None:
        if isinstance(self.queues, str):
            raise Refused(f"`queues` is a list of names. Write queues=[{self.queues!r}].")
        self.queues = list(dict.fromkeys(check_name(queue, "A queue") for queue in self.queues))
        if self.queues and self.broker is None:
            raise Refused(
                "An executor needs a broker, since without one workers run queued nodes themselves. "
                'Set broker = "redis://..." in callsheet.toml, for the workers too.'
            )
        if type(self.concurrency) is not int or self.concurrency < 1:
            raise Refused(f"An executor's concurrency is a whole number from 1, not {self.concurrency!r}.")

    def placement(self, store: RunStore, catalog: Catalog, only: Collection[str] | None) -> Placement:
        if self.broker is None:
            return Placement(RunCache(store, catalog, only))
        try:
            from callsheet.runtime.fleet.broker import Messenger

            self._messenger = messenger = Messenger(self.broker, self.queues, catalog.config.redact)
        except ImportError as error:
            raise missing_extra("A broker", "fleet") from error
        if self.queues:
            return ExecutorPlacement(
                RunCache(store, catalog, owns_runs=False), self.queues, self.concurrency, messenger.publish
            )
        return FleetPlacement(RunCache(store, catalog, only), messenger.publish)

    @asynccontextmanager
    async def messaging(self, scheduler: Scheduler) -> AsyncIterator[None]:
        if self._messenger is None:
            yield
            return

        def receive(ids: Sequence[str], hops: int) -> None:
            assert isinstance(scheduler.placement, ExecutorPlacement)
            scheduler.placement.intake.messages.append((ids, hops))
            scheduler.wake()

        async with self._messenger.running(receive if self.queues else None):
            yield
