"""A write needs its approvals: those that it waits for, at any distance and inside any container."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from callsheet import paths
from callsheet.core import scope
from callsheet.core.approvals import choices, grounds
from callsheet.core.decision import Decision
from callsheet.core.run import Run
from callsheet.core.structure import holds_map
from callsheet.core.task import Task
from callsheet.core.teams import rounds
from callsheet.flow.approval_order import (
    approvals_before,
    asks_in_plans,
    guards_a_write,
    guards_other_calls,
    holds_approval,
    is_opaque,
)
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Approval, Block, Branch, Loop, Map, Race
from callsheet.flow.teams import Supervisor
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import JsonObject, Violation
from callsheet.paths import COMPENSATE, FALLBACK, REVIEW
from callsheet.states import CREATED, PASSED, SKIPPED, SUCCEEDED


class Verdict(NamedTuple):
    """`task` is an approval, or a container in which the run did not get as far as one."""

    task: Task
    standing: Literal["granted", "rejected", "passed over", "edited", "replaced"]

    @property
    def was_given(self) -> bool:
        """One is `replaced` if its container's output came from elsewhere, and so holds a value that nobody signed."""
        return self.standing in ("granted", "replaced")


class Guard(NamedTuple):
    """A task that holds approvals. It `is_own` to the work in its fallback.

    It counts `only_if_rejected` if that fallback has an approval too, which asked nobody.
    """

    task: Task
    is_own: bool = False
    only_if_rejected: bool = False

    @property
    def key(self) -> tuple[str, int, bool]:
        return self.task.path, self.task.round, self.is_own


def objection(d: Decision, task: Task) -> JsonObject | None:
    """The error with which work that may write must fail the run, if it may not start."""
    for case in (task, *task.ancestors()):
        if case.key == COMPENSATE:
            break
        if grounds.is_in_an_approvals_place(d.run, task, case):
            why = f"a check that gave no answer chose '{case.path}' over a case with an approval"
            fix = "To run it all the same, test that check for null. If it has no effect, say writes=False"
            return {"type": "NotApproved", "message": f"{why}. {fix}"}
    withheld = (
        (path, standing)
        for each in _guards(d.run, task)
        for path, standing in _withheld(d, each.task, each.is_own)
        if standing == "rejected" or not each.only_if_rejected
    )
    for path, standing in withheld:
        guard = d.run.at(path)
        if standing == "replaced" and not choices.takes_value(task, guard):
            continue
        if not choices.has_chosen(d.run, task, guard, is_rejected=standing in ("rejected", "replaced")):
            is_readable = isinstance(guard.node, Approval) and guard.key != REVIEW
            test = "read `.approved`" if is_readable else "test that node's output for null"
            way = "give what replaced it an approval" if standing == "replaced" else f"make its `when` {test}"
            fix = f"To run it all the same, {way}. If it has no effect, say writes=False"
            type = "Rejected" if standing == "rejected" else "NotApproved"
            return {"type": type, "message": f"it needs the approval in '{path}', which was {standing}. {fix}"}
    return None


def is_guarded(run: Run, task: Task) -> bool:
    """Whether it comes after an approval, asked or not."""
    return any(holds_approval(each.task.node) or any(_verdicts(run, each.task)) for each in _guards(run, task))


def granted(run: Run, task: Task, by_seq: int) -> list[Task]:
    """The approvals that `task` waits for, and that people had given by that seq."""
    guards = (each for each in _guards(run, task) if not each.only_if_rejected and _signed_since(run, each) <= by_seq)
    return [each for guard in guards for each in _signed(run, guard) if given_at(each) <= by_seq]


def _signed(run: Run, guard: Guard) -> list[Task]:
    given = (each.task for each in _verdicts(run, guard.task, is_own=guard.is_own) if each.was_given)
    signed = [each for each in given if run.output(each)["by"]]
    run.approved_since[guard.key] = min(map(given_at, signed), default=math.inf)
    return signed


def _signed_since(run: Run, guard: Guard) -> float:
    """They are only ever given again later, so all the items of a map need look at them just once."""
    if guard.key not in run.approved_since:
        _signed(run, guard)
    return run.approved_since[guard.key]


def given_at(approval: Task) -> int:
    if approval.asked_again is not None:
        return approval.asked_again
    return 0 if approval.borrowed else approval.completed or 0


def _withheld(d: Decision, guard: Task, is_own: bool) -> Sequence[Sequence[str]]:
    """A guard has ended, so all the items of a map after it share one look at it. One at a map outlasts the process."""
    run, key = d.run, (guard.path, guard.round, is_own)
    if guard.withheld is not None and not is_own:
        return guard.withheld
    if key not in run.withheld:
        one_of_each: dict[object, tuple[str, str]] = {}
        for each in _verdicts(run, guard, is_own=is_own):
            # A fallback cannot read what its container's approvers made of the value.
            standing = "edited" if is_own and each.was_given and each.task.edited else each.standing
            if standing != "granted":
                kind = paths.of_any_item(each.task.path), standing, choices.left_null(run, each.task)
                one_of_each.setdefault(kind, (each.task.path, standing))
        run.withheld[key] = list(one_of_each.values())
        if not is_own and guard.state in PASSED and holds_map(guard.node):
            d.note(guard, "guard", withheld=list(map(list, run.withheld[key])))
    return run.withheld[key]


def _guards(run: Run, task: Task) -> list[Guard]:
    """Nearest first. Undoing needs no approval."""
    found: list[Guard] = []
    for below, above in pairwise((task, *task.ancestors())):
        if below.key == COMPENSATE:
            return []
        if below.key == FALLBACK:
            # It stands in for work that needed an approval, unless it asks for one of its own.
            if (guards_a_write(above.node) or choices.guards_later_rounds(above)) and not _has_asked(run, found):
                has_its_own = any(holds_approval(each.task.node) for each in found)
                found.append(Guard(above, is_own=True, only_if_rejected=has_its_own))
        elif isinstance(above.node, Supervisor) and ":" in str(below.key) and holds_approval(above.node):
            plan = run.child(above, rounds.assignment_at(run, above, str(below.key)).round)
            found += map(Guard, (*planned_before(run, above, str(below.key)), plan))
        elif isinstance(above.node, Loop) and isinstance(below.key, int):
            rests_on_last = below.key and holds_approval(below.node) and choices.goes_on_from_last_round(above)
            if rests_on_last and not _has_asked(run, found):
                found.append(Guard(run.child(above, below.key - 1)))
        elif isinstance(above.node, Block) and (names := approvals_before(above.node).get(str(below.key))):
            found += map(Guard, run.children(above, names))
    return found


def _has_asked(run: Run, guards: list[Guard]) -> bool:
    return any(_signed_since(run, guard) < math.inf for guard in guards)


def planned_before(run: Run, team: Task, key: str) -> list[Task]:
    """The calls with approvals whose `value` one takes, or that it waits for in a plan made before they had ended."""
    call = rounds.assignment_at(run, team, key)
    record = rounds.judged(run, team, call.round + 1)
    plan = {each.name: each.needs for each in record.verdicts[call.round].assignments}
    waited_for = [record.by_name[name] for name in reachable(plan, call.name)]
    taken = [path.split(".") for each in (call, *waited_for, *record.sources_of(call)) for path in each.source_paths]
    sources = (
        (record.by_name[name], fields) for name, *fields in taken if guards_other_calls(record.by_name[name].member)
    )
    relied_on = [
        *waited_for,
        *(each for each, fields in sources if choices.is_value(run.child(team, each.key), fields)),
    ]
    chosen = {path.partition(".")[0] for path in call.source_paths if path.endswith(".approved")}
    guards = (each for each in relied_on if each.name not in chosen and holds_approval(each.member.node))
    return run.children(team, list(dict.fromkeys(each.key for each in guards)))


def _before_plan(run: Run, team: Task, round: int) -> Iterator[Verdict]:
    """A plan rests on the approvals of earlier ones, unless its decider was told that they came to nothing."""
    earlier = (each for verdict in rounds.judged(run, team, round).verdicts[:round] for each in verdict.assignments)
    for call in run.children(team, [each.key for each in earlier if guards_other_calls(each.member)]):
        if not _is_told(run, call):
            yield from _verdicts(run, call)


def _is_told(run: Run, call: Task) -> bool:
    """Whether its result shows its decider that it came to nothing."""
    rejected = [each.task for each in _verdicts(run, call) if each.standing == "rejected"]
    return run.output(call) is None or (bool(rejected) and all(choices.shows_decision(call, each) for each in rejected))


def _verdicts(run: Run, task: Task, *, is_own: bool = False) -> Iterator[Verdict]:
    node = task.node
    if task.parent and isinstance(task.parent.node, Supervisor) and isinstance(task.key, int):
        yield from _before_plan(run, task.parent, task.key)
    if not holds_approval(node):
        return
    if task.state == CREATED or task.unanswered:
        yield Verdict(task, "passed over")
        # Reading one's outcome excuses no other, and nor does a map's missing item excuse those that it has.
        if isinstance(node, Map) or (task.state == CREATED and not isinstance(node, Approval)):
            yield from _within(run, task)
    elif task.state != SKIPPED or task.error is not None:  # else the flow's own conditions left it out
        is_replaced = not is_own and _is_replaced(task)
        for each in _within(run, task):
            yield each._replace(standing="replaced") if is_replaced and each.standing == "granted" else each
        if not is_own:
            yield from _attached(run, task)


def _is_replaced(task: Task) -> bool:
    """By a fallback, or by a race's winner, that has no approval of its own."""
    if task.fell_back:
        return task.node.fallback is not None and not holds_approval(task.node.fallback)
    if task.parent is None or not isinstance(race := task.parent.node, Race) or task.state == SUCCEEDED:
        return False
    return not all(map(holds_approval, race.entrants))


def _of_calls(run: Run, team: Task) -> Iterator[Verdict]:
    """A decider has chosen what to do about what it was told, unless it left a member's approval passed over."""
    calls = [each for each in run.below(team) if each.parent is team and ":" in str(each.key)]
    planned = {each: rounds.assignment_at(run, team, str(each.key)) for each in calls if holds_approval(each.node)}
    last_plan = {each.member.name: each.round for each in sorted(planned.values(), key=lambda each: each.round)}
    for call, assignment in planned.items():
        if not _is_told(run, call):
            yield from _verdicts(run, call)
        elif assignment.round == last_plan[assignment.member.name]:
            yield from (each for each in _verdicts(run, call) if each.standing != "rejected")


def _attached(run: Run, task: Task) -> Iterator[Verdict]:
    if task.fell_back:
        yield from _verdicts(run, run.child(task, FALLBACK))
    if task.node.review_if is not None:
        if (review := run.child(task, REVIEW)).state != CREATED:
            yield from _verdicts(run, review)
        elif task.state != SUCCEEDED:
            yield Verdict(task, "passed over")


def _within(run: Run, task: Task) -> Iterator[Verdict]:
    node = task.node
    if isinstance(node, Approval):
        decision = run.output(task)
        yield Verdict(task, "passed over" if decision is None else "granted" if decision["approved"] else "rejected")
        return
    if isinstance(node, Supervisor) and asks_in_plans(node):
        if task.state != SUCCEEDED or task.fell_back or task.supplied:
            yield Verdict(task, "passed over")  # it had yet to say whom else it would ask
        else:
            yield from _of_calls(run, task)
    if is_opaque(node):
        return
    if isinstance(node, Block):
        inner = run.children(task, [name for name, member in node.nodes.items() if holds_approval(member)])
    elif isinstance(node, Race):
        inner = run.children(task, range(len(node.entrants)))
    elif isinstance(node, Loop):
        inner = [_last_round(run, task)]
    elif isinstance(node, Map) and holds_approval(node.do):
        inner = run.children(task, range(_item_count(run, task, node)))
    elif isinstance(node, Branch):
        cases = run.children(task, range(len(node.cases)))
        has_decided = task.state == SUCCEEDED and not (task.fell_back or task.supplied)
        inner = [case for case in cases if case.state != CREATED] or ([] if has_decided else cases)
    else:
        return
    run.outputs([each for each in inner if isinstance(each.node, Approval)])  # in one read
    for each in inner:
        yield from _verdicts(run, each)


def _last_round(run: Run, task: Task) -> Task:
    index = max(task.cursor - 1, 0)
    while run.child(task, index + 1).state != CREATED:
        index += 1
    return run.child(task, index)


def _item_count(run: Run, task: Task, node: Map) -> int:
    try:
        return len(scope.map_memo(run, task, node).items)
    except (ExpressionError, Violation):
        return 1  # its first item stands for those that were never made
