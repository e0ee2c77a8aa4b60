"""Open tasks that stay in the store when their run is loaded, so that an input costs the same however many there are.

They are those in a map's items that only a person, a signal or a timer moves, and the containers around them. Each
stands in a queue, in the order of a key, and a run reads a queue from its front as far as it needs.
"""

from __future__ import annotations

from typing import Final

from callsheet.core.task import Task
from callsheet.flow.nodes import Map
from callsheet.flow.values import digest
from callsheet.paths import COMPENSATE
from callsheet.states import BLOCKED, RUNNING

TIMERS: Final = "due"  # every task with a time to wake stands here too
SLEEPERS: Final = "timer"
AWAITED = frozenset({"approval", "event", "timer", "human", "partly_done", "crashed", "unknown"})


def is_awaited(task: Task) -> bool:
    """For a BLOCKED task. If not, any change elsewhere in its run might free it."""
    is_checked = task.reason == "unknown" and task.wake_at is not None
    return task.reason in AWAITED and task.asked_again is None and not is_checked


def is_in_a_map(task: Task) -> bool:
    while parent := task.parent:
        if type(task.key) is int and type(parent.node) is Map:
            return True
        task = parent
    return False


def place_in_queue(task: Task) -> str | None:
    """The queue's name and the key, if it is dormant."""
    if task.key == COMPENSATE:
        return None  # its item has ended, so the map does not count it
    if task.state == BLOCKED and is_awaited(task) and is_in_a_map(task):
        if task.reason == "event":
            return f"{waiters_for(task.detail or '')} {turn_of(task)}"
        return f"{SLEEPERS} {task.path}" if task.reason == "timer" else ""
    is_container = not task.is_work or task.phase is not None
    return "" if task.state == RUNNING and is_container and is_in_a_map(task) else None


def waiters_for(event: str) -> str:
    return digest(event.encode())


def turn_of(waiter: Task) -> str:
    """The longest waiting first, and then by number."""
    return f"{waiter.started or 0:020.6f} {len(waiter.path):05} {waiter.path}"


def due(task: Task) -> str | None:
    return None if task.wake_at is None else f"{task.wake_at:020.6f} {task.path}"
