"""Holds what a model, a service, a decider or a calling flow gives to the flow's Python types, off the scheduler."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from callsheet.core.commands import Outcome
from callsheet.core.inputs import Validated
from callsheet.core.teams.record import READING
from callsheet.core.teams.turns import as_turn
from callsheet.core.validation import Validation
from callsheet.flow import unset
from callsheet.flow.nodes import Call, Work
from callsheet.flow.rules import Rules
from callsheet.flow.teams import Team, ToolAgent
from callsheet.flow.values import Json, JsonObject, Violation

Validate: TypeAlias = Callable[[Json], Json]


def validator_for(node: Work, team: Team | None, rules: Rules) -> Validate | None:
    """`team` is the one whose rounds `node` decides. None if there is nothing to do, as for a step's own result."""
    if team is not None:
        return partial(_turn if isinstance(team, ToolAgent) else _plan, rules, team)
    if isinstance(node, Call) or not (node.returns.schema and rules.has_result_types):
        return None
    return partial(rules.hold_result, node.returns, name="output")


def apply(validate: Validate, outcome: Outcome) -> None:
    """For one that has succeeded so far."""
    assert outcome.output is not None
    try:
        given = unset.decode(outcome.output)
        if (held := validate(given)) != given:
            outcome.output = unset.encode(held, "output")
    except Exception as error:  # validators are the user's code, and the attempt must still be reported
        outcome.status, outcome.error = "invalid", {"type": type(error).__name__, "message": str(error)}
        outcome.borrowed, outcome.cached_by = False, None


def verdict_on(validation: Validation, rules: Rules) -> Validated:
    task, key, given = validation.task, validation.key, validation.given
    try:
        held = rules.hold_called_input(validation.node.input, given, validation.may_alter)
        return Validated(task, key, held, is_changed=held is not given)
    except Violation as violation:
        return Validated(task, key, refusal=str(violation))
    except BaseException as error:  # even an exit, or the sub-flow would wait for ever
        return Validated(task, key, refusal=f"input: a validator raised {type(error).__name__}: {error}")


def _turn(rules: Rules, team: Team, output: Json) -> Json:
    turn = as_turn(output)
    if calls := turn["calls"]:
        return turn | {"calls": [_call(rules, team, call, call["name"], call.get("args", {}), {}) for call in calls]}
    if "problem" in turn:
        return output
    try:
        answer = _answer(rules, team, turn.get("answer"), "output")
    except Violation as violation:
        return turn | {"problem": str(violation)}
    return output if answer is turn.get("answer") else turn | {"answer": answer}


def _plan(rules: Rules, team: Team, output: Json) -> Json:
    if not isinstance(output, dict):
        return output
    plan = _unread(output)
    if (tasks := plan.get("tasks")) and isinstance(tasks, list):
        return plan | {"tasks": [_task(rules, team, task) if isinstance(task, dict) else task for task in tasks]}
    try:
        return plan | {"done": _answer(rules, team, plan["done"], "done")} if "done" in plan else plan
    except Violation as violation:
        return plan | {READING: {"problem": str(violation)}}


def _task(rules: Rules, team: Team, task: JsonObject) -> JsonObject:
    return _call(rules, team, _unread(task), task.get("call"), task.get("with") or {}, task.get("from") or {})


def _call(rules: Rules, team: Team, call: JsonObject, name: Json, literals: Json, sources: Json) -> JsonObject:
    """What breaks the plan's shape or the member's contract is left for the core to refuse."""
    member = team.members.get(name) if isinstance(name, str) else None
    if member is None or not isinstance(literals, dict) or not isinstance(sources, dict):
        return call
    try:
        held = rules.hold_arguments(member, literals, sources.keys())
    except Violation as violation:
        return call | {READING: {"problem": str(violation)}}
    changed = {key: value for key, value in held.items() if key not in literals or literals[key] != value}
    return call | {READING: {"with": changed}} if changed else call


def _answer(rules: Rules, team: Team, value: Json, name: str) -> Json:
    return rules.hold_result(team.returns, value, name) if rules.has_result_types else value


def _unread(written: JsonObject) -> JsonObject:
    """A decider has no say in how it is read."""
    return {key: part for key, part in written.items() if key != READING}
