"""Calls that failed after a write of theirs was done, or may have been. Calling the member again could repeat it."""

from __future__ import annotations

from collections.abc import Iterator

from callsheet.core import writes
from callsheet.core.task import Task
from callsheet.core.teams.record import Assignment, Record, Verdict
from callsheet.flow.teams import Gate
from callsheet.states import SKIPPED


def left_standing(record: Record, assignment: Assignment) -> list[Task]:
    """The writes that a failed call has left."""
    run = record.run
    task = run.child(record.task, assignment.key)
    if isinstance(task.node, Gate) and task.state != SKIPPED:
        task = run.child(task, "call")
    return writes.standing(run, task) if task.state == SKIPPED else []


def _left_anywhere(record: Record, assignment: Assignment) -> Iterator[Task]:
    """Also by a part that failed and was skipped, since the call may then seem to have done nothing."""
    run = record.run
    yield from left_standing(record, assignment)
    call = run.child(record.task, assignment.key)
    if not call.is_work and writes.possible(call.node):
        for part in run.below(call):
            if part.state == SKIPPED and part.error:
                yield from writes.standing(run, part)


def stop_repeats(record: Record, verdict: Verdict) -> Verdict:
    """For each round in turn. Neither other arguments nor another member are a defence: a model tries both."""
    last = record.verdicts[-1].assignments if record.verdicts else []
    record.run.children(record.task, [each.key for each in last])  # in one read
    for each in last:
        record.partly_done |= {
            action: each.key for task in _left_anywhere(record, each) for action in writes.possible(task.node)
        }
    for each in verdict.assignments if record.partly_done else ():
        if repeated := writes.possible(each.member.node) & record.partly_done.keys():
            earlier = record.partly_done[min(repeated)]
            problem = (
                f"'{each.member.name}' was asked for, but '{earlier}' failed after a write that it could repeat. "
                "Give that work a 'compensate', or the member 'on_failure: human'"
            )
            return Verdict("stop", verdict.reason, problems=[problem], error_type="PartlyDone")
    return verdict
