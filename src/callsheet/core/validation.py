"""A sub-flow's input and its validators. They are the user's code, so it stays READY while a worker runs them.

Nothing of the wait is stored: whoever next owns the run asks again.
"""

from __future__ import annotations

from typing import NamedTuple

from callsheet.core import inputs, scope
from callsheet.core.approvals import guards
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import FlowBlock
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, Violation, digest
from callsheet.states import PASSED


class Validation(NamedTuple):
    """`key` stands for all that the verdict depends on."""

    run: str
    task: str
    node: FlowBlock
    key: str
    given: Json
    may_alter: bool


def needed(run: Run, task: Task) -> Validation | None:
    """What an approval or finished work has gone by is not altered."""
    node = task.node
    if not isinstance(node, FlowBlock) or not node.is_validated or task.phase:
        return None
    try:
        given = scope.passed_input(run, task, node)
        seen = digest(run.encode(given, "input"), 8)
    except (ExpressionError, Violation):
        return None  # it fails as it begins
    if seen == task.inputs or (task.reentered and any(each.state in PASSED for each in run.below(task))):
        return None
    may_alter = not (run.has_approval and guards.is_guarded(run, task))
    key = f"{run.head.span_id} {task.round} {seen} {may_alter}"
    return Validation(run.id, task.path, node, key, given, may_alter)


def holds_back(run: Run, task: Task) -> bool:
    """For a sub-flow that is about to begin. If so, it is offered to the run's owner."""
    memo, validation = scope.block_memo(task), needed(run, task)
    if validation is not None and memo.verdict is not None and memo.verdict.key == validation.key:
        return False
    memo.verdict = None
    if validation is not None:
        run.offered.append(task)
    return validation is not None


def take(d: Decision, verdict: inputs.Validated) -> None:
    if d.run.validating.get(verdict.task) == verdict.key:
        del d.run.validating[verdict.task]
    if (task := d.run.ready.get(verdict.task)) is not None and isinstance(task.node, FlowBlock):
        scope.block_memo(task).verdict = verdict
        d.begin(task)


def settle(d: Decision, task: Task, node: FlowBlock) -> None:
    """As the sub-flow begins, stores its input as the validators left it. Raises Violation."""
    memo = scope.block_memo(task)
    verdict, memo.verdict = memo.verdict, None
    if verdict is None:
        return
    if verdict.refusal is not None:
        raise Violation(verdict.refusal)
    if verdict.is_changed:
        seen = digest(d.run.encode(scope.passed_input(d.run, task, node)), 8)
        d.note(task, "settle", inputs=seen, settled=d.keep(verdict.held, "input"))
        memo.constants = None
