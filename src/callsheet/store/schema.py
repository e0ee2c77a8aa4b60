"""The tables, and the migrations that bring any older database to them."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from callsheet.errors import Refused
from callsheet.store.dialect import Dialect, Table

IS_OPEN = "state in ('READY', 'RUNNING', 'BLOCKED')"

# A folder of scripts per version, with {placeholders} for the dialect's types. A released one never changes.
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("[0-9]*"))


@cache
def _declared() -> dict[str, dict[str, str]]:
    """Each table's columns and their types, as the migrations leave them."""
    tables: dict[str, dict[str, str]] = {}
    for name, body in re.findall(r"(?:create|alter) table (\w+)([^;]*)", "".join(map(_script, MIGRATIONS))):
        tables.setdefault(name, {}).update(re.findall(r"(\w+) {(text|int|real|blob)}", body))
    return tables


def _script(folder: Path) -> str:
    return "".join(file.read_text(encoding="utf-8") for file in sorted(folder.glob("*.sql")))


def rows_for(name: str, columns: str, on_conflict: str = "", *, is_versioned: bool = False) -> Table:
    """A way of writing to a table, with rows that hold these columns in this order."""
    return Table(name, {column: _declared()[name][column] for column in columns.split()}, on_conflict, is_versioned)


# The fence: a version that does not follow the stored one becomes null, which fails the whole write. So does
# a run that has been deleted meanwhile, or whose id now belongs to another.
# SQLite rewrites the index of any column that is set, changed or not, so most commits leave those columns out.
RUNS_IN_PLACE = rows_for(
    "runs",
    "id flow flow_hash trace_id span_id parent_span_id priority input created updated "
    "trace_flags state output parked owner wake_at seq version",
    "on conflict (id) do update set updated = excluded.updated, output = excluded.output, parked = excluded.parked, "
    "seq = excluded.seq, version = "
    "case when runs.version + 1 = excluded.version and runs.span_id = excluded.span_id then excluded.version end",
    is_versioned=True,
)
RUNS = replace(
    RUNS_IN_PLACE,
    on_conflict=f"{RUNS_IN_PLACE.on_conflict}, state = excluded.state, owner = excluded.owner, "
    "wake_at = excluded.wake_at",
)
# Writing a task frees its slot. The owner marks it again if the attempt is still live.
TASKS = rows_for(
    "tasks",
    "run path state reason facts first_seq last_seq",
    "on conflict (run, path) do update set state = excluded.state, reason = excluded.reason, facts = excluded.facts, "
    "last_seq = excluded.last_seq, slot = null, holder = null, dormant = excluded.dormant, due = excluded.due, "
    "erred = excluded.erred, model_calls = excluded.model_calls, wrote = excluded.wrote",
)
# The same, for a task that is to be found by more than its path. TASKS need not clear these further columns, since
# they are read only with a `reason` or with `model_calls`.
INDEXED_TASKS = rows_for(
    "tasks",
    f"{' '.join(TASKS.columns)} dormant due asked expires turn erred model_calls input_tokens output_tokens cost wrote",
    f"{TASKS.on_conflict}, asked = excluded.asked, expires = excluded.expires, turn = excluded.turn, "
    "input_tokens = excluded.input_tokens, output_tokens = excluded.output_tokens, cost = excluded.cost",
)
# A row holds consecutive events of one commit as a JSON array, under the seq of the last: a third of the rows or fewer.
EVENTS = rows_for("events", "run seq time entries states")
LONG_EVENTS = rows_for("events", f"{' '.join(EVENTS.columns)} items")
PAYLOADS = rows_for("payloads", "run hash body", "on conflict do nothing")
RECEIPTS = rows_for("receipts", "run id")
SIGNALS = rows_for(
    "signals",
    "run number event data consumed",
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
            for statement in filter(str.strip, _script(folder).format_map(db.types).split(";")):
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
