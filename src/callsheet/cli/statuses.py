"""Exit statuses."""

from __future__ import annotations

from collections.abc import Collection

DONE = 0
RUN_FAILED = 1
REFUSED = 2
RUN_BLOCKED = 3
INTERRUPTED = 130


def status_of(states: Collection[str]) -> int:
    """For runs that have ended or blocked. A failure outranks a wait."""
    if "FAILED" in states or "CANCELLED" in states:
        return RUN_FAILED
    return RUN_BLOCKED if "BLOCKED" in states else DONE
