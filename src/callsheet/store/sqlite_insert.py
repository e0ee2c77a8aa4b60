"""Rows for several tables as one statement: an insert into a temporary view, whose trigger deals them out.

Each statement gives up the GIL, which a busy thread then keeps for 5 ms. One statement, its commit included, runs
to its end beside Python code.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from operator import length_hint
from typing import Any

import msgspec.json

from callsheet.flow.values import digest
from callsheet.store.dialect import Batches, Table

_encode = msgspec.json.Encoder().encode


@cache
def statements(tables: tuple[Table, ...]) -> tuple[str, str]:
    """The script that prepares a connection, and the insert."""
    inputs = ["blobs", *(f"t{number}" for number in range(len(tables)))]
    body = "".join(map(_insert, tables, inputs[1:]))
    view = f"rows_{digest(body.encode(), 8)}"
    return (
        f"create temp view if not exists {view} as select {', '.join(f'null as {name}' for name in inputs)}; "
        f"create temp trigger if not exists {view}_in instead of insert on {view} begin {body} end",
        f"insert into {view} values ({', '.join('?' * len(inputs))})",
    )


def _insert(table: Table, rows: str) -> str:
    values = [f"value ->> '$[{place}]'" for place in range(len(table.columns))]
    for size, place in enumerate(table.blobs, len(values)):
        values[place] = f"substr(new.blobs, {values[place]}, value ->> '$[{size}]')"
    if table.is_versioned:
        id, place = (list(table.columns).index(name) for name in ("id", "version"))
        is_stored = f"exists (select 1 from {table.name} where id = {values[id]})"
        values[place] = f"case when {values[place]} = 1 or {is_stored} then {values[place]} end"
    # Without a `where`, `on conflict` would be read as part of a join.
    source = f"select {', '.join(values)} from jsonb_each(new.{rows}) where true"
    return f"insert into {table.name} ({', '.join(table.columns)}) {source} {table.on_conflict};"


def parameters(batches: Batches) -> list[bytes | str]:
    """All the blobs joined, then each table's rows as JSON. There a blob is its start, and its size follows the row."""
    blobs, start = [b"-"], 2  # any part of an empty blob is null
    texts = []
    for table, rows in batches:
        if rows and table.blobs:
            columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
            for place in table.blobs:
                values = columns[place]
                blobs += filter(None, values)
                sizes = list(map(length_hint, values))  # 0 for None
                columns.append([None if v is None else len(v) for v in values] if None in values else sizes)
                *columns[place], start = accumulate(sizes, initial=start)
            rows = list(zip(*columns, strict=True))
        texts.append(_encode(rows).decode())
    return [b"".join(blobs), *texts]
