"""BLOCKED tasks by their reason, read off its index. Those of one run come shortest path first, so by number."""

from __future__ import annotations

from collections.abc import Collection

from pydantic_core import from_json

from callsheet.core.run import TaskRow
from callsheet.store.dialect import Dialect, Row
from callsheet.store.feed import like

_RUNS = "from runs where state in ('RUNNING', 'BLOCKED') and state <> 'SUCCEEDED' and flow = ?"
# Not a join, after which PostgreSQL would sort all of the runs' tasks to find the first.
_OF_FLOW = (
    f"run between (select min(id || '') {_RUNS}) and (select max(id || '') {_RUNS}) "
    f"and (run in (select id {_RUNS})) is true"
)


class BlockedStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def page(
        self,
        reasons: Collection[str],
        flow: str | None,
        run: str | None,
        pattern: str | None,
        after: tuple[str, str] | None,
        limit: int,
    ) -> list[Row]:
        """Run, flow, path, reason and attempts of each. A `*` in `pattern` is any text, and case may be ignored."""
        given = {_OF_FLOW: flow, "run = ?": run, "path like ? escape '!'": pattern and like(pattern.split("*"))}
        tests: dict[str, Row] = {test: (value,) * test.count("?") for test, value in given.items() if value is not None}
        ranges: list[dict[str, Row]] = [{}]
        if after is not None:  # in three, since SQLite seeks no row value that holds an expression
            last_run, path = after
            ranges = [
                {"run = ? and length(path) = ? and path > ?": (last_run, len(path), path)},
                {"run = ? and length(path) > ?": (last_run, len(path))},
                {"run > ?": (last_run,)},
            ]
        wheres = [{"reason = ?": (reason,)} | tests | part for reason in reasons for part in ranges]
        rows = self._first(wheres, limit)
        flows = self._flows({row[0] for row in rows})
        return [(id, flows[id], path, why, from_json(facts).get("attempts", 0)) for id, path, why, facts in rows]

    def first_of_run(self, run: str, reasons: Collection[str], limit: int) -> list[TaskRow]:
        rows = self._first([{"reason = ? and run = ?": (reason, run)} for reason in reasons], limit)
        return [(path, "BLOCKED", from_json(facts)) for _, path, _, facts in rows]

    def count_of_run(self, run: str, reasons: Collection[str]) -> int:
        sql = f"select count(*) from tasks where reason is not null and reason {self.db.among} and run = ?"
        return int(self.db.query(sql, self.db.listed(reasons), run)[0][0])

    def counts(self, reasons: Collection[str]) -> list[Row]:
        """Flow, reason and number."""
        return self.db.query(
            "select (select flow from runs where id = run) as flow, reason, cast(sum(tasks) as integer) from ("
            f"select reason, run, count(*) as tasks from tasks where reason is not null and reason {self.db.among} "
            "group by reason, run) as of_runs group by 1, 2 order by 1, 2",
            self.db.listed(reasons),
        )

    def _first(self, wheres: list[dict[str, Row]], limit: int) -> list[Row]:
        """Merges ranges of the index, and reads no further than `limit` in any."""
        order = "order by run, length(path), path limit ?"
        ranges = " union all ".join(
            f"select * from (select run, path, reason, facts from tasks where {' and '.join(where)} {order}) as part"
            for where in wheres
        )
        params = (value for where in wheres for values in (*where.values(), (limit,)) for value in values)
        return self.db.query(f"select * from ({ranges}) as merged {order}", *params, limit)

    def _flows(self, runs: Collection[str]) -> dict[str, str]:
        rows = self.db.query(f"select id, flow from runs where id {self.db.among}", self.db.listed(runs))
        return {row[0]: row[1] for row in rows}
