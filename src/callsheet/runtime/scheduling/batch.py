"""The runs that one commit touches, and what follows once it has landed."""

from __future__ import annotations

from collections.abc import Collection

from msgspec import Struct, field

from callsheet.core import attempts, misdated
from callsheet.core.run import Changes, Run
from callsheet.core.validation import Validation
from callsheet.executors.runner import Attempt
from callsheet.flow.rules import Rules
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.memory_races import MemoryRaces
from callsheet.states import RUNNING

PRIORITY_STEP = 1e7  # seconds by which each level of priority moves a run up the queue of due runs


class Batch(Struct):
    now: float
    worker: str | None
    requests: list[Request] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    mine: set[str] = field(default_factory=set)  # owned, or being claimed
    receipts: dict[str, set[str]] = field(default_factory=dict)
    started: list[Attempt] = field(default_factory=list)
    interrupted: list[Attempt] = field(default_factory=list)
    validations: list[tuple[Validation, Rules]] = field(default_factory=list)
    written: list[Run] = field(default_factory=list)
    changes: list[Changes] = field(default_factory=list)
    interrupting: list[Run] = field(default_factory=list)  # may have attempts in flight that are no longer wanted
    gone: dict[str, bool] | None = None  # of each registered worker, once read
    just_read: Collection[str] = ()  # without a lock
    caught_up: set[str] = field(default_factory=set)  # with what another process wrote
    deleted: set[str] = field(default_factory=set)  # ids that were asked for, and that deleted runs still hold
    vanished: list[str] = field(default_factory=list)  # were in memory, and have been deleted
    races: MemoryRaces | None = None
    tell_others: bool = False
    gates_changed: bool = False  # in a way that other workers should hear of

    def seal(self, run: Run, *, locked: bool, has_queued: bool) -> bool:
        """Brings the run's row up to date. False if there is nothing to write."""
        head, now = run.head, self.now
        state, owner = run.state, head.owner
        changed = bool(run.events) or run.id in self.receipts
        timer = run.next_timer()
        wake_at = timer[0] if timer else None
        if run.id in self.mine:
            busy = state == RUNNING and (run.live or has_queued or run.passed_over or run.validating)
            owner = self.worker if busy else None
        elif not changed and head.parked is None:
            return False
        elif owner is not None or run.live or any(attempts.is_startable(run, task, now) for task in run.offered):
            wake_at = self.at_once(run)  # for its owner or the next worker to look at
        # Even a refusal needs the fence, if it was decided on a copy that may be stale.
        is_current = locked or run.id in self.just_read
        if is_current and not changed and (owner, wake_at, None) == (head.owner, head.wake_at, head.parked):
            return False
        self.stamp(run, state, owner, wake_at)
        return True

    def stamp(self, run: Run, state: str, owner: str | None, wake_at: float | None) -> None:
        head = run.head
        run.relisted = (state, owner, wake_at) != (head.state, head.owner, head.wake_at) or not head.version
        head.state, head.owner, head.wake_at, head.parked = state, owner, wake_at, None
        if head.updated <= self.now or not misdated.is_unmended(run, self.now):
            head.updated = self.now
        head.output = run.root.output
        head.version += 1

    def at_once(self, run: Run) -> float:
        """A time to wake that is already past, and further so the higher the run's priority."""
        return self.now - max(run.head.priority, 0) * PRIORITY_STEP
