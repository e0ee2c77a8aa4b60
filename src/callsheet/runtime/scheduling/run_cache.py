"""The runs that a process keeps in memory: which it takes on, loading them, and letting them go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection

from callsheet.catalog.versions import Binding, Catalog
from callsheet.core.run import Run, RunHead, TaskRow
from callsheet.core.task import Task
from callsheet.errors import StoreError
from callsheet.flow.nodes import Call
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.catch_up import catch_up
from callsheet.runtime.scheduling.claims import Claims
from callsheet.runtime.scheduling.dispatcher import Dispatcher
from callsheet.runtime.scheduling.in_flight import InFlight
from callsheet.runtime.scheduling.parking import Poisoned
from callsheet.states import BLOCKED, RUNNING
from callsheet.store.dialect import Conflict
from callsheet.store.limits import GateStore
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore

MOST_OWNED = 10_000  # runs of one flow in memory; further ones wait in the database
SHORT_RUN = 64  # events


class RunCache:
    """One that does not own runs, an executor's, keeps a copy of any that is running."""

    def __init__(
        self, store: RunStore, catalog: Catalog, only: Collection[str] | None = None, *, owns_runs: bool = True
    ) -> None:
        self.owns_runs = owns_runs
        self.store = store
        self.catalog = catalog
        self.only = only
        self.claims = Claims(store, catalog)
        self.dispatcher = Dispatcher(catalog, GateStore(store.db))
        self.worker: str | None = None
        self.may_start = False  # false for a client, while draining, and once the lease has lapsed
        self.owned: dict[str, Run] = {}
        self.attempts = InFlight(self.dispatcher, WorkerStore(store.db))
        self.wanted: set[str] = set()  # runs to take even from a live owner, which lacks a step that is here
        self.stranded: set[str] = set()  # owned runs with an attempt on a worker that has since gone
        self.dropped: set[str] = set()  # owned runs that a failed commit put out of memory
        self.on_evict: Callable[[str], None] = lambda id: None
        self._owned_per_flow: Counter[str] = Counter()

    def flows_with_room(self) -> list[str]:
        return [name for name in self.catalog.names if self._owned_per_flow[name] < MOST_OWNED]

    def serves(self, head: RunHead, now: float) -> bool:
        if head.flow not in self.catalog.names or (self.only is not None and head.id not in self.only):
            return False
        return not self.claims.is_for_others(head.flow_hash, now)

    def load_idle(self, batch: Batch, ids: Collection[str]) -> bool:
        """Without a lock, since nobody else is likely to write a run that only waits. False if any does more."""
        heads, whole = self.store.glance(ids)
        if len(heads) < len(ids) or any(h.state != BLOCKED or h.owner or h.parked for h in heads.values()):
            return False
        rows = whole or self.store.open_tasks(ids, with_dormant=False)
        for id in sorted(ids):
            self._restore(batch, heads[id], rows[id], is_whole=bool(whole))
        batch.just_read = ids
        return True

    def load(self, batch: Batch, ids: Collection[str]) -> None:
        heads = self.store.heads(ids, lock=True)
        for id in sorted(ids):
            if (run := self.owned.get(id)) is not None:
                is_kept = id in heads and self._may_keep(heads[id]) and id not in self.stranded
                self.stranded.discard(id)
                if is_kept and self._catch_up(batch, run, heads[id]):
                    del heads[id]
                    self.touch(batch, run)
                else:
                    self.dropped.add(id)
                    self.evict(run)
                    batch.runs.pop(id, None)
                    batch.mine.discard(id)
                    if id not in heads:
                        batch.vanished.append(id)
        # Reading a short run whole saves the queries for its finished tasks, one run at a time.
        short = {id for id, head in heads.items() if head.seq <= SHORT_RUN}
        rows = self.store.all_tasks(short) if short else {}
        if long := heads.keys() - short:
            rows |= self.store.open_tasks(long, with_dormant=False)
        for id, head in heads.items():
            self._restore(batch, head, rows.get(id, []), is_whole=id in short)

    def _restore(self, batch: Batch, head: RunHead, rows: list[TaskRow], *, is_whole: bool = False) -> None:
        with Poisoned.on_fault(head.id):
            root = self.catalog.version(head.flow_hash, self.store).root
            self.adopt(batch, Run(head, root, self.store, rows, is_whole=is_whole))

    def _may_keep(self, head: RunHead) -> bool:
        return head.owner is not None and head.owner == self.worker if self.owns_runs else head.state == RUNNING

    def _catch_up(self, batch: Batch, run: Run, head: RunHead) -> bool:
        if head.is_same_commit(run.head):
            return True
        if head.span_id != run.head.span_id:
            return False
        self.touch(batch, run)  # so that it is dropped if this fails half-way
        batch.caught_up.add(run.id)
        try:
            return catch_up(run, head, self.store)
        except (StoreError, Conflict):
            raise
        except Exception:
            return False  # loading it afresh parks it, if the fault is the run's

    def touch(self, batch: Batch, run: Run) -> None:
        batch.runs[run.id] = run
        batch.mine.add(run.id)

    def adopt(self, batch: Batch, run: Run) -> None:
        batch.runs[run.id] = run
        if is_taken := not self.owns_runs or self._takes(run.head, batch):
            batch.mine.add(run.id)
        # Another owner waits for this worker's attempts, and only this one knows whether they were launched.
        if run.live and (is_taken or any(task.worker == self.worker for task in run.live.values())):
            self.recover(batch, run)

    def recover(self, batch: Batch, run: Run) -> None:
        self.attempts.recover(batch, run, self.worker, self._is_idempotent)

    def _takes(self, head: RunHead, batch: Batch) -> bool:
        if head.owner is not None and (head.owner == self.worker or head.id not in self.wanted):
            return head.owner == self.worker
        has_room = self._owned_per_flow[head.flow] < MOST_OWNED and len(batch.mine) < MOST_OWNED
        return self.may_start and has_room and self.serves(head, batch.now)

    def _is_idempotent(self, run: Run, task: Task) -> bool:
        """As far as this process's code knows."""
        binding = self.catalog.bind(run.head, task.node) if isinstance(task.node, Call) else None
        return not isinstance(binding, Binding) or binding.idempotent

    def assume_written(self, batch: Batch) -> None:
        for id, run in batch.runs.items():
            is_kept = self.owned.get(id) is run
            if run.cancelled_work:
                batch.tell_others = True  # an executor may be running it
            if run.cancelled_work or id in batch.caught_up or (not is_kept and id in self.attempts):
                batch.interrupting.append(run)
            batch.changes.append(run.committed())
            if not self._may_keep(run.head):
                self.evict(run)
            elif not is_kept:
                self._keep(run)

    def roll_back(self, batch: Batch) -> None:
        self.dispatcher.gates.roll_back()
        for attempt in batch.started:
            self.dispatcher.release(attempt)
        for id, run in batch.runs.items():
            if id in self.owned or id in self.attempts:
                self.dropped.add(id)
            self.evict(run)

    def _keep(self, run: Run) -> None:
        self.wanted.discard(run.id)
        self.owned[run.id] = run
        self._owned_per_flow[run.head.flow] += 1

    def evict(self, run: Run) -> None:
        self.dispatcher.forget(run)
        if self.owned.get(run.id) is run:
            del self.owned[run.id]
            self._owned_per_flow[run.head.flow] -= 1
        self.on_evict(run.id)
