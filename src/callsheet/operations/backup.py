"""A copy of a live SQLite database, and the making of any new file that holds runs' data."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from callsheet.errors import Refused, StoreError
from callsheet.store.connect import POSTGRES_SCHEMES, sqlite_path
from callsheet.store.sqlite import MARK_AS_COPY, Sqlite


def back_up(url: str, target: Path) -> None:
    """One snapshot, taken while others write. The source is not migrated, so this can precede an upgrade."""
    if url.startswith(POSTGRES_SCHEMES):
        raise Refused("backup copies a SQLite file. For PostgreSQL, use: pg_dump --schema=callsheet")
    if os.path.lexists(wal := f"{target}-wal"):
        raise Refused(f"{wal} exists, and SQLite would take it for part of the backup. Name another file.")
    with closing(Sqlite(sqlite_path(url), create=False)) as source, new_private_file(target) as draft:
        try:
            source.query("vacuum into ?", str(draft))
            with closing(apsw.Connection(str(draft))) as copy:
                copy.execute(MARK_AS_COPY)
        except (StoreError, apsw.Error) as error:
            raise StoreError(
                f"{target} was not written: {error.__cause__ or error}. The database is unchanged."
            ) from None


@contextmanager
def new_private_file(target: Path) -> Iterator[Path]:
    """Gives an empty file to fill, which becomes `target` once it is whole and synced. It replaces nothing."""
    try:
        if os.path.lexists(target):
            raise FileExistsError
        with tempfile.TemporaryDirectory(prefix=".callsheet-", dir=target.absolute().parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(mode=0o600)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            target.touch(mode=0o600, exist_ok=False)  # takes the name, in case another process has since
            draft.replace(target)
    except FileExistsError:
        raise Refused(f"{target} already exists, and is never overwritten. Name a new file.") from None
    except OSError as error:
        raise Refused(f"{target} cannot be written: {error.strerror}.") from None
