"""Deleting finished runs. A run goes at once, with its row in `runs`; a large one's other rows follow in pieces."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from callsheet.states import CANCELLED, FAILED, SUCCEEDED
from callsheet.store.dialect import Dialect, Row
from callsheet.store.references import MARK
from callsheet.store.schema import rows_for

ENDED = (SUCCEEDED, FAILED, CANCELLED)
LARGE = 2000  # events, from which a run is swept in pieces
PIECE = 1000  # rows
LENT_SECONDS = 3600.0  # far longer than a cache hit takes to commit

# What other processes act on, so it goes along with the run's row.
SMALL_TABLES = ("notices", "pointers", "remote_claims", "cached_results", "loans")
# What grows with a run, and the column that follows `run` in its primary key.
LARGE_TABLES = {
    "tasks": "path",
    "events": "seq",
    "payloads": "hash",
    "receipts": "id",
    "logs": "task",
    "signals": "number",
}

DELETED_RUNS = rows_for("deleted_runs", "id swept lent_until")
_GENERATED_ID = re.compile(r"[0-9a-f]{11}-[0-9a-f]{12}")


@dataclass(frozen=True, slots=True)
class Selection:
    """The runs that ended before `before` in one of `states`. Without `flows`, of any flow."""

    before: float
    states: tuple[str, ...] = ENDED
    flows: tuple[str, ...] | None = None
    or_parked: bool = False  # such a run may not even be able to end


class PruneStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def count(self, wanted: Selection) -> list[Row]:
        """Flow, state and number of runs."""
        where, params = self._where(wanted)
        sql = f"select flow, state, count(*) from runs where {where} group by 1, 2 order by 1, 2"
        return self.db.query(sql, *params)

    def page(self, wanted: Selection, after: Row, limit: int) -> list[Row]:
        """Time of creation, id and number of events, oldest first. `after` is the last row of the previous page."""
        where, params = self._where(wanted)
        sql = f"select created, id, seq from runs where (created, id) > (?, ?) and {where} order by created, id limit ?"
        return self.db.query(sql, *after[:2], *params, limit)

    def lock_if_selected(self, ids: Collection[str], wanted: Selection) -> list[Row]:
        """Id, flow, state and number of events. A run that someone is changing is passed over."""
        db = self.db
        rows = db.query(
            f"select id, flow, state, seq, updated, parked from runs where id {db.among} order by id "
            # Waiting while holding other runs could deadlock with a worker.
            f"{db.skip_locked if len(ids) > 1 else db.for_update}",
            db.listed(ids),
        )
        return [
            (id, flow, state, events)
            for id, flow, state, events, updated, parked in rows
            if (state in wanted.states or (parked and wanted.or_parked)) and updated < wanted.before
        ]

    def _where(self, wanted: Selection) -> tuple[str, list[object]]:
        db = self.db
        # The || keeps SQLite on the index of creation times, which gives the pages their order.
        where = f"created < ? and updated < ? and state || '' {db.among}"
        params = [wanted.before, wanted.before, db.listed(wanted.states)]
        if wanted.flows is None:
            return where, params
        return f"{where} and flow || '' {db.among}", [*params, db.listed(wanted.flows)]

    def delete_locked(self, sizes: dict[str, int], now: float) -> None:
        """`sizes` maps each run to its number of events."""
        lenders = self._lenders(sizes, now)
        self._delete(["runs"], "id", sizes)
        self._delete(SMALL_TABLES, "run", sizes)
        small = {id for id, size in sizes.items() if size < LARGE}
        self._delete(LARGE_TABLES, "run", small)
        unmarked = self._unrepeatable(small - lenders)
        rows = [(id, int(id in small), now + LENT_SECONDS if id in lenders else 0.0) for id in sizes.keys() - unmarked]
        self.db.insert([(DELETED_RUNS, rows)])

    def _lenders(self, ids: Collection[str], now: float) -> set[str]:
        """The runs whose cached artifacts a step in flight may just have been given."""
        db = self.db
        sql = f"select run from cached_results where run {db.among} and expires > ? and {db.contains.format('output')}"
        lenders = {run for (run,) in db.query(sql, db.listed(ids), now - LENT_SECONDS, MARK)}
        busy = "select 1 from runs where state = 'RUNNING' and state <> 'SUCCEEDED' limit 1"
        return lenders if lenders and db.query(busy) else set()

    def _unrepeatable(self, ids: Collection[str]) -> set[str]:
        """No caller repeats a start by an id that the engine made up, so only audit records need to keep one taken."""
        generated = set(filter(_GENERATED_ID.fullmatch, ids))
        audited = self.db.query(f"select distinct run from audit where run {self.db.among}", self.db.listed(generated))
        return generated - {run for (run,) in audited}

    def unswept(self) -> list[str]:
        return [id for (id,) in self.db.query("select id from deleted_runs where swept = 0")]

    def sweep_some(self, run: str) -> bool:
        """True once nothing is left."""
        db = self.db
        if not db.query(f"select 1 from deleted_runs where id = ? and swept = 0 {db.for_update}", run):
            return True  # another process has finished, and the id may even belong to a new run
        for table, key in LARGE_TABLES.items():
            if last := db.query(f"select {key} from {table} where run = ? order by {key} limit ?", run, PIECE)[-1:]:
                db.query(f"delete from {table} where run = ? and {key} <= ?", run, last[0][0])
                return False
        db.query("update deleted_runs set swept = 1 where id = ?", run)
        return True

    def deleted(self, ids: Collection[str]) -> set[str]:
        """Those of `ids` that deleted runs still hold."""
        db = self.db
        return {id for (id,) in db.query(f"select id from deleted_runs where id {db.among}", db.listed(ids))}

    def forget_if_swept(self, run: str) -> bool:
        if found := self.db.query("delete from deleted_runs where id = ? and swept = 1 returning id", run):
            self._delete(["audit"], "run", [run])
            # Those that others still refer to stay a deleted run's, and do not pass to the next with this id.
            self.db.query("update artifacts set run = '' where run = ?", run)
        return bool(found)

    def _delete(self, tables: Collection[str], column: str, ids: Collection[str]) -> None:
        listed = self.db.listed(ids)
        for table in tables:
            self.db.query(f"delete from {table} where {column} {self.db.among}", listed)
