"""Setting aside a run that cannot be decided or stored, so that the rest of its batch commits.

Any input tries it again.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from callsheet.errors import Refused, StoreError
from callsheet.store.dialect import Conflict, Dialect, Unstorable
from callsheet.store.runs import RunStore

log = logging.getLogger("callsheet")

# A broken constraint is how the fences work, so only one that a run breaks again and again is its own fault.
MOST_CONFLICTS = 3


class Poisoned(Exception):
    def __init__(self, faults: dict[str, Exception]) -> None:
        self.faults = faults  # by run

    @classmethod
    @contextmanager
    def on_fault(cls, run: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if may_pass(error):
                raise
            raise cls({run: error}) from error


def may_pass(error: Exception) -> bool:
    """Whether the fault is the database's or another writer's, and no run's."""
    return isinstance(error, StoreError | Conflict) and not isinstance(error, Unstorable)


@contextmanager
def storing() -> Iterator[None]:
    """Rows that cannot even be encoded are as good as refused."""
    try:
        yield
    except (StoreError, Conflict):
        raise
    except Exception as error:
        raise Unstorable(f"The data cannot be stored: {error!a:.500}") from error


class Sifting:
    """Finds the runs for which a batch is refused, by writing each one apart."""

    def __init__(self, db: Dialect) -> None:
        self._db = db
        self._conflicts: Counter[str] = Counter()

    def write(self, runs: list[str], write_one: Callable[[str], None]) -> None:
        """Within a transaction, which is lost if any run is refused."""
        faults: dict[str, Exception] = {}
        for run in runs:
            self._db.query("savepoint run")
            try:
                with storing():
                    write_one(run)
            except (Unstorable, Conflict) as error:
                faults[run] = error
                self._conflicts[run] += 1 if isinstance(error, Conflict) else MOST_CONFLICTS
                self._db.undo_to("run")
            self._db.query("release run")
        if lasting := {run: error for run, error in faults.items() if self._conflicts[run] >= MOST_CONFLICTS}:
            raise Poisoned(lasting)
        if faults:
            raise Conflict(f"Run {min(faults)} was changed by another process.")


def park(store: RunStore, run: str, fault: Exception, redact: Callable[[str], str], now: float) -> Refused:
    """Gives the answer for the run's requests."""
    reason = redact(ascii(fault))[:1000]
    if not store.park(run, reason, now):  # it is yet to be stored, or has ended
        log.error("Run %s cannot be stored", run, exc_info=fault)
        return Refused(f"Nothing was stored for run {run}, because committing it raised {reason}")
    log.error("Run %s is parked", run, exc_info=fault)
    return Refused(f"Run {run} is parked, because committing it raised {reason}. If that lasts, delete the run.")
