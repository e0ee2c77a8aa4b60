"""How a failure or a cancel spreads, and how the tasks that it reaches wind down."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.core import compensation
from callsheet.core.paths import COMPENSATE, FALLBACK
from callsheet.core.states import BLOCKED, READY, RUNNING
from callsheet.core.task import Task
from callsheet.flow.nodes import Race
from callsheet.flow.values import JsonObject

if TYPE_CHECKING:
    from callsheet.core.decision import Decision


def describe(d: Decision, task: Task, error: Exception) -> str:
    return keep_error(d, task, {"type": type(error).__name__, "message": str(error)})


def keep_error(d: Decision, task: Task, error: JsonObject) -> str:
    """An error keeps the path of the task where it began as it rises through the tree."""
    text = {name: str(value).encode(errors="backslashreplace").decode() for name, value in error.items()}
    return d.keep({"task": task.path, **text})


def fail(d: Decision, task: Task, error: str, *, fatal: bool = False) -> None:
    """The task's own work has failed for good. Its policy applies once all below it has wound down."""
    if task.children or (not task.known and not task.is_work):
        _doom(d, task, error, fatal)
    else:
        _apply_policy(d, task, error, fatal)


def give_up(d: Decision, task: Task, error: str, *, fatal: bool = False) -> None:
    """Fails past the task's own policy."""
    d.move(task, "fail", error=error, fatal=fatal)
    if task.parent is not None and task.key != COMPENSATE and (fatal or not _is_entrant(task)):
        _doom(d, task.parent, error, fatal)
    d.finished(task)


def excuse(d: Decision, task: Task, error: str) -> None:
    task.value = None
    d.move(task, "excuse", error=error, output=None)
    d.finished(task)


def cancel(d: Decision, task: Task) -> None:
    d.move(task, "cancel")
    d.finished(task)


def halt(d: Decision, task: Task, *, interrupt: bool) -> None:
    """Starts nothing more at or below `task`. Unsafe work that is running or unknown is left to settle."""
    if task.state == READY:
        cancel(d, task)
    elif task.state == BLOCKED:
        if task.reason != "unknown":
            cancel(d, task)
    elif task.path in d.run.live:
        # Interrupted work has no result to hand to its compensation, so such work finishes first.
        if interrupt and task.safe and task.node.compensate is None:
            d.run.cancelled_work = True
            cancel(d, task)
        elif not task.stopping and not task.beaten:
            d.note(task, "beaten", beaten=True)
    elif task.state == RUNNING:
        if task.stop is None:
            d.note(task, "stop", stop="cancel")
        for child in list(task.open.values()):
            if child.key != COMPENSATE:
                halt(d, child, interrupt=interrupt)
        d.later(wind_down, task)


def wind_down(d: Decision, task: Task) -> None:
    """Ends a stopping task if nothing is left to wait for or to undo."""
    if task.state != RUNNING or task.stop is None or task.open:
        return
    # The highest task that stops does the undoing, so that the order holds across its whole subtree.
    if (task.undoing is not None or not task.stopping) and compensation.continue_undoing(d, task):
        return
    if task.stop == "cancel":
        cancel(d, task)
    else:
        assert task.error is not None
        _apply_policy(d, task, task.error, task.fatal)


def _doom(d: Decision, task: Task, error: str, fatal: bool) -> None:
    """Stops `task` and every ancestor that its failure is certain to reach."""
    if task.stop is not None and not fatal:
        return
    while True:
        if task.stop is None or (fatal and not task.fatal):
            d.note(task, "stop", stop=task.stop or "fail", error=error, fatal=fatal)
        if task.parent is None or task.key == COMPENSATE or (not fatal and (task.stopping or _absorbs(task))):
            break
        task = task.parent
    halt(d, task, interrupt=False)


def _absorbs(task: Task) -> bool:
    return _has_fallback_left(task) or task.node.on_failure != "fail" or _is_entrant(task)


def _has_fallback_left(task: Task) -> bool:
    return task.node.fallback is not None and task.phase is None


def _is_entrant(task: Task) -> bool:
    return task.parent is not None and isinstance(task.parent.node, Race) and isinstance(task.key, int)


def _apply_policy(d: Decision, task: Task, error: str, fatal: bool) -> None:
    if fatal or task.stopping or task.beaten:
        give_up(d, task, error, fatal=fatal)
    elif _has_fallback_left(task):
        d.note(task, "fallback", phase=FALLBACK, fell_back=True, error=error, stop=None, redo=None)
        d.enter(task)
    elif task.node.on_failure == "skip":
        excuse(d, task, error)
    elif task.node.on_failure == "human" or task.key == COMPENSATE:
        d.move(task, "block", reason="human", error=error, stop=None)
    else:
        give_up(d, task, error)
