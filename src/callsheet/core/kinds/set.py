"""A rule node: a value, with no executor."""

from __future__ import annotations

from callsheet.core import scope
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.nodes import Set


def enter(d: Decision, task: Task, node: Set) -> None:
    d.complete(task, scope.evaluate(d.run, task, node.value))
