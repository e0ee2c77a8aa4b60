"""How much work each resource may be given now."""

from __future__ import annotations

from callsheet.config import Limits

DEFAULT_CONCURRENCY = 1000
DEFAULT_THREADS = 200


class Gate:
    def __init__(self, limits: Limits, *, in_threads: bool) -> None:
        self._concurrency = limits.concurrency or (DEFAULT_THREADS if in_threads else DEFAULT_CONCURRENCY)
        self.in_flight = 0

    def room(self) -> int:
        return self._concurrency - self.in_flight
