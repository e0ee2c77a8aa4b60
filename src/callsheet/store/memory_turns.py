"""Which task goes first at an entry that several are racing for. Use it under the entries' locks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from callsheet.store.dialect import Dialect
from callsheet.store.schema import rows_for

TURNS = rows_for("memory_turns", "entry holder since expires")


class Turn(NamedTuple):
    holder: str
    since: float
    expires: float


class TurnStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def at(self, entries: Collection[str], now: float) -> dict[str, Turn]:
        sql = f"select entry, holder, since, expires from memory_turns where entry {self.db.among} and expires > ?"
        return {entry: Turn(*turn) for entry, *turn in self.db.query(sql, self.db.listed(entries), now)}

    def replace(self, entries: Collection[str], turns: Mapping[str, Turn], now: float) -> None:
        """Also clears away the turns of tasks that never came back."""
        db = self.db
        db.query(f"delete from memory_turns where entry {db.among}", db.listed(entries))
        if turns:
            db.insert([(TURNS, [(entry, *turn) for entry, turn in turns.items()])])
            lapsed = f"select entry from memory_turns where expires <= ? {db.skip_locked}"
            db.query(f"delete from memory_turns where entry in ({lapsed})", now)
