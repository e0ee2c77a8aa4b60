"""The only loop: take what is waiting, commit it as one batch, and only then start work and answer.

It has its own thread, so the event loop never waits for the database, and a step that blocks the loop stops no timer.
"""

from __future__ import annotations

import asyncio
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from callsheet.core import inputs
from callsheet.core.commands import Outcome
from callsheet.core.misdated import TOLERANCE
from callsheet.core.validation import Validation
from callsheet.errors import StoreError
from callsheet.executors.runner import Attempt, Runner
from callsheet.executors.threads import ThreadPool, Threads, take_within
from callsheet.executors.validating import verdict_on
from callsheet.flow.rules import Rules
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.committer import Committer
from callsheet.runtime.scheduling.deadlines import Deadlines
from callsheet.runtime.scheduling.pipeline import MOST_REQUESTS, Pipeline
from callsheet.runtime.scheduling.presence import Presence
from callsheet.runtime.scheduling.upkeep import Upkeep
from callsheet.runtime.scheduling.watchers import Answer, Watch, Watchers
from callsheet.store.dialect import Conflict, Unavailable
from callsheet.store.writer import Writer

log = logging.getLogger("callsheet")

MOST_CLAIMS = 256  # per sweep
MOST_VALIDATIONS = 64  # at once, for each flow that is called
SWEEP_SECONDS = 5.0  # the backstop for a lost hint
BACKLOG_SWEEP_SECONDS = 0.1
RECORDING_SECONDS = 2.0  # after the grace period, for storing what became of the steps in flight
PATIENCE = 20.0  # how long a caller waits for a database that is unavailable


class Scheduler:
    def __init__(
        self, committer: Committer, loop: asyncio.AbstractEventLoop, threads: Threads, clock: Callable[[], float]
    ) -> None:
        self.committer = committer
        self.placement = committer.placement
        runs = self.runs = committer.runs
        self.runner = Runner(loop, threads, self._report, runs.catalog.config.redact)
        self.presence: Presence | None = None
        self.stopped: asyncio.Future[Exception | None] = loop.create_future()  # with the fault that stopped it, if any
        self.on_hint: Callable[[], None] = lambda: None  # for others who look for work; called from any thread
        self._loop = loop
        self._clock = clock
        self._inbox: SimpleQueue[Request | Watch | Callable[[], None]] = SimpleQueue()
        self._pending: list[Request] = []
        self._answers: list[Answer] = []
        self._watchers = Watchers(runs.store, runs.owned if runs.owns_runs else {})
        self._writer = Writer(runs.store, self.wake)
        self._pipeline = Pipeline(committer, self._writer, self._act_on, self._launch)
        self._unlaunched: list[Batch] = []
        self._next_sweep = 0.0
        self._upkeep = Upkeep(self.placement)
        self._deadlines = Deadlines(self.runner)
        self._validators: dict[str, ThreadPool] = defaultdict(lambda: ThreadPool(MOST_VALIDATIONS))
        self._now = -math.inf  # at the last turn
        self._drain_until: float | None = None  # on the monotonic clock
        self._looked_at_drain = 0.0
        self._is_held = False
        self._leave_by: float | None = None
        self._is_abandoned = False
        self._outage = 0.0  # the current pause between tries

    # Called from other threads

    def start(self, presence: Presence | None, *, is_held: bool = False) -> None:
        self.presence, self._is_held = presence, is_held
        threading.Thread(target=self._serve, name="callsheet-scheduler", daemon=True).start()

    def release(self) -> None:
        """Lets steps start, if it was started held."""
        self._is_held = False
        self.look_for_work()

    def submit(self, message: Request | Watch) -> None:
        if self.stopped.done():
            raise self.stopped.result() or _closed()
        self._inbox.put(message)

    def look_for_work(self, *, new_steps: bool = False) -> None:
        def look() -> None:
            self._next_sweep = 0.0
            if new_steps:
                self._upkeep.take_on_steps()
            self.placement.look_again()

        self._inbox.put(look)
        self.on_hint()

    def wake(self) -> None:
        self._inbox.put(lambda: None)

    def drain(self, until: float) -> None:
        """Starts no more steps, and cuts short those that last beyond `until`. Requests are still answered."""

        def begin() -> None:
            if self.presence is not None:
                self.presence.taking = False
            self.runner.is_draining = True
            self._drain_until = min(self._drain_until or math.inf, until)

        self._inbox.put(begin)

    def stop(self, until: float) -> None:
        """Drains, and then ends."""

        def leave() -> None:
            self._leave_by = min(self._leave_by or math.inf, max(until, time.monotonic()) + RECORDING_SECONDS)

        self.drain(until)
        self._inbox.put(leave)

    def abandon(self) -> None:
        """On the loop, when the thread is stuck in the database. If it comes back it launches nothing, and ends."""
        self._is_abandoned = True
        answers = self._answers + [(r.reply, _closed()) for r in self._pipeline.requests() + self._pending if r.reply]
        self._watchers.abandon(_closed(), answers)
        self._finish(None, answers)

    def unsettled_runs(self) -> list[str] | None:
        """Once it has stopped, the runs that have an attempt with no stored outcome. None if there is no telling."""
        return None if self._is_abandoned else list(self.runs.attempts)

    def _report(self, attempt: Attempt, outcome: Outcome) -> None:
        command = attempt.command
        self._inbox.put(Request(command.run, inputs.Report(command.task, command.ticket, outcome), attempt=attempt))

    def _validate(self, validation: Validation, rules: Rules) -> None:
        self._inbox.put(Request(validation.run, verdict_on(validation, rules)))

    # The scheduler's own thread

    def _serve(self) -> None:
        fault: Exception | None = None
        try:
            self._turn(0.0)
            while not (self._is_abandoned or self._has_drained()):
                self._turn(self._idle_time())
        except Exception as error:
            if not self._is_abandoned:
                log.critical("The scheduler stopped", exc_info=True)
            fault = error
        self._writer.close()
        self._deadlines.close()
        unanswered = self._pipeline.requests() + self._pending
        self._answers += [(request.reply, fault or _closed()) for request in unanswered if request.reply]
        self._watchers.abandon(fault or _closed(), self._answers)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._finish, fault, self._answers)

    def _turn(self, wait: float) -> None:
        self._receive(wait)
        runs, placement, presence, began = self.runs, self.placement, self.presence, time.monotonic()
        if presence is not None:
            runs.worker = presence.id
            runs.may_start = not self._is_held and self._drain_until is None and presence.holds_lease()
        try:
            now = self._clock()
            if now < self._now - TOLERANCE:
                placement.rewind(now)
                self._upkeep.rewind()
                self._next_sweep = 0.0
            self._now = now
            if now >= self._next_sweep:
                self._sweep(now)
            if now >= placement.next_look():
                self._pending += placement.look_around(now)
            self._pipeline.advance(self._pending, now)
            self._watchers.poll(self._answers, self._pipeline.being_written)
            self._outage = 0.0
        except (StoreError, Conflict) as error:
            self._endure(error, began)
        self._answer()

    def _answer(self) -> None:
        if self._answers:
            answers, self._answers = self._answers, []
            self._loop.call_soon_threadsafe(_deliver, answers)

    def _idle_time(self) -> float:
        if self._outage:
            time.sleep(self._outage)
            return 0.0
        if not self._inbox.empty() or self.committer.has_work():
            return 0.0
        soonest = min(self._watchers.next_poll, self._leave_by or math.inf)
        if self._drain_until is not None and self._drain_until > self._looked_at_drain:
            soonest = min(soonest, self._drain_until)
        due = min(self._next_sweep, self.committer.next_dispatch, self.placement.next_look())
        return min(soonest - time.monotonic(), due - self._clock(), SWEEP_SECONDS)

    def _receive(self, wait: float) -> None:
        """Never waits to fill a batch: load makes the batches."""
        inbox, pending = self._inbox, self._pending
        try:
            while wait > 0 or not inbox.empty():
                message, wait = take_within(inbox, wait) if wait > 0 else inbox.get(), 0.0
                if isinstance(message, Request):
                    pending += message.together or (message,)
                    if len(pending) >= MOST_REQUESTS and not self._outage:
                        return
                elif isinstance(message, Watch):
                    self._watchers.add(message)
                else:
                    message()
        except Empty:
            return

    def _sweep(self, now: float) -> None:
        """Finds due timers, new runs, and owned runs that another process has changed."""
        runs = self.runs
        next_sweep = now + SWEEP_SECONDS
        if runs.owns_runs and runs.worker is not None and (runs.may_start or runs.owned):
            if now >= self._upkeep.due:
                self._pending += self._upkeep.make_round(runs.worker, now)
            next_sweep = min(next_sweep, self._upkeep.due)
            flows = runs.flows_with_room() if runs.may_start else []
            for run, wake_at in runs.claims.due(runs.worker, flows, runs.only, now, next_sweep, MOST_CLAIMS):
                next_sweep = max(wake_at, now)
                if wake_at > now:
                    break
                self._pending.append(Request(run, inputs.Tick(), needs_lock=True))
            if len(flows) < len(runs.catalog.names):
                next_sweep = min(next_sweep, now + BACKLOG_SWEEP_SECONDS)
        self._next_sweep = next_sweep

    def _act_on(self, batch: Batch) -> None:
        for attempt in batch.interrupted:
            self.runner.withdraw(attempt)
        for validation, rules in batch.validations:
            self._validators[validation.node.name].submit(self._validate, validation, rules)
        self._answers += [(request.reply, request.refusal) for request in batch.requests if request.reply]
        self._unlaunched.append(batch)
        others_have_work = batch.gates_changed or batch.tell_others
        for run in batch.written:
            self._watchers.on_commit(run, self._answers)
            head = run.head
            if head.wake_at is None:
                continue
            if run.id in batch.mine:
                self._next_sweep = min(self._next_sweep, head.wake_at)
            else:
                others_have_work = True
                self._next_sweep = min(self._next_sweep, batch.now + BACKLOG_SWEEP_SECONDS)
        if others_have_work:
            self.runs.store.db.hint(but=self.runs.worker)

    def _launch(self) -> None:
        self._answer()  # first, so that a caller who streams straight after `start` misses no token
        while self._unlaunched:
            batch, presence = self._unlaunched.pop(0), self.presence
            if presence and presence.holds_lease() and presence.id == batch.worker and not self._is_abandoned:
                if batch.started:
                    self._deadlines.launch(batch.started)
            else:  # frozen since the commit, so the runs may have another owner by now
                for attempt in batch.started:
                    self._report(attempt, Outcome("unstarted"))

    def _endure(self, error: Exception, began: float) -> None:
        """Outcomes are held until they are stored. Callers are told once waiting looks hopeless."""
        text = self.runs.catalog.config.redact(str(error))
        if not self._outage:
            log.warning("%s Trying again.", text)
        self._pipeline.take_back(self._pending)  # the fault may have come from a read beside it
        self._outage = min(2 * self._outage + 0.01, 1.0)
        now, patience = time.monotonic(), PATIENCE if isinstance(error, Unavailable | Conflict) else 0.0
        kept = []
        for request in self._pending:
            request.needs_lock = True  # the commit may have landed
            request.failing_since = request.failing_since or began
            if request.reply is not None and now - request.failing_since >= patience:
                self._answers.append((request.reply, StoreError(text)))
            elif type(request.input) is not inputs.Tick:
                kept.append(request)
        self._pending, self._next_sweep = kept, 0.0
        self._upkeep.doubt()
        self.placement.look_again()

    def _has_drained(self) -> bool:
        if self._drain_until is None:
            return False
        now = self._looked_at_drain = time.monotonic()
        awaited = bool(self.runs.attempts)
        if now >= self._drain_until:
            attempts = [attempt for of_run in self.runs.attempts.values() for attempt in of_run.values()]
            awaited = sum(map(self.runner.cut_short, attempts)) > 0
        if self._leave_by is None:
            return False
        # A database that stays away cannot keep the process from leaving: its runs are recovered as after a crash.
        is_idle = self._pipeline.is_empty and self._inbox.empty() and not (self._pending or awaited)
        return is_idle or now >= self._leave_by

    def _finish(self, fault: Exception | None, answers: list[Answer]) -> None:
        """On the loop, so that no `submit` can slip in between the last look at the inbox and `stopped`."""
        with suppress(Empty):
            while True:
                message = self._inbox.get_nowait()
                if isinstance(message, Request | Watch) and message.reply:
                    answers.append((message.reply, fault or _closed()))
        _deliver(answers)
        if not self.stopped.done():
            self.stopped.set_result(fault)


def _deliver(answers: list[Answer]) -> None:
    for future, answer in answers:
        if future.done():
            continue
        if isinstance(answer, Exception):
            future.set_exception(answer)
        else:
            future.set_result(answer)


def _closed() -> RuntimeError:
    return RuntimeError("The engine has been closed.")
