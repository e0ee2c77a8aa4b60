"""The audit trail, and finding the approvals that wait for someone."""

from __future__ import annotations

import math
from collections.abc import Iterator

from callsheet.flow.values import JsonObject
from callsheet.store.dialect import Dialect, Row
from callsheet.store.schema import rows_for

AUDIT = rows_for(
    "audit",
    "id run seq time flow task round level action actor channel target side comment shown fingerprint edited",
)
# `due` is null once a notice has been sent or given up on.
NOTICES = rows_for("notices", "id run flow task round kind channel person created due attempts error")

MOST_INDEXED = 1500  # bytes of run, path and turn. An entry of an index is limited, so a longer turn names nobody


def place_in_inbox(run: str, path: str, facts: JsonObject) -> tuple[float | None, float | None, str | None]:
    """When an open approval was put, when it expires, and its turn: `+` and the only people whom it may be put to,
    or `-` and some whom it is not. Each name is on a line of its own.
    """
    if facts.get("reason") != "approval":
        return None, None, None
    ballot, approvers = facts["ballot"], facts.get("approvers")
    names = ["+", *approvers] if approvers is not None else ["-", *(ballot.get("barred") or ()), *ballot["signed"]]
    turn = "\n".join([*names, ""])
    is_plain = "".join(names).isprintable() and len(f"{run}{path}{turn}".encode()) <= MOST_INDEXED
    return facts["started"], ballot["expires"], turn if is_plain else "-"


class ApprovalStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def waiting_for(
        self, user: str | None, now: float, page: int, after: Row | None
    ) -> Iterator[list[tuple[str, str]]]:
        """Pages of run and path, oldest first, of the unexpired approvals in which it may be this person's turn."""
        sql = (
            "select asked, run, path from tasks where reason = 'approval' and (asked, run, path) > (?, ?, ?) "
            "and (expires is null or expires > ?)"
        )
        if user is not None:
            sql += f" and (turn < '-') = ({self.db.contains.format('turn')})"
        named = () if user is None else (f"\n{user}\n",)
        after = after or (-math.inf, "", "")
        while rows := self.db.query(f"{sql} order by asked, run, path limit ?", *after, now, *named, page):
            yield [(run, path) for _, run, path in rows]
            if len(rows) < page:
                return
            after = rows[-1]

    def records(self, filters: dict[str, str], since: float, until: float, after: Row | None, limit: int) -> list[Row]:
        """Oldest first, with comment and contents as stored bytes. `after` is the last one's time, run and seq."""
        body = "(select body from payloads p where p.run = audit.run and hash = audit.{})".format
        time, run, seq = after or (since, "", 0)
        # A column inside an expression keeps the planner off its index, where another narrows the search more.
        indexed = {"run", "task"} if "run" in filters else {"actor"} if "actor" in filters else {"flow"}
        where = "".join(f" and {column} = ?" if column in indexed else f" and {column} || '' = ?" for column in filters)
        if "task" in filters:  # it has few, which are sorted
            order, start = "time + 0, run, seq", [time, run, seq]
        elif "run" not in filters:
            order, start = "time, run, seq", [time, run, seq]
        else:
            order, start = "time, seq", [time, seq if filters["run"] == run else 0 if filters["run"] > run else 2**62]
        return self.db.query(
            "select time, run, seq, flow, task, round, level, action, actor, channel, target, side, fingerprint, "
            f"{body('comment')}, {body('shown')}, {body('edited')} from audit "
            f"where ({order}) > ({', '.join('?' * len(start))}) "
            f"and {order.partition(',')[0]} < ?{where} order by {order} limit ?",
            *(*start, until, *filters.values(), limit),
        )
