"""Taking turns with other workers at a configured concurrency or rate limit."""

from __future__ import annotations

import math
import sys

from callsheet.config import Limits
from callsheet.runtime.limits import pacing
from callsheet.store.limits import GateRow, GateStore

POLL_SECONDS = 0.5  # the backstop for a lost hint
PLACE_SECONDS = 2.0  # how long a worker that has stopped asking keeps its place


class Turn:
    """One worker's look at a locked row. Waiting workers form a queue, and each start sends one to the back."""

    def __init__(self, store: GateStore, row: GateRow, limits: Limits, worker: str, in_flight: int, now: float) -> None:
        self._row = row
        self._rate = limits.rate
        self._worker = worker
        self._now = now
        self.free_slots = sys.maxsize
        if limits.concurrency is not None:
            # This worker's own marks may be about to be cleared by the batch in hand.
            self.free_slots = limits.concurrency - in_flight - store.slots_used(row.name, but=worker)
        others = [other for other, lapses in row.queue.items() if lapses > now and other != worker]
        waiting = {worker, *(store.present(others) if others else ())}
        row.queue = {other: lapses for other, lapses in row.queue.items() if other in waiting}
        self._keep_place()

    def room(self) -> int:
        """One start is left for each worker ahead."""
        row, free = self._row, self.free_slots
        if self._rate is not None:
            free = min(free, pacing.starts_due(row.next_start, self._rate, self._now))
        return max(1, free // len(row.queue)) if free > self._place() else 0

    def take(self, starts: int, *, paced: int) -> None:
        """Each start takes a slot, and `paced` of them take a turn of the rate."""
        row = self._row
        self.free_slots -= starts
        if self._rate is not None and paced:
            row.next_start = pacing.after_starts(row.next_start, self._rate, paced, self._now)
        del row.queue[self._worker]
        self._keep_place()

    def next_look(self) -> float:
        if self.room():
            return self._now
        due = math.inf
        if self._rate is not None and self.free_slots > 0:
            due = max(self._row.next_start, self._now) + self._place() * pacing.spacing(self._rate)
        # Other workers' places lapse unseen, but nothing can start before the rate allows.
        return min(due, max(self._now + POLL_SECONDS, self._row.next_start))

    def _keep_place(self) -> None:
        queue, now = self._row.queue, self._now
        until = max(now, self._row.next_start) + PLACE_SECONDS
        if queue.get(self._worker, -math.inf) < until - PLACE_SECONDS / 2:  # or every look would be a write
            queue[self._worker] = until

    def _place(self) -> int:
        return list(self._row.queue).index(self._worker)
