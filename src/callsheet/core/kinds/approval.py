"""A person's decision. A rejection or an expiry fails closed: no policy above absorbs it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.core import failure, scope
from callsheet.core.inputs import Vote
from callsheet.core.paths import REVIEW
from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.nodes import Approval
from callsheet.flow.values import JsonObject, Violation

if TYPE_CHECKING:
    from callsheet.core.decision import Decision


def enter(d: Decision, task: Task, node: Approval) -> None:
    value = scope.evaluate(d.run, task, node.show)
    differs = task.shown is not None and d.run.read(task.shown) != value
    shown = d.keep(value, "show")
    approvers = scope.evaluate(d.run, task, node.approvers) if node.approvers else None
    if isinstance(approvers, str):
        approvers = [approvers]
    if node.approvers and not (
        isinstance(approvers, list) and approvers and all(isinstance(name, str) for name in approvers)
    ):
        raise Violation(f"approvers must be a list of one or more names, not {approvers!r}")
    d.move(
        task,
        "block",
        reason="approval",
        shown=shown,
        shown_before=task.shown_before or differs,
        approvers=approvers,
        wake_at=None if node.timeout is None else d.now + node.timeout,
    )


def unasked(d: Decision, task: Task, node: Approval) -> JsonObject:
    return {"approved": True, "by": [], "comment": None, "value": scope.evaluate(d.run, task, node.show)}


def on_timer(d: Decision, task: Task, node: Approval) -> None:
    _refuse(d, task, node, "Expired", f"nobody decided within {node.timeout:g} s", by=[], comment=None)


def vote(d: Decision, task: Task, given: Vote) -> None:
    if task.phase == REVIEW:
        task = d.run.child(task, REVIEW)
    node = task.node
    if not isinstance(node, Approval):
        raise Refused(f"Task '{task.path}' is not an approval.")
    _check_may_vote(task, given)
    if not given.approve:
        d.move(task, "wake", decided_by=given.user)
        message = f"{given.user} rejected it" + (f": {given.comment}" if given.comment else "")
        _refuse(d, task, node, "Rejected", message, by=[given.user], comment=given.comment)
        return
    try:
        value = node.editable.admit(given.value, "value", extra="refuse") if given.edited else d.run.read(task.shown)
    except Violation as violation:
        raise Refused(f"The edited value does not fit: {violation}") from None
    d.move(task, "wake", decided_by=given.user)
    d.complete(task, {"approved": True, "by": [given.user], "comment": given.comment, "value": value})


def _check_may_vote(task: Task, given: Vote) -> None:
    if task.reason != "approval":
        why = f"{task.decided_by} has already decided" if task.decided_by else f"it is {task.state}"
        raise Refused(f"Task '{task.path}' is not waiting for approval: {why}.")
    if task.approvers is not None and given.user not in task.approvers:
        raise Refused(f"'{given.user}' may not decide '{task.path}'. Its approvers: {', '.join(task.approvers)}.")
    if given.round is None and task.shown_before:
        raise Refused(
            f"'{task.path}' has changed since it was first shown. Name the round you saw; it is in {task.round}."
        )
    if given.round not in (None, task.round):
        raise Refused(f"The decision is for round {given.round}, but '{task.path}' is in round {task.round}.")


def _refuse(
    d: Decision, task: Task, node: Approval, type: str, message: str, by: list[str], comment: str | None
) -> None:
    if node.on_reject == "continue":
        d.complete(task, {"approved": False, "by": by, "comment": comment, "value": d.run.read(task.shown)})
    else:
        failure.fail(d, task, failure.keep_error(d, task, {"type": type, "message": message}), fatal=True)
