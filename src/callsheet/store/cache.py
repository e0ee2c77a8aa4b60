"""Results that later runs may reuse."""

from __future__ import annotations

from callsheet.store.dialect import Dialect

MOST_CLEARED = 64  # per transaction


class CacheStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def fresh(self, key: str, now: float) -> tuple[str, bytes] | None:
        """The run that worked the result out, and the result."""
        rows = self.db.query("select run, output from cached_results where key = ? and expires > ?", key, now)
        return (rows[0][0], rows[0][1]) if rows else None

    def has_expired(self, now: float) -> bool:
        return bool(self.db.query("select 1 from cached_results where expires <= ? limit 1", now))

    def clear_some_expired(self, now: float) -> None:
        db = self.db
        sql = f"select key from cached_results where expires <= ? order by expires limit ? {db.skip_locked}"
        keys = [key for (key,) in db.query(sql, now, MOST_CLEARED)]
        db.query(f"delete from cached_results where key {db.among}", db.listed(keys))
