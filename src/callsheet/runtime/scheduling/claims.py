"""Which of the due runs one worker takes, and which it leaves to the others."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from operator import itemgetter
from zlib import crc32

from callsheet.catalog.versions import Catalog
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerRow, WorkerStore

HEAD_START = 0.25  # seconds for which a due run waits for the worker whose share it is


class Claims:
    """Only a preference: the lock on a run's row decides who gets it."""

    def __init__(self, store: RunStore, catalog: Catalog) -> None:
        self._store = store
        self._catalog = catalog
        self._takers: list[WorkerRow] = []
        self._read_at: float | None = None

    def is_for_others(self, flow_hash: str, now: float) -> bool:
        """True of a version that this worker lacks and a live one has, as in an overlapping deploy."""
        if flow_hash in self._catalog.flows:
            return False
        if now != self._read_at:
            self._read_takers(now)
        return any(flow_hash in taker.flows for taker in self._takers)

    def due(
        self, worker: str, flows: Collection[str], only: Collection[str] | None, now: float, before: float, limit: int
    ) -> list[tuple[str, float]]:
        """Runs and when to take each, soonest first. Others' overdue shares come once this worker's own is done."""
        if not self._store.due(worker, flows, only, before, 1):  # an idle worker's sweep is this one query
            return []
        takers = self._read_takers(now)
        foreign = {version for taker in takers for version in taker.flows} - self._catalog.flows.keys()

        @cache
        def sharers(flow: str, version: str) -> list[str]:
            exact = [taker.id for taker in takers if version in taker.flows]
            return exact or [taker.id for taker in takers if flow in taker.flows.values()]

        mine: list[tuple[str, float]] = []
        theirs: list[tuple[str, float]] = []
        rows = self._store.claimable(worker, flows, foreign, only, before, limit * max(len(takers), 1))
        for run, wake_at, updated, owner, flow, version in rows:
            ids = sharers(flow, version)
            if owner is not None or worker not in ids or ids[crc32(run.encode()) % len(ids)] == worker:
                mine.append((run, wake_at))
            else:  # priority puts `wake_at` in the past, so the wait counts from the last change
                theirs.append((run, max(wake_at, updated) + HEAD_START))
        ready = [claim for claim in mine if claim[1] <= now]
        return (ready or sorted(mine + theirs, key=itemgetter(1)))[:limit]

    def _read_takers(self, now: float) -> list[WorkerRow]:
        self._takers = [worker for worker in WorkerStore(self._store.db).present() if worker.taking and not worker.post]
        self._read_at = now
        return self._takers
