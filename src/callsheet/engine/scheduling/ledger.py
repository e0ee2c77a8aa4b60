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

from callsheet.core import attempts, inputs, validation
from callsheet.core.decide import decide
from callsheet.core.decision import Decision
from callsheet.core.run import Changes, Run
from callsheet.core.task import Task
from callsheet.engine.catalog import Binding, Catalog, Unbound
from callsheet.engine.requests import Request
from callsheet.engine.scheduling.batch import Batch
from callsheet.engine.scheduling.holdings import Holdings
from callsheet.engine.scheduling.memory_races import MemoryRaces, may_have_raced
from callsheet.engine.scheduling.parking import MOST_CONFLICTS, Poisoned, Sifting, may_pass, park, storing
from callsheet.engine.scheduling.second_starts import refuse_another_start, refuse_any_clash, was_deleted
from callsheet.errors import NotFound, Refused
from callsheet.executors.runner import Attempt
from callsheet.flow.nodes import Work
from callsheet.store.dialect import Batches, Conflict, Unstorable
from callsheet.store.limits import HOLD_REASON
from callsheet.store.pruning import PruneStore
from callsheet.store.runs import RunStore, rows_of
from callsheet.store.workers import Post

_TICK = inputs.Tick()
_needs_lock = attrgetter("needs_lock")


class Ledger(Holdings):
    def __init__(self, store: RunStore, catalog: Catalog, deps: Any, only: Collection[str] | None = None) -> None:
        super().__init__(store, catalog, only)
        self.observers: list[Callable[[Changes], None]] = []  # called just after a commit, and must not raise
        self._deps = deps
        self._sifting: Sifting | None = None

    def has_work(self) -> bool:
        return bool(self._dropped) or self.dispatcher.has_work(self.worker, self.may_start)

    def is_due(self, now: float) -> bool:
        """Whether a commit with no requests would do anything."""
        return now >= self.next_dispatch or self.has_work()

    @property
    def next_dispatch(self) -> float:
        """When to commit again, even with no requests, because a gate opens. Infinite if none will by itself."""
        return self.dispatcher.next_dispatch() if self.may_start else math.inf

    def look_again(self) -> None:
        """Another process has hinted at a change."""
        self.dispatcher.gates.look_again()

    def rewind(self, now: float) -> None:
        """This process's clock has gone back, so the times that it holds in memory are wrong."""
        self.dispatcher.rewind(now)

    def post(self) -> Post | None:
        """What the register of workers should say of an executor. Called from another thread."""
        return None

    def next_look(self) -> float:
        return math.inf

    def look_around(self, now: float) -> list[Request]:
        """Work that no run's wake-up time announces. Only a fleet has any."""
        return []

    def commit(self, requests: Sequence[Request], now: float) -> Batch:
        """Sets `refusal` on the requests that were refused. After a StoreError, try the same requests again."""
        lock, given = self._needs_lock(requests), list(requests)
        self._sifting, conflicts = None, 0
        while True:
            batch = Batch(now, self.worker, list(requests))
            try:
                self._write(batch, lock)
            except Conflict:
                self._roll_back(batch)
                if (conflicts := conflicts + 1) >= MOST_CONFLICTS:
                    self._sifting = self._sifting or Sifting(self.store.db)
            except Unstorable:
                self._roll_back(batch)
                if self._sifting is not None or not self.store.db.is_writable():  # no run is to blame
                    raise
                self._sifting = Sifting(self.store.db)
            except Poisoned as poisoned:
                # Only what was read under the lock is to blame. Any other copy may be stale, and is read next time.
                at_fault = self._named_by(requests) & poisoned.faults.keys() if lock else set()
                self._roll_back(batch)
                for id in sorted(at_fault):
                    requests = self._park(id, poisoned.faults[id], requests, now)
            except BaseException:
                self.discard(batch, was_sent=True)
                raise
            else:
                self._accept(batch)
                batch.requests = given  # those of parked runs need their answers too
                return batch
            lock = True

    def may_decide_ahead(self, requests: Sequence[Request], now: float) -> bool:
        """Whether a batch of these needs nothing of the database but one write."""
        for request in requests:
            if request.head is None and (request.attempt is None or request.run not in self.owned):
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
        self._assume_written(batch)
        return rows

    def settle(self, batch: Batch) -> None:
        """The batch has landed."""
        self._dropped.clear()
        self.attempts.committed(batch)
        for observer in self.observers:
            for changes in batch.changes:
                observer(changes)
        batch.gates_changed = self.dispatcher.gates.committed(self.worker)

    def discard(self, batch: Batch, *, was_sent: bool) -> None:
        """One that was sent may have landed."""
        self._roll_back(batch)
        self._dropped.update(batch.mine)
        if was_sent:
            self.attempts.doubt(batch)

    def _named_by(self, requests: Sequence[Request]) -> set[str]:
        return {id for request in requests for id in (request.run, *request.others)} | self._dropped

    def _needs_lock(self, requests: Sequence[Request]) -> bool:
        return bool(self._dropped) or any(map(_needs_lock, requests)) or may_have_raced(requests)

    def _gates_to_lock(self, requests: Sequence[Request], now: float) -> set[str] | None:
        """None if the gates need no transaction."""
        names = self.dispatcher.begin(requests, self.worker, self.may_start, now)
        return names if names or self.dispatcher.gates.hold_slots() else None

    def _write(self, batch: Batch, lock: bool) -> None:
        requests = batch.requests
        self._keep_specs(requests, batch.now)
        gates = self._gates_to_lock(requests, batch.now)
        if not lock and (absent := {r.run for r in requests if r.head is None and r.run not in self.owned}):
            lock = gates is not None or not self._load_idle(batch, absent)
        with self.store.db.transaction(write=True) if lock or gates is not None else nullcontext():
            self.dispatcher.gates.lock(gates or (), batch.now)
            if lock:
                self._load(batch, self._named_by(requests))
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
        id = ""
        try:
            for request in requests:
                id = request.run
                self._apply(batch, request)
            for id in sorted(self._dropped & batch.runs.keys()):
                decide(batch.runs[id], _TICK, batch.now)
            for id in sorted(batch.mine.intersection([request.run for request in requests]).union(loaded)):
                self._enqueue(batch, batch.runs[id])
            self.dispatcher.catch_up(self.may_start)
            for run, task, breaker in self.dispatcher.stopped():
                id = run.id
                self._touch(batch, run)
                if task is not None:
                    attempts.hold(Decision(run, batch.now), task, HOLD_REASON, breaker)
            for run, task in self.dispatcher.choose(self.worker, batch.now) if self.worker and self.may_start else ():
                if (id := run.id) not in batch.runs:
                    self._touch(batch, run)
                if task is not None:
                    self._start(batch, run, task)
        except Exception as error:
            if may_pass(error):
                raise
            raise Poisoned({id: error}) from error

    def _seal(self, batch: Batch, run: Run, locked: bool) -> bool:
        return batch.seal(run, locked=locked, has_queued=self.dispatcher.has_queued(run))

    def _rows(self, batch: Batch, *, locked: bool) -> Batches:
        # In one order, so that two writers cannot deadlock.
        batch.written = [run for _, run in sorted(batch.runs.items()) if self._seal(batch, run, locked)]
        return rows_of(batch.written, batch.receipts)

    def _store_batch(self, batch: Batch, locked: bool) -> None:
        if self._sifting is not None:
            self._sifting.write(sorted(batch.runs), partial(self._store_alone, batch))
        else:
            with storing():
                rows = self._rows(batch, locked=locked)
                if batch.written:
                    self.store.write_if_unchanged(rows)
        if self.worker is not None:
            self.dispatcher.leave_queues(self.worker, self.may_start)
            self.dispatcher.gates.save(self.worker, batch.runs)

    def _store_alone(self, batch: Batch, id: str) -> None:
        if self._seal(batch, run := batch.runs[id], True):
            batch.written.append(run)
            self.store.write_if_unchanged(rows_of([run], {id: batch.receipts.get(id, ())}))

    def _apply(self, batch: Batch, request: Request) -> None:
        request.refusal = None
        if request.attempt is not None:
            self.dispatcher.release(request.attempt, request.input)
        given = request.input
        run = batch.runs.get(request.run)
        if run is None and (run := self.owned.get(request.run)) is not None:
            self._touch(batch, run)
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
                self._adopt(batch, run)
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

    def _enqueue(self, batch: Batch, run: Run) -> None:
        while run.offered:
            offered, run.offered = run.offered, []
            for task in offered:
                self._place(batch, run, task)

    def _place(self, batch: Batch, run: Run, task: Task) -> None:
        node = task.node
        if not isinstance(node, Work):
            self._place_sub_flow(batch, run, task)
            return
        binding = self.catalog.bind(run.head, node)
        if type(binding) is Binding:
            self.dispatcher.enqueue(run, task, node, binding)
        elif attempts.is_startable(run, task, batch.now):
            assert isinstance(binding, Unbound)
            attempts.hold(Decision(run, batch.now), task, binding.reason, binding.detail)

    def _place_sub_flow(self, batch: Batch, run: Run, task: Task) -> None:
        if not attempts.is_startable(run, task, batch.now):
            return
        if (needed := validation.needed(run, task)) is None:  # the process that left it had other code
            decision = Decision(run, batch.now)
            decision.begin(task)
            decision.follow_through()
        elif isinstance(rules := self.catalog.bind_sub_flow(run.head, needed.node), Unbound):
            attempts.hold(Decision(run, batch.now), task, rules.reason, rules.detail)
        elif run.validating.get(task.path) != needed.key:
            run.validating[task.path] = needed.key
            batch.validations.append((needed, rules))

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
            attempt = Attempt(command, binding.executor, node.resource, self._deps, binding.validate)
            self.dispatcher.admit(attempt, task)
            batch.started.append(attempt)

    def _accept(self, batch: Batch) -> None:
        self._assume_written(batch)
        self.settle(batch)

    def _assume_written(self, batch: Batch) -> None:
        for id, run in batch.runs.items():
            is_kept = self.owned.get(id) is run
            if run.cancelled_work:
                batch.tell_others = True  # an executor may be running it
            if run.cancelled_work or id in batch.caught_up or (not is_kept and id in self.attempts):
                batch.interrupting.append(run)
            batch.changes.append(run.committed())
            if not self._may_keep(run.head):
                self._evict(run)
            elif not is_kept:
                self._keep(run)

    def _roll_back(self, batch: Batch) -> None:
        self.dispatcher.gates.roll_back()
        for attempt in batch.started:
            self.dispatcher.release(attempt)
        for id, run in batch.runs.items():
            if id in self.owned or id in self.attempts:
                self._dropped.add(id)
            self._evict(run)

    def _park(self, id: str, fault: Exception, requests: Sequence[Request], now: float) -> list[Request]:
        refusal = park(self.store, id, fault, self.catalog.config.redact, now)
        self._dropped.discard(id)
        concerned = (request for request in requests if id in (request.run, *request.others))
        refused = {each for request in concerned for each in request.together or [request]}
        for request in refused:
            request.refusal = refusal
            if request.attempt is not None:
                self.attempts.give_up(request.attempt)
        return [request for request in requests if request not in refused]
