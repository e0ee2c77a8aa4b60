"""A decision by people. A rejection or an expiry fails closed: no policy above absorbs it."""

from __future__ import annotations

from callsheet.core import failure, scope
from callsheet.core.approvals import levels, records
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import JsonObject, Violation


def enter(d: Decision, task: Task, node: Approval) -> None:
    try:
        value = scope.evaluate(d.run, task, node.show)
        shown = d.keep(value, "show")
    except (ExpressionError, Violation) as error:
        levels.fail_closed(d, task, failure.describe(d, task, error))
        return
    differs = task.shown is not None and d.run.read(task.shown) != value
    d.note(task, "show", shown=shown, shown_before=task.shown_before or differs)
    levels.advance(d, task, node, None, None)


def unasked(d: Decision, task: Task, node: Approval) -> JsonObject:
    return {"approved": True, "by": [], "comment": None, "value": scope.evaluate(d.run, task, node.show)}


def on_timer(d: Decision, task: Task, node: Approval) -> None:
    ballot = Ballot.of(task)
    if ballot.expires is not None and d.now >= ballot.expires:
        records.audit(d, task, "expire", ballot.level)
        levels.refuse(d, task, node, "Expired", f"nobody decided within {node.timeout:g} s", [], None)
        return
    if node.remind is not None and ballot.remind_at is not None and d.now >= ballot.remind_at:
        ballot.remind_at = d.now + node.remind  # from now, so that an outage is followed by one reminder
        records.audit(d, task, "remind", ballot.level)
        records.notify(d, task, node, "reminder", ballot.asked())
    if node.escalate is not None and ballot.escalate_at is not None and d.now >= ballot.escalate_at:
        ballot.escalate_at = None
        try:
            named = levels.people(d, task, node.escalate.to)
        except (ExpressionError, Violation) as error:
            levels.fail_closed(d, task, failure.describe(d, task, error))
            return
        ballot.escalate(named)
        records.audit(d, task, "escalate", ballot.level)
        records.notify(d, task, node, "escalated", ballot.escalated)
    levels.post(d, task, ballot)
