"""An approval lets a write be done once. Before it is done again, the same value is put to the approvers again.

The approval reopens where it is and keeps its output, so nothing else that has read it runs again.
"""

from __future__ import annotations

from typing import Final

from callsheet.core import rerun, turns
from callsheet.core.approvals import added_signers, guards, levels
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval
from callsheet.flow.values import JsonObject
from callsheet.states import SUCCEEDED

REASON: Final = "approval_again"


def holds_for_family(d: Decision, write: Task) -> bool:
    """For a write that another run of the family has done or may do, perhaps on an approval that this one shares."""
    repeating = d.run.root.repeating or {}
    since = [repeating[each.path] for each in (write, *write.ancestors()) if each.path in repeating]
    return bool(since) and holds(d, write, max(since))


def holds(d: Decision, write: Task, done_by: int) -> bool:
    """True if the write must wait, since it has approvals that were given for an effect that it had by that seq."""
    spent = guards.granted(d.run, write, done_by) + turns.granted_earlier(d.run, write, done_by)
    if spent:
        d.move(write, "hold", reason=REASON, awaits=[each.path for each in spent])
    for approval in spent:
        if approval.state == SUCCEEDED and not write.stopping:
            _reopen(d, approval)
    return bool(spent)


def confirm(d: Decision, approval: Task, decision: JsonObject) -> None:
    approval.value = decision
    _close(d, approval, output=d.keep(decision), completed=d.run.head.seq + 1)
    for write in _waiting(d.run):
        if all(d.run.at(path).asked_again is None for path in write.awaits):
            d.move(write, "release")


def withdraw(d: Decision) -> None:
    """Puts back as they were the approvals for which no write waits any more."""
    awaited = {path for write in _waiting(d.run) for path in write.awaits}
    for approval in [task for task in d.run.held.values() if task.asked_again is not None]:
        if approval.path not in awaited:
            d.move(approval, "wake")
            _close(d, approval, completed=approval.asked_again)


def _reopen(d: Decision, approval: Task) -> None:
    was_edited = approval.edited
    node, value = approval.node, d.run.output(approval)["value"]
    assert isinstance(node, Approval)
    facts = rerun.carried_over(d.run, approval) | {"output": approval.output, "asked_again": guards.given_at(approval)}
    facts |= added_signers.kept(approval)
    d.move(approval, "reopen", round=approval.round + 1, **facts)
    d.move(approval, "ready")
    d.move(approval, "start", shown=d.keep(value), shown_before=True, edited=was_edited)
    levels.advance(d, approval, node, None, None)


def _close(d: Decision, approval: Task, **facts: object) -> None:
    d.move(approval, "succeed", asked_again=None, **facts)
    d.finished(approval)


def _waiting(run: Run) -> list[Task]:
    return [task for task in run.held.values() if task.reason == REASON]
