"""The `logging` records that were made during attempts."""

from __future__ import annotations

from collections.abc import Sequence

from callsheet.store.dialect import Dialect, Row, Table

LOGS = Table(
    "logs", {"run": "text", "task": "text", "ticket": "int", "number": "int", "entry": "blob"}, "on conflict do nothing"
)


class LogStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def add(self, rows: Sequence[Row]) -> None:
        """Records are written a little late, so their run may have been deleted."""
        db = self.db
        stored = {id for (id,) in db.query(f"select id from runs where id {db.among}", db.listed({r[0] for r in rows}))}
        db.insert([(LOGS, [row for row in rows if row[0] in stored])])

    def newest(self, run: str, task: str, until: int, limit: int) -> list[bytes]:
        """Of the attempts that had started by event `until`, in the order in which they were made."""
        rows = self.db.query(
            "select entry from logs where run = ? and task = ? and ticket <= ? "
            "order by ticket desc, number desc limit ?",
            *(run, task, until, limit),
        )
        return [entry for (entry,) in reversed(rows)]
