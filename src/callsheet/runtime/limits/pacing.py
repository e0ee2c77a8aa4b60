"""Spacing starts evenly: under a rate limit, and on the way back up after a breaker closes."""

from __future__ import annotations

import statistics
from collections import deque

# Commits take time, so starts that fell due this recently may share one. The spacing is stretched to match,
# which keeps every second within the rate.
SLACK = 0.02
IDLE = 0.25  # a start that has been due this long was not kept waiting by a commit

LOWEST_NORMAL_RATE = 20.0
CATCH_UP = 1.6  # times the normal rate, which leaves room to clear the backlog without doubling the load
RISE_SECONDS = 1.0
CATCH_UP_PER_OUTAGE = 4.0
LONGEST_CATCH_UP = 60.0
DOUBLINGS = 8


def spacing(rate: float) -> float:
    return (1 + SLACK) / rate


def starts_due(next_start: float, rate: float, now: float) -> int:
    return 0 if now < next_start else 1 + int(_credit(next_start, now) / spacing(rate))


def after_starts(next_start: float, rate: float, starts: int, now: float) -> float:
    return now - _credit(next_start, now) + starts * spacing(rate)


def _credit(next_start: float, now: float) -> float:
    overdue = now - next_start
    return min(overdue, SLACK) if overdue < IDLE else 0.0


class Traffic:
    """First attempts in each of the last few seconds that had any."""

    def __init__(self) -> None:
        self._counts: deque[int] = deque(maxlen=9)
        self._second_ends = float("-inf")

    def add(self, starts: int, now: float) -> None:
        if now < self._second_ends:
            self._counts[-1] += starts
        else:
            self._counts.append(starts)
            self._second_ends = now + 1

    def normal_rate(self) -> float:
        return statistics.median_high(self._counts or [0])


class Ramp:
    """Rises to a little above the normal rate, stays there while a backlog would last, then doubles each second."""

    def __init__(self, normal_rate: float, outage: float, began: float, now: float) -> None:
        self._top = CATCH_UP * max(normal_rate, LOWEST_NORMAL_RATE)
        self._began = began
        self._doubles_from = began + RISE_SECONDS + min(CATCH_UP_PER_OUTAGE * outage, LONGEST_CATCH_UP)
        self.next_start = now

    def is_over(self, now: float) -> bool:
        """A second in which nothing wanted to start shows that the backlog is gone."""
        return now > self.next_start + 1 or now > self._doubles_from + DOUBLINGS

    def room(self, now: float) -> int:
        return starts_due(self.next_start, self._rate(now), now)

    def take(self, starts: int, now: float) -> None:
        self.next_start = after_starts(self.next_start, self._rate(now), starts, now)

    def _rate(self, now: float) -> float:
        risen = min(max(now - self._began, 0.0) / RISE_SECONDS, 1.0)
        return float(self._top * (0.25 + 0.75 * risen) * 2 ** max(now - self._doubles_from, 0.0))
