"""A process's ledger with no thread and no clock: it moves only when it is told to."""

from __future__ import annotations

import math
from typing import Any

from callsheet.core import inputs
from callsheet.engine.catalog import Catalog
from callsheet.engine.requests import Request
from callsheet.engine.scheduling.batch import Batch
from callsheet.engine.scheduling.ledger import Ledger
from callsheet.errors import StoreError
from callsheet.executors.validating import verdict_on
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore

_MOST_CLAIMS = 256


class SteppedProcess:
    """A client until it registers as a worker."""

    def __init__(self, store: RunStore, catalog: Catalog, deps: Any = None) -> None:
        self.ledger = Ledger(store, catalog, deps)
        self.pending: list[Request] = []

    def register(self, id: str) -> None:
        WorkerStore(self.ledger.store.db).register(id, "test", 0, None, {})
        self.ledger.worker, self.ledger.may_start = id, True

    def sweep(self, now: float) -> None:
        self.pending += [Request(run, inputs.Tick(), needs_lock=True) for run, _ in self._due(now, _MOST_CLAIMS)]

    def has_work(self, now: float) -> bool:
        return bool(self.pending) or self.ledger.is_due(now)

    def next_wake(self) -> float:
        """When a timer or a limit next lets something move, or infinity."""
        return min([self.ledger.next_dispatch, *(wake_at for _, wake_at in self._due(math.inf, 1))])

    def commit(self, now: float) -> Batch:
        """After a StoreError the requests stay pending."""
        try:
            batch = self.ledger.commit(self.pending, now)
        except StoreError:
            for request in self.pending:
                request.needs_lock = True  # the commit may have landed
            raise
        self.pending = [Request(each.run, verdict_on(each, rules)) for each, rules in batch.validations]
        return batch

    def _due(self, before: float, limit: int) -> list[Any]:
        ledger = self.ledger
        if ledger.worker is None:
            return []
        return ledger.store.due(ledger.worker, ledger.catalog.names if ledger.may_start else (), None, before, limit)
