"""Pages of runs, newest first, and of one run's rows. Each is read straight off an index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from callsheet.core.run import RunHead
from callsheet.states import SUCCEEDED
from callsheet.store.dialect import Dialect, Row
from callsheet.store.runs import HEAD

ROWS_PER_READ = 500


@dataclass(frozen=True, slots=True)
class Wanted:
    """`id` is a run id or a trace id. `after` is the creation time and id of the last run already seen."""

    flow: str | None = None
    state: str | None = None
    id: str | None = None
    since: float | None = None
    until: float | None = None
    after: tuple[float, str] | None = None


def newest(db: Dialect, wanted: Wanted, limit: int) -> list[RunHead]:
    sql, params = select(wanted, limit)
    return [RunHead(*row) for row in db.query(sql, *params)]


def select(wanted: Wanted, limit: int) -> tuple[str, list[Any]]:
    # Most runs end SUCCEEDED, so the index on state leaves those out. A column inside an expression keeps the
    # planner off its index, where another narrows the search more.
    by_id = wanted.id is not None
    by_state = not by_id and wanted.state not in (None, SUCCEEDED)
    created = "created + 0" if by_id else "created"
    tests: dict[str, tuple[Any, ...]] = {
        "(id = ? or trace_id = ?)": (wanted.id, wanted.id),
        "flow || '' = ?" if by_id or by_state else "flow = ? and trace_id <> ''": (wanted.flow,),
        "state = ? and state <> 'SUCCEEDED'" if by_state else "state || '' = ?": (wanted.state,),
        f"{created} >= ?": (wanted.since,),
        f"{created} < ?": (wanted.until,),
        f"({created}, id) < (?, ?)": wanted.after or (None,),
    }
    given = {test: values for test, values in tests.items() if values[0] is not None}
    sql = f"select {HEAD} from runs where {' and '.join(given) or 'true'} order by {created} desc, id desc limit ?"
    return sql, [*(value for values in given.values() for value in values), limit]


def rows_of_run(db: Dialect, table: str, run: str, key: Sequence[str], columns: str) -> Iterator[Row]:
    """`key` is the rest of the table's primary key. It orders the rows, and begins each."""
    order, after = ", ".join(key), list[Any]()
    while True:
        later = f"and ({order}) > ({', '.join('?' * len(key))})" if after else ""
        sql = f"select {order}, {columns} from {table} where run = ? {later} order by {order} limit ?"
        rows = db.query(sql, run, *after, ROWS_PER_READ)
        yield from rows
        if len(rows) < ROWS_PER_READ:
            return
        after = list(rows[-1][: len(key)])
