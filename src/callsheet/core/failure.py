"""How a failure or a cancel spreads, and how the tasks that it reaches wind down."""

from __future__ import annotations

from callsheet.core import compensation, doubt, keys, policy, writes
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.values import JsonObject
from callsheet.paths import COMPENSATE, FALLBACK
from callsheet.states import BLOCKED, PARTLY_DONE, READY, RUNNING


def describe(d: Decision, task: Task, error: Exception) -> str:
    return keep_error(d, task, {"type": type(error).__name__, "message": str(error)})


def keep_error(d: Decision, task: Task, error: JsonObject) -> str:
    """An error keeps the path of the task where it began as it rises through the tree."""
    text = {name: str(value).encode(errors="backslashreplace").decode() for name, value in error.items()}
    return d.keep({"task": task.path, **text})


def fail(d: Decision, task: Task, error: str, *, fatal: bool = False) -> None:
    """The task's own work has failed for good. Its policy applies once all below it has wound down."""
    if task.in_doubt and not fatal and doubt.holds_back(d, task, error):
        return
    if task.children or (not task.known and not task.is_work):
        _doom(d, task, error, fatal)
    else:
        _apply_policy(d, task, error, fatal)


def give_up(d: Decision, task: Task, error: str, *, fatal: bool = False) -> None:
    """Fails past the task's own policy."""
    d.move(task, "fail", error=error, fatal=fatal)
    if task.parent is not None and task.key != COMPENSATE and (fatal or not policy.is_entrant(task)):
        _doom(d, task.parent, error, fatal)
    d.finished(task)


def excuse(d: Decision, task: Task, error: str) -> None:
    task.value = None
    d.move(task, "excuse", error=error, output=None)
    d.finished(task)


def fall_back(d: Decision, task: Task, error: str) -> None:
    d.note(task, "fallback", phase=FALLBACK, fell_back=True, error=error, stop=None, redo=None)
    d.enter(task)


def cancel(d: Decision, task: Task) -> None:
    if not (task.in_doubt and doubt.holds_back(d, task, None)):
        drop(d, task)
        d.finished(task)


def drop(d: Decision, task: Task) -> None:
    """Cancels an open task, and interrupts its attempt if it has one."""
    facts: JsonObject = {}
    if task.path in d.run.live:
        d.run.cancelled_work = True
        if writes.possible(task.node):
            facts = {"in_doubt": True} if writes.is_write(task) else {"cut_off": task.ticket}
    if task.awaits:
        d.later(lambda d, _: d.withdraw_approvals(), task)
    d.move_with(task, "cancel", facts)


def halt(d: Decision, task: Task, *, interrupt: bool) -> None:
    """Starts nothing more at or below `task`. A write that is running or unknown is left to settle."""
    if task.state == READY:
        cancel(d, task)
    elif task.state == BLOCKED:
        if task.reason != "unknown" and task.asked_again is None:  # that one closes with the write that it is for
            cancel(d, task)
    elif task.path in d.run.live:
        if interrupt and not writes.is_write(task):
            if not doubt.must_be_heard(d, task):
                drop(d, task)
                d.finished(task)
            elif not task.interrupted:
                d.run.cancelled_work = True
                d.note(task, "beaten", beaten=True, interrupted=True)
        elif not task.stopping and not task.beaten:
            d.note(task, "beaten", beaten=True)
    elif task.state == RUNNING:
        if task.stop is None:
            d.note(task, "stop", stop="cancel")
        for child in list(d.run.open_children(task)):
            if child.key != COMPENSATE:
                halt(d, child, interrupt=interrupt)
        d.later(wind_down, task)


def wind_down(d: Decision, task: Task) -> None:
    """Ends a stopping task if nothing is left to wait for or to undo."""
    if task.state != RUNNING or task.stop is None or task.open or d.run.open_children(task):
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
        if task.parent is None or task.key == COMPENSATE or (not fatal and (task.stopping or policy.absorbs(task))):
            break
        task = task.parent
    halt(d, task, interrupt=False)


def _apply_policy(d: Decision, task: Task, error: str, fatal: bool) -> None:
    if fatal or task.stopping or task.beaten:
        give_up(d, task, error, fatal=fatal)
    elif policy.has_fallback_left(task):
        # Its fallback would do the job a second time.
        if writes.standing(d.run, task) or (not task.is_work and keys.left_to_others(d.run, task)):
            d.move(task, "block", reason=PARTLY_DONE, error=error, stop=None, redo=None)
        else:
            fall_back(d, task, error)
    elif (
        task.node.on_failure == "skip"
        and (task.fell_back or not task.is_work)
        and policy.trying_again(task)
        and writes.standing(d.run, task)
    ):
        d.move(task, "block", reason=PARTLY_DONE, error=error, stop=None, redo=None)
    elif task.node.on_failure == "skip":
        excuse(d, task, error)
    elif task.node.on_failure == "human" or task.key == COMPENSATE:
        d.move(task, "block", reason="human", error=error, stop=None)
    else:
        give_up(d, task, error)
