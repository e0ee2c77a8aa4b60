"""The tables, and the migrations that bring any older database to them."""

from __future__ import annotations

import math
from pathlib import Path

from callsheet.errors import Refused
from callsheet.store.dialect import Dialect, Table

IS_OPEN = "state in ('READY', 'RUNNING', 'BLOCKED')"

# A folder of scripts per version, with {placeholders} for the dialect's types. A released one never changes.
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("[0-9]*"))


def columns(written: str) -> dict[str, str]:
    return {name: kind or "text" for name, _, kind in (column.partition(":") for column in written.split())}


# The fence: a version that does not follow the stored one becomes null, which fails the whole write. So does
# a run that has been deleted meanwhile, or whose id now belongs to another.
# SQLite rewrites the index of any column that is set, changed or not, so most commits leave those columns out.
RUNS_IN_PLACE = Table(
    "runs",
    columns(
        "id flow flow_hash trace_id span_id parent_span_id priority:int input created:real updated:real "
        "trace_flags:int state output parked owner wake_at:real seq:int version:int"
    ),
    "on conflict (id) do update set updated = excluded.updated, output = excluded.output, parked = excluded.parked, "
    "seq = excluded.seq, version = "
    "case when runs.version + 1 = excluded.version and runs.span_id = excluded.span_id then excluded.version end",
    is_versioned=True,
)
RUNS = Table(
    "runs",
    RUNS_IN_PLACE.columns,
    f"{RUNS_IN_PLACE.on_conflict}, state = excluded.state, owner = excluded.owner, wake_at = excluded.wake_at",
    is_versioned=True,
)
# Writing a task frees its slot. The owner marks it again if the attempt is still live.
TASKS = Table(
    "tasks",
    columns("run path state reason facts first_seq:int last_seq:int"),
    "on conflict (run, path) do update set state = excluded.state, reason = excluded.reason, facts = excluded.facts, "
    "last_seq = excluded.last_seq, slot = null, holder = null, dormant = excluded.dormant, due = excluded.due, "
    "erred = excluded.erred, model_calls = excluded.model_calls, wrote = excluded.wrote",
)
# The same, for a task that is to be found by more than its path. TASKS need not clear these further columns, since
# they are read only with a `reason` or with `model_calls`.
INDEXED_TASKS = Table(
    "tasks",
    TASKS.columns
    | columns("dormant due asked:real expires:real turn")
    | columns("erred:int model_calls:real input_tokens:real output_tokens:real cost:real wrote:int"),
    f"{TASKS.on_conflict}, asked = excluded.asked, expires = excluded.expires, turn = excluded.turn, "
    "input_tokens = excluded.input_tokens, output_tokens = excluded.output_tokens, cost = excluded.cost",
)
# A row holds consecutive events of one commit as a JSON array, under the seq of the last: a third of the rows or fewer.
EVENTS = Table("events", columns("run seq:int time:real entries:blob states:int"))
LONG_EVENTS = Table("events", EVENTS.columns | columns("items:int"))
PAYLOADS = Table("payloads", columns("run hash body:blob"), "on conflict do nothing")
RECEIPTS = Table("receipts", columns("run id"))
SIGNALS = Table(
    "signals",
    columns("run number:int event data consumed:int"),
    "on conflict (run, number) do update set consumed = excluded.consumed",
)


def is_current(db: Dialect) -> bool:
    return _version(db) == len(MIGRATIONS)


def migrate(db: Dialect) -> None:
    if is_current(db):
        return
    from callsheet.store.upgrades import UPGRADES  # which use the stores, as those use this

    with db.at_length(math.inf), db.transaction(write=True):
        db.lock_schema()
        version = _version(db)
        db.query("create table if not exists migrations (version integer primary key)")
        for number, folder in enumerate(MIGRATIONS[version:], version + 1):
            script = "".join(file.read_text(encoding="utf-8") for file in sorted(folder.glob("*.sql")))
            for statement in filter(str.strip, script.format_map(db.types).split(";")):
                db.query(statement)
            for upgrade in UPGRADES.get(number, ()):
                upgrade(db)
            db.query("insert into migrations values (?)", number)
        if db.origin() == "unrecorded":
            db.record_as_original()


def _version(db: Dialect) -> int:
    version: int = db.query("select max(version) from migrations")[0][0] if db.has_table("migrations") else 0
    if version > len(MIGRATIONS):
        raise Refused(
            f"The database has schema version {version}, and this Callsheet knows only up to {len(MIGRATIONS)}. "
            "Upgrade Callsheet."
        )
    return version
