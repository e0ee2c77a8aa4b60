"""Counting runs and tasks. All is worked out when it is asked for, so that commits keep no totals."""

from __future__ import annotations

from collections.abc import Collection

from callsheet.store.dialect import Dialect, Row
from callsheet.store.schema import IS_OPEN


class StatsStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def run_counts(self, flow: str | None, since: float) -> list[Row]:
        """Flow, state and number of runs. Indexes answer both halves, so no run's own row is read."""
        where = "created >= ?" + ("" if flow is None else " and flow = ?")
        given = (since,) if flow is None else (since, flow)
        totals = self.db.query(f"select flow, count(*) from runs where {where} group by flow", *given)
        others = self.db.query(
            f"select flow, state, count(*) from runs where state <> 'SUCCEEDED' and {where} group by state, flow",
            *given,
        )
        rest = {row[0]: row[1] for row in totals}
        for name, _, count in others:
            rest[name] -= count
        return [*((name, "SUCCEEDED", count) for name, count in rest.items() if count), *others]

    def newest_runs(self, flow: str, since: float, limit: int) -> list[Row]:
        """Id, version, number of events and start of each."""
        sql = (
            "select id, flow_hash, seq, created from runs where flow = ? and created >= ? order by created desc limit ?"
        )
        return self.db.query(sql, flow, since, limit)

    def tasks_of(self, runs: Collection[str], *, only_roots: bool) -> list[Row]:
        """Run, path, state and unparsed facts."""
        sql = f"select run, path, state, facts from tasks where run {self.db.among}"
        return self.db.query(f"{sql} and path = ''" if only_roots else sql, self.db.listed(runs))

    def open_tasks(self) -> list[Row]:
        """Flow, the run's state if the task is its root, state, reason and count. It reads only unfinished tasks."""
        return self.db.query(
            "select (select flow from runs where id = run), "
            "case when is_root then (select runs.state from runs where id = run) end, "
            "state, reason, cast(sum(tasks) as integer) from ("
            f"select run, path = '' as is_root, state, reason, count(*) as tasks from tasks where {IS_OPEN} "
            "group by 1, 2, 3, 4) as of_runs group by 1, 2, 3, 4"
        )
