"""Lists that are read a page at a time. Each page's `next` is the `cursor` of the following one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec import Meta

from callsheet.errors import Refused
from callsheet.flow.names import check_name
from callsheet.operations.definition import Limit, Time, operation
from callsheet.operations.entry import Group
from callsheet.reading import approvals
from callsheet.reading.blocked import BlockedTask, find_blocked
from callsheet.reading.listing import RunPage, cursor_at, page_of_runs, position
from callsheet.reading.views import View

Cursor = Annotated[str | None, Meta(description="The last page's `next`.")]


@dataclass(frozen=True, slots=True)
class BlockedPage(View):
    tasks: list[BlockedTask]
    next: str | None


@dataclass(frozen=True, slots=True)
class ApprovalPage(View):
    approvals: list[approvals.OpenApproval]
    next: str | None


@dataclass(frozen=True, slots=True)
class AuditPage(View):
    records: list[approvals.AuditRecord]
    next: str | None


class Pages(Group):
    @operation("viewer", "GET /runs")
    async def runs(
        self,
        *,
        flow: str | None = None,
        state: str | None = None,
        id: Annotated[str | None, Meta(description="A run id or a trace id.")] = None,
        since: Time = None,
        until: Time = None,
        cursor: Cursor = None,
        limit: Limit = 50,
    ) -> RunPage:
        """Newest first."""
        return await self.runtime.read(
            partial(page_of_runs, flow=flow, state=state, id=id, since=since, until=until, cursor=cursor, limit=limit)
        )

    @operation("viewer", "GET /blocked")
    async def blocked(
        self,
        *,
        flow: str | None = None,
        run: str | None = None,
        task: str | None = None,
        reason: str | None = None,
        cursor: Cursor = None,
        limit: Limit = 1000,
    ) -> BlockedPage:
        """The tasks that wait to be resolved. A `*` in `task` stands for any text."""
        for name in flow, run, task:
            if name is not None:  # an empty `task` would match every one
                check_name(name, "A filter")
        after = None if cursor is None else _blocked_position(cursor)
        found = await self.runtime.read(lambda store: find_blocked(store, flow, run, task, reason, after, limit + 1))
        last = found[limit - 1] if len(found) > limit else None
        return BlockedPage(found[:limit], cursor_at(len(last.run), last.run + last.task) if last else None)

    @operation("approver", "GET /inbox")
    async def inbox(self, *, user: str, cursor: Cursor = None, limit: Limit = 200) -> ApprovalPage:
        """The approvals in which it is your turn, oldest first."""
        return await self._approvals(user, cursor, limit)

    @operation("viewer", "GET /approvals")
    async def open_approvals(self, *, cursor: Cursor = None, limit: Limit = 200) -> ApprovalPage:
        """Everyone's, oldest first."""
        return await self._approvals(None, cursor, limit)

    @operation("viewer", "GET /audit")
    async def audit(
        self,
        *,
        run: str | None = None,
        flow: str | None = None,
        actor: str | None = None,
        since: Time = None,
        until: Time = None,
        cursor: Cursor = None,
        limit: Limit = 200,
    ) -> AuditPage:
        """What was done to approvals, oldest first."""
        after, filters = None if cursor is None else _audit_position(cursor), approvals.audit_filters(run, flow, actor)
        period = since or 0.0, math.inf if until is None else until
        found = await self.runtime.read(lambda store: approvals.audit(store, filters, *period, after, limit + 1))
        last = found[limit - 1] if len(found) > limit else None
        return AuditPage(found[:limit], cursor_at(last.time, f"{last.seq} {last.run}") if last else None)

    async def _approvals(self, user: str | None, cursor: str | None, limit: int) -> ApprovalPage:
        runtime, after = self.runtime, None if cursor is None else _inbox_position(cursor)
        found = await runtime.read(
            lambda store: approvals.inbox(store, runtime.catalog, user, limit + 1, runtime.clock(), after)
        )
        last = found[limit - 1] if len(found) > limit else None
        following = cursor_at(last.started or 0.0, f"{len(last.run):03}{last.run}{last.task}") if last else None
        return ApprovalPage(found[:limit], following)


def _blocked_position(cursor: str) -> tuple[str, str]:
    size, place = position(cursor)
    if not 0 < size <= len(place):
        raise Refused("The cursor is not one of the blocked tasks'. Pass the page's `next` unchanged.")
    return place[: int(size)], place[int(size) :]


def _inbox_position(cursor: str) -> tuple[float, str, str]:
    started, place = position(cursor)
    size, both = place[:3], place[3:]
    if not (math.isfinite(started) and size.isdecimal() and 0 < int(size) <= len(both)):
        raise Refused("The cursor is not one of the approvals'. Pass the page's `next` unchanged.")
    return started, both[: int(size)], both[int(size) :]


def _audit_position(cursor: str) -> tuple[float, str, int]:
    time, place = position(cursor)
    seq, _, run = place.partition(" ")
    if not (seq.isascii() and seq.isdigit() and len(seq) < 10):
        raise Refused("The cursor is not one of the audit trail's. Pass the page's `next` unchanged.")
    return time, run, int(seq)
