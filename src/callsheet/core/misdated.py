"""Timers that were set by a clock that has since gone back.

Either that clock was ahead, or this one is behind. So a timer runs its whole length again from now, and goes back to
its first time if the clock turns out to have been right then. It never fires early.
"""

from __future__ import annotations

from typing import Final

from callsheet.core import inputs
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval, Node
from callsheet.flow.values import JsonObject
from callsheet.states import FINISHED

TOLERANCE: Final = 2.0  # seconds by which clocks that are in step may differ


def rewind(d: Decision, given: inputs.Rewind) -> None:
    if d.run.root.state in FINISHED:
        return
    d.note(d.run.root, "clock")
    for path, set_at, wake_at in given.timers:
        task = d.run.at(path)
        # A check's deadline is what makes its "not there" safe.
        if task.wake_at != wake_at or (task.reason == "unknown" and wake_at == task.deadline):
            continue
        times, rewound = _times(task), {}
        for name, length in (
            _lengths(task.node) if task.reason == "approval" else {"wake_at": wake_at - set_at}
        ).items():
            if length is not None and (first := times[name]) is not None and d.now + length < first - length:
                rewound[name] = [d.now + length, first - length, first]
        if rewound:
            _set(d, task, {name: again for name, (again, _, _) in rewound.items()}, (task.rewound or {}) | rewound)


def is_unmended(run: Run, now: float) -> bool:
    """For a run that is being written. If so, it keeps the time of its last write, by which it is found."""
    is_ahead = run.head.updated > now + TOLERANCE and run.next_timer() is not None
    return is_ahead and not any(event.type == "clock" for event in run.events)


def is_put_back(d: Decision, task: Task) -> bool:
    """For a timer that is due. True if it is set again to the time that it was first given, which may be due too."""
    times, rewound = _times(task), task.rewound or {}
    back = {
        name: first for name, (again, set_at, first) in rewound.items() if times.get(name) == again and set_at <= d.now
    }
    if back:
        _set(d, task, back, {name: each for name, each in rewound.items() if name not in back})
    return bool(back)


def _times(task: Task) -> JsonObject:
    return task.ballot if task.reason == "approval" and task.ballot else {"wake_at": task.wake_at}


def _lengths(node: Node) -> dict[str, float | None]:
    assert isinstance(node, Approval)
    return {
        "expires": node.timeout,
        "remind_at": node.remind,
        "escalate_at": node.escalate.after if node.escalate else None,
    }


def _set(d: Decision, task: Task, times: JsonObject, rewound: JsonObject) -> None:
    if task.reason == "approval":
        ballot = Ballot(**_times(task) | times)
        times = {"ballot": ballot.facts(), "wake_at": ballot.wake_at}
    d.note(task, "clock", **times, rewound=rewound)
