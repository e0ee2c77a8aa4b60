"""A durable timer."""

from __future__ import annotations

from callsheet.core import scope
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.durations import seconds
from callsheet.flow.nodes import Sleep
from callsheet.flow.values import Violation


def enter(d: Decision, task: Task, node: Sleep) -> None:
    written = scope.evaluate(d.run, task, node.duration)
    try:
        wake_at = d.now + seconds(written)
    except ValueError as error:
        raise Violation(str(error)) from None
    d.move(task, "block", reason="timer", wake_at=wake_at)


def on_timer(d: Decision, task: Task, node: Sleep) -> None:
    d.complete(task, None)
