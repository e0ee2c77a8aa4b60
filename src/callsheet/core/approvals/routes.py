"""Decisions that move the flow: back to an earlier node, or ahead past some."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from callsheet import paths
from callsheet.core import failure, rerun, writes
from callsheet.core.compensation import is_owed
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.flow.nodes import Approval, Block
from callsheet.paths import ATTACHMENTS, COMPENSATE
from callsheet.states import OPEN, PASSED


def passed_by_jump(d: Decision, task: Task, node: Approval, to: str) -> list[Task]:
    _require_listed(task, "jump_to", node.jump_to, to)
    assert task.parent is not None and isinstance(task.parent.node, Block)
    return d.run.children(task.parent, task.parent.node.between(str(task.key), to))


def is_jumped(run: Run, task: Task) -> bool:
    """A jump holds only while the round of the approval that made it stands."""
    assert task.jumped is not None and task.parent is not None
    key, round = task.jumped
    return bool(run.child(task.parent, key).round == round)


def check_send_back(d: Decision, task: Task, node: Approval, to: str) -> tuple[Task, Task]:
    """The block in which things will run again, and the task to go back to. `to` is `name` or `name[index]`."""
    run = d.run
    name, *inner = paths.split(to) or [""]
    _require_listed(task, "send_back_to", node.send_back_to, str(name))
    holder = next(
        above
        for below, above in pairwise((task, *task.ancestors()))
        if isinstance(above.node, Block) and name in above.node.nodes and below.key not in ATTACHMENTS
    )
    run.below(holder)
    try:
        target = run.at(paths.join(holder.path, to))
    except NotFound:
        target = holder
    if target.state not in PASSED or len(inner) > 1 or any(isinstance(key, str) for key in inner):
        raise Refused(f"'{to}' is not a finished node, or an item of one.")
    plan = _plan(run, holder, target)
    if holder.redo is not None or any(other.redo or other.undoing for other in plan.reset.values()):
        raise Refused("Earlier work is still being undone. Send it back once that has finished.")
    for other in plan.reset.values():
        # One that may yet prove to be a write is interrupted only if it will then have its request id again.
        may_be_lost = bool(writes.possible(other.node)) and not plan.reaches_again(other)
        if other.reason == "unknown" or (other.path in run.live and (writes.is_write(other) or may_be_lost)):
            raise Refused(f"'{other.path}' would run again, and must first settle: it is {other.reason or 'running'}.")
    owed = {other.path for other in _owed(run, plan)}
    for other in plan.reset.values():
        if other.in_doubt and other.state in OPEN:
            raise Refused(f"'{other.path}' would run again, and must first settle: it may have had its effect.")
    for other in plan.repeated_effects():
        if other.borrowed or not any(each.path in owed for each in (other, *other.ancestors())):
            raise Refused(f"'{other.path}' would run again, but it is a write that stands and cannot be undone.")
    return holder, target


def send_back(d: Decision, holder: Task, target: Task, feedback: str) -> None:
    for task in sorted(_plan(d.run, holder, target).reset.values(), key=lambda task: -len(task.path)):
        if task.state in OPEN:
            failure.drop(d, task)
    d.note(holder, "redo", redo=[target.path, feedback])
    d.later(continue_redo, holder)


def continue_redo(d: Decision, holder: Task) -> None:
    """Undoes what will run again, last first, and then opens its new round. The block starts nothing meanwhile."""
    run = d.run
    assert holder.redo is not None
    if holder.stop is not None:
        return
    path, feedback = holder.redo
    run.below(holder)
    target = run.at(path)
    plan = _plan(run, holder, target)
    if owed := _owed(run, plan):
        subject = max(owed, key=lambda task: task.completed or 0)
        d.note(holder, "undo", undoing=subject.path)
        d.offer(run.child(subject, COMPENSATE))
        return
    d.note(holder, "redo", redo=None, undoing=None)
    if repeated := plan.repeated_effects():
        message = f"it was sent back, but '{repeated[0].path}' was not undone and so cannot run again"
        failure.fail(d, holder, failure.keep_error(d, holder, {"type": "NotUndone", "message": message}))
    else:
        # What was said of one item earlier would hide what is now said of the whole.
        outdated = [task.path for task in run.below(target) if task.feedback]
        rerun.reopen(d, plan, dict.fromkeys([path, *outdated], feedback))
        if target.jumped:
            d.note(target, "jumped", jumped=None)
        d.enter(holder)


def _plan(run: Run, holder: Task, target: Task) -> rerun.Plan:
    plan = rerun.Plan()
    parent = target.parent
    # A map's own compensation undoes all its items, so they all run again.
    plan.add(run, parent if parent and parent is not holder and parent.node.compensate else target, holder)
    return plan


def _owed(run: Run, plan: rerun.Plan) -> list[Task]:
    return [task for task in plan.reset.values() if is_owed(run, task)]


def _require_listed(task: Task, key: str, listed: Sequence[str], name: str) -> None:
    if name not in listed:
        choices = f"It allows: {', '.join(listed)}." if listed else f"It has no `{key}`."
        raise Refused(f"'{task.path}' cannot go to '{name}'.{did_you_mean(name, listed)} {choices}")
