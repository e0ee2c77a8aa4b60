"""Turns a batch of requests into one commit. Synchronous, and used by one thread.

Runs that this worker owns stay in memory and are written without being read, and those that only wait are read
without a lock: the version fence fails the write if another process got there first. Any other batch, and the second
try of one that failed, locks its runs. One that is refused for good is written run by run, to find which to park.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from operator import attrgetter
from typing import Any

from callsheet.catalog.versions import Binding
from callsheet.core import inputs
from callsheet.core.decide import decide
from callsheet.core.run import Changes, Run
from callsheet.core.task import Task
from callsheet.errors import NotFound, Refused
from callsheet.executors.runner import Attempt
from callsheet.flow.nodes import Work
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.memory_races import MemoryRaces, may_have_raced
from callsheet.runtime.scheduling.parking import MOST_CONFLICTS, Poisoned, Sifting, may_pass, park, storing
from callsheet.runtime.scheduling.placement import Placement
from callsheet.runtime.scheduling.second_starts import refuse_another_start, refuse_any_clash, was_deleted
from callsheet.store.dialect import Batches, Conflict, Unstorable
from callsheet.store.limits import HOLD_REASON
from callsheet.store.pruning import PruneStore
from callsheet.store.runs import rows_of

_TICK = inputs.Tick()
_needs_lock = attrgetter("needs_lock")


class Committer:
    def __init__(self, placement: Placement, deps: Any) -> None:
        self.placement = placement
        runs = self.runs = placement.runs
        self.store, self.catalog, self.dispatcher = runs.store, runs.catalog, runs.dispatcher
        self.observers: list[Callable[[Changes], None]] = []  # called just after a commit, and must not raise
        self._deps = deps
        self._sifting: Sifting | None = None

    def has_work(self) -> bool:
        return bool(self.runs.dropped) or self.dispatcher.has_work(self.runs.worker, self.runs.may_start)

    def is_due(self, now: float) -> bool:
        """Whether a commit with no requests would do anything."""
        return now >= self.next_dispatch or self.has_work()

    @property
    def next_dispatch(self) -> float:
        """When to commit again, even with no requests, because a gate opens. Infinite if none will by itself."""
        return self.dispatcher.next_dispatch() if self.runs.may_start else math.inf

    def commit(self, requests: Sequence[Request], now: float) -> Batch:
        """Sets `refusal` on the requests that were refused. After a StoreError, try the same requests again."""
        lock, given = self._needs_lock(requests), list(requests)
        self._sifting, conflicts = None, 0
        while True:
            batch = Batch(now, self.runs.worker, list(requests))
            try:
                self._write(batch, lock)
            except Conflict:
                self.runs.roll_back(batch)
                if (conflicts := conflicts + 1) >= MOST_CONFLICTS:
                    self._sifting = self._sifting or Sifting(self.store.db)
            except Unstorable:
                self.runs.roll_back(batch)
                if self._sifting is not None or not self.store.db.is_writable():  # no run is to blame
                    raise
                self._sifting = Sifting(self.store.db)
            except Poisoned as poisoned:
                # Only what was read under the lock is to blame. Any other copy may be stale, and is read next time.
                at_fault = self._named_by(requests) & poisoned.faults.keys() if lock else set()
                self.runs.roll_back(batch)
                for id in sorted(at_fault):
                    requests = self._park(id, poisoned.faults[id], requests, now)
            except BaseException:
                self.discard(batch, was_sent=True)
                raise
            else:
                self.runs.assume_written(batch)
                self.settle(batch)
                self.placement.landed(batch)
                batch.requests = given  # those of parked runs need their answers too
                return batch
            lock = True

    def may_decide_ahead(self, requests: Sequence[Request], now: float) -> bool:
        """Whether a batch of these needs nothing of the database but one write."""
        for request in requests:
            if request.head is None and (request.attempt is None or request.run not in self.runs.owned):
                return False
        return not self._needs_lock(requests) and self._gates_to_lock(requests, now) is None

    def decide_ahead(self, batch: Batch, requests: Sequence[Request], now: float) -> None:
        """Adds to a batch. It goes on through `seal_ahead`, a write and `settle`, or else to `discard`."""
        batch.now = now
        batch.requests += requests
        self._keep_specs(requests, now)
        self._decide(batch, requests, ())

    def seal_ahead(self, batch: Batch) -> Batches:
        """Leaves memory as if the rows had been written, ready for the next batch."""
        with storing():
            rows = self._rows(batch, locked=False)
        self.runs.assume_written(batch)
        return rows

    def settle(self, batch: Batch) -> None:
        """The batch has landed."""
        self.runs.dropped.clear()
        self.runs.attempts.committed(batch)
        for observer in self.observers:
            for changes in batch.changes:
                observer(changes)
        batch.gates_changed = self.dispatcher.gates.committed(self.runs.worker)

    def discard(self, batch: Batch, *, was_sent: bool) -> None:
        """One that was sent may have landed."""
        self.runs.roll_back(batch)
        self.runs.dropped.update(batch.mine)
        if was_sent:
            self.runs.attempts.doubt(batch)

    def _named_by(self, requests: Sequence[Request]) -> set[str]:
        return {id for request in requests for id in (request.run, *request.others)} | self.runs.dropped

    def _needs_lock(self, requests: Sequence[Request]) -> bool:
        if self.runs.dropped or any(map(_needs_lock, requests)):
            return True
        return may_have_raced(requests) or self.placement.needs_lock(requests)

    def _gates_to_lock(self, requests: Sequence[Request], now: float) -> set[str] | None:
        """None if the gates need no transaction."""
        names = self.dispatcher.begin(requests, self.runs.worker, self.runs.may_start, now)
        return names if names or self.dispatcher.gates.hold_slots() else None

    def _write(self, batch: Batch, lock: bool) -> None:
        requests = batch.requests
        self.placement.begin()
        self._keep_specs(requests, batch.now)
        gates = self._gates_to_lock(requests, batch.now)
        if not lock and (absent := {r.run for r in requests if r.head is None and r.run not in self.runs.owned}):
            lock = gates is not None or not self.placement.load_idle(batch, absent)
        with self.store.db.transaction(write=True) if lock or gates is not None else nullcontext():
            self.dispatcher.gates.lock(gates or (), batch.now)
            if lock:
                self.placement.load(batch, self._named_by(requests))
                if new := [r.run for r in requests if r.needs_lock and r.head and r.run not in batch.runs]:
                    batch.deleted = PruneStore(self.store.db).deleted(new)
                if may_have_raced(requests):
                    batch.races = MemoryRaces(self.store.db, requests, self.dispatcher.reruns, batch.now)
            self._decide(batch, requests, batch.mine)
            self._store_batch(batch, lock)
            if batch.races is not None:
                batch.races.save()

    def _keep_specs(self, requests: Sequence[Request], now: float) -> None:
        for request in requests:
            if (head := request.head) and not (version := self.catalog.version(head.flow_hash, self.store)).stored:
                self.store.keep_spec(head.flow_hash, head.flow, self.catalog.flows[head.flow_hash].stored, now)
                version.stored = True

    def _decide(self, batch: Batch, requests: Sequence[Request], loaded: Collection[str]) -> None:
        runs, id = self.runs, ""
        try:
            for request in requests:
                id = request.run
                self._apply(batch, request)
            for id in sorted(runs.dropped & batch.runs.keys()):
                decide(batch.runs[id], _TICK, batch.now)
            for id in sorted(batch.mine.intersection([request.run for request in requests]).union(loaded)):
                self.placement.enqueue(batch, batch.runs[id])
            self.dispatcher.catch_up(runs.may_start)
            for run, task, breaker in self.dispatcher.stopped():
                id = run.id
                runs.touch(batch, run)
                if task is not None:
                    decide(run, inputs.Hold(task.path, HOLD_REASON, breaker), batch.now)
            for run, task in self.dispatcher.choose(runs.worker, batch.now) if runs.worker and runs.may_start else ():
                if (id := run.id) not in batch.runs:
                    runs.touch(batch, run)
                if task is not None:
                    self._start(batch, run, task)
        except Exception as error:
            if may_pass(error):
                raise
            raise Poisoned({id: error}) from error

    def _rows(self, batch: Batch, *, locked: bool) -> Batches:
        # In one order, so that two writers cannot deadlock.
        batch.written = [run for _, run in sorted(batch.runs.items()) if self.placement.seal(batch, run, locked)]
        return rows_of(batch.written, batch.receipts)

    def _store_batch(self, batch: Batch, locked: bool) -> None:
        if self._sifting is not None:
            self._sifting.write(sorted(batch.runs), partial(self._store_alone, batch))
        else:
            with storing():
                rows = self._rows(batch, locked=locked)
                if batch.written:
                    self.store.write_if_unchanged(rows)
        if self.runs.worker is not None:
            self.dispatcher.leave_queues(self.runs.worker, self.runs.may_start)
            self.dispatcher.gates.save(self.runs.worker, batch.runs)
        self.placement.store_beside(batch)

    def _store_alone(self, batch: Batch, id: str) -> None:
        if self.placement.seal(batch, run := batch.runs[id], True):
            batch.written.append(run)
            self.store.write_if_unchanged(rows_of([run], {id: batch.receipts.get(id, ())}))

    def _apply(self, batch: Batch, request: Request) -> None:
        request.refusal = None
        if request.attempt is not None:
            self.dispatcher.release(request.attempt, request.input)
        given = request.input
        run = batch.runs.get(request.run)
        if run is None and (run := self.runs.owned.get(request.run)) is not None:
            self.runs.touch(batch, run)
        try:
            if request.together:
                if request is request.together[0]:
                    refuse_any_clash(request.together, batch, self.store)
                elif request.together[0].refusal:
                    request.refusal = request.together[0].refusal
                    return
            if run is None:
                if request.head is None:
                    raise NotFound(f"There is no run '{request.run}'.")
                if request.run in batch.deleted:
                    if request.claim is None:
                        raise was_deleted(request.run)
                    return  # to a trigger it is a duplicate, as it would be if the run were still there
                if request.misfit is not None:
                    raise request.misfit
                if request.claim is not None and not request.claim(self.store.db):
                    return
                if request.before is not None:
                    request.before(batch.runs, self.store.db, batch.now)
                head = request.head
                head.seq, head.version, head.owner = 0, 0, None  # a try that failed may have moved them
                run = Run(head, self.catalog.version(head.flow_hash, self.store).root, self.store)
                self.runs.adopt(batch, run)
                if request.given_receipt is not None:
                    batch.receipts.setdefault(run.id, set()).add(request.given_receipt)
            elif request.head is not None:
                refuse_another_start(run, request, self.store, batch)
                given = _TICK
            elif request.attempt is not None and request.attempt.command.run_span != run.head.span_id:
                return  # its own run was deleted, and this one has taken the id
            if request.id is not None and self._was_applied(batch, request, request.id):
                return
            if request.before is not None and request.head is None:
                request.before(batch.runs, self.store.db, batch.now)
            if batch.races is not None and request.attempt is not None and type(given) is inputs.Report:
                batch.races.decide(run, request.attempt, given)
            else:
                decide(run, given, batch.now)
            if request.id is not None:
                batch.receipts.setdefault(request.run, set()).add(request.id)
        except Refused as refusal:
            request.refusal = refusal

    def _was_applied(self, batch: Batch, request: Request, id: str) -> bool:
        if request.id_is_new and not request.needs_lock:
            return False
        return id in batch.receipts.get(request.run, ()) or self.store.has_receipt(request.run, id)

    def _start(self, batch: Batch, run: Run, task: Task) -> None:
        node = task.node
        assert isinstance(node, Work) and self.runs.worker is not None
        binding = self.catalog.bind(run.head, node)
        assert isinstance(binding, Binding)
        dispatch = inputs.Dispatch(task.path, self.runs.worker, binding.idempotent, binding.rates)
        if (command := decide(run, dispatch, batch.now)) is None:
            self.placement.enqueue(batch, run)
        else:
            attempt = Attempt(command, binding.executor, node.resource, self._deps, binding.validate)
            self.dispatcher.admit(attempt, task)
            batch.started.append(attempt)

    def _park(self, id: str, fault: Exception, requests: Sequence[Request], now: float) -> list[Request]:
        self.placement.give_up(id)
        refusal = park(self.store, id, fault, self.catalog.config.redact, now)
        self.runs.dropped.discard(id)
        concerned = (request for request in requests if id in (request.run, *request.others))
        refused = {each for request in concerned for each in request.together or [request]}
        for request in refused:
            request.refusal = refusal
            if request.attempt is not None:
                self.runs.attempts.give_up(request.attempt)
        return [request for request in requests if request not in refused]
