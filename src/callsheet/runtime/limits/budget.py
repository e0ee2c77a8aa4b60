"""How many retries a resource can afford."""

from __future__ import annotations

import math

FLOOR_RATE = 10.0  # retries a second that need no first attempts to pay for them
FLOOR = 20.0  # how many of those can be saved up
MOST_SAVED = 100.0


class RetryBudget:
    """First attempts earn a share of a retry each. A retry that succeeds was no waste, and is given back."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._balance = FLOOR
        self._counted_at = 0.0

    @property
    def opens_at(self) -> float:
        return -math.inf if self._balance >= 1 else self._counted_at + (1 - self._balance) / FLOOR_RATE

    def spend(self, now: float) -> None:
        if self._balance < FLOOR:
            self._balance = min(FLOOR, self._balance + max(now - self._counted_at, 0.0) * FLOOR_RATE)
        self._balance -= 1
        self._counted_at = now

    def rewind(self, now: float) -> None:
        self._counted_at = min(self._counted_at, now)

    def earn(self, first_attempts: int) -> None:
        self._balance = min(MOST_SAVED, self._balance + first_attempts * self._share)

    def refund(self) -> None:
        self._balance = min(MOST_SAVED, self._balance + 1)
