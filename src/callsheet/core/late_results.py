"""The result of an idempotent attempt whose worker fell silent, as one does while a step holds the GIL.

Every later attempt would fall silent too. They have the same inputs and request id, so its result is the task's.
"""

from __future__ import annotations

from callsheet.core.commands import Outcome
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Work
from callsheet.states import BLOCKED, READY

_WANT_ONLY_A_RESULT = frozenset({"crashed", "unknown", "missing_step", "changed_step", "breaker"})


def expect(d: Decision, task: Task) -> None:
    """The current attempt may yet come back. A new round, or a start on other inputs, forgets it."""
    d.note(task, "silent", silent=[*task.silent, task.ticket])


def is_expected(run: Run, path: str, ticket: int) -> bool:
    task = run.live.get(path) or run.ready.get(path) or run.blocked.get(path)
    return task is not None and ticket in task.silent


def take(d: Decision, task: Task, ticket: int, outcome: Outcome) -> None:
    """Makes the attempt that gave this result the task's current one again, if the task still wants a result."""
    is_live = task.path in d.run.live
    if task.phase is not None or outcome.stale is not None or outcome.output is None:
        return
    assert isinstance(task.node, Work)
    if is_live and (task.node.writes or outcome.read_id or not task.safe):
        # The attempt in flight could land after whatever follows the task, or undoes it, so it is awaited.
        # What it wrote to memory cannot be held against its reads later, and another run's result is not its own.
        if not (outcome.writes or outcome.borrowed):
            d.note(task, "late", late_output=d.run.keep(outcome.output))
        return
    if is_live:
        d.run.cancelled_work = True
    elif task.state == READY:
        d.move(task, "start")
    elif task.state == BLOCKED and task.reason in _WANT_ONLY_A_RESULT:
        d.move(task, "wake")
    else:
        return
    d.note(task, "late", ticket=ticket, silent=[], probe=None)


def in_place_of_failure(d: Decision, task: Task) -> Outcome:
    """The result that was kept while another attempt was in flight, which has now given none."""
    output = d.run.encode(d.run.read(task.late_output))
    d.note(task, "late", late_output=None, silent=[])
    return Outcome("succeeded", output, read_id=True)
