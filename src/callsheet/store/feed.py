"""Searching the event log. It has no index but (run, seq), since each further one would slow every commit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from pydantic_core import from_json, to_json

from callsheet.core.events import Entry
from callsheet.store.dialect import Dialect, Row

FIRST_PAGE = 8


class FeedStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def changed(self, flow: str | None, run: str | None, since: float, until: float) -> list[Row]:
        """Id, last seq and time of change of the runs that may have events in the period, latest first."""
        given = {column: value for column, value in (("flow", flow), ("id", run)) if value is not None}
        return self.db.query(
            "select id, seq, updated from runs where updated >= ? and created <= ?"
            f"{''.join(f' and {column} = ?' for column in given)} order by updated desc",
            *(since, until, *given.values()),
        )

    def last_seq_before(self, run: str, time: float) -> int:
        rows = self.db.query("select seq from events where run = ? and time < ? order by seq desc limit 1", run, time)
        return int(rows[0][0]) if rows else 0

    def mentioning(
        self, runs: Collection[str], words: Sequence[bytes], since: float, until: float
    ) -> Iterator[tuple[str, Entry]]:
        """A superset of the events that hold all of `words`. Other rows are passed over without being parsed."""
        sql = f"select run, entries from events where run {self.db.among} and time >= ? and time <= ? order by run, seq"
        for run, entries in self.db.query(sql, self.db.listed(runs), since, until):
            if all(word in entries for word in words):
                for entry in from_json(entries):
                    yield run, entry

    def of_task(self, run: str, path: str, until: int) -> list[Entry]:
        found = self.mentioning([run], [to_json(path)], float("-inf"), float("inf"))
        return [entry for _, entry in found if entry[2] == path and entry[0] <= until]

    def backwards(self, run: str, last: int) -> Iterator[Entry]:
        """From event `last` towards the first, in growing pages."""
        db, page = self.db, FIRST_PAGE
        ((below,),) = db.query("select coalesce(min(seq), 0) + 1 from events where run = ? and seq >= ?", run, last)
        sql = "select seq, entries from events where run = ? and seq < ? order by seq desc limit ?"
        while rows := db.query(sql, run, below, page):
            for _, entries in rows:
                yield from (entry for entry in reversed(from_json(entries)) if entry[0] <= last)
            below, page = rows[-1][0], page * 2
