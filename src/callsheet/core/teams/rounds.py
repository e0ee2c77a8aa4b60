"""Judges a team's rounds in order, and tells each round what came before it."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.core.teams import partial
from callsheet.core.teams.plans import judge_plan
from callsheet.core.teams.record import Assignment, Record, Verdict
from callsheet.core.teams.reports import reports_of
from callsheet.core.teams.turns import as_turn, judge_turn
from callsheet.flow.nodes import Call
from callsheet.flow.teams import Planner, Team, ToolAgent
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, JsonObject, encode
from callsheet.states import PASSED

_LONGEST_REFUSED_PLAN = 20_000  # bytes that are shown to the model again


@dataclass(slots=True)
class Schedule:
    """One round's unfinished calls, each with the number of them that it still waits for."""

    round: int
    waiting: dict[str, int] = field(default_factory=dict)
    dependants: dict[str, list[Assignment]] = field(default_factory=dict)
    ready: deque[Assignment] = field(default_factory=deque)


@dataclass(slots=True)
class TeamMemo:
    record: Record
    schedule: Schedule | None = None


def team_memo(run: Run, task: Task) -> TeamMemo:
    if task.memo is None:
        task.memo = TeamMemo(Record(run, task))
    memo: TeamMemo = task.memo
    return memo


def judged(run: Run, task: Task, rounds: int) -> Record:
    """The record, with at least this many rounds in it. They must have finished."""
    record, node = team_memo(run, task).record, task.node
    assert isinstance(node, Team)
    for output in run.outputs(run.children(task, range(len(record.verdicts), rounds))):
        verdict = judge_turn(record, node, output) if isinstance(node, ToolAgent) else judge_plan(record, node, output)
        if verdict.action in ("assign", "refuse") and len(record.verdicts) + 1 >= node.max_rounds:
            verdict = _out_of_rounds(node, verdict)
        record.add(partial.stop_repeats(record, verdict))
    return record


def assignment_at(run: Run, task: Task, key: str) -> Assignment:
    record = team_memo(run, task).record
    while key not in record.by_key:
        if run.child(task, len(record.verdicts)).state not in PASSED:
            raise ExpressionError(f"no round of '{task.path}' has asked for '{key}'")
        judged(run, task, len(record.verdicts) + 1)
    return record.by_key[key]


def refusal(run: Run, task: Task, round: int) -> str | None:
    """Why the plan before this round was refused, if it was."""
    return "\n".join(judged(run, task, round).verdicts[round - 1].problems) or None if round else None


def briefing(run: Run, task: Task, node: Team, round: int) -> Json:
    record = judged(run, task, round)
    verdicts = record.verdicts[:round]
    assignments = [each for verdict in verdicts for each in verdict.assignments]
    reports = reports_of(record, assignments)
    if isinstance(node, ToolAgent):
        turns = run.outputs(run.children(task, range(round)))
        return [_turn(output, verdict, reports) for output, verdict in zip(turns, verdicts, strict=True)]
    if isinstance(node.decider, Call):
        return {
            "results": {name: report.get("result") for name, report in reports.items()},
            "errors": {name: report["error"] for name, report in reports.items() if "error" in report},
        }
    told = {"finished_tasks": [_task(each) | reports[each.name] for each in assignments]}
    if round and verdicts[-1].action == "refuse":
        plan = run.output(run.child(task, round - 1))
        shown = plan if len(encode(plan)) <= _LONGEST_REFUSED_PLAN else "(too long to repeat)"
        return told | {"refused": {"plan": shown, "reasons": verdicts[-1].problems}, **_left(node, round)}
    return told | _left(node, round)


def dependants(run: Run, task: Task, child: Task) -> list[Task]:
    """What must run again if `child` does: the calls that need it, and every later round with its calls."""
    rounds = 0
    while run.child(task, rounds).state in PASSED:
        rounds += 1
    verdicts = judged(run, task, rounds).verdicts
    if isinstance(child.key, int):
        round, affected = child.key, verdicts[child.key].assignments if child.key < rounds else []
    else:
        first = assignment_at(run, task, child.key)
        round, affected, spoilt = first.round, [], {first.name}
        while fresh := [a for a in verdicts[round].assignments if a.name not in spoilt and spoilt & set(a.needs)]:
            spoilt.update(each.name for each in fresh)
            affected += fresh
    later = [each.key for verdict in verdicts[round + 1 :] for each in verdict.assignments]
    return run.children(task, [*(each.key for each in affected), *later, *range(round + 1, rounds + 1)])


def _out_of_rounds(node: Team, last: Verdict) -> Verdict:
    """The last round's calls are not made, since nothing could use what they give."""
    if isinstance(node, ToolAgent):
        error_type, limit = "TurnLimit", f"max_turns ({node.max_rounds})"
    elif isinstance(node, Planner):
        error_type, limit = "StepLimit", f"max_steps ({node.max_rounds - 1})"
    else:
        error_type, limit = "RoundLimit", f"max_rounds ({node.max_rounds})"
    why = f"was refused: {'; '.join(last.problems)}" if last.problems else "asked for more work"
    problem = f"no valid answer within {limit}. The last round {why}"
    return Verdict("stop", last.reason, problems=[problem], error_type=error_type)


def _turn(output: Json, verdict: Verdict, reports: dict[str, JsonObject]) -> JsonObject:
    replies = [
        reports[reply.name] if isinstance(reply, Assignment) else reply and {"error": reply}
        for reply in verdict.replies
    ]
    problem = "\n".join(verdict.problems) if verdict.action == "refuse" else None
    return as_turn(output) | {"replies": replies, "problem": problem}


def _task(assignment: Assignment) -> JsonObject:
    given = {"with": assignment.literals, "from": assignment.sources}
    return {"name": assignment.name, "call": assignment.member.name} | {key: v for key, v in given.items() if v}


def _left(node: Team, round: int) -> JsonObject:
    return {"plans_left": node.max_rounds - round - 1}
