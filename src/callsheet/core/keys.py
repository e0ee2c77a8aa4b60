"""Business keys: what the task that last claimed a key says about its effect."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, TypeAlias

from callsheet import paths
from callsheet.core import policy, writes
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.approval_order import parts
from callsheet.flow.nodes import Call, Node, Race
from callsheet.paths import COMPENSATE, FALLBACK, REVIEW
from callsheet.states import BLOCKED, CANCELLED, CREATED, OPEN, READY

Standing: TypeAlias = Literal[
    "done", "pending", "blocked", "doubtful", "done_otherwise", "erased", "unowned", "undid_other", "circular", "free"
]
KEY_BLOCKED = "KeyBlocked"  # the type of error with which an attempt is put off until a person has acted
KEY_PENDING = "Waiting"  # and until the key's holder has settled
LONGEST_WAIT = 60.0
UNSETTLED = ("pending", "blocked")
# The key's request id may stop no repeat.
NEEDS_A_PERSON = ("done_otherwise", "erased", "unowned", "undid_other", "circular")


def standing(
    run: Run, holder: Task, claimed_in_round: int, *, for_undoing: bool = False, asker: str | None = None
) -> Standing:
    """A compensation that asks does not wait for the holder to be undone, since that may in turn wait for it.

    `asker` is the path of the task that asks, if it is in the same run.
    """
    if _is_undone(holder):
        return _without_result(run, holder, asker) or "free"
    if holder.round_of_work != claimed_in_round:
        if not holder.stood:  # the claiming round failed, or was undone
            return _without_result(run, holder, asker) or "free"
        return "pending" if holder.state in OPEN and holder.state != BLOCKED else "doubtful"
    if holder.state in OPEN:
        return _unsettled(run, holder)
    if not writes.has_result(holder):  # a fallback with this key would hold it itself
        return _without_result(run, holder, asker) or ("doubtful" if holder.in_doubt else "free")
    if undoers := undoers_of(run, holder):
        if any(undoer.state == BLOCKED for undoer in undoers):
            return "blocked"
        is_stopping = any((above.stop or above.redo) and above.state in OPEN for above in holder.ancestors())
        if is_stopping and not for_undoing:
            return "pending"  # it may yet be undone
        if any(undoer.in_doubt for undoer in undoers):
            return "doubtful"
    return "done"


def undid(holder: Task | None, write: Task, *, in_one_run: bool) -> Standing:
    """Whether the effect of a compensation's key, which `holder` has had, came after this write, and so undid it.

    If not, only a person can say that the key's effect is to be had a second time.
    A ticket dates only the last attempt, so where an earlier one may have had the effect, the clock must agree.
    """
    if holder is None or holder.started is None or holder.completed is None or write.completed is None:
        return "undid_other"
    if not in_one_run:
        return "done" if holder.started > (write.ended or math.inf) and not holder.stood else "undid_other"
    return "done" if write.completed < (holder.ticket or 0) and _began_after(holder, write) else "undid_other"


def _began_after(task: Task, other: Task) -> bool:
    """For a task whose last attempt did: whether none that may have had its effect came before `other` ended."""
    return not task.stood and (not task.was_in_doubt or (task.started or 0) >= (other.ended or math.inf))


def work_to_undo(run: Run, subject: Task) -> list[Task]:
    """Its own writes that stand, with those done by hand. If none is known, it stands for whatever it did."""
    return [task for task in writes.standing(run, subject) if not task.borrowed] or [subject]


def still_undoes(run: Run, holder: Task, claimed_in_round: int) -> bool:
    """For a compensation that a retry or a send-back has reopened. It stands until its subject is done anew."""
    subject = holder.parent
    if holder.key != COMPENSATE or holder.state != CREATED or holder.round != claimed_in_round + 1 or subject is None:
        return False
    return holder.previous is not None and subject.completed is None and not writes.standing(run, subject)


def left_to_others(run: Run, top: Task) -> list[Task]:
    """The steps in it that were stopped while another task held their key, which may yet do their job."""
    stopped = (task for task in (top, *run.below(top)) if task.state == CANCELLED and task.error)
    return [task for task in stopped if run.read(task.error)["type"] in (KEY_PENDING, KEY_BLOCKED)]


def deciding(holder: Task) -> Task | None:
    """For a task that has no effect standing, the outermost one around it that may yet do its job another way."""
    if (holder.state in OPEN and not holder.fell_back) or (writes.has_result(holder) and not _is_undone(holder)):
        return None
    others = (each for each in _up_to_undoing(holder) if each.fell_back or isinstance(each.node, Race))
    return next((each for each in reversed([*others]) if each.state in OPEN), None)


def awaited_in(run: Run, top: Task) -> set[tuple[str, str]]:
    """The run and path of each key's holder for which a step in it waits."""
    errors = (run.read(task.error) for task in run.below(top) if task.state in (READY, BLOCKED) and task.error)
    return {(error["run"], error["holder"]) for error in errors if "holder" in error}


def undoers_of(run: Run, holder: Task) -> list[Task]:
    """The compensations that cover a task's work."""
    return [run.child(each, COMPENSATE) for each in _up_to_undoing(holder) if each.node.compensate]


def is_keyed(node: Node) -> bool:
    return isinstance(node, Call) and node.step.has_key


def step_of(holder: Task) -> str | None:
    return holder.node.step.name if isinstance(holder.node, Call) else None


def undos(holder: Task) -> int:
    """After each, the effect is a new one to the outside world, and needs a new request id."""
    return holder.undos + _is_undone(holder)


def _without_result(run: Run, holder: Task, asker: str | None) -> Standing | None:
    """Its job may be done by hand, by a fallback or by a rival in a race, and so not under its request id."""
    line = list(_up_to_undoing(holder))
    # A fallback that holds the step does not stand in for it.
    own_work = (holder, *(above for below, above in pairwise(line) if below.key != FALLBACK))
    replaced = [each for each in own_work if each.fell_back]
    races = {above: below for below, above in pairwise(line) if policy.is_entrant(below)}
    rivals = [each for race, own in races.items() for each in _entrants(run, race) if each is not own]
    is_supplied = any(each.supplied and not each.is_undone for each in line)
    if is_supplied or any(writes.perhaps_standing(run, each) for each in (*replaced, *rivals)):
        return "done_otherwise"
    for each in line:
        is_replaced = each in replaced or each in races or _is_to_be_replaced(each)
        is_undecided = each.state in OPEN and (is_replaced or each.state == BLOCKED)
        if is_undecided and (asker is None or not paths.is_below(asker, each.path)):  # or it would wait for itself
            return _unsettled(run, each)
    return None


def _entrants(run: Run, race: Task) -> list[Task]:
    return run.children(race, range(len(parts(race.node))))


def _unsettled(run: Run, task: Task) -> Standing:
    is_held = task.state == BLOCKED or task.phase == REVIEW
    is_another_way = task.fell_back or isinstance(task.node, Race)
    return (
        "blocked"
        if is_held or (is_another_way and any(each.state == BLOCKED for each in run.below(task)))
        else "pending"
    )


def _is_to_be_replaced(container: Task) -> bool:
    """By its fallback or by a person, once it has wound down."""
    return container.stop == "fail" and (policy.has_fallback_left(container) or container.node.on_failure == "human")


def _is_undone(holder: Task) -> bool:
    return holder.is_undone and any(each.undone for each in _up_to_undoing(holder))


def _up_to_undoing(holder: Task) -> Iterator[Task]:
    """A compensation is work of its own, which stands when its subject is undone."""
    for each in (holder, *holder.ancestors()):
        yield each
        if each.key == COMPENSATE:
            return


def next_look(waiter: Task, now: float) -> float:
    """Nothing tells a waiting task that the holder has settled, so it looks again, ever less often."""
    return now + min(max((now - (waiter.started or now)) / 2, 0.02), LONGEST_WAIT)
