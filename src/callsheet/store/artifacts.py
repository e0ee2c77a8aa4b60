"""Artifacts' rows, and their data where it is kept in the database."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import astuple, dataclass

from callsheet.store.dialect import Dialect
from callsheet.store.step_tables import ARTIFACT_CHUNKS, ARTIFACTS

CHUNK = 2**20
MOST_DELETED = 32  # chunks per transaction


@dataclass(slots=True)
class ArtifactRow:
    """`run` is None for one that the application put. `place` is its bucket's URL, or None for the database."""

    id: str
    run: str | None
    task: str | None
    round: int | None
    name: str
    media_type: str
    size: int
    hash: str | None
    place: str | None
    updated: float


class ArtifactStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def add(self, row: ArtifactRow) -> None:
        self.db.insert([(ARTIFACTS, [astuple(row)])])

    def advance_if_present(self, row: ArtifactRow) -> bool:
        """False if it was deleted while it was being written."""
        sql = "update artifacts set size = ?, hash = ?, updated = ? where id = ? and updated > 0 returning id"
        return bool(self.db.query(sql, row.size, row.hash, row.updated, row.id))

    def add_chunk(self, id: str, number: int, body: bytes) -> None:
        self.db.insert([(ARTIFACT_CHUNKS, [(id, number, body)])])

    def chunk(self, id: str, number: int) -> bytes:
        rows = self.db.query("select body from artifact_chunks where artifact = ? and number = ?", id, number)
        return bytes(rows[0][0]) if rows else b""

    def whole(self, hash: str) -> ArtifactRow | None:
        """The newest copy, which is the last that will be deleted."""
        return next(iter(self._rows("hash = ? order by updated desc limit 1", hash)), None)

    def accepted(self, run: str, task: str, round: int) -> list[ArtifactRow]:
        where = "run = ? and task = ? and round = ? and hash is not null order by updated, name"
        return self._rows(where, run, task, round)

    def of_run(self, run: str) -> list[ArtifactRow]:
        return self._rows("run = ? order by updated, name", run)

    def of_deleted_runs(self, now: float) -> list[ArtifactRow]:
        """Except where a cache hit on its way to a commit may hold a reference."""
        return self._rows(
            "run is not null and not exists (select 1 from runs where runs.id = artifacts.run) and not exists "
            "(select 1 from deleted_runs as d where d.id = artifacts.run and lent_until > ?)",
            now,
        )

    def newest_copies(self, hashes: Collection[str]) -> set[str]:
        """The id of each one's newest copy among those that runs stored. The application may delete its own."""
        where = f"hash {self.db.among} and run is not null order by updated, id"
        return set({row.hash: row.id for row in self._rows(where, self.db.listed(hashes))}.values())

    def of_application(self, hash: str) -> list[ArtifactRow]:
        return self._rows("hash = ? and run is null", hash)

    def abandoned(self, before: float, limit: int) -> list[ArtifactRow]:
        return self._rows("hash is null and updated < ? order by updated limit ?", before, limit)

    def withdraw(self, id: str) -> None:
        """Hides it and stops its writer. If the deletion is then cut short, it counts as abandoned."""
        self.db.query("update artifacts set hash = null, updated = 0 where id = ?", id)

    def delete_some(self, id: str) -> bool:
        """True once nothing is left."""
        sql = "select number from artifact_chunks where artifact = ? order by number limit ?"
        if numbers := self.db.query(sql, id, MOST_DELETED):
            self.db.query("delete from artifact_chunks where artifact = ? and number <= ?", id, numbers[-1][0])
        if len(numbers) < MOST_DELETED:
            self.db.query("delete from artifacts where id = ?", id)
        return len(numbers) < MOST_DELETED

    def _rows(self, where: str, *params: object) -> list[ArtifactRow]:
        sql = f"select {', '.join(ARTIFACTS.columns)} from artifacts where {where}"
        return [ArtifactRow(*row) for row in self.db.query(sql, *params)]
