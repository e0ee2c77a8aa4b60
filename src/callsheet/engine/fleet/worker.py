"""The ledger of a worker that has a broker: it points executors at queued work, and recovers what they lose."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any, TypeAlias

from callsheet.core import inputs
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.engine.catalog import Catalog
from callsheet.engine.fleet.backlog import Backlog
from callsheet.engine.requests import Request
from callsheet.engine.scheduling.batch import Batch
from callsheet.engine.scheduling.ledger import Ledger
from callsheet.engine.scheduling.parking import Poisoned
from callsheet.flow.nodes import Work
from callsheet.flow.values import encode
from callsheet.store.fleet import FleetStore, Pointer, step_of
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerRow, WorkerStore

REPUBLISH_SECONDS = 2.0
MOST_REPUBLISHED = 100  # per queue and period, by all processes together
LOOK_GAP = 0.1  # however many hints come
MOST_ORPHANS = 256  # per look
MOST_PRELOCKED = 256

Publish: TypeAlias = Callable[[Sequence[Pointer], int], None]  # with how often they have been passed on


class FleetLedger(Ledger):
    def __init__(
        self, store: RunStore, catalog: Catalog, deps: Any, only: Collection[str] | None, publish: Publish
    ) -> None:
        super().__init__(store, catalog, deps, only)
        self._next_look = 0.0
        self._fleet = FleetStore(store.db)
        self._publish = publish
        self._backlogs: dict[str, Backlog] = {}  # of the runs in memory whose flows have queues
        self._contended: dict[str, None] = {}  # shared runs with work in this process's lanes
        self._has_queues: dict[str, bool] = {}
        self._orphans: set[str] = set()
        self._locked: Collection[str] = ()
        self._to_publish: list[Pointer] = []
        self._looked = 0.0
        self._next_republish = 0.0

    def next_look(self) -> float:
        return self._next_look

    def look_again(self) -> None:
        super().look_again()
        self._next_look = min(self._next_look, self._looked + LOOK_GAP)

    def rewind(self, now: float) -> None:
        super().rewind(now)
        self._next_look = self._looked = self._next_republish = 0.0

    def look_around(self, now: float) -> list[Request]:
        self._orphans.update(self._fleet.orphans(MOST_ORPHANS))
        if now >= self._next_republish:
            self._republish(now)
            self._next_republish = now + REPUBLISH_SECONDS
        self._looked = now
        self._next_look = now + LOOK_GAP if self._orphans else self._next_republish
        return [Request(run, inputs.Tick(), needs_lock=True) for run in sorted(self._orphans)]

    def _republish(self, now: float) -> None:
        """An absent executor needs no message: it reads the table when it starts."""
        if self._fleet.any_waiting():
            for queue in sorted({queue for row in self._executors() if row.post for queue in row.post.queues}):
                self._publish(self._fleet.renew_stale(queue, now - REPUBLISH_SECONDS, now, MOST_REPUBLISHED), 0)

    def _executors(self) -> list[WorkerRow]:
        return [row for row in WorkerStore(self.store.db).present() if row.post and row.taking]

    def _uses_queues(self, flow_hash: str) -> bool:
        """It may be wrong in saying yes, which costs only time."""
        if flow_hash not in self._has_queues:
            flow = self.catalog.flows.get(flow_hash)
            spec = flow.spec if flow else self.store.spec(flow_hash)
            self._has_queues[flow_hash] = b'"queue"' in encode(spec)
        return self._has_queues[flow_hash]

    def _needs_lock(self, requests: Sequence[Request]) -> bool:
        """Executors write to these runs too, and pointers must share a transaction with their tasks."""
        if self._backlogs or super()._needs_lock(requests):
            return True
        return any(request.head is not None and self._uses_queues(request.head.flow_hash) for request in requests)

    def _write(self, batch: Batch, lock: bool) -> None:
        self._locked, self._to_publish = (), []
        super()._write(batch, lock)

    def _load_idle(self, batch: Batch, ids: Collection[str]) -> bool:
        """A run may have queues."""
        return False

    def _load(self, batch: Batch, ids: Collection[str]) -> None:
        # A stale copy that the dispatcher picks would cost the whole batch a second try.
        self._locked = {*ids, *islice(self._contended, MOST_PRELOCKED)}
        super()._load(batch, self._locked)
        if orphans := sorted(self._orphans & batch.runs.keys()):
            self._fleet.forget_orphans(orphans)
            batch.gone = None
            for id in orphans:
                with Poisoned.on_fault(id):
                    self.attempts.recover(batch, batch.runs[id], self.worker, self._is_idempotent)

    def _enqueue(self, batch: Batch, run: Run) -> None:
        backlog = self._backlogs.get(run.id)
        if backlog is None and self._keeps_backlog(run):
            backlog = self._backlogs[run.id] = Backlog(run)
        if backlog is None:
            super()._enqueue(batch, run)
            return
        while run.offered:
            offered, run.offered = run.offered, []
            for task in offered:
                node = task.node
                if not isinstance(node, Work) or node.queue is None:
                    self._place_local(batch, backlog, task)
                else:
                    backlog.add((node.queue, step_of(node)), task)
                    self._place_queued(batch, backlog, task, node)

    def _keeps_backlog(self, run: Run) -> bool:
        return self._uses_queues(run.head.flow_hash)

    def _place_local(self, batch: Batch, backlog: Backlog, task: Task) -> None:
        self._place(batch, backlog.run, task)

    def _place_queued(self, batch: Batch, backlog: Backlog, task: Task, node: Work) -> None:
        """A worker never binds queued work, so it need not have the step."""

    def _store_batch(self, batch: Batch, locked: bool) -> None:
        super()._store_batch(batch, locked)
        current = {*self._locked, *(run.id for run in batch.written)} & batch.mine & self._backlogs.keys()
        if not current:
            return
        stale = {pointer.id for pointer in self._fleet.of_runs(current)}
        new = []
        for id in sorted(current):
            backlog = self._backlogs[id]
            for kind in filter(None, backlog.kinds(batch.now)):
                pointer = Pointer.to(backlog.run.head, *kind)
                if pointer.id in stale:
                    stale.remove(pointer.id)
                else:
                    new.append((pointer, batch.at_once(backlog.run)))
        if stale:
            self._fleet.remove(stale)
        if new:
            self._fleet.add(new, batch.now)
        self._to_publish += [pointer for pointer, _ in new]

    def _accept(self, batch: Batch) -> None:
        super()._accept(batch)
        self._orphans.difference_update(self._locked)
        for id, run in batch.runs.items():
            if id in self._backlogs and self._backlogs[id].is_shared and self.dispatcher.has_queued(run):
                self._contended[id] = None
            else:
                self._contended.pop(id, None)
        self._publish(self._to_publish, 0)

    def _evict(self, run: Run) -> None:
        super()._evict(run)
        self._backlogs.pop(run.id, None)
        self._contended.pop(run.id, None)

    def _park(self, id: str, fault: Exception, requests: Sequence[Request], now: float) -> list[Request]:
        self._fleet.remove([pointer.id for pointer in self._fleet.of_runs([id])])
        self._orphans.discard(id)
        return super()._park(id, fault, requests, now)
