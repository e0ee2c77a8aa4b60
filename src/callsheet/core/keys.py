"""Business keys: what the task that last claimed a key says about its effect."""

from __future__ import annotations

from typing import Literal, TypeAlias

from callsheet.core.paths import REVIEW
from callsheet.core.states import BLOCKED, OPEN, SKIPPED
from callsheet.core.task import Task

Standing: TypeAlias = Literal["done", "pending", "blocked", "doubtful", "free"]
KEY_BLOCKED = "KeyBlocked"  # the type of error with which an attempt is put off until a person has acted
LONGEST_WAIT = 60.0
UNSETTLED = ("pending", "blocked")


def standing(holder: Task, claimed_in_round: int) -> Standing:
    # Work in a later round means that the claiming one failed, was undone, or was safe to repeat.
    if (holder.worked_in or holder.round) != claimed_in_round or holder.is_undone:
        return "free"
    if holder.state == BLOCKED or (holder.state in OPEN and holder.phase == REVIEW):
        return "blocked"
    if holder.state in OPEN or any(above.stop and above.state in OPEN for above in holder.ancestors()):
        return "pending"  # it may yet succeed, or be undone
    if holder.completed is not None and not holder.fell_back:  # a fallback with this key would hold it itself
        return "done"
    return "doubtful" if holder.state == SKIPPED and holder.in_doubt else "free"


def undos(holder: Task) -> int:
    """After each, the effect is a new one to the outside world, and needs a new request id."""
    return holder.undos + holder.is_undone


def next_look(waiter: Task, now: float) -> float:
    """Nothing tells a waiting task that the holder has settled, so it looks again, ever less often."""
    return now + min(max((now - (waiter.started or now)) / 2, 0.02), LONGEST_WAIT)
