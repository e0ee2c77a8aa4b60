"""A worker that has a broker points executors at queued work, and recovers what they lose."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import TypeAlias

from callsheet.core import inputs
from callsheet.core.run import Run
from callsheet.core.structure import has_queues
from callsheet.core.task import Task
from callsheet.flow.nodes import Work
from callsheet.runtime.fleet.backlog import Backlog
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.parking import Poisoned
from callsheet.runtime.scheduling.placement import Placement
from callsheet.runtime.scheduling.run_cache import RunCache
from callsheet.store.fleet import FleetStore, Pointer, step_of
from callsheet.store.workers import WorkerRow, WorkerStore

REPUBLISH_SECONDS = 2.0
MOST_REPUBLISHED = 100  # per queue and period, by all processes together
LOOK_GAP = 0.1  # however many hints come
MOST_ORPHANS = 256  # per look
MOST_PRELOCKED = 256

Publish: TypeAlias = Callable[[Sequence[Pointer], int], None]  # with how often they have been passed on


class FleetPlacement(Placement):
    def __init__(self, runs: RunCache, publish: Publish) -> None:
        super().__init__(runs)
        runs.on_evict = self._forget
        self._next_look = 0.0
        self._fleet = FleetStore(runs.store.db)
        self._publish = publish
        self._backlogs: dict[str, Backlog] = {}  # of the runs in memory whose flows have queues
        self._contended: dict[str, None] = {}  # shared runs with work in this process's lanes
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
        return [row for row in WorkerStore(self.runs.store.db).present() if row.post and row.taking]

    def needs_lock(self, requests: Sequence[Request]) -> bool:
        """Executors write to these runs too, and pointers must share a transaction with their tasks."""
        started = (self.runs.catalog.version(r.head.flow_hash, self.runs.store) for r in requests if r.head)
        return bool(self._backlogs) or any(has_queues(version.root) for version in started)

    def begin(self) -> None:
        self._locked, self._to_publish = (), []

    def load_idle(self, batch: Batch, ids: Collection[str]) -> bool:
        """A run may have queues."""
        return False

    def load(self, batch: Batch, ids: Collection[str]) -> None:
        # A stale copy that the dispatcher picks would cost the whole batch a second try.
        self._locked = {*ids, *islice(self._contended, MOST_PRELOCKED)}
        super().load(batch, self._locked)
        if orphans := sorted(self._orphans & batch.runs.keys()):
            self._fleet.forget_orphans(orphans)
            batch.gone = None
            for id in orphans:
                with Poisoned.on_fault(id):
                    self.runs.recover(batch, batch.runs[id])

    def enqueue(self, batch: Batch, run: Run) -> None:
        backlog = self._backlogs.get(run.id)
        if backlog is None and self._keeps_backlog(run):
            backlog = self._backlogs[run.id] = Backlog(run)
        if backlog is None:
            super().enqueue(batch, run)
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
        return has_queues(run.root.node)

    def _place_local(self, batch: Batch, backlog: Backlog, task: Task) -> None:
        self._place(batch, backlog.run, task)

    def _place_queued(self, batch: Batch, backlog: Backlog, task: Task, node: Work) -> None:
        """A worker never binds queued work, so it need not have the step."""

    def store_beside(self, batch: Batch) -> None:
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

    def landed(self, batch: Batch) -> None:
        self._orphans.difference_update(self._locked)
        for id, run in batch.runs.items():
            if id in self._backlogs and self._backlogs[id].is_shared and self.runs.dispatcher.has_queued(run):
                self._contended[id] = None
            else:
                self._contended.pop(id, None)
        self._publish(self._to_publish, 0)

    def give_up(self, run: str) -> None:
        self._fleet.remove([pointer.id for pointer in self._fleet.of_runs([run])])
        self._orphans.discard(run)

    def _forget(self, run: str) -> None:
        self._backlogs.pop(run, None)
        self._contended.pop(run, None)
