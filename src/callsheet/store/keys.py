"""Which task holds each business key."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from callsheet.store.dialect import Dialect


@dataclass(frozen=True, slots=True)
class Claim:
    """`generation` counts the times that the key's effect was undone. `undos` is the holder's own count then."""

    key: str
    run: str
    task: str
    round: int
    undos: int
    generation: int


class KeyStore:
    """Use it within a write transaction."""

    def __init__(self, db: Dialect) -> None:
        self.db = db

    def claim_if_free(self, claim: Claim) -> Claim:
        """Gives the claim that holds the key now, locked."""
        self.db.query("insert into business_keys values (?, ?, ?, ?, ?, ?) on conflict do nothing", *astuple(claim))
        return Claim(*self.db.query(f"select * from business_keys where key = ? {self.db.for_update}", claim.key)[0])

    def take_over(self, claim: Claim) -> None:
        sql = "update business_keys set run = ?, task = ?, round = ?, undos = ?, generation = ? where key = ?"
        self.db.query(sql, *astuple(claim)[1:], claim.key)
