"""Reading and writing runs. The SQL is the same on every database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter

from pydantic_core import from_json, to_json

from callsheet import paths
from callsheet.core import dormancy
from callsheet.core.events import Event
from callsheet.core.remembered import Remembered
from callsheet.core.run import Loan, Run, RunHead, TaskRow
from callsheet.flow.values import JsonObject
from callsheet.states import BLOCKED, RUNNING
from callsheet.store import people
from callsheet.store.approvals import AUDIT, NOTICES, place_in_inbox
from callsheet.store.dialect import Batches, Dialect, Row, Table
from callsheet.store.feed import (
    EVENTS_BESIDE_A_HALT,
    EVENTS_PER_ROW,
    LONG_COMMIT,
    events_in,
    in_rows,
    quickly,
    seqs_by_task,
    states_in,
)
from callsheet.store.items import error_and_usage, may_stand
from callsheet.store.schema import (
    EVENTS,
    INDEXED_TASKS,
    IS_OPEN,
    LONG_EVENTS,
    PAYLOADS,
    RECEIPTS,
    RUNS,
    RUNS_IN_PLACE,
    SIGNALS,
    TASKS,
)
from callsheet.store.step_tables import STEP_TABLES

HEAD = ", ".join(RUNS.columns)
_head_row = attrgetter(*RUNS.columns)
MOST_LISTED = 256
FEW_TASKS = 24  # of a run
# The tables that Run.writes may name.
_BESIDE = STEP_TABLES | {table.name: table for table in (AUDIT, NOTICES, SIGNALS)}


def rows_of(runs: Iterable[Run], receipts: Mapping[str, Iterable[str]]) -> Batches:
    """What the runs have not yet committed: snapshot, log and payloads."""
    heads: list[Row] = []
    tasks: list[Row] = []
    indexed: list[Row] = []
    events: list[Row] = []
    long_events: list[Row] = []
    payloads: list[Row] = []
    beside: dict[str, dict[str, Row]] = {}
    relisted = False
    for run in runs:
        id, entries, last = run.id, run.events, run.head.seq
        first = entries[0].seq if entries else last
        seqs = seqs_by_task(entries) if len(entries) > LONG_COMMIT else None
        relisted |= run.relisted
        heads.append(_head_row(run.head))
        for path, task in run.changed.items():
            state, facts = task.state, task.__dict__
            row: Row = id, path, state, task.reason, quickly(facts).decode(), first, last
            if seqs and path in seqs:
                row = *row[:-2], *seqs[path]
            may_be_dormant = state == BLOCKED or (state == RUNNING and path not in run.live and "[" in path)
            place = dormancy.place_in_queue(task) if may_be_dormant else None
            is_in_item = "[" in path
            wrote = 1 if is_in_item and may_stand(task) else None
            is_counted = is_in_item and (wrote or "usage" in facts or "error" in facts)
            if place is not None or row[3] == "approval" or is_counted:
                due = None if place is None else dormancy.due(task)
                indexed.append((*row, place, due, *place_in_inbox(id, path, facts), *error_and_usage(facts), wrote))
            else:
                tasks.append(row)
        if len(entries) > EVENTS_BESIDE_A_HALT:
            long_events += in_rows(id, entries)
        elif entries:
            events.append((id, entries[-1].seq, entries[-1].time, quickly(entries), states_in(entries)))
        for ref, body in run.new_payloads.items():
            payloads.append((id, ref, body))
        if run.writes:
            for (table, key), row in run.writes.items():
                beside.setdefault(table, {})[key] = row
    applied: list[Row] = [(run, id) for run, ids in receipts.items() for id in ids]
    batches: list[tuple[Table, list[Row]]] = [
        (RUNS if relisted else RUNS_IN_PLACE, heads),
        (TASKS, tasks),
        (EVENTS, events),
        (PAYLOADS, payloads),
        (RECEIPTS, applied),
    ]
    if indexed:
        batches.append((INDEXED_TASKS, indexed))
    if long_events:
        batches.append((LONG_EVENTS, long_events))
    batches += [(_BESIDE[name], [rows[key] for key in sorted(rows)]) for name, rows in sorted(beside.items())]
    return batches


def _by_run(rows: Iterable[Row]) -> dict[str, list[TaskRow]]:
    tasks: dict[str, list[TaskRow]] = defaultdict(list)
    for run, path, state, facts in rows:
        tasks[run].append((path, state, from_json(facts)))
    return tasks


class RunStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db
        self.remembered = Remembered()

    def write_if_unchanged(self, rows: Batches) -> None:
        """Of `rows_of`. Each head's version must be one past the stored one."""
        self.db.insert(rows)

    def park(self, run: str, reason: str, now: float) -> bool:
        """False if there is no such unfinished run."""
        sql = (
            "update runs set state = 'BLOCKED', parked = ?, owner = null, wake_at = null, updated = ?, "
            "version = version + 1 where id = ? and state in ('RUNNING', 'BLOCKED') returning 1"
        )
        return bool(self.db.query(sql, reason, now, run))

    def outdate(self, run: str) -> None:
        """Makes whoever has the run in memory decide again before it writes."""
        self.db.query("update runs set version = version + 1 where id = ?", run)

    def heads(self, ids: Collection[str], *, lock: bool = False) -> dict[str, RunHead]:
        db = self.db
        sql = f"select {HEAD} from runs where id {db.among} order by id {db.for_update if lock else ''}"
        return {row[0]: RunHead(*row) for row in db.query(sql, db.listed(ids))}

    def is_stored(self, id: str, span_id: str, *, lock: bool = False) -> bool:
        """False once the run has been deleted, even if another has taken its id."""
        head = self.heads([id], lock=lock).get(id)
        return head is not None and head.span_id == span_id

    def glance(self, ids: Collection[str]) -> tuple[dict[str, RunHead], dict[str, list[TaskRow]] | None]:
        """The heads and, unless there are many, all the tasks: one statement for what a signal usually needs."""
        db, listed, most = self.db, self.db.listed(ids), FEW_TASKS * len(ids)
        rows = db.query_by_key(
            f"select {HEAD} from runs where id {db.among} union all select *{', null' * (len(RUNS.columns) - 4)} "
            f"from (select run, path, state, facts from tasks where run {db.among} limit ?) as first",
            *(listed, listed, most + 1),
        )
        heads = {row[0]: RunHead(*row) for row in rows if row[-1] is not None}
        if len(rows) - len(heads) > most:
            return heads, None
        return heads, _by_run(row[:4] for row in rows if row[-1] is None)

    def open_tasks(self, ids: Collection[str], *, with_dormant: bool = True) -> dict[str, list[TaskRow]]:
        """Each run's unfinished tasks, and its root in any state."""
        db, listed = self.db, self.db.listed(ids)
        select = f"select run, path, state, facts from tasks where run {db.among}"
        sql = f"{select} and path = '' union all {select} and {IS_OPEN} and path <> ''"
        return _by_run(db.query(sql if with_dormant else f"{sql} and dormant is null", listed, listed))

    def dormant(self, run: str) -> list[TaskRow]:
        return self._tasks(f"{IS_OPEN} and dormant is not null", run)

    def queue(self, run: str, name: str, after: str, limit: int) -> list[tuple[str, TaskRow]]:
        if name == dormancy.TIMERS:
            column, prefix, where = "due", "", "due is not null"
        else:
            column, prefix, where = "dormant", f"{name} ", IS_OPEN
        rows = self.db.query(
            f"select {column}, path, state, facts from tasks where run = ? and {where} "
            f"and {column} > ? and {column} < ? order by {column} limit ?",
            *(run, prefix + after, f"{name}!", limit),
        )
        return [(key.removeprefix(prefix), (path, state, from_json(facts))) for key, path, state, facts in rows]

    def signals(self, run: str, event: str, after: int, limit: int) -> list[tuple[int, str]]:
        if "\0" in event:  # a wait may work out such a name, but no signal has one
            return []
        sql = "select number, data from signals where run = ? and event = ? and consumed is null and number > ?"
        return [(row[0], row[1]) for row in self.db.query(f"{sql} order by number limit ?", run, event, after, limit)]

    def unconsumed(self, run: str, at: int) -> list[Row]:
        """Event and data of the signals that were waiting just after that seq, in the order of their arrival."""
        sql = "select event, data from signals where run = ? and number <= ? and (consumed is null or consumed > ?)"
        return self.db.query(f"{sql} order by number", run, at, at)

    def all_tasks(self, ids: Collection[str]) -> dict[str, list[TaskRow]]:
        sql = f"select run, path, state, facts from tasks where run {self.db.among}"
        return _by_run(self.db.query(sql, self.db.listed(ids)))

    def tasks(self, run: str, paths: Collection[str]) -> list[TaskRow]:
        rows = self._by_key("tasks", "path", "state || ' ' || facts", run, paths)
        return [(path, state, from_json(facts)) for path, both in rows for state, facts in [both.split(" ", 1)]]

    def _by_key(self, table: str, key: str, wanted: str, run: str, keys: Collection[str]) -> list[Row]:
        """One look-up per key. Given a list, PostgreSQL reads all of a run's rows if it takes runs to be small."""
        sql = f"select value, (select {wanted} from {table} where run = ? and {key} = value) from {self.db.each}"
        return [row for row in self.db.query_by_key(sql, run, self.db.listed(sorted(set(keys)))) if row[1] is not None]

    def tasks_across(self, keys: Collection[tuple[str, str]]) -> dict[str, list[TaskRow]]:
        """By run and path."""
        rows = self._by_run_and_key("tasks", "path", "state || ' ' || facts", keys)
        return _by_run((run, path, *both.split(" ", 1)) for run, path, both in rows)

    def payloads_across(self, keys: Collection[tuple[str, str]]) -> list[Row]:
        """Run, reference and body."""
        return self._by_run_and_key("payloads", "hash", "body", keys)

    def _by_run_and_key(self, table: str, key: str, wanted: str, keys: Collection[tuple[str, str]]) -> list[Row]:
        # Each pair is listed as one text: the length of the run's id in three digits, the id, and the key.
        size = "cast(substr(value, 1, 3) as integer)"
        sql = (
            f"select of_run, name, (select {wanted} from {table} where run = of_run and {key} = name) from "
            f"(select substr(value, 4, {size}) as of_run, substr(value, 4 + {size}) as name from {self.db.each}) as k"
        )
        listed = self.db.listed({f"{len(run):03}{run}{name}" for run, name in keys})
        return [row for row in self.db.query_by_key(sql, listed) if row[2] is not None]

    def tasks_below(self, run: str, path: str) -> list[TaskRow]:
        if not path:
            return self._tasks("path <> ''", run)
        # The separators . / [ all sort from "." up to "\".
        rows = self._tasks("path >= ? and path < ?", run, f"{path}.", f"{path}\\")
        return [row for row in rows if paths.is_below(row[0], path)]

    def _tasks(self, where: str, run: str, *params: object) -> list[TaskRow]:
        rows = self.db.query(f"select path, state, facts from tasks where run = ? and {where}", run, *params)
        return [(path, state, from_json(facts)) for path, state, facts in rows]

    def payloads(self, run: str, refs: Collection[str]) -> dict[str, bytes]:
        return {row[0]: row[1] for row in self._by_key("payloads", "hash", "body", run, refs)}

    def keep_payload(self, run: str, ref: str, body: bytes) -> None:
        self.db.insert([(PAYLOADS, [(run, ref, body)])])

    def events(self, run: str, after: int = 0, until: int = 2**62) -> list[Event]:
        sql = "select entries from events where run = ? and seq > ? and seq < ? order by seq"
        rows = self.db.query(sql, run, after, until + EVENTS_PER_ROW)
        return [entry for (entries,) in rows for entry in events_in(entries) if after < entry.seq <= until]

    def loans(self, run: str, path: str) -> list[Loan]:
        sql = "select task, round, borrower, borrowing_task from loans where run = ? and task >= ? and task < ?"
        rows = self.db.query(sql, run, path, f"{path}\\")
        return [Loan(*row) for row in rows if row[0] == path or paths.is_below(row[0], path)]

    def members(self, name: str) -> list[str]:
        return people.members(self.db, name) or [name]

    def has_receipt(self, run: str, id: str) -> bool:
        return bool(self.db.query("select 1 from receipts where run = ? and id = ?", run, id))

    def share_signal_receipts(self, parent: str, fork: str) -> None:
        """A fork has its parent's signals, so it too ignores one that is sent again."""
        sql = "insert into receipts select ?, id from receipts where run = ? and id like ?"
        self.db.query(sql, fork, parent, "signal:%")

    def statuses(self, ids: Collection[str]) -> list[Row]:
        """Id, state and output of each run."""
        return self.db.query(
            "select id, state, (select body from payloads where run = id and hash = output) from runs "
            f"where id {self.db.among}",
            self.db.listed(ids),
        )

    def due(
        self, worker: str, flows: Collection[str], only: Collection[str] | None, before: float, limit: int
    ) -> list[Row]:
        """Id and wake-up time of the runs that `worker` may take, most urgent first."""
        return [row[:2] for row in self.claimable(worker, flows, (), only, before, limit)]

    def claimable(
        self,
        worker: str,
        flows: Collection[str],
        but_versions: Collection[str],
        only: Collection[str] | None,
        before: float,
        limit: int,
    ) -> list[Row]:
        """As `due`, with each run's time of change, owner, flow and version too."""
        if only is not None and len(only) > MOST_LISTED:
            # Sending every id each time would make a large batch quadratic, and its runs are usually all that is due.
            rows = self.claimable(worker, flows, but_versions, None, before, limit)
            if all(row[0] in only for row in rows):
                return rows
        db = self.db
        chosen = () if only is None else (db.listed(only),)
        return db.query(
            "select id, wake_at, updated, owner, flow, flow_hash from runs where wake_at is not null and wake_at <= ? "
            f"and (owner = ? or owner is null and flow {db.among} and not flow_hash {db.among}) "
            f"{'' if only is None else f'and id {db.among}'} order by wake_at limit ?",
            *(before, worker, db.listed(flows), db.listed(but_versions), *chosen, limit),
        )

    def blocked_for(self, reasons: Collection[str], flows: Collection[str]) -> list[str]:
        db = self.db
        rows = db.query(
            # Not a join, which a planner with stale statistics may begin from the runs.
            f"select distinct run from tasks where reason is not null and reason {db.among} "
            f"and (select flow from runs where id = run) {db.among}",
            *(db.listed(reasons), db.listed(flows)),
        )
        return [run for (run,) in rows]

    def held_tasks(self, reasons: Collection[str], flows: Collection[str]) -> list[Row]:
        """Run, version and path of each."""
        db = self.db
        version = f"select flow_hash from runs where id = run and flow {db.among} and parked is null"
        rows = db.query(
            f"select run, ({version}), path from tasks where reason is not null and reason {db.among}",
            *(db.listed(flows), db.listed(reasons)),
        )
        return [row for row in rows if row[1] is not None]

    def owned_by(self, worker: str) -> list[str]:
        return [id for (id,) in self.db.query("select id from runs where owner is not null and owner = ?", worker)]

    def newest(self, *, flow: str | None, state: str | None, trace_id: str | None, limit: int) -> list[RunHead]:
        wanted = {"flow": flow, "state": state, "trace_id": trace_id}
        given = {column: value for column, value in wanted.items() if value is not None}
        where = " and ".join(f"{column} = ?" for column in given) or "true"
        sql = f"select {HEAD} from runs where {where} order by created desc, id desc limit ?"
        return [RunHead(*row) for row in self.db.query(sql, *given.values(), limit)]

    def spec(self, flow_hash: str) -> JsonObject:
        spec: JsonObject = from_json(self.db.query("select spec from flows where hash = ?", flow_hash)[0][0])
        return spec

    def keep_spec(self, flow_hash: str, name: str, spec: JsonObject, now: float) -> None:
        """What is stored beside a spec may change while its hash does not."""
        sql = (
            "insert into flows values (?, ?, ?, ?) "
            "on conflict (hash) do update set spec = excluded.spec where flows.spec <> excluded.spec"
        )
        self.db.query(sql, flow_hash, name, to_json(spec), now)
