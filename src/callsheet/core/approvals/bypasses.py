"""Whether an edit would be missed: by a write that takes the old value, or by another approval that the write needs."""

from __future__ import annotations

from collections.abc import Iterator

from callsheet.core import provenance
from callsheet.core.approvals import cosigners, numbers, readers
from callsheet.core.approvals.reliance import Edit, repeats, shown_by
from callsheet.core.provenance import Condition, Fields, Place, Source, name_of
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.approval_order import is_opaque
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Approval, Block, Branch, Loop, Sleep, Wait, Work
from callsheet.flow.teams import Gate, Supervisor, Team
from callsheet.states import CREATED, SKIPPED, SUCCEEDED


def objection(edit: Edit) -> str | None:
    """Why the approval takes no such edit, if anything would miss it."""
    writes = sorted(set(_writes_after(edit.place)), key=name_of)
    writes = [write for write in writes if not any(map(edit.rules_out, provenance.conditions(write)))]
    is_guarding = bool(writes) or any(_team_writes(edit.place))
    others = dict(_other_approvals(edit.place)) if is_guarding else {}
    for part in edit.parts:
        if why := next(_missed_by(edit, part, writes, others), None):
            return f"takes no edit of {'.'.join(map(str, part)) or 'the value'}: {why}"
    return None


def _missed_by(edit: Edit, part: Fields, writes: list[Place], others: dict[Place, set[Place]]) -> Iterator[str]:
    # A step that sent the flow this way has done its job, unless it chose this approval over another.
    led_here = set(provenance.conditions(edit.place))
    in_plans = set(_team_writes(edit.place))
    for other, guarded in others.items():
        is_shared = not guarded.isdisjoint({*writes, *in_plans})
        if is_shared and edit.is_missed_by(shown_by(other), part) and not _asks_nobody(edit, other):
            yield f"the approval '{name_of(other)}' shows the old value, so its signatures would not cover the new one"
        # Even if it guards other writes, since the flow may have chosen between the two.
        routes = {*provenance.conditions(other), *_repeats_of(other, edit.place), *_of_levels(other)}
        is_turned = any(edit.could_turn(each, part, in_steps=each not in led_here) for each in routes)
        if is_turned or any(numbers.may_cross(edit, each, part) for each in _thresholds(edit, other) - led_here):
            yield f"the old value decides whom the approval '{name_of(other)}' asks, and the new one might need others"
    for name in cosigners.signed_before(edit, part) if writes or in_plans else ():
        yield f"the approval '{name}' was given for the old value, so its signatures would not cover the new one"
    for name in cosigners.planned_beside(edit):
        yield f"the approval in '{name}' may guard the same call, and might not cover the new value"
    if is_a_tools(edit.place):
        return  # its call takes the edit
    for each in cosigners.repeated_by(edit, part):
        if any(not write.is_within(provenance.place_of(each)) for write in writes):
            yield f"'{each.path}' puts the same value to other approvers, whose signatures would not cover the new one"
    for name in cosigners.planned_without(edit, part):
        yield f"'{name}' was planned before the edit, and may not take that from the approval"
    for write in in_plans:
        if edit.is_missed_by(_fixed_arguments(write), part):
            yield f"'{name_of(write)}' does not take that from the approval, so it would go on with what was shown"
    if any(edit.could_turn(each, part) for each in _approvers(edit.place)):
        yield "the old value decides who its approvers are, so the new one might be put to other approvers"
    for write in writes:
        if edit.is_missed_by(provenance.arguments(write), part):
            yield f"'{name_of(write)}' does not take that from the approval, so it would go on with what was shown"
        conditions = (*provenance.conditions(write), *_repeats_of(write, edit.place))
        if any(edit.could_turn(each, part, in_steps=each not in led_here) for each in conditions):
            yield f"the old value decides whether '{name_of(write)}' runs, and the new one might decide otherwise"
    if passing := numbers.is_passed_by(edit, writes, part):
        yield f"no write takes that from the approval, and '{name_of(passing)}' is given what it was worked out from"
    for pause in _after(edit.place) if writes else ():
        node = pause.node
        written = node.duration if isinstance(node, Sleep) else node.event if isinstance(node, Wait) else None
        if written and edit.could_turn(Condition(pause.outer, pause.key, written), part):
            yield f"the old value decides what '{name_of(pause)}' waits for"


def _other_approvals(place: Place) -> Iterator[tuple[Place, set[Place]]]:
    """Those that guard any write, each with its writes. A tool's counts only if its call may rest on this one."""
    later = set() if is_a_tools(place) else set(_after(place))
    gates = (each for each in _around(place) if isinstance(each.node, Gate))
    later |= {other for gate in gates for other in provenance.within(gate) if other.outer == gate}
    for other in provenance.within(list(_around(place))[-1]):
        is_other = isinstance(other.node, Approval) and other != place and (other in later or not is_a_tools(other))
        if is_other and (guarded := {*_writes_after(other), *(_team_writes(other) if other in later else ())}):
            yield other, guarded


def _team_writes(approval: Place) -> Iterator[Place]:
    """Those of the other members of each supervisor around it, which a plan may put after it."""
    for member in () if is_a_tools(approval) else _around(approval):
        if member.outer and isinstance(member.outer.node, Supervisor):
            others = (
                each for each in provenance.within(member.outer) if not (each.is_within(member) or _is_a_decider(each))
            )
            yield from (each for each in others if isinstance(each.node, Work) and each.node.writes is not False)


def _fixed_arguments(write: Place) -> Iterator[Source]:
    """Without what a plan gives it, which its decider chooses."""
    return ((at, fields) for at, fields in provenance.arguments(write) if not _is_a_decider(at))


def _is_a_decider(place: Place) -> bool:
    return place.key == 0 and place.outer is not None and isinstance(place.outer.node, Team)


def is_a_tools(approval: Place) -> bool:
    """Or an adapted agent's, whose next turn is given the decision."""
    in_a_gate = approval.outer is not None and isinstance(approval.outer.node, Gate)
    in_a_turn = any(isinstance(each.node, Block) and is_opaque(each.node) for each in _around(approval))
    return in_a_gate or (in_a_turn and approval.key == 0)  # an item of what it asks, and so not its review


def _of_levels(place: Place) -> Iterator[Condition]:
    assert isinstance(place.node, Approval)
    yield from (Condition(place.outer, place.key, level.when) for level in place.node.ladder if level.when)
    yield from _approvers(place)


def _thresholds(edit: Edit, approval: Place) -> set[Condition]:
    """The conditions that could yet leave out the approval or one of its levels, and the choice of its approvers."""
    assert isinstance(approval.node, Approval)
    tasks = edit.tasks_at(approval)
    found = set() if tasks and all(task.ballot for task in tasks) else set(provenance.conditions(approval))
    whens = (level.when for level in approval.node.ladder if level.when and level.on_edit == "ask")
    found |= {Condition(approval.outer, approval.key, when) for when in whens}
    return found | {each for each in _approvers(approval) if readers.compares_sizes(each.template.source)}


def _approvers(place: Place) -> Iterator[Condition]:
    assert isinstance(place.node, Approval)
    return (Condition(place.outer, place.key, level.approvers) for level in place.node.ladder if level.approvers)


def _repeats_of(place: Place, approval: Place) -> Iterator[Condition]:
    return (each for above in _around(place) if not approval.is_within(above) for each in repeats(above))


def _asks_nobody(edit: Edit, approval: Place) -> bool:
    tasks = edit.tasks_at(approval)
    return bool(tasks) and all(_is_left_out(edit.run, task) for task in tasks)


def _is_left_out(run: Run, approval: Task) -> bool:
    """By the flow's own conditions, which have been worked out."""
    if approval.state == SUCCEEDED:
        return not run.output(approval)["by"]
    for task in (approval, *approval.ancestors()):
        if task.state == SKIPPED:
            return task.error is None
        if task.state == CREATED and (parent := task.parent) is not None:
            cases = run.children(parent, range(len(parent.node.cases))) if isinstance(parent.node, Branch) else []
            if parent.state == SUCCEEDED or any(case.state != CREATED for case in cases):
                return True
    return False


def guards_a_write(approval: Place) -> bool:
    return any(_writes_after(approval))


def _writes_after(approval: Place) -> Iterator[Place]:
    yield from (each for each in _after(approval) if isinstance(each.node, Work) and each.node.writes is not False)
    for place in _around(approval):
        if place.outer and isinstance(place.outer.node, Loop) and place.outer.node.max > 1:  # in the next round
            yield from (each for each in provenance.within(place) if isinstance(each.node, Work) and each.node.writes)


def _after(approval: Place) -> Iterator[Place]:
    for place in _around(approval):
        if (outer := place.outer) and isinstance(outer.node, Block) and place.key in outer.node.nodes:
            for name in reachable(outer.node.dependants, str(place.key)):
                yield from provenance.within(Place(outer, name, outer.node.nodes[name]))


def _around(place: Place | None) -> Iterator[Place]:
    """It, and then outwards."""
    while place is not None:
        yield place
        place = place.outer
