"""Turns a batch of requests into one commit. Synchronous, and used by one thread.

Runs that this worker owns stay in memory and are written without being read: the version fence fails the write
if another process got there first. Any other batch, and the second try of one that failed, locks its runs.
"""

from __future__ import annotations

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

from callsheet.core import attempts, inputs
from callsheet.core.decide import decide
from callsheet.core.decision import Decision
from callsheet.core.run import Run, RunHead
from callsheet.core.task import Task
from callsheet.engine.batch import Batch
from callsheet.engine.catalog import Binding, Catalog, Unbound
from callsheet.engine.claims import Claims
from callsheet.engine.dispatcher import Dispatcher
from callsheet.engine.requests import Request
from callsheet.errors import NotFound, Refused, StoreError
from callsheet.executors.runner import Attempt
from callsheet.flow.nodes import Work
from callsheet.flow.values import decode
from callsheet.store.dialect import Conflict
from callsheet.store.limits import HOLD_REASON, GateStore
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore

__all__ = ["Batch", "Ledger", "refuse_another_start"]

log = logging.getLogger("callsheet")

MOST_OWNED = 10_000  # runs of one flow in memory; further ones wait in the database
_TICK = inputs.Tick()


class _Poisoned(Exception):
    def __init__(self, run: str) -> None:
        self.run = run


class Ledger:
    def __init__(self, store: RunStore, catalog: Catalog, deps: Any, only: Collection[str] | None = None) -> None:
        self.store = store
        self.catalog = catalog
        self.only = only
        self.claims = Claims(store, catalog)
        self.dispatcher = Dispatcher(catalog, GateStore(store.db))
        self.worker: str | None = None
        self.may_start = False  # false for a client, while draining, and once the lease has lapsed
        self.owned: dict[str, Run] = {}
        self.attempts: dict[str, dict[int, Attempt]] = {}  # launched here, with no outcome committed yet
        self.observers: list[Callable[[Run], None]] = []  # see each run just after a commit, and must not raise
        self._deps = deps
        self._owned_per_flow: Counter[str] = Counter()
        self._dropped: set[str] = set()  # owned runs that a failed commit put out of memory
        self._maybe_committed: dict[tuple[str, int], Attempt] = {}

    def has_work(self) -> bool:
        return bool(self._dropped) or self.dispatcher.has_work(self.worker, self.may_start)

    @property
    def next_dispatch(self) -> float:
        """When to commit again, even with no requests, because a gate opens. Infinite if none will by itself."""
        return self.dispatcher.next_dispatch() if self.may_start else math.inf

    def flows_with_room(self) -> list[str]:
        return [name for name in self.catalog.names if self._owned_per_flow[name] < MOST_OWNED]

    def serves(self, head: RunHead, now: float) -> bool:
        if head.flow not in self.catalog.names or (self.only is not None and head.id not in self.only):
            return False
        return not self.claims.is_for_others(head.flow_hash, now)

    def commit(self, requests: Sequence[Request], now: float) -> Batch:
        """Sets `refusal` on the requests that were refused. After a StoreError, try the same requests again."""
        owned = self.owned
        lock = bool(self._dropped) or any(r.needs_lock or (r.head is None and r.run not in owned) for r in requests)
        while True:
            batch = Batch(now)
            try:
                self._write(batch, requests, lock)
            except Conflict:
                self._discard(batch)
            except _Poisoned as poisoned:
                self._discard(batch)
                if lock and poisoned.run in {request.run for request in requests} | self._dropped:
                    requests = self._park(poisoned, requests, now)
            except BaseException:
                self._discard(batch)
                self._dropped.update(batch.mine)
                self._maybe_committed.update(((a.command.run, a.command.ticket), a) for a in batch.started)
                raise
            else:
                self._accept(batch, requests)
                return batch
            lock = True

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
                if id in heads and heads[id].version == run.head.version and run.head.owner == self.worker:
                    del heads[id]
                    self._touch(batch, run)
                else:
                    self._dropped.add(id)
                    self._evict(run)
        rows = self.store.open_tasks(heads) if heads else {}
        for id, head in heads.items():
            try:
                run = Run(head, self.catalog.version(head.flow_hash, self.store).root, self.store, rows[id])
                self._adopt(batch, run)
            except (StoreError, Conflict):
                raise
            except Exception as error:
                raise _Poisoned(id) from error

    def _touch(self, batch: Batch, run: Run) -> None:
        batch.runs[run.id] = run
        batch.mine.add(run.id)

    def _adopt(self, batch: Batch, run: Run) -> None:
        head = run.head
        batch.runs[run.id] = run
        if head.owner is None:
            if self.may_start and self.serves(head, batch.now) and self._owned_per_flow[head.flow] < MOST_OWNED:
                batch.mine.add(run.id)
        elif head.owner == self.worker:
            batch.mine.add(run.id)
        if run.live and run.id in batch.mine:
            self._recover(batch, run)

    def _recover(self, batch: Batch, run: Run) -> None:
        """Accounts for every attempt that the store says is in flight."""
        for task in list(run.live.values()):
            ticket = task.probe or task.ticket or 0
            if ticket in self.attempts.get(run.id, ()):
                continue
            unlaunched = self._maybe_committed.get((run.id, ticket))
            if unlaunched is not None and task.worker == self.worker and unlaunched.command.task == task.path:
                self.dispatcher.admit(unlaunched, task)
                batch.started.append(unlaunched)
                continue
            if batch.gone is None:
                batch.gone = {worker.id: worker.gone for worker in WorkerStore(self.store.db).all()}
            if task.worker == self.worker or batch.gone.get(task.worker or "", True):
                assert isinstance(task.node, Work)
                binding = self.catalog.bind(run.head, task.node)
                idempotent = not isinstance(binding, Binding) or binding.idempotent
                decide(run, inputs.Lost(task.path, task.worker not in batch.gone, idempotent), batch.now)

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
            raise _Poisoned(id) from error
        # In one order, so that two writers cannot deadlock.
        batch.written = [
            run
            for _, run in sorted(batch.runs.items())
            if batch.seal(run, self.worker, locked=locked, has_queued=self.dispatcher.has_queued(run))
        ]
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
        command = attempts.start(decision, task, self.worker, idempotent=binding.idempotent)
        if command is None:
            decision.follow_through()
            self._enqueue(batch, run)
        else:
            attempt = Attempt(command, binding.executor, node.resource, self._deps)
            self.dispatcher.admit(attempt, task)
            batch.started.append(attempt)

    def _accept(self, batch: Batch, requests: Sequence[Request]) -> None:
        self._dropped.clear()
        self._maybe_committed.clear()
        launched = self.attempts
        for request in requests:
            if request.attempt is not None and (of_run := launched.get(request.run)):
                of_run.pop(request.attempt.command.ticket, None)
        for attempt in batch.started:
            launched.setdefault(attempt.command.run, {})[attempt.command.ticket] = attempt
        for id, run in batch.runs.items():
            of_run = launched.get(id)
            if of_run and (run.cancelled_work or self.owned.get(id) is not run):
                self._interrupt_unwanted(batch, run, of_run)
            if of_run is not None and not of_run:
                del launched[id]
            for observer in self.observers:
                observer(run)
            run.committed()
            if run.head.owner is None or run.head.owner != self.worker:
                self._evict(run)
            elif id not in self.owned:
                self.owned[id] = run
                self._owned_per_flow[run.head.flow] += 1
        batch.gates_changed = self.dispatcher.gates.committed(self.worker)

    def _interrupt_unwanted(self, batch: Batch, run: Run, launched: dict[int, Attempt]) -> None:
        """Stops attempts that were cancelled or taken over, unless their result could still settle a doubt."""
        for ticket, attempt in list(launched.items()):
            task = run.live.get(attempt.command.task)
            if attempt.command.idempotent and (task is None or ticket != task.ticket):
                del launched[ticket]
                self.dispatcher.release(attempt)
                batch.interrupted.append(attempt)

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

    def _park(self, poisoned: _Poisoned, requests: Sequence[Request], now: float) -> list[Request]:
        """Sets aside a run that cannot be decided, so that the rest of the batch commits. Any input tries it again."""
        reason = self.catalog.config.redact(ascii(poisoned.__cause__))[:1000]
        log.error("Run %s is parked", poisoned.run, exc_info=poisoned.__cause__)
        self.store.park(poisoned.run, reason, now)
        self._dropped.discard(poisoned.run)
        for request in requests:
            if request.run == poisoned.run:
                request.refusal = Refused(f"Run {poisoned.run} is parked, because deciding it raised {reason}")
                if request.attempt is not None:
                    self.dispatcher.release(request.attempt)
                    self.attempts.get(request.run, {}).pop(request.attempt.command.ticket, None)
        return [request for request in requests if request.run != poisoned.run]


def refuse_another_start(
    stored: RunHead, new: RunHead, input: bytes, store: RunStore, uncommitted: dict[str, bytes]
) -> None:
    """Starting a run again is harmless if it is the same flow and input."""
    if stored.flow != new.flow:
        raise Refused(f"Run '{new.id}' already exists, for flow '{stored.flow}'. Use another id.")
    if stored.input != new.input:
        earlier = uncommitted.get(stored.input) or store.payloads(stored.id, [stored.input])[stored.input]
        if _canonical(earlier) != _canonical(input):
            raise Refused(f"Run '{new.id}' already exists with another input. Use another id.")


def _canonical(data: bytes) -> str:
    return json.dumps(decode(data), sort_keys=True)
