"""An executor owns no run: it claims tasks under the run's lock, and keeps copies that it catches up."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Sequence

from callsheet.catalog.versions import Binding
from callsheet.core import inputs
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Work
from callsheet.runtime.fleet.backlog import Backlog
from callsheet.runtime.fleet.intake import Intake
from callsheet.runtime.fleet.worker import LOOK_GAP, FleetPlacement, Publish
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.run_cache import RunCache
from callsheet.store.fleet import Pointer, step_of
from callsheet.store.workers import Post, WorkerRow

HEAD_START = 0.25  # seconds for which work beyond this executor's share of a run waits for its peers
GREEDY_SECONDS = 2.0  # how long it then does without them
CHECK_SECONDS = 1.0  # the backstop for a lost hint that work in flight was cancelled
MOST_IDLE_RUNS = 32  # kept in memory in case their work comes back


class ExecutorPlacement(FleetPlacement):
    def __init__(self, runs: RunCache, queues: Sequence[str], concurrency: int, publish: Publish) -> None:
        super().__init__(runs, publish)
        runs.dispatcher.capacity = concurrency
        self.intake = Intake(self._fleet, runs.catalog, queues, publish)
        self._idle: dict[str, Run] = {}
        self._peers: list[WorkerRow] = []
        self._peers_read = -math.inf
        self._next_check = 0.0
        self._calls_for_help: list[list[Pointer]] = []  # of the batch in hand: a message for each peer

    def post(self) -> Post:
        return Post(self.intake.queues, self.intake.lacks)

    def look_again(self) -> None:
        self.runs.dispatcher.gates.look_again()
        self._next_check = min(self._next_check, self._looked + LOOK_GAP)

    def rewind(self, now: float) -> None:
        super().rewind(now)
        self._next_check, self._peers_read = 0.0, -math.inf
        self.intake.fall_behind()
        for backlog in self._backlogs.values():
            backlog.spare = deque((task, now) for task, _ in backlog.spare)
            backlog.greedy_until = backlog.offered_at = 0.0

    def next_look(self) -> float:
        return min(self._next_check, self.intake.due_at(self.runs.dispatcher.room) if self.runs.may_start else math.inf)

    def look_around(self, now: float) -> list[Request]:
        requests, runs = [], []
        if now >= self._next_check:
            requests = super().look_around(now)
            runs = self._changed_or_left_over(now)
        if self.runs.may_start:
            runs += self.intake.take(self.runs.dispatcher.room, self._clogged(now), self._is_in_hand, now)
        return requests + [Request(run, inputs.Tick(), needs_lock=True) for run in runs]

    def _changed_or_left_over(self, now: float) -> list[str]:
        busy = self.runs.owned.keys() - self._idle.keys()
        heads = self.runs.store.heads(busy) if busy else {}
        changed = [id for id in busy if id not in heads or not heads[id].is_same_commit(self.runs.owned[id].head)]
        spare = {id: since for id, backlog in self._backlogs.items() if (since := backlog.spare_since(now)) is not None}
        soonest = min((max(since + HEAD_START, now + LOOK_GAP) for since in spare.values()), default=math.inf)
        self._next_check = min(super().next_look(), now + CHECK_SECONDS if busy else math.inf, soonest)
        return changed + [id for id, since in spare.items() if now >= since + HEAD_START]

    def _clogged(self, now: float) -> list[str]:
        if len(self._contended) < self.runs.dispatcher.capacity:
            return []
        waiting = Counter(pointer.need for id in self._contended for pointer in self._pointers(self._backlogs[id], now))
        return [need for need, runs in waiting.items() if runs >= self.runs.dispatcher.capacity]

    def _is_in_hand(self, pointer: Pointer) -> bool:
        """Then the message is this executor's own call for help."""
        return pointer.run in self._backlogs and bool(self._backlogs[pointer.run].spare)

    def _pointers(self, backlog: Backlog, now: float) -> list[Pointer]:
        return [Pointer.to(backlog.run.head, *kind) for kind in backlog.kinds(now) if kind]

    def needs_lock(self, requests: Sequence[Request]) -> bool:
        return True

    def _keeps_backlog(self, run: Run) -> bool:
        return True

    def _place_local(self, batch: Batch, backlog: Backlog, task: Task) -> None:
        backlog.add(None, task)

    def _place_queued(self, batch: Batch, backlog: Backlog, task: Task, node: Work) -> None:
        head = backlog.run.head
        if node.queue not in self.intake.queues or head.flow not in self.runs.catalog.names:
            return
        if type(self.runs.catalog.bind(head, node)) is Binding:
            backlog.spare.append((task, batch.now))
            return
        pointer = Pointer.to(head, node.queue, step_of(node))
        if pointer.need not in self.intake.lacks:
            self.intake.lacks += (pointer.need,)
            self._to_publish.append(pointer)

    def enqueue(self, batch: Batch, run: Run) -> None:
        """Takes this executor's share of the run's work, and the rest too once its peers have let it wait."""
        super().enqueue(batch, run)
        backlog, now = self._backlogs[run.id], batch.now
        if (since := backlog.spare_since(now)) is None:
            return
        if now >= since + HEAD_START:
            backlog.greedy_until = now + GREEDY_SECONDS
        work = len(run.live) + len(run.ready)
        peers = self._peers_for(backlog, now) if work > 1 and now >= backlog.greedy_until else 0
        wanted = len(backlog.spare)
        if peers:
            mine = self.runs.dispatcher.queued(run) + len(self._claims(run))
            wanted = math.ceil(work / (peers + 1)) - mine
        while wanted > 0 and backlog.spare_since(now) is not None:
            self._place(batch, run, backlog.spare.popleft()[0])
            wanted -= 1
        if backlog.spare_since(now) is not None:
            self._next_check = min(self._next_check, now + HEAD_START)
            if now >= backlog.offered_at + HEAD_START:
                backlog.offered_at = now
                for _ in range(peers):
                    self._calls_for_help.append(self._pointers(backlog, now))

    def _peers_for(self, backlog: Backlog, now: float) -> int:
        if now >= self._peers_read + HEAD_START:
            self._peers, self._peers_read = [row for row in self._executors() if row.id != self.runs.worker], now
        pointers = self._pointers(backlog, now)
        return sum(any(pointer.is_for(peer) for pointer in pointers) for peer in self._peers)

    def _claims(self, run: Run) -> list[Task]:
        """Its tasks whose current attempts were launched here."""
        tasks = ((run.live.get(a.command.task), id) for id, a in self.runs.attempts.get(run.id, {}).items())
        return [task for task, id in tasks if task is not None and id == (run.head.span_id, task.probe or task.ticket)]

    def seal(self, batch: Batch, run: Run, locked: bool) -> bool:
        """Leaves the owner as it is, and wakes a worker for whatever only a worker does."""
        head = run.head
        if not run.events and run.id not in batch.receipts:
            return False
        timer = run.next_timer()
        wake_at = timer[0] if timer else None
        if head.wake_at is not None and head.wake_at <= batch.now:
            wake_at = head.wake_at  # a worker has yet to look
        elif None in self._backlogs[run.id].kinds(batch.now) or (head.owner and (run.cancelled_work or not run.live)):
            wake_at = batch.at_once(run)
        batch.tell_others |= wake_at is not None and wake_at != head.wake_at
        batch.stamp(run, run.state, head.owner, wake_at)
        return True

    def begin(self) -> None:
        super().begin()
        self._calls_for_help = []

    def store_beside(self, batch: Batch) -> None:
        super().store_beside(batch)
        starting = {attempt.command.run for attempt in batch.started}
        held = [id for id, run in batch.runs.items() if id in starting or self._claims(run)]
        ended = (batch.runs.keys() & self.runs.attempts.keys()).difference(held)
        self._fleet.note_claims(self.runs.worker or "", held, ended)

    def landed(self, batch: Batch) -> None:
        super().landed(batch)
        for pointers in self._calls_for_help:
            self._publish(pointers, 0)
        if batch.started:
            self._next_check = min(self._next_check, batch.now + CHECK_SECONDS)
        for id, run in batch.runs.items():
            self._idle.pop(id, None)
            if id in self.runs.owned and id not in self.runs.attempts and not self.runs.dispatcher.has_queued(run):
                self._idle[id] = run
        while len(self._idle) > MOST_IDLE_RUNS:
            self.runs.evict(next(iter(self._idle.values())))

    def _forget(self, run: str) -> None:
        super()._forget(run)
        self._idle.pop(run, None)
