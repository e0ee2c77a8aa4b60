"""Which artifacts stored values refer to. It is worked out when pruning, so that no commit pays for an index."""

from __future__ import annotations

import re
from collections.abc import Iterator

from callsheet.store.dialect import Dialect

PAGE = 64
# The table, its primary key and its column of JSON, for every place that can keep a reference for later use.
HOLDERS = (
    ("payloads", ("run", "hash"), "body"),
    ("memories", ("id",), "value"),
    ("cached_results", ("key",), "output"),
    ("business_keys", ("key",), "output"),
    ("flows", ("hash",), "spec"),
)
MARK = b"media_type"  # in every reference, also one that has been written into text
_HASH = re.compile(rb"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")


def mentioned(db: Dialect, hashes: set[str]) -> set[str]:
    """Call it on one snapshot, or a reference could move from a row not yet read to one that has been."""
    unseen = set(hashes)
    for body in _values_with_references(db) if hashes else ():
        unseen.difference_update(found.decode() for found in _HASH.findall(body))
        if not unseen:
            break
    return hashes - unseen


def _values_with_references(db: Dialect) -> Iterator[bytes]:
    for table, key, column in HOLDERS:
        names, after = ", ".join(key), [""] * len(key)
        sql = (
            f"select {names}, {column} from {table} where ({names}) > ({', '.join('?' * len(key))}) "
            f"and {db.contains.format(column)} order by {names} limit {PAGE}"
        )
        while rows := db.query(sql, *after, MARK):
            yield from (row[-1] for row in rows)
            after = list(rows[-1][:-1])
