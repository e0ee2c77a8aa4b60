"""The audit trail, and finding the approvals that wait for someone."""

from __future__ import annotations

from pydantic_core import from_json, to_json

from callsheet.flow.values import JsonObject
from callsheet.store.dialect import Dialect, Row, Table
from callsheet.store.schema import columns

AUDIT = Table(
    "audit",
    columns(
        "id run seq:int time:real flow task round:int level:int action actor channel target side comment shown "
        "fingerprint edited"
    ),
)
# `due` is null once a notice has been sent or given up on.
NOTICES = Table(
    "notices", columns("id run flow task round:int kind channel person created:real due:real attempts:int error")
)


class ApprovalStore:
    def __init__(self, db: Dialect) -> None:
        self.db = db

    def waiting_for(self, user: str | None) -> list[tuple[str, str, JsonObject]]:
        """Run, path and facts of each approval in which it is this person's turn, or anyone's. None finds all."""
        sql = "select run, path, facts from tasks where reason = 'approval'"
        if user is None:
            return [(run, path, from_json(facts)) for run, path, facts in self.db.query(sql)]
        # The text search only narrows it down, so that the facts of others' approvals are not parsed.
        name = to_json(user).decode().replace("!", "!!").replace("%", "!%").replace("_", "!_")
        rows = self.db.query(f"{sql} and (facts like ? escape '!' or facts like ?)", f"%{name}%", '%"approvers":null%')
        found = ((run, path, from_json(facts)) for run, path, facts in rows)
        return [row for row in found if row[2]["approvers"] is None or user in row[2]["approvers"]]

    def records(self, filters: dict[str, str], since: float, until: float, after: Row | None, limit: int) -> list[Row]:
        """Oldest first, with comment and contents as stored bytes. `after` is the last one's time, run and seq."""
        body = "(select body from payloads p where p.run = audit.run and hash = audit.{})".format
        where = "".join(f" and {column} = ?" for column in filters)
        return self.db.query(
            "select time, run, seq, flow, task, round, level, action, actor, channel, target, side, fingerprint, "
            f"{body('comment')}, {body('shown')}, {body('edited')} from audit "
            f"where (time, run, seq) > (?, ?, ?) and time < ?{where} order by time, run, seq limit ?",
            *(*(after or (since, "", 0)), until, *filters.values(), limit),
        )
