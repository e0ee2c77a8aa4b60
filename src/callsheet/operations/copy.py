"""Moving a SQLite database into PostgreSQL."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing

from callsheet.errors import Refused, StoreError
from callsheet.store.connect import POSTGRES_SCHEMES, connect, sqlite_path
from callsheet.store.dialect import Conflict, Dialect, Row, Table
from callsheet.store.restoring import hold_if_restored
from callsheet.store.runs import RunStore
from callsheet.store.schema import migrate
from callsheet.store.sqlite import SEAL, Sqlite
from callsheet.store.worker_locks import WorkerLocks
from callsheet.store.workers import LEASE, WorkerStore

BATCH_ROWS = 5000
BATCH_BYTES = 8 << 20
STALL_SECONDS = 600.0
# Where both sides have a key in one of these tables, the target's row does as well. In any other table it is a clash.
_MERGED = ("flows", "migrations", "workers", "gates", "notice_lanes", "cached_results")


def copy_database(source: str, target: str, *, lease: float = LEASE, now: float, again: bool = False) -> dict[str, int]:
    """Returns the number of rows of each table. The source stays readable, and refuses every write from then on."""
    if source.startswith(POSTGRES_SCHEMES) or not target.startswith(POSTGRES_SCHEMES):
        raise Refused("A copy goes from sqlite:///PATH to postgresql://...")
    with closing(Sqlite(sqlite_path(source), create=False)) as old:
        seals = old.seals()
        if seals and not again:
            raise Refused(
                f"{source} has already been copied, and a second copy would run its runs twice. "
                "If the first was cut short or has been thrown away, add --again."
            )
        migrate(old)
        hold_if_restored(RunStore(old), now)  # here, since the target may have runs of its own
        with closing(connect(target, lease=STALL_SECONDS)) as new:
            sealed = False
            try:
                # The source commits first, so a crash between the two leaves the runs in neither, never in both.
                with new.transaction(write=True):
                    with old.transaction(write=True):
                        for seal in seals:
                            old.query(f"drop trigger {seal}")
                        _retire_workers(old, lease, now)
                        counts = {table.name: _copy_table(old, new, table) for table in _tables(old)}
                        _seal(old, counts)
                    sealed = True
            except StoreError as error:
                if not sealed:
                    raise
                raise StoreError(f"{error} The copy may not have landed: repeat it with --again.") from None
            new.hint(but=None)
    return counts


def _retire_workers(old: Sqlite, lease: float, now: float) -> None:
    locks, workers = WorkerLocks(old.lock_folder()), WorkerStore(old)
    dead = {worker for worker in locks.marked() if locks.has_died(worker)}
    # A worker that holds its lock may be only frozen, however long it has been silent.
    live = {*locks.marked(), *(worker.id for worker in workers.present() if worker.silence < lease)} - dead
    if live:
        named = [f"{worker.id} (pid {worker.pid})" for worker in workers.all() if worker.id in live]
        raise Refused(f"The source has live workers: {', '.join(named or live)}. Stop them, then copy.")
    workers.retire(dead=dead, lease=lease, now=now)


def _tables(old: Sqlite) -> Iterator[Table]:
    """Read from the file, in the order of their creation, so that no table can be forgotten."""
    kinds = {declared: kind for kind, declared in old.types.items() if declared}
    names = old.query("select name from sqlite_schema where type = 'table' and name not glob 'sqlite_*' order by rowid")
    for (name,) in names:
        declared = old.query("select name, lower(type) from pragma_table_info(?)", name)
        if unknown := [column for column, type in declared if type not in kinds]:
            raise Refused(f"The source's column {name}.{unknown[0]} is not one of Callsheet's. Nothing was copied.")
        columns = {column: kinds[type] for column, type in declared}
        yield Table(name, columns, "on conflict do nothing" if name in _MERGED else "")


def _copy_table(old: Sqlite, new: Dialect, table: Table) -> int:
    if not new.has_table(table.name):
        raise Refused(f"The source's table '{table.name}' is not one of Callsheet's. Nothing was copied.")
    copied = 0
    with closing(old.stream(f"select {', '.join(table.columns)} from {table.name}")) as rows:
        for batch in _batches(rows):
            try:
                new.insert([(table, batch)])
            except Conflict:
                raise Refused(
                    f"The target's table '{table.name}' already has a row with the same key as one in the source. "
                    "Nothing was copied. Copy into another database."
                ) from None
            copied += len(batch)
    return copied


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) >= BATCH_ROWS or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _seal(old: Sqlite, tables: Iterable[str]) -> None:
    """Triggers also stop a process that already has the file open."""
    refusal = "it has been copied to PostgreSQL, where its runs go on. Point CALLSHEET_DB or db at that database."
    for table in tables:
        for change in ("insert", "update", "delete"):
            old.query(
                f"create trigger {SEAL}{table}_{change} before {change} on {table} "
                f"begin select raise(abort, '{refusal}'); end"
            )
