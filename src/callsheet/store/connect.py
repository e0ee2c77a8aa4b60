"""From a database URL to a connection with a current schema."""

from __future__ import annotations

from pathlib import Path

from callsheet.errors import Refused
from callsheet.store.dialect import Dialect
from callsheet.store.schema import migrate
from callsheet.store.sqlite import Sqlite


def connect(url: str, *, create: bool = True) -> Dialect:
    db = _dialect(url, create)
    try:
        migrate(db)
    except BaseException:
        db.close()
        raise
    return db


def _dialect(url: str, create: bool) -> Dialect:
    path = url.removeprefix("sqlite:///")
    if "://" in path:
        raise Refused(f"'{url.partition('://')[0]}://...' is not a database URL. Use sqlite:///PATH.")
    if path in ("", ":memory:"):
        raise Refused("The database must be a file, since runs outlive the process. Use sqlite:///PATH.")
    return Sqlite(Path(path), create=create)
