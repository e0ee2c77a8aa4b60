"""Undoing finished work, last first and one at a time."""

from __future__ import annotations

from callsheet.core import writes
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.structure import may_compensate
from callsheet.core.task import Task
from callsheet.flow.values import JsonObject
from callsheet.paths import COMPENSATE
from callsheet.states import CREATED, OPEN, SUCCEEDED


def continue_undoing(d: Decision, top: Task) -> bool:
    """Starts the next compensation at or below `top`. False when none is running or owed."""
    run = d.run
    if top.undoing is not None and run.child(run.at(top.undoing), COMPENSATE).state in OPEN:
        return True
    if not may_compensate(top.node):
        return False
    if top.path not in run.owed:
        subjects = [task for task in (top, *run.below(top)) if is_owed(run, task)]
        run.owed[top.path] = sorted(subjects, key=lambda task: task.completed or 0)
    if not run.owed[top.path]:
        del run.owed[top.path]
        if top.undoing is not None:
            d.note(top, "undo", undoing=None)
        return False
    subject = run.owed[top.path].pop()
    d.note(top, "undo", undoing=subject.path)
    d.offer(run.child(subject, COMPENSATE))
    return True


def on_finished(d: Decision, task: Task, subject: Task) -> None:
    if task.state == SUCCEEDED:
        d.note(subject, "undone", undone=True)


def on_fallback_done(run: Run, fallback: Task, subject: Task) -> JsonObject:
    """The subject's facts. Its compensation would undo a second time what the fallback's own ones undo."""
    if subject.node.compensate is None:
        return {}
    return {"undone_apart": any(task.has_own_undoing for task in run.below(fallback))}


def is_owed(run: Run, task: Task) -> bool:
    return task.has_own_undoing and is_its_to_undo(run, task) and run.child(task, COMPENSATE).state == CREATED


def is_its_to_undo(run: Run, task: Task) -> bool:
    """Not if another run did all of the work, or has taken it over."""
    if task.borrowed or task.handed_over == run.root.round:
        return False
    inner = writes.standing(run, task) if task.fell_back or not task.is_work else []
    return not inner or not all(each.borrowed for each in inner)
