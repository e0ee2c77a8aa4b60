"""From a ticket to a decision. Links and callbacks share every check here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from callsheet.channels.tickets import Forged, Ticket
from callsheet.core import inputs
from callsheet.engine.engine import Engine
from callsheet.engine.handle import RunHandle
from callsheet.engine.names import check_name
from callsheet.engine.notifying import approval_of
from callsheet.engine.operations.approvals import OpenApproval
from callsheet.errors import Refused
from callsheet.server.access import Principal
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

    __slots__ = ("_receipt",)

    def __init__(self, engine: Engine, notice: Notice, user: str) -> None:
        super().__init__(engine, notice.run)
        self._receipt = _receipt(notice, user)

    async def _apply(self, given: inputs.Input, id: str | None = None) -> None:
        await super()._apply(given, self._receipt)


@dataclass(frozen=True, slots=True)
class Holder:
    """Whoever has shown a good ticket. `done` says what became of it, if it has been used."""

    engine: Engine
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
        if seen is None and not approval.seen.startswith(self.ticket.seen):
            raise Stale("What is to be approved has been edited since this notice. Open its link to see it.")
        act = getattr(_OncePerNotice(self.engine, self.notice, self.user), action)
        seen = approval.seen if seen is None else seen
        await act(self.notice.task, user=self.user, round=self.notice.round, seen=seen, channel=channel, **details)
        return await self.engine.read(lambda store: _done(store, self.notice, self.user))


async def holder_of(engine: Engine, token: str, purpose: str, *, user: str | None = None) -> Holder:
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
        approval = approval_of(store, engine.catalog, notice)
        return Holder(engine, ticket, notice, name, person.addresses if person else {}, approval, done)

    return await engine.read(look_up)


def _receipt(notice: Notice, user: str) -> str:
    return f"notice:{notice.id}:{user}"


def _done(store: RunStore, notice: Notice, user: str) -> str:
    return _DONE.get(NoticeStore(store.db).last_action(notice, user) or "", "Already answered")
