"""How much work one resource may be given now."""

from __future__ import annotations

import math
from itertools import islice

from callsheet.config import Limits
from callsheet.core.commands import Outcome
from callsheet.executors.function import FunctionExecutor
from callsheet.executors.runner import Attempt
from callsheet.runtime.limits.breaker import ResourceSwitch
from callsheet.runtime.limits.budget import RetryBudget
from callsheet.runtime.limits.sharing import POLL_SECONDS, Turn
from callsheet.store.limits import OPEN, STOPPED, GateStore

DEFAULT_CONCURRENCY = 1000
DEFAULT_THREADS = 200
DEFAULT_UNSAFE_THREADS = 32  # a crash leaves each of them for a person to settle
# Per commit. Threads take turns at the interpreter, so starting more at once only leaves more in flight at a crash.
MOST_STARTS = 1024
MOST_THREAD_STARTS = 64
_NONE_OVERDUE = (None, 0)


class Gate:
    """With no configured limit and a closed breaker it decides from memory. Otherwise it needs its row locked."""

    def __init__(self, name: str, limits: Limits, store: GateStore, *, in_threads: bool, unsafe: bool) -> None:
        self.name = name
        self.limits = limits
        self.is_shared = limits.concurrency is not None or limits.rate is not None
        self.switch = ResourceSwitch(name, limits.breaker)
        self.budget = RetryBudget(limits.retry_budget)
        self.in_flight: dict[Attempt, tuple[bool, float]] = {}  # whether each is a retry, and when it began
        self.overdue: set[Attempt] = set()  # those in flight that have been given up on
        self.stored_overdue: tuple[str | None, int] | None = _NONE_OVERDUE  # None if a commit may not have landed
        self.made_way = False  # a worker that waits here could now start something
        self._store = store
        self.most_starts = MOST_THREAD_STARTS if in_threads else MOST_STARTS
        threads = DEFAULT_UNSAFE_THREADS if unsafe else DEFAULT_THREADS
        self._concurrency = limits.concurrency or (threads if in_threads else DEFAULT_CONCURRENCY)
        self._turn: Turn | None = None

    @property
    def needs_row(self) -> bool:
        return self.is_shared or not self.switch.is_closed

    def opens_here_at(self, *, only_retries: bool) -> float:
        """When this worker's own reasons to wait end."""
        switch = self.switch
        if switch.row.state == STOPPED:
            return -math.inf  # not to start work, but to set it aside
        if len(self.in_flight) >= self._concurrency:
            return math.inf
        if not switch.is_closed:
            return switch.hold_until
        paced = switch.ramp.next_start if switch.ramp else -math.inf
        return max(switch.hold_until, paced, self.budget.opens_at if only_retries else -math.inf)

    def room(self, worker: str, now: float) -> int:
        """Call `took` afterwards."""
        switch, self._turn = self.switch, None
        room = self._concurrency - len(self.in_flight)
        if room <= 0 or now < switch.hold_until:
            return 0
        if switch.ramp is not None:
            if switch.ramp.is_over(now):
                switch.ramp = None
            elif switch.is_closed:
                room = min(room, switch.ramp.room(now))
        if not self.needs_row:
            return room
        if not switch.locked or switch.row.state == STOPPED:
            return 0
        if switch.row.state == OPEN:
            if not self._may_probe(now):
                switch.look_at = switch.row.probe_at if now < switch.row.probe_at else now + POLL_SECONDS
                return 0
            room = 1
        if not self.is_shared:
            return room
        self._turn = Turn(self._store, switch.row, self.limits, worker, len(self.in_flight), now)
        return min(room, self._turn.room())

    def took(self, starts: int, retries: int, now: float) -> None:
        switch, turn = self.switch, self._turn
        if starts:
            self.budget.earn(starts - retries)
            if switch.row.state == OPEN:
                switch.send_probe(next(reversed(self.in_flight)).command, now)
            elif switch.ramp is not None:
                switch.ramp.take(starts, now)
            elif starts > retries:
                switch.traffic.add(starts - retries, now)
        if turn is not None:
            if starts:
                turn.take(starts, paced=self._paced(starts) if self.limits.rate is not None else 0)
                self.made_way = self.limits.concurrency is not None and turn.free_slots > 0
            switch.look_at = turn.next_look()

    def _paced(self, starts: int) -> int:
        """How many of the latest starts take a turn of the rate.

        One that may end unstarted, to have what its step's types made up stored, is told to do so and takes none.
        A turn could not be given back, since later ones are spaced from it.
        """
        for attempt in islice(reversed(self.in_flight), starts):
            command, executor = attempt.command, attempt.executor
            is_first = command.settled is None and not command.check_only
            if is_first and isinstance(executor, FunctionExecutor) and executor.step.may_differ:
                command.settles_only = True
                starts -= 1
        return starts

    def observe(self, attempt: Attempt, outcome: Outcome | None, now: float) -> None:
        """Once for each attempt, when it ends or is given up on."""
        retry, began = self.in_flight[attempt]
        if retry and (outcome is None or outcome.status == "succeeded"):
            self.budget.refund()
        if outcome is not None:
            self.switch.observe(attempt.command, outcome, retry, began, now)

    def release(self, attempt: Attempt) -> None:
        del self.in_flight[attempt]
        self.overdue.discard(attempt)
        if self.limits.concurrency is not None:
            self.made_way, self.switch.look_at = True, 0.0

    def overdue_at(self, worker: str | None) -> tuple[str | None, int]:
        """What the other workers should know of this one's overdue attempts."""
        return (worker, len(self.overdue)) if self.overdue and self.limits.concurrency else _NONE_OVERDUE

    def _may_probe(self, now: float) -> bool:
        row = self.switch.row
        if now < row.probe_at:
            return False
        if row.probe is None:
            return True
        run, task, _, deadline = row.probe
        return now > deadline + POLL_SECONDS or not self._store.holds_slot(self.name, run, task)
