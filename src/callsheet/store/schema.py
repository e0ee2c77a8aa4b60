"""The tables, and the migrations that bring any older database to them."""

from __future__ import annotations

from callsheet.errors import Refused
from callsheet.store.dialect import Dialect, Table
from callsheet.store.step_tables import STEP_SCHEMA

IS_OPEN = "state in ('READY', 'RUNNING', 'BLOCKED')"

# A released migration never changes: add one instead.
MIGRATIONS = (
    f"""
    create table flows (
        hash {{text}} primary key, name {{text}} not null, spec {{blob}} not null, created {{real}} not null
    );
    create table runs (
        id {{text}} primary key, flow {{text}} not null, flow_hash {{text}} not null,
        trace_id {{text}} not null, span_id {{text}} not null, parent_span_id {{text}},
        priority {{int}} not null, input {{text}} not null, created {{real}} not null, updated {{real}} not null,
        state {{text}} not null, output {{text}}, parked {{text}}, owner {{text}}, wake_at {{real}},
        seq {{int}} not null, version {{int}} not null
    );
    create index runs_created on runs (created);
    create index runs_trace on runs (trace_id);
    create index runs_owner on runs (owner) where owner is not null;
    create index runs_due on runs (wake_at) where wake_at is not null;
    create table tasks (
        run {{text}} not null, path {{text}} not null, state {{text}} not null, reason {{text}},
        facts {{text}} not null, slot {{text}}, holder {{text}}, primary key (run, path)
    );
    create index tasks_open on tasks (run, state) where {IS_OPEN};
    create index tasks_blocked on tasks (reason) where reason is not null;
    create index tasks_slots on tasks (slot) where slot is not null;
    create table events (
        run {{text}} not null, seq {{int}} not null, time {{real}} not null, entries {{blob}} not null,
        primary key (run, seq)
    );
    create table payloads (
        run {{text}} not null, hash {{text}} not null, body {{blob}} not null, primary key (run, hash)
    );
    create table receipts (run {{text}} not null, id {{text}} not null, primary key (run, id)) {{clustered}};
    create table business_keys (
        key {{text}} primary key, run {{text}} not null, task {{text}} not null, round {{int}} not null,
        undos {{int}} not null, generation {{int}} not null
    ) {{clustered}};
    create table gates (
        name {{text}} primary key, state {{text}} not null, facts {{text}} not null
    );
    {STEP_SCHEMA};
    create table workers (
        id {{text}} primary key, host {{text}} not null, pid {{int}} not null, address {{text}},
        flows {{text}} not null, started {{real}} not null, seen {{real}} not null, gone {{int}} not null
    )
    """,
)


def _columns(written: str) -> dict[str, str]:
    return {name: kind or "text" for name, _, kind in (column.partition(":") for column in written.split())}


# The fence: a version that does not follow the stored one becomes null, which fails the whole write.
RUNS = Table(
    "runs",
    _columns(
        "id flow flow_hash trace_id span_id parent_span_id priority:int input created:real updated:real "
        "state output parked owner wake_at:real seq:int version:int"
    ),
    "on conflict (id) do update set updated = excluded.updated, state = excluded.state, output = excluded.output, "
    "parked = excluded.parked, owner = excluded.owner, wake_at = excluded.wake_at, seq = excluded.seq, "
    "version = case when runs.version + 1 = excluded.version then excluded.version end",
)
# Writing a task frees its slot. The owner marks it again if the attempt is still live.
TASKS = Table(
    "tasks",
    _columns("run path state reason facts"),
    "on conflict (run, path) do update set state = excluded.state, reason = excluded.reason, facts = excluded.facts, "
    "slot = null, holder = null",
)
# A row holds consecutive events of one commit as a JSON array, under the seq of the last: a third of the rows or fewer.
EVENTS = Table("events", _columns("run seq:int time:real entries:blob"))
PAYLOADS = Table("payloads", _columns("run hash body:blob"), "on conflict do nothing")
RECEIPTS = Table("receipts", _columns("run id"))


def migrate(db: Dialect) -> None:
    if _version(db) == len(MIGRATIONS):
        return
    with db.transaction(write=True):
        db.lock_schema()
        version = _version(db)
        db.query("create table if not exists migrations (version integer primary key)")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            for statement in script.format_map(db.types).split(";"):
                db.query(statement)
            db.query("insert into migrations values (?)", number)


def _version(db: Dialect) -> int:
    version: int = db.query("select max(version) from migrations")[0][0] if db.has_table("migrations") else 0
    if version > len(MIGRATIONS):
        raise Refused(
            f"The database has schema version {version}, and this Callsheet knows only up to {len(MIGRATIONS)}. "
            "Upgrade Callsheet."
        )
    return version
