"""Which task holds each business key."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import astuple, dataclass

from callsheet.store.dialect import Dialect


@dataclass(frozen=True, slots=True)
class Claim:
    """`generation` counts the times that the key's effect was undone. `undos` is the holder's own count then.

    `standing` and `output` are the holder's last word, set when its run is deleted.
    `undid` is JSON: the generation of each key whose effect this one's has undone.
    """

    key: str
    run: str
    task: str
    round: int
    undos: int
    generation: int
    standing: str | None = None
    output: bytes | None = None
    undid: str | None = None


class KeyStore:
    """Use it within a write transaction."""

    def __init__(self, db: Dialect) -> None:
        self.db = db

    def claim_if_free(self, claim: Claim) -> Claim:
        """Gives the claim that holds the key now, locked."""
        sql = "insert into business_keys values (?, ?, ?, ?, ?, ?, ?, ?, ?) on conflict do nothing"
        self.db.query(sql, *astuple(claim))
        return Claim(*self.db.query(f"select * from business_keys where key = ? {self.db.for_update}", claim.key)[0])

    def existing(self, keys: Collection[str]) -> list[Claim]:
        """Locked."""
        db = self.db
        sql = f"select * from business_keys where key {db.among} order by key {db.for_update}"
        return [Claim(*row) for row in db.query(sql, db.listed(keys))]

    def of_tasks(self, run: str, tasks: Collection[str]) -> list[Claim]:
        """A task's latest comes last. Those of a deleted run are not its namesake's."""
        db = self.db
        sql = f"select * from business_keys where run = ? and task {db.among} and standing is null order by round, key"
        return [Claim(*row) for row in db.query(sql, run, db.listed(tasks))]

    def replace(self, claim: Claim) -> None:
        self.db.query(
            "update business_keys set run = ?, task = ?, round = ?, undos = ?, generation = ?, standing = ?, "
            "output = ?, undid = ? where key = ?",
            *(*astuple(claim)[1:], claim.key),
        )

    def set_undid(self, key: str, undid: str | None) -> None:
        self.db.query("update business_keys set undid = ? where key = ?", undid, key)

    def held_by(self, runs: Collection[str]) -> list[Claim]:
        """Locked. Keys are always locked before runs."""
        db = self.db
        sql = f"select * from business_keys where run {db.among} and standing is null order by key {db.for_update}"
        return [Claim(*row) for row in db.query(sql, db.listed(runs))]

    def erase_results(self, run: str) -> bool:
        """The effects still happened, so a person must say what came of them."""
        sql = "update business_keys set standing = 'erased', output = null where run = ? and standing = 'done'"
        return bool(self.db.query(f"{sql} returning key", run))
