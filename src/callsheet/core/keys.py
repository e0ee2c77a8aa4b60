"""Business keys: what the task that last claimed a key says about its effect."""

from __future__ import annotations

from typing import Literal, TypeAlias

from callsheet.core.states import OPEN, SKIPPED
from callsheet.core.task import Task

Standing: TypeAlias = Literal["done", "pending", "doubtful", "free"]


def standing(holder: Task, claimed_in_round: int) -> Standing:
    # A later round means that the claiming one failed, was undone, or was safe to repeat.
    if holder.round != claimed_in_round or holder.is_undone:
        return "free"
    if holder.state in OPEN or any(above.stop and above.state in OPEN for above in holder.ancestors()):
        return "pending"  # it may yet succeed, or be undone
    if holder.completed is not None:
        return "done"
    return "doubtful" if holder.state == SKIPPED and holder.in_doubt else "free"


def undos(holder: Task) -> int:
    """After each, the effect is a new one to the outside world, and needs a new request id."""
    return holder.undos + holder.is_undone
