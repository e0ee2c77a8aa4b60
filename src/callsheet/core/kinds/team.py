"""An agent with tools, a supervisor or a planner: a round, then the calls that it asked for, then the next round."""

from __future__ import annotations

from itertools import count

from callsheet.core import failure
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.core.teams.record import Verdict
from callsheet.core.teams.rounds import Schedule, assignment_at, judged, team_memo
from callsheet.flow.teams import Team
from callsheet.states import PASSED

# Events hold no bulk data. The round's output has the whole of it.
_LONGEST_LOGGED_TEXT = 500
_MOST_LOGGED_ITEMS = 10


def enter(d: Decision, task: Task, node: Team) -> None:
    task.memo = None
    _advance(d, task, node, 0)


def child_finished(d: Decision, task: Task, node: Team, child: Task) -> None:
    if isinstance(child.key, int):
        _advance(d, task, node, child.key)
        return
    assignment = assignment_at(d.run, task, child.key)
    schedule = team_memo(d.run, task).schedule
    if schedule is None or schedule.round != assignment.round:
        _advance(d, task, node, assignment.round)
        return
    if child.state in PASSED and schedule.waiting.pop(assignment.name, None) is not None:
        for dependant in schedule.dependants.get(assignment.name, ()):
            schedule.waiting[dependant.name] -= 1
            if not schedule.waiting[dependant.name]:
                schedule.ready.append(dependant)
    if schedule.waiting:
        _offer_calls(d, task, node, schedule)
    else:
        _advance(d, task, node, schedule.round + 1)


def _advance(d: Decision, task: Task, node: Team, first: int) -> None:
    """Goes on from round `first`, past whatever has finished already."""
    for index in count(first):
        round = d.run.child(task, index)
        if round.state not in PASSED:
            d.offer(round)
            return
        verdict = judged(d.run, task, index + 1).verdicts[index]
        if round.decision is None:
            _log(d, round, verdict)
        if verdict.action == "done":
            d.complete(task, verdict.value)
            return
        if verdict.action == "stop":
            error = {"type": verdict.error_type, "message": verdict.problems[0]}
            failure.fail(d, task, failure.keep_error(d, task, error))
            return
        schedule = team_memo(d.run, task).schedule = _schedule(d, task, index, verdict)
        if schedule.waiting:
            _offer_calls(d, task, node, schedule)
            return


def _schedule(d: Decision, task: Task, index: int, verdict: Verdict) -> Schedule:
    calls = zip(verdict.assignments, d.run.children(task, [each.key for each in verdict.assignments]), strict=True)
    unfinished = {each.name: each for each, child in calls if child.state not in PASSED}
    schedule = Schedule(index)
    for each in unfinished.values():
        needs = [need for need in each.needs if need in unfinished]
        schedule.waiting[each.name] = len(needs)
        for need in needs:
            schedule.dependants.setdefault(need, []).append(each)
        if not needs:
            schedule.ready.append(each)
    return schedule


def _offer_calls(d: Decision, task: Task, node: Team, schedule: Schedule) -> None:
    while schedule.ready and len(task.open) < node.concurrency and task.stop is None:
        d.offer(d.run.child(task, schedule.ready.popleft().key))


def _log(d: Decision, round: Task, verdict: Verdict) -> None:
    decision = {
        "action": verdict.action,
        "reason": verdict.reason and str(verdict.reason)[:_LONGEST_LOGGED_TEXT],
        "count": len(verdict.assignments),
        "tasks": [each.key for each in verdict.assignments[:_MOST_LOGGED_ITEMS]],
        "problems": [problem[:_LONGEST_LOGGED_TEXT] for problem in verdict.problems[:_MOST_LOGGED_ITEMS]],
    }
    d.note(round, "decide", decision=decision)
