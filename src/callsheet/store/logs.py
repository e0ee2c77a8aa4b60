"""The `logging` records that were made during attempts."""

from __future__ import annotations

from collections.abc import Sequence

from callsheet.store.dialect import Dialect, Row
from callsheet.store.schema import rows_for

LOGS = rows_for("logs", "run task ticket number entry", "on conflict do nothing")


class LogStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def add(self, rows: Sequence[Row]) -> None:
        """Each begins with its run's span. They come a little late, so the run may be gone, and its id another's."""
        db, ids = self.db, self.db.listed({row[1] for row in rows})
        spans = {span for (span,) in db.query(f"select span_id from runs where id {db.among}", ids)}
        db.insert([(LOGS, [row for span, *row in rows if span in spans])])

    def newest(self, run: str, task: str, until: int, limit: int) -> list[bytes]:
        """Of the attempts that had started by event `until`, in the order in which they were made."""
        rows = self.db.query(
            "select entry from logs where run = ? and task = ? and ticket <= ? "
            "order by ticket desc, number desc limit ?",
            *(run, task, until, limit),
        )
        return [entry for (entry,) in reversed(rows)]
