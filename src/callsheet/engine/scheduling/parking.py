"""Setting aside a run that cannot be decided, so that the rest of its batch commits. Any input tries it again."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from callsheet.errors import Refused, StoreError
from callsheet.store.dialect import Conflict
from callsheet.store.runs import RunStore

log = logging.getLogger("callsheet")


class Poisoned(Exception):
    """Raised from the fault itself."""

    def __init__(self, run: str) -> None:
        self.run = run

    @classmethod
    @contextmanager
    def on_fault(cls, run: str) -> Iterator[None]:
        try:
            yield
        except (StoreError, Conflict):
            raise
        except Exception as error:
            raise cls(run) from error


def park(store: RunStore, poisoned: Poisoned, redact: Callable[[str], str], now: float) -> Refused:
    """Gives the answer for the run's requests."""
    reason = redact(ascii(poisoned.__cause__))[:1000]
    log.error("Run %s is parked", poisoned.run, exc_info=poisoned.__cause__)
    store.park(poisoned.run, reason, now)
    return Refused(f"Run {poisoned.run} is parked, because deciding it raised {reason}")
