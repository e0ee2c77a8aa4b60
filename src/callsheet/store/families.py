"""Which runs are forks of one another, and which results they have lent."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

import msgspec.json

from callsheet.core.family import Record
from callsheet.core.run import Loan
from callsheet.flow.values import digest, encode
from callsheet.store.dialect import Dialect
from callsheet.store.schema import rows_for

LOANS = rows_for("loans", "run task round borrower borrowing_task hash", "on conflict do nothing")


class FamilyStore:
    """Change a family only while its runs are locked."""

    def __init__(self, db: Dialect) -> None:
        self.db = db

    def relatives(self, run: str) -> dict[str, Record | None]:
        """The others of its family. Each that was deleted has the record that it left."""
        sql = "select run, record from families where family = (select family from families where run = ?) and run <> ?"
        rows = self.db.query(sql, run, run)
        return {id: None if left is None else msgspec.json.decode(left, type=Record) for id, left in rows}

    def among(self, runs: Collection[str]) -> list[str]:
        db = self.db
        return [id for (id,) in db.query(f"select run from families where run {db.among}", db.listed(runs))]

    def add(self, parent: str, fork: str, new_family: str) -> None:
        self.db.query("insert into families values (?, ?, null) on conflict do nothing", parent, new_family)
        self.db.query("insert into families select ?, family, null from families where run = ?", fork, parent)

    def leave(self, run: str, record: Record) -> None:
        """For a run that is being deleted. Its id may be used again, so its row takes another."""
        sql = "update families set run = ?, record = ? where run = ? returning family"
        [(family,)] = self.db.query(sql, os.urandom(16).hex(), msgspec.json.encode(record), run)
        if not self.db.query("select 1 from families where family = ? and record is null limit 1", family):
            self.db.query("delete from families where family = ?", family)

    def lend(self, run: str, loans: Iterable[Loan]) -> None:
        self.db.insert([(LOANS, [(run, *loan, digest(encode(list(loan)))) for loan in loans])])
