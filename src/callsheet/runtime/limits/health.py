"""Whether recent calls have failed often enough to open a breaker."""

from __future__ import annotations

import math
from collections import deque
from operator import itemgetter

from callsheet.config import Breaker, GlobalBreaker

TRIPPING = frozenset({"transient", "unknown"})  # any other failure shows that the resource answers
# Only the latest calls count, or a busy resource's earlier successes would hide an outage for most of the window.
CALLS_PER_MIN_CALL = 5


class RecentCalls:
    def __init__(self, settings: Breaker | GlobalBreaker) -> None:
        self._settings = settings
        self.calls: deque[tuple[float, bool]] = deque(maxlen=CALLS_PER_MIN_CALL * settings.min_calls)  # when; failed

    def alarm(self, now: float) -> str | None:
        """Why the breaker should open, if it should."""
        calls, settings = self.calls, self._settings
        while calls and calls[0][0] < now - settings.window:
            calls.popleft()
        failures = sum(map(itemgetter(1), calls))
        if len(calls) < settings.min_calls or failures / len(calls) < settings.failure_rate:
            return None
        return f"{failures} of the last {len(calls)} calls failed"


class ResourceHealth(RecentCalls):
    """Tells a resource that is down from items that are bad or flaky."""

    _retry_worked_at = -math.inf

    def add_retry(self, failed: bool, now: float) -> None:
        """A task's failure counts once, so that a few bad items cannot pass for an outage."""
        self._retry_worked_at = -math.inf if failed else now
        if not failed:
            self.calls.append((now, False))

    def alarm(self, now: float) -> str | None:
        # While retries get through, the resource is up. In an outage the next one fails.
        return None if now - self._retry_worked_at < self._settings.window else super().alarm(now)
