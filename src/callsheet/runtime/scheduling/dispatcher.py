"""Chooses which ready work starts next. Each resource has a lane of its own, so a slow one holds up no other."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator

from callsheet.catalog.versions import Binding, Catalog
from callsheet.core import inputs
from callsheet.core.attempts import is_startable
from callsheet.core.commands import Outcome
from callsheet.core.doubt import MAX_CRASHES
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.executors.runner import Attempt
from callsheet.flow.nodes import Work
from callsheet.runtime.limits.gate import Gate
from callsheet.runtime.limits.gates import REFRESH_SECONDS, Gates
from callsheet.runtime.limits.lanes import Lane
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.rerun_lines import RerunLines
from callsheet.states import READY
from callsheet.store.limits import GLOBAL, OPEN, STOPPED, GateStore

SUSPECT = MAX_CRASHES - 1
SUSPECTS_WAIT = 5.0  # seconds for which work that one more crash would block lets other work go first


class Dispatcher:
    def __init__(self, catalog: Catalog, store: GateStore) -> None:
        self.gates = Gates(catalog.config, store)
        self.capacity = sys.maxsize  # of all resources together
        self._now = 0.0  # of the latest batch
        self._lanes: dict[str, Lane] = {}
        self._waiting: dict[str, Lane] = {}  # the lanes that may have work
        self._queued: dict[Run, int] = {}
        self._in_flight: set[Attempt] = set()
        self.reruns = RerunLines()
        # Work that one more crash would block runs one at a time, and alone if that comes about soon: the blame then
        # falls on the step that crashes, and not on one that was in flight each time the worker was killed.
        self._suspects_due = math.inf
        self._suspect: Attempt | None = None
        self._suspects: list[tuple[Run, Task, Lane]] = []

    def enqueue(self, run: Run, task: Task, node: Work, binding: Binding) -> None:
        lane = self._lanes.get(node.resource)
        if lane is None:
            gate = self.gates.open(node.resource, self._now, in_threads=binding.in_thread, unsafe=not node.idempotent)
            lane = self._lanes[node.resource] = Lane(gate)
        if task.crashes >= SUSPECT:
            self._suspects.append((run, task, lane))
            self._suspects_due = min(self._suspects_due, self._now + SUSPECTS_WAIT)
        elif task.dropped_memory is not None:
            self.reruns.join(task.dropped_memory, run, task, lane)
        else:
            lane.add(run, task)
            self._waiting[node.resource] = lane
        self._queued[run] = self._queued.get(run, 0) + 1
        self.gates.overall.look_at = 0.0
        if lane.gate.switch.row.state == STOPPED:
            lane.gate.switch.look_at = 0.0

    def has_queued(self, run: Run) -> bool:
        return self._queued.get(run, 0) > 0

    def queued(self, run: Run) -> int:
        return self._queued.get(run, 0)

    @property
    def in_flight(self) -> int:
        return len(self._in_flight)

    @property
    def room(self) -> int:
        return self.capacity - len(self._in_flight)

    def forget(self, run: Run) -> None:
        if self._queued.pop(run, 0):
            for lane in self._waiting.values():
                lane.remove(run)
            self._suspects = [entry for entry in self._suspects if entry[0] is not run]
            self.reruns.forget(run)

    def rewind(self, now: float) -> None:
        self._now = now
        if self._suspects:
            self._suspects_due = now + SUSPECTS_WAIT
        self.reruns.resume_all()
        self.gates.rewind(now)

    def next_dispatch(self) -> float:
        """When a gate next opens for waiting work. Infinite if only an outcome can open one."""
        soonest = math.inf
        if self.room <= 0:
            return soonest
        if self._suspects and self._suspect is None:
            soonest = self._suspects_due if self._in_flight else self._now
        if self.reruns.due:
            soonest = min(soonest, self.reruns.next_advance())
        for lane in self._waiting.values():
            if lane:
                if self.gates.is_stale:
                    return self._now
                soonest = min(soonest, lane.opens_at() if self.gates.overall.is_closed else self.gates.overall.look_at)
        return max(soonest, self._now)

    def has_work(self, worker: str | None, may_start: bool) -> bool:
        return (may_start and self.next_dispatch() <= self._now) or bool(self._gates_due(worker, may_start))

    def begin(self, requests: Iterable[Request], worker: str | None, may_start: bool, now: float) -> set[str]:
        """Opens a batch, and names the gates that it must lock."""
        self._now = now
        names, watched = self._gates_due(worker, may_start), self.gates.watched
        for request in requests if watched else ():
            gate = watched.get(request.attempt.resource) if request.attempt else None
            if gate is not None and (gate.limits.concurrency is not None or not gate.switch.is_closed):
                names.add(gate.name)
        return names

    def _gates_due(self, worker: str | None, may_start: bool) -> set[str]:
        names, overall = set(), self.gates.overall
        if overall.has_news or (not overall.is_closed and may_start and self.next_dispatch() <= self._now):
            names.add(GLOBAL)
        for name, gate in self.gates.watched.items():
            wanted = may_start and self._wants_turn(self._lanes[name])
            switch = gate.switch
            has_news = switch.has_news or gate.overdue_at(worker) != gate.stored_overdue
            if has_news or (switch.look_at <= self._now if wanted else worker in switch.row.queue):
                names.add(name)
        return names

    def _wants_turn(self, lane: Lane) -> bool:
        return bool(lane) and self.room > 0 and self.gates.overall.is_closed and lane.opens_here_at() <= self._now

    def catch_up(self, may_start: bool) -> None:
        if self._suspects and self._suspect is None and (self._is_idle() or self._now >= self._suspects_due):
            run, task, lane = self._suspects.pop(0)
            lane.add(run, task)
            self._waiting[lane.gate.name] = lane
            if not self._suspects:
                self._suspects_due = math.inf
        for run, task, lane in self.reruns.advance(self._queued, self._now) if self.reruns.due else ():
            lane.add(run, task)
            self._waiting[lane.gate.name] = lane
        self.gates.catch_up(self._now, starting=may_start and bool(self._waiting))

    def _is_idle(self) -> bool:
        return not self._in_flight and not any(lane and lane.opens_at() <= self._now for lane in self._waiting.values())

    def stopped(self) -> list[tuple[Run, Task | None, str]]:
        """Takes out the work that waits for a person, each with its breaker's name. None is as in `choose`.

        Only under the row's lock, so that a reset either comes first or finds the task held.
        """
        gates, found = self.gates, []
        if gates.overall.is_closed and not gates.watched:
            return []
        for lane in self._waiting.values():
            switch = lane.gate.switch if gates.overall.is_closed else gates.overall
            if switch.locked and switch.row.state == STOPPED:
                switch.look_at = self._now + REFRESH_SECONDS
                for run, task in lane.drain():
                    startable = is_startable(run, task, self._now)
                    if startable and task.state != READY:  # the check of an unknown task, which must stay unknown
                        lane.add(run, task)
                    else:
                        self._queued[run] -= 1
                        self.reruns.pass_on(task)
                        found.append((run, task if startable else None, switch.row.name))
        return found

    def choose(self, worker: str, now: float) -> Iterator[tuple[Run, Task | None]]:
        """The caller starts each task and calls `admit`. None stands for one that no longer needs starting."""
        if not self.gates.overall.is_closed:
            return
        for resource, lane in list(self._waiting.items()):
            if self.room <= 0:
                return
            gate, retries = lane.gate, 0
            before = len(gate.in_flight)
            if lane:
                take = lane.take_probe if gate.switch.row.state == OPEN else lane.take
                for _ in range(min(gate.room(worker, now), gate.most_starts)):
                    if len(self._in_flight) >= self.capacity or (taken := take(now)) is None:
                        break
                    run, task = taken
                    if self._suspect is not None and task.crashes >= SUSPECT:
                        self._suspects.append((run, task, lane))
                        continue
                    self._queued[run] -= 1
                    startable = is_startable(run, task, now)
                    retries += startable and task.failures > 0
                    yield run, task if startable else None
                    if self.reruns.heads:
                        self.reruns.pass_on(task)  # if it was not admitted
                starts = len(gate.in_flight) - before
                gate.took(starts, min(retries, starts), now)
            if not lane:
                del self._waiting[resource]
            elif self.room <= 0:  # the next free place is another lane's
                self._waiting[resource] = self._waiting.pop(resource)

    def leave_queues(self, worker: str, may_start: bool) -> None:
        """A worker that cannot use its turn must not keep the others waiting."""
        for name, gate in self.gates.watched.items():
            if gate.switch.locked and not (may_start and self._wants_turn(self._lanes[name])):
                gate.switch.look_at = 0.0
                gate.switch.row.queue.pop(worker, None)

    def admit(self, attempt: Attempt, task: Task) -> None:
        self._in_flight.add(attempt)
        if self.reruns.heads:
            self.reruns.began(task, attempt)
        gate = self._lanes[attempt.resource].gate
        is_retry = task.failures > 0
        gate.in_flight[attempt] = is_retry, self._now
        if is_retry:
            gate.budget.spend(self._now)
        if task.crashes >= SUSPECT:
            self._suspect = attempt

    def release(self, attempt: Attempt, report: inputs.Input | None = None) -> None:
        """Tells the breakers how the attempt ended, and frees its slot unless it runs on. Harmless to repeat."""
        if attempt not in self._in_flight:
            return
        gate = self._lanes[attempt.resource].gate
        if attempt not in gate.overdue:
            self._observe(gate, attempt, report)
        if attempt.is_running:
            gate.overdue.add(attempt)
        else:
            self._in_flight.remove(attempt)
            gate.release(attempt)

    def _observe(self, gate: Gate, attempt: Attempt, report: inputs.Input | None) -> None:
        outcome: Outcome | None = None
        if type(report) is inputs.Report and report.outcome.status != "unstarted" and not report.outcome.cached_by:
            outcome = report.outcome
            self.gates.overall.observe(outcome, self._now)
        gate.observe(attempt, outcome, self._now)
        if gate.switch.has_news:
            self.gates.watched[gate.name] = gate
        if self.reruns.heads:
            self.reruns.pass_on(attempt)
        if attempt is self._suspect:
            self._suspect = None
