"""The register of workers, and handing back the runs of those that are gone.

A worker that is provably dead has no row. One that left or fell silent keeps a row marked `gone`,
because its threads may still be running.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from callsheet.store.dialect import Dialect

FORGET_AFTER = 7 * 86400.0


@dataclass(frozen=True, slots=True)
class WorkerRow:
    """`flows` maps the hash of each flow version that it has to the flow's name."""

    id: str
    host: str
    pid: int
    flows: dict[str, str]
    started: float
    silence: float
    gone: bool


class WorkerStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def register(self, id: str, host: str, pid: int, address: str | None, flows: dict[str, str]) -> None:
        now = self.db.now
        self.db.query(
            f"insert into workers values (?, ?, ?, ?, ?, {now}, {now}, 0)",
            *(id, host, pid, address, to_json(flows).decode()),
        )

    def renew_if_present(self, id: str, flows: dict[str, str]) -> bool:
        sql = f"update workers set seen = {self.db.now}, flows = ? where id = ? and gone = 0 returning 1"
        return bool(self.db.query(sql, to_json(flows).decode(), id))

    def all(self) -> list[WorkerRow]:
        rows = self.db.query(f"select id, host, pid, flows, started, {self.db.now} - seen, gone from workers")
        return [
            WorkerRow(id, host, pid, from_json(flows), started, silence, bool(gone))
            for id, host, pid, flows, started, silence, gone in rows
        ]

    def retire(self, *, dead: Collection[str] = (), left: Collection[str] = (), lease: float, now: float) -> int:
        """Also retires every worker that has been silent for `lease`, and frees their runs. Returns how many."""
        db = self.db
        with db.transaction(write=True):
            db.query(f"delete from workers where id {db.among} or seen < {db.now} - ?", db.listed(dead), FORGET_AFTER)
            db.query(
                f"update workers set gone = 1 where gone = 0 and (id {db.among} or seen < {db.now} - ?)",
                *(db.listed(left), lease),
            )
            orphans = db.query(
                "select id from runs where owner is not null "
                f"and owner not in (select id from workers where gone = 0) order by id || '' {db.for_update}"
            )
            db.query(
                f"update runs set owner = null, wake_at = ?, version = version + 1 where id {db.among}",
                *(now, db.listed([id for (id,) in orphans])),
            )
        return len(orphans)
