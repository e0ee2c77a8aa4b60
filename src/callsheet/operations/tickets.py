"""From a ticket to a decision. Links and callbacks share every check here."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from callsheet.channels.tickets import Forged, Ticket
from callsheet.core import inputs
from callsheet.errors import Refused
from callsheet.flow.names import check_name
from callsheet.flow.values import digest, encode
from callsheet.operations.access import Principal
from callsheet.operations.entry import Operations
from callsheet.operations.handle import RunHandle
from callsheet.reading.approvals import OpenApproval, audit, open_approval
from callsheet.runtime.notifying import approval_of
from callsheet.store import people
from callsheet.store.notices import Notice, NoticeStore
from callsheet.store.runs import RunStore

_DONE = {
    "approve": "Approved",
    "reject": "Rejected",
    "send_back": "Sent back",
    "jump": "Approved",
    "advise_approve": "Advised to approve",
    "advise_reject": "Advised to reject",
    "transfer": "Transferred",
    "delegate": "Delegated",
    "add_signer": "Signer added",
}


class Stale(Refused):
    """The ticket was good, but its time or its round has passed."""


class _OncePerNotice(RunHandle):
    """The receipt commits with the decision, so copies that arrive together or at several servers still make one."""

    __slots__ = ("_of_notice",)

    def __init__(self, engine: Operations, notice: Notice, user: str) -> None:
        super().__init__(engine.runtime, notice.run)
        self._of_notice = _receipt(notice, user)

    async def _apply(self, given: inputs.Input, id: str | None = None) -> None:
        await super()._apply(given, self._of_notice)


@dataclass(frozen=True, slots=True)
class Holder:
    """Whoever has shown a good ticket. `done` says what became of it, if it has been used."""

    engine: Operations
    ticket: Ticket
    notice: Notice
    user: str
    addresses: dict[str, str]
    approval: OpenApproval | None
    done: str | None

    def open_approval(self) -> OpenApproval:
        if self.engine.clock() >= self.ticket.expires:
            raise Stale("This notice has expired. Sign in, or ask for a new one.")
        approval = self.approval
        if approval is None or approval.level != self.ticket.level:
            raise Stale("This notice is out of date: the approval has been decided, or sent back since.")
        if approval.approvers is not None and self.user not in approval.approvers:
            raise Stale("This approval is no longer waiting for you.")
        return approval

    async def decide(self, action: str, *, channel: str, seen: str | None = None, **details: Any) -> str:
        """Says what was done, which for a repeat is what the first did. Without `seen`, they saw the notice."""
        if self.done is not None:
            return self.done
        approval = self.open_approval()
        if seen is None and not await self._notice_shows(approval):
            raise Stale(
                "What is to be approved has been edited since this notice, or your part in it has changed. "
                "Open its link to see it."
            )
        act = getattr(_OncePerNotice(self.engine, self.notice, self.user), action)
        seen = approval.seen if seen is None else seen
        await act(self.notice.task, user=self.user, round=self.notice.round, seen=seen, channel=channel, **details)
        return await self.engine.runtime.read(lambda store: _done(store, self.notice, self.user))

    async def _notice_shows(self, approval: OpenApproval) -> bool:
        if approval.seen.startswith(self.ticket.seen):
            return True
        # Older tickets are still in people's chats. They cover the level and content, so the audit must tell the role.
        if not digest(b"%d\0%b" % (approval.level - 1, encode(approval.show))).startswith(self.ticket.seen):
            return False
        filters = {"run": approval.run, "task": approval.task, "action": "delegate", "target": self.user}
        asked = await self.engine.runtime.read(
            lambda store: audit(store, filters, approval.started or 0.0, math.inf, None, 2)
        )
        return not asked or (approval.advises is not None and len(asked) == 1 and asked[0].time <= self.notice.created)


async def holder_of(engine: Operations, token: str, purpose: str, *, user: str | None = None) -> Holder:
    """Raises Forged. `user` is whom a trusted system acts for, and chooses only where the notice was for anyone."""
    ticket = Ticket.read(token, await engine.people.signing_secret(), purpose)

    def look_up(store: RunStore) -> Holder:
        if (notice := NoticeStore(store.db).get(ticket.notice)) is None:
            raise Stale("This notice's run is no longer kept.")
        if (name := notice.person or user) is None:
            raise Refused("Anyone may decide this approval, so say who did, as `user`.")
        if user not in (None, name):
            raise Forged("This notice was for someone else.")
        person = people.person(store.db, check_name(name, "A user"))
        # A flow may name approvers who have no account. One who has or had one is held to it.
        needs_account = person is not None or ticket.for_user or notice.person is None
        if needs_account and not (person and Principal(name, person.roles).has("approver")):
            raise Forged(f"'{name}' is not a user who can approve.")
        done = _done(store, notice, name) if store.has_receipt(notice.run, _receipt(notice, name)) else None
        approval = approval_of(store, engine.runtime.catalog, notice)
        if approval is not None and name in approval.delegates:
            approval = open_approval(store, engine.runtime.catalog, notice.run, notice.task, name)
        return Holder(engine, ticket, notice, name, person.addresses if person else {}, approval, done)

    return await engine.runtime.read(look_up)


def _receipt(notice: Notice, user: str) -> str:
    return f"notice:{notice.id}:{user}"


def _done(store: RunStore, notice: Notice, user: str) -> str:
    return _DONE.get(NoticeStore(store.db).last_action(notice, user) or "", "Already answered")
