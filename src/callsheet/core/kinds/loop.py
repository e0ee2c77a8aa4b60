"""Rounds, one after another, until a condition holds."""

from __future__ import annotations

from callsheet.core import failure, scope
from callsheet.core.approvals import grounds
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.nodes import Loop
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Violation
from callsheet.states import PASSED


def enter(d: Decision, task: Task, node: Loop) -> None:
    index = 0
    while d.run.child(task, index).state in PASSED:
        index += 1
    if index:
        child_finished(d, task, node, d.run.child(task, index - 1))
    else:
        d.offer(d.run.child(task, 0))


def child_finished(d: Decision, task: Task, node: Loop, child: Task) -> None:
    assert isinstance(child.key, int)
    result = d.run.output(child)
    try:
        is_done = node.until is not None and scope.evaluate_on_result(d.run, child, node.until, result)
    except (ExpressionError, Violation) as error:
        grounds.fail_unanswerable(d, task, error, [node.do])
        return
    if is_done:
        d.complete(task, result)
    elif child.key + 1 < node.max:
        d.offer(d.run.child(task, child.key + 1, new=not task.reentered))
    elif node.until is None or node.on_max == "continue":
        d.complete(task, result)
    else:
        message = f"{node.until.source} was still false after {node.max} rounds"
        failure.fail(d, task, failure.keep_error(d, task, {"type": "LoopLimit", "message": message}))
