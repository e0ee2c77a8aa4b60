"""The register of workers, and handing back the runs of those that are gone.

A worker that is provably dead has no row. One that left or fell silent keeps a row marked `gone`,
because its threads may still be running.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from callsheet.store.dialect import Dialect

LEASE = 10.0
FORGET_AFTER = 7 * 86400.0
_ORPHANS = "select id from runs where owner is not null and owner not in (select id from workers where gone = 0)"


@dataclass(frozen=True, slots=True)
class Post:
    """What makes a worker an executor. `lacks` has the needs (see store.fleet) that its code turned out not to meet."""

    queues: Sequence[str]
    lacks: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class WorkerRow:
    """`flows` maps the hash of each flow version that it has to the flow's name.

    It is not `taking` runs while it drains, or if it drives only chosen ones.
    """

    id: str
    host: str
    pid: int
    flows: dict[str, str]
    started: float
    silence: float
    gone: bool
    taking: bool
    post: Post | None = None


class WorkerStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def register(
        self,
        id: str,
        host: str,
        pid: int,
        address: str | None,
        flows: dict[str, str],
        *,
        taking: bool = True,
        post: Post | None = None,
    ) -> None:
        now = self.db.now
        self.db.query(
            "insert into workers (id, host, pid, address, flows, started, seen, gone) "
            f"values (?, ?, ?, ?, ?, {now}, {now}, 0)",
            *(id, host, pid, address, _offer(flows, taking, post)),
        )

    def renew_if_present(
        self, id: str, flows: dict[str, str], *, taking: bool = True, post: Post | None = None
    ) -> bool:
        sql = f"update workers set seen = {self.db.now}, flows = ? where id = ? and gone = 0 returning 1"
        return bool(self.db.query(sql, _offer(flows, taking, post), id))

    def all(self) -> list[WorkerRow]:
        return self._rows("true")

    def present(self) -> list[WorkerRow]:
        return self._rows("gone = 0")

    def _rows(self, where: str) -> list[WorkerRow]:
        sql = f"select id, host, pid, flows, started, {self.db.now} - seen, gone from workers where {where} order by id"
        rows = []
        for id, host, pid, written, started, silence, gone in self.db.query(sql):
            offer = from_json(written)
            post = Post(**offer["post"]) if offer.get("post") else None
            rows.append(
                WorkerRow(id, host, pid, offer["versions"], started, silence, bool(gone), offer["taking"], post)
            )
        return rows

    def run_counts(self) -> dict[str, int]:
        """How many runs each owner has."""
        rows = self.db.query("select owner, count(*) from runs where owner is not null group by owner")
        return {row[0]: row[1] for row in rows}

    def has_orphans(self) -> bool:
        return bool(self.db.query(f"{_ORPHANS} limit 1"))

    def hand_back(self, worker: str, *, but: Collection[str], now: float) -> None:
        """Frees a worker's other runs, while it stays on the register."""
        db = self.db
        owned = f"select id from runs where owner = ? and not id {db.among} {db.skip_locked}"
        sql = f"update runs set owner = null, wake_at = ?, version = version + 1 where id in ({owned})"
        db.query(sql, now, worker, db.listed(but))

    def retire(self, *, dead: Collection[str] = (), left: Collection[str] = (), lease: float, now: float) -> int:
        """Also retires every worker that has been silent for `lease`, and frees their runs. Returns how many.

        Each statement stands alone and passes over locked runs, so a frozen process can neither hold up the caller's
        heartbeat nor be frozen in here with locks. What it misses stays an orphan for the next call.
        """
        db = self.db
        db.query(f"delete from workers where id {db.among} or seen < {db.now} - ?", db.listed(dead), FORGET_AFTER)
        db.query(
            f"update workers set gone = 1 where gone = 0 and (id {db.among} or seen < {db.now} - ?)",
            *(db.listed(left), lease),
        )
        freed = db.query(
            "update runs set owner = null, wake_at = ?, version = version + 1 "
            f"where id in ({_ORPHANS} {db.skip_locked}) returning 1",
            now,
        )
        return len(freed)


def _offer(flows: dict[str, str], taking: bool, post: Post | None) -> str:
    return to_json({"versions": flows, "taking": taking, "post": post}).decode()
