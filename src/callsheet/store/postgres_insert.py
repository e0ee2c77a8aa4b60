"""Rows for several tables as one statement, with one array parameter per column."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count
from struct import Struct

from pydantic_core import to_json

from callsheet.store.dialect import Row, Table

SCHEMA = "callsheet"

_ARRAYS = {"text": "text[]", "int": "int8[]", "real": "float8[]", "blob": "bytea[]"}
_BYTEA_OID = 17
_binary_header = Struct("!5i").pack  # dimensions, whether any is null, element type, length, first index
_length = Struct("!i").pack
_JSON_ONLY_ESCAPE = re.compile(rb"\\[bfnrtu]")


@cache
def statement(tables: tuple[Table, ...]) -> tuple[bytes, list[int]]:
    """The SQL, and the wire format of each parameter."""
    number = count(1)
    first, *others = (
        f"insert into {SCHEMA}.{table.name} ({', '.join(table.columns)}) select "
        + ", ".join(f"unnest(${next(number)}::{_ARRAYS[kind]})" for kind in table.columns.values())
        + f" {table.on_conflict}"
        for table in tables
    )
    # PostgreSQL runs the main statement before the WITH items that it does not read, so the first table's rows are
    # locked first, as in a transaction that locks its runs and then writes.
    if tables[0].is_versioned:  # xmax is 0 in a row that replaced none, and a null version is refused
        others.append(f"{first} returning xmax = 0 and version > 1 as is_back")
        first = f"insert into {SCHEMA}.{tables[0].name} (version) select null from t{len(others) - 1} where is_back"
    items = ", ".join(f"t{index} as ({insert})" for index, insert in enumerate(others))
    formats = [int(kind == "blob") for table in tables for kind in table.columns.values()]
    return (f"with {items} {first}" if others else first).encode(), formats


def parameters(batches: Iterable[tuple[Table, Sequence[Row]]]) -> list[bytes]:
    return [
        _blobs(column) if kind == "blob" else array(column)
        for table, rows in batches
        for kind, column in zip(table.columns.values(), zip(*rows, strict=True), strict=True)
    ]


def array(values: Sequence[str | float | None]) -> bytes:
    """Between its brackets a JSON list is an array literal, unless it escapes a control character."""
    written = to_json(values)
    if 92 not in written or not _JSON_ONLY_ESCAPE.search(written):  # 92 is the backslash
        return b"{%b}" % written[1:-1]
    texts = (None if value is None else str(value).replace("\\", "\\\\").replace('"', '\\"') for value in values)
    literal = ",".join("null" if text is None else f'"{text}"' for text in texts)
    if "\0" in literal:
        raise ValueError("PostgreSQL cannot keep NUL in a text column. Store the value as JSON or as a blob.")
    return b"{%b}" % literal.encode()


def _blobs(values: Sequence[bytes | None]) -> bytes:
    parts = [_binary_header(1, None in values, _BYTEA_OID, len(values), 1)]
    for value in values:
        parts += (_length(-1),) if value is None else (_length(len(value)), value)
    return b"".join(parts)
