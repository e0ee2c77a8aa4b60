"""What only the run can say of an edit: who else signs the same value, and what a plan has made of it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import pairwise

from callsheet import paths
from callsheet.core import provenance, scope, writes
from callsheet.core.approvals import choices, guards
from callsheet.core.approvals.changes import likeness, pieces
from callsheet.core.approvals.reliance import Edit
from callsheet.core.provenance import ITEM, Fields, Place
from callsheet.core.task import Task
from callsheet.core.teams import rounds
from callsheet.core.teams.record import Assignment
from callsheet.flow.approval_order import guards_other_calls
from callsheet.flow.cycles import reachable
from callsheet.flow.nodes import Loop, Map
from callsheet.flow.teams import Supervisor
from callsheet.flow.values import Json


def signed_before(edit: Edit, part: Fields) -> Iterator[str]:
    """The approvals before this one that were given for a value which the edit takes out, however that got here."""
    if edit.signed is None:  # once, since an edit may have as many parts as those values have
        earlier = guards.granted(edit.run, edit.task, sys.maxsize)
        edit.signed = {each.path: _likenesses(edit.run.output(each)["value"]) for each in earlier}
    lost = edit.lost(part)
    yield from (path for path, likenesses in edit.signed.items() if lost & likenesses)


def repeated_by(edit: Edit, part: Fields) -> Iterator[Task]:
    """The maps and loops around the approval that put this very data to others too."""
    copies = [(place, fields) for place, fields in edit.old_value(part) if provenance.keys_of(fields) == fields]
    for below, above in pairwise((edit.task, *edit.task.ancestors())):
        node, place = above.node, provenance.place_of(above)
        if isinstance(node, Map) and isinstance(below.key, int):
            is_shared = any(_maps_around(at) + fields.count(ITEM) <= _maps_around(place) for at, fields in copies)
            if is_shared and (above.size or len(scope.map_memo(edit.run, above, node).items)) > 1:
                yield above
        elif isinstance(node, Loop) and node.max > 1:
            is_shared = any(not at.is_within(place) for at, _ in copies)
            if is_shared and not choices.goes_by_decision(place):
                yield above


def planned_without(edit: Edit, part: Fields) -> Iterator[str]:
    """The writes that wait for the approval in a plan, which was made before the edit, and are not sure to take it."""
    for _, own, waiting in _plans_around(edit):
        for call in (call for call in waiting if writes.possible(call.member.node)):
            is_its_source = {path.partition(".")[0] for path in call.source_paths} == {own.name}
            if not is_its_source or call.member.fixed or _likenesses(call.literals) & edit.lost(part):
                yield call.key


def planned_beside(edit: Edit) -> Iterator[str]:
    """A supervisor's other approvals that may guard the same call. Only its decider knows how they bear on it."""
    for team, own, waiting in _plans_around(edit):
        for call in (own, *(call for call in waiting if writes.possible(call.member.node))):
            taken = rounds.team_memo(edit.run, team).record.sources_of(call)
            before = guards.planned_before(edit.run, team, call.key)
            before += edit.run.children(team, [each.key for each in taken if guards_other_calls(each.member)])
            yield from (each.path for each in before if each.key != own.key)
        assert isinstance(team.node, Supervisor)
        if choices.carries_decision(edit.run.child(team, own.key)):  # so any later plan may take the edit
            others = (each for each in team.node.members.values() if each is not own.member)
            yield from (paths.join(team.path, each.name) for each in others if guards_other_calls(each))


def _plans_around(edit: Edit) -> Iterator[tuple[Task, Assignment, list[Assignment]]]:
    """Each supervisor around the approval, with the call that holds it and the calls that wait for that in its plan."""
    for below, above in pairwise((edit.task, *edit.task.ancestors())):
        if isinstance(above.node, Supervisor) and ":" in str(below.key):
            own = rounds.assignment_at(edit.run, above, str(below.key))
            plan = rounds.judged(edit.run, above, own.round + 1).verdicts[own.round].assignments
            needs = {call.name: call.needs for call in plan}
            yield above, own, [call for call in plan if own.name in reachable(needs, call.name)]


def _likenesses(value: Json) -> set[object]:
    return {likeness(each, at) for at, each in pieces(value, ())}


def _maps_around(place: Place) -> int:
    outer = place.outer
    return 0 if outer is None else _maps_around(outer) + (isinstance(outer.node, Map) and place.key == 0)
