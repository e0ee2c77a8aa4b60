"""The first case whose condition holds."""

from __future__ import annotations

from callsheet.core import scope
from callsheet.core.approvals import grounds
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.approval_order import holds_approval
from callsheet.flow.nodes import Branch
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Violation
from callsheet.states import PASSED


def enter(d: Decision, task: Task, node: Branch) -> None:
    try:
        index, is_unanswered = _choose(d, task, node)
    except (ExpressionError, Violation) as error:
        grounds.fail_unanswerable(d, task, error, (case.do for case in node.cases))
        return
    if is_unanswered:
        d.note(task, "unanswered", unanswered=True)
    if index is None:
        d.complete(task, None)
    elif (taken := d.run.child(task, index)).state in PASSED:
        child_finished(d, task, node, taken)
    else:
        d.offer(taken)


def _choose(d: Decision, task: Task, node: Branch) -> tuple[int | None, bool]:
    """The case to take, and whether a condition that cannot be believed has left an approval out."""
    is_unanswered = False
    for index, case in enumerate(node.cases):
        if case.when is None:
            return index, is_unanswered
        condition = scope.evaluate(d.run, task, case.when)
        left_out = node.cases[index + 1 :] if condition else (case,)
        if holds_approval(node) and any(holds_approval(each.do) for each in left_out):
            is_unanswered |= condition is None or grounds.are_lacking(d.run, task, case.when)
        if condition:
            return index, is_unanswered
    return None, is_unanswered


def child_finished(d: Decision, task: Task, node: Branch, child: Task) -> None:
    d.complete(task, d.run.output(child))
