"""Turns a batch of requests into one commit. Synchronous, and used by one thread.

Runs that this worker owns stay in memory and are written without being read: the version fence fails the write
if another process got there first. Any other batch, and the second try of one that failed, locks its runs.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

from callsheet.core import attempts, inputs
from callsheet.core.decide import decide
from callsheet.core.decision import Decision
from callsheet.core.run import Run, RunHead
from callsheet.core.task import Task
from callsheet.engine.catalog import Binding, Catalog, Unbound
from callsheet.engine.requests import Request
from callsheet.engine.scheduling.batch import Batch
from callsheet.engine.scheduling.catch_up import catch_up
from callsheet.engine.scheduling.claims import Claims
from callsheet.engine.scheduling.dispatcher import Dispatcher
from callsheet.engine.scheduling.in_flight import InFlight
from callsheet.engine.scheduling.parking import Poisoned, park
from callsheet.engine.scheduling.second_starts import refuse_another_start, was_deleted
from callsheet.errors import NotFound, Refused, StoreError
from callsheet.executors.runner import Attempt
from callsheet.flow.nodes import Call, Work
from callsheet.store.dialect import Conflict
from callsheet.store.limits import HOLD_REASON, GateStore
from callsheet.store.pruning import PruneStore
from callsheet.store.runs import RunStore
from callsheet.store.workers import Post, WorkerStore

__all__ = ["Batch", "Ledger", "refuse_another_start"]

MOST_OWNED = 10_000  # runs of one flow in memory; further ones wait in the database
_TICK = inputs.Tick()


class Ledger:
    owns_runs = True

    def __init__(self, store: RunStore, catalog: Catalog, deps: Any, only: Collection[str] | None = None) -> None:
        self.store = store
        self.catalog = catalog
        self.only = only
        self.claims = Claims(store, catalog)
        self.dispatcher = Dispatcher(catalog, GateStore(store.db))
        self.worker: str | None = None
        self.may_start = False  # false for a client, while draining, and once the lease has lapsed
        self.owned: dict[str, Run] = {}
        self.attempts = InFlight(self.dispatcher, WorkerStore(store.db))
        self.observers: list[Callable[[Run], None]] = []  # see each run just after a commit, and must not raise
        self._deps = deps
        self._owned_per_flow: Counter[str] = Counter()
        self._dropped: set[str] = set()  # owned runs that a failed commit put out of memory

    def has_work(self) -> bool:
        return bool(self._dropped) or self.dispatcher.has_work(self.worker, self.may_start)

    @property
    def next_dispatch(self) -> float:
        """When to commit again, even with no requests, because a gate opens. Infinite if none will by itself."""
        return self.dispatcher.next_dispatch() if self.may_start else math.inf

    def look_again(self) -> None:
        """Another process has hinted at a change."""
        self.dispatcher.gates.look_again()

    def post(self) -> Post | None:
        """What the register of workers should say of an executor. Called from another thread."""
        return None

    def next_look(self) -> float:
        return math.inf

    def look_around(self, now: float) -> list[Request]:
        """Work that no run's wake-up time announces. Only a fleet has any."""
        return []

    def flows_with_room(self) -> list[str]:
        return [name for name in self.catalog.names if self._owned_per_flow[name] < MOST_OWNED]

    def serves(self, head: RunHead, now: float) -> bool:
        if head.flow not in self.catalog.names or (self.only is not None and head.id not in self.only):
            return False
        return not self.claims.is_for_others(head.flow_hash, now)

    def commit(self, requests: Sequence[Request], now: float) -> Batch:
        """Sets `refusal` on the requests that were refused. After a StoreError, try the same requests again."""
        lock = self._needs_lock(requests)
        while True:
            batch = Batch(now)
            try:
                self._write(batch, requests, lock)
            except Conflict:
                self._discard(batch)
            except Poisoned as poisoned:
                self._discard(batch)
                if lock and poisoned.run in {request.run for request in requests} | self._dropped:
                    requests = self._park(poisoned, requests, now)
            except BaseException:
                self._discard(batch)
                self._dropped.update(batch.mine)
                self.attempts.doubt(batch)
                raise
            else:
                self._accept(batch, requests)
                return batch
            lock = True

    def _needs_lock(self, requests: Sequence[Request]) -> bool:
        owned = self.owned
        return bool(self._dropped) or any(r.needs_lock or (r.head is None and r.run not in owned) for r in requests)

    def _write(self, batch: Batch, requests: Sequence[Request], lock: bool) -> None:
        for request in requests:
            if request.head is not None:
                self._keep_spec(request.head, batch.now)
        gates = self.dispatcher.gates
        names = self.dispatcher.begin(requests, self.worker, self.may_start, batch.now)
        if lock or names or gates.hold_slots():
            with self.store.db.transaction(write=True):
                gates.lock(names, batch.now)
                if lock:
                    self._load(batch, {request.run for request in requests} | self._dropped)
                    if new := [r.run for r in requests if r.needs_lock and r.head and r.run not in batch.runs]:
                        batch.deleted = PruneStore(self.store.db).deleted(new)
                self._decide_and_write(batch, requests, lock)
        else:
            self._decide_and_write(batch, requests, lock)

    def _keep_spec(self, head: RunHead, now: float) -> None:
        version = self.catalog.version(head.flow_hash, self.store)
        if not version.stored:
            self.store.keep_spec(head.flow_hash, head.flow, self.catalog.flows[head.flow_hash].spec, now)
            version.stored = True

    def _load(self, batch: Batch, ids: Collection[str]) -> None:
        heads = self.store.heads(ids, lock=True)
        for id in sorted(ids):
            if (run := self.owned.get(id)) is not None:
                if id in heads and self._may_keep(heads[id]) and self._catch_up(batch, run, heads[id]):
                    del heads[id]
                    self._touch(batch, run)
                else:
                    self._dropped.add(id)
                    self._evict(run)
                    batch.runs.pop(id, None)
                    batch.mine.discard(id)
        rows = self.store.open_tasks(heads) if heads else {}
        for id, head in heads.items():
            with Poisoned.on_fault(id):
                root = self.catalog.version(head.flow_hash, self.store).root
                self._adopt(batch, Run(head, root, self.store, rows[id]))

    def _may_keep(self, head: RunHead) -> bool:
        return head.owner is not None and head.owner == self.worker

    def _catch_up(self, batch: Batch, run: Run, head: RunHead) -> bool:
        if head.version == run.head.version:
            return True
        self._touch(batch, run)  # so that it is dropped if this fails half-way
        batch.caught_up.add(run.id)
        try:
            return catch_up(run, head, self.store)
        except (StoreError, Conflict):
            raise
        except Exception:
            return False  # loading it afresh parks it, if the fault is the run's

    def _touch(self, batch: Batch, run: Run) -> None:
        batch.runs[run.id] = run
        batch.mine.add(run.id)

    def _adopt(self, batch: Batch, run: Run) -> None:
        batch.runs[run.id] = run
        if self._takes(run.head, batch.now):
            batch.mine.add(run.id)
            if run.live:
                self.attempts.recover(batch, run, self.worker, self._is_idempotent)

    def _takes(self, head: RunHead, now: float) -> bool:
        if head.owner is not None:
            return head.owner == self.worker
        return self.may_start and self.serves(head, now) and self._owned_per_flow[head.flow] < MOST_OWNED

    def _is_idempotent(self, run: Run, task: Task) -> bool:
        """As far as this process's code knows."""
        binding = self.catalog.bind(run.head, task.node) if isinstance(task.node, Call) else None
        return not isinstance(binding, Binding) or binding.idempotent

    def _decide_and_write(self, batch: Batch, requests: Sequence[Request], locked: bool) -> None:
        id = ""
        try:
            for request in requests:
                id = request.run
                self._apply(batch, request)
            for id in sorted(self._dropped & batch.runs.keys()):
                decide(batch.runs[id], _TICK, batch.now)
            for id in sorted(batch.mine):
                self._enqueue(batch, batch.runs[id])
            self.dispatcher.catch_up(self.may_start)
            for run, task, breaker in self.dispatcher.stopped():
                id = run.id
                self._touch(batch, run)
                if task is not None:
                    attempts.hold(Decision(run, batch.now), task, HOLD_REASON, breaker)
            for run, task in self.dispatcher.choose(self.worker, batch.now) if self.worker and self.may_start else ():
                id = run.id
                self._touch(batch, run)
                if task is not None:
                    self._start(batch, run, task)
        except (StoreError, Conflict):
            raise
        except Exception as error:
            raise Poisoned(id) from error
        self._store_batch(batch, locked)

    def _seal(self, batch: Batch, run: Run, locked: bool) -> bool:
        return batch.seal(run, self.worker, locked=locked, has_queued=self.dispatcher.has_queued(run))

    def _store_batch(self, batch: Batch, locked: bool) -> None:
        # In one order, so that two writers cannot deadlock.
        batch.written = [run for _, run in sorted(batch.runs.items()) if self._seal(batch, run, locked)]
        if batch.written:
            self.store.write_if_unchanged(batch.written, batch.receipts)
        if self.worker is not None:
            self.dispatcher.leave_queues(self.worker, self.may_start)
            self.dispatcher.gates.save(self.worker, batch.runs)

    def _apply(self, batch: Batch, request: Request) -> None:
        request.refusal = None
        if request.attempt is not None:
            self.dispatcher.release(request.attempt, request.input)
        given = request.input
        run = batch.runs.get(request.run)
        if run is None and (run := self.owned.get(request.run)) is not None:
            self._touch(batch, run)
        try:
            if run is None:
                if request.head is None:
                    raise NotFound(f"There is no run '{request.run}'.")
                if request.run in batch.deleted:
                    if request.claim is None:
                        raise was_deleted(request.run)
                    return  # to a trigger it is a duplicate, as it would be if the run were still there
                if request.claim is not None and not request.claim(self.store.db):
                    return
                head = request.head
                head.seq, head.version, head.owner = 0, 0, None  # a try that failed may have moved them
                run = Run(head, self.catalog.version(head.flow_hash, self.store).root, self.store)
                self._adopt(batch, run)
            elif request.head is not None:
                assert isinstance(given, inputs.Start)
                refuse_another_start(run.head, request.head, given.input, self.store, run.new_payloads)
                given = _TICK
            if request.id is not None and self._was_applied(batch, request.run, request.id):
                return
            decide(run, given, batch.now)
            if request.id is not None:
                batch.receipts.setdefault(request.run, set()).add(request.id)
        except Refused as refusal:
            request.refusal = refusal

    def _was_applied(self, batch: Batch, run: str, id: str) -> bool:
        return id in batch.receipts.get(run, ()) or self.store.has_receipt(run, id)

    def _enqueue(self, batch: Batch, run: Run) -> None:
        while run.offered:
            offered, run.offered = run.offered, []
            for task in offered:
                self._place(batch, run, task)

    def _place(self, batch: Batch, run: Run, task: Task) -> None:
        node = task.node
        assert isinstance(node, Work)
        binding = self.catalog.bind(run.head, node)
        if type(binding) is Binding:
            self.dispatcher.enqueue(run, task, node, binding)
        elif attempts.is_startable(run, task, batch.now):
            assert isinstance(binding, Unbound)
            attempts.hold(Decision(run, batch.now), task, binding.reason, binding.detail)

    def _start(self, batch: Batch, run: Run, task: Task) -> None:
        node = task.node
        assert isinstance(node, Work) and self.worker is not None
        binding = self.catalog.bind(run.head, node)
        assert isinstance(binding, Binding)
        decision = Decision(run, batch.now)
        command = attempts.start(decision, task, self.worker, idempotent=binding.idempotent, rates=binding.rates)
        if command is None:
            decision.follow_through()
            self._enqueue(batch, run)
        else:
            attempt = Attempt(command, binding.executor, node.resource, self._deps)
            self.dispatcher.admit(attempt, task)
            batch.started.append(attempt)

    def _accept(self, batch: Batch, requests: Sequence[Request]) -> None:
        self._dropped.clear()
        launched = self.attempts
        launched.committed(batch, requests)
        for id, run in batch.runs.items():
            of_run = launched.get(id)
            if of_run and (run.cancelled_work or self.owned.get(id) is not run or id in batch.caught_up):
                launched.interrupt_unwanted(batch, run)
            if run.cancelled_work:
                batch.tell_others = True  # an executor may be running it
            if of_run is not None and not of_run:
                del launched[id]
            for observer in self.observers:
                observer(run)
            run.committed()
            if not self._may_keep(run.head):
                self._evict(run)
            elif id not in self.owned:
                self.owned[id] = run
                self._owned_per_flow[run.head.flow] += 1
        batch.gates_changed = self.dispatcher.gates.committed(self.worker)

    def _discard(self, batch: Batch) -> None:
        self.dispatcher.gates.roll_back()
        for attempt in batch.started:
            self.dispatcher.release(attempt)
        for id, run in batch.runs.items():
            if id in self.owned or id in self.attempts:
                self._dropped.add(id)
            self._evict(run)

    def _evict(self, run: Run) -> None:
        self.dispatcher.forget(run)
        if self.owned.get(run.id) is run:
            del self.owned[run.id]
            self._owned_per_flow[run.head.flow] -= 1

    def _park(self, poisoned: Poisoned, requests: Sequence[Request], now: float) -> list[Request]:
        refusal = park(self.store, poisoned, self.catalog.config.redact, now)
        self._dropped.discard(poisoned.run)
        for request in requests:
            if request.run == poisoned.run:
                request.refusal = refusal
                if request.attempt is not None:
                    self.attempts.give_up(request.attempt)
        if not self.attempts.get(poisoned.run, True):
            del self.attempts[poisoned.run]
        return [request for request in requests if request.run != poisoned.run]
