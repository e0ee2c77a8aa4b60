"""What people are told of a restored copy."""

from callsheet.store import restores
from callsheet.store.dialect import Dialect

RISKS = (
    "Work done after the copy was made is not recorded here, and may be done again. "
    "Credentials that were revoked since may be back."
)
WAITING = f"waits for a person, because the database is a restored copy. {RISKS.rstrip('.')}"


def warning_of(db: Dialect) -> str | None:
    """What a worker or server says as it starts: each time while runs are held, and once more after that."""
    if not restores.is_open(db):
        return None
    if held := len(restores.held_runs(db)):
        runs = "1 unfinished run waits" if held == 1 else f"{held:,} unfinished runs wait"
        return f"The database is a restored copy, so {runs} for a person. {RISKS} See: callsheet restored"
    if db.is_writable():
        restores.close(db)
    return f"The database is a restored copy. {RISKS}"
