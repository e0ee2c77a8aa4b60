"""A process's committer with no thread and no clock: it moves only when it is told to."""

from __future__ import annotations

import math
from typing import Any

from callsheet.catalog.versions import Catalog
from callsheet.core import inputs
from callsheet.errors import StoreError
from callsheet.executors.validating import verdict_on
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.committer import Committer
from callsheet.runtime.scheduling.placement import Placement
from callsheet.runtime.scheduling.run_cache import RunCache
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore

_MOST_CLAIMS = 256


class SteppedProcess:
    """A client until it registers as a worker."""

    def __init__(self, store: RunStore, catalog: Catalog, deps: Any = None) -> None:
        self.runs = RunCache(store, catalog)
        self.committer = Committer(Placement(self.runs), deps)
        self.pending: list[Request] = []

    def register(self, id: str) -> None:
        WorkerStore(self.runs.store.db).register(id, "test", 0, None, {})
        self.runs.worker, self.runs.may_start = id, True

    def sweep(self, now: float) -> None:
        self.pending += [Request(run, inputs.Tick(), needs_lock=True) for run, _ in self._due(now, _MOST_CLAIMS)]

    def has_work(self, now: float) -> bool:
        return bool(self.pending) or self.committer.is_due(now)

    def next_wake(self) -> float:
        """When a timer or a limit next lets something move, or infinity."""
        return min([self.committer.next_dispatch, *(wake_at for _, wake_at in self._due(math.inf, 1))])

    def commit(self, now: float) -> Batch:
        """After a StoreError the requests stay pending."""
        try:
            batch = self.committer.commit(self.pending, now)
        except StoreError:
            for request in self.pending:
                request.needs_lock = True  # the commit may have landed
            raise
        self.pending = [Request(each.run, verdict_on(each, rules)) for each, rules in batch.validations]
        return batch

    def _due(self, before: float, limit: int) -> list[Any]:
        runs = self.runs
        if runs.worker is None:
            return []
        return runs.store.due(runs.worker, runs.catalog.names if runs.may_start else (), None, before, limit)
