"""Whether an approval has been put before a person."""

from __future__ import annotations

from callsheet.core.approvals.ballot import Ballot
from callsheet.flow.names import check_name, check_path
from callsheet.paths import REVIEW
from callsheet.runtime.runtime import Runtime


async def is_involved(runtime: Runtime, run: str, task: str, user: str, *, now: bool = False) -> bool:
    """True of those who hold a seat or have signed, also once it is decided. With `now`, only in their turn."""
    check_name(run, "A run id")
    paths = [check_path(task), task + REVIEW]
    for _, _, facts in await runtime.read(lambda store: store.tasks(run, paths)):
        if facts.get("ballot") is not None:
            ballot = Ballot(**facts["ballot"])
            is_their_turn = facts.get("reason") == "approval" and ballot.why_not(user) is None
            if is_their_turn or (not now and _has_part(ballot, user)):
                return True
    return False


def _has_part(ballot: Ballot, user: str) -> bool:
    others = (ballot.earlier, ballot.signed, ballot.added, ballot.delegates, ballot.escalated)
    return ballot.pool is None or any(user in names for names in (ballot.pool, *others))
