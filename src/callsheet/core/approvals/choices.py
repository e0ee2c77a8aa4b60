"""Whether a write chose to run without an approval, by reading that approval's outcome."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile

from callsheet.core import writes
from callsheet.core.approvals import readers
from callsheet.core.policy import is_entrant
from callsheet.core.provenance import (
    ITEM,
    TESTED,
    USED,
    Condition,
    Place,
    arguments,
    conditions,
    origins,
    place_of,
    until,
    within,
)
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.approval_order import holds_approval
from callsheet.flow.nodes import Approval, Loop, Map, Race, Work
from callsheet.flow.teams import Team
from callsheet.paths import ATTACHMENTS, FALLBACK
from callsheet.states import OPEN, SUCCEEDED


def has_chosen(run: Run, task: Task, guard: Task, *, is_rejected: bool) -> bool:
    # A rejection is a record like any other, so only what was passed over can be told by testing it whole.
    return _has_chosen(place_of(task), place_of(guard), frozenset() if is_rejected else left_null(run, guard))


def left_null(run: Run, guard: Task) -> frozenset[Place]:
    """It and the containers around it that gave null, unless another value then took the place of that null."""
    found = set[Place]()
    line = (guard, *_ended_around(guard))
    for below, task in pairwise((guard, *line)):
        if task.state != SUCCEEDED or run.output(task) is None:
            found.add(place_of(task))
        elif (
            task.supplied
            or (task.fell_back and below.key != FALLBACK)
            or (is_entrant(below) and below.state != SUCCEEDED)
        ):
            found.clear()
    return frozenset(found)


def goes_on_from_last_round(loop: Task) -> bool:
    """Whether each round takes what the one before it gave, and the loop does not itself go by the decision."""
    return _goes_on_from_last_round(place_of(loop))


@lru_cache(maxsize=1024)
def _goes_on_from_last_round(loop: Place) -> bool:
    assert isinstance(loop.node, Loop)
    return not goes_by_decision(loop) and readers.reads_previous(loop.node)


def guards_later_rounds(task: Task) -> bool:
    """Whether its own work holds a loop whose writes need the approvals of the round before."""
    return _guards_later_rounds(place_of(task))


@lru_cache(maxsize=1024)
def _guards_later_rounds(place: Place) -> bool:
    attached = [each for each in within(place) if each.outer == place and each.key in ATTACHMENTS]
    own = (each for each in within(place) if not any(map(each.is_within, attached)))
    loops = ((each, each.node.do) for each in own if isinstance(each.node, Loop))
    return any(holds_approval(body) and writes.possible(body) and _goes_on_from_last_round(at) for at, body in loops)


def goes_by_decision(loop: Place) -> bool:
    assert isinstance(loop.node, Loop)
    tested = until(loop).origins() if loop.node.until else set()
    return any(fields[:1] == ("approved",) and place in within(loop) for place, fields in tested)


def carries_decision(task: Task) -> bool:
    """Whether any of an approval's outcome is part of the task's output."""
    return any(isinstance(place.node, Approval) for place, _ in origins([(place_of(task), ())]))


def is_value(task: Task, fields: Sequence[str]) -> bool:
    """Whether that part of its output is an approval's `value`, or is made from one."""
    taken = origins([(place_of(task), tuple(ITEM if each.isdecimal() else each for each in fields))]) if fields else ()
    return any(isinstance(place.node, Approval) and inner[:1] == ("value",) for place, inner in taken)


def carries_reviewed(task: Task) -> bool:
    """Whether another node's result that is held for review is part of it."""
    own = place_of(task)
    return any(place.node.review and place != own for place, _ in origins([(own, ())]))


def takes_value(write: Task, approval: Task) -> bool:
    """Whether its arguments may be made from what took the approval's place."""
    replaced = (above for above in _ended_around(approval) if above.fell_back or isinstance(above.node, Race))
    return any(is_made_from(place_of(write), place_of(above)) for above in replaced)


def shows_decision(call: Task, approval: Task) -> bool:
    """Whether the call's output holds the approval's decision, or comes from a node that goes by it."""
    return _shows_decision(place_of(call), place_of(approval))


@lru_cache(maxsize=1024)
def _shows_decision(call: Place, approval: Place) -> bool:
    read = origins([(call, ())])
    for place in {place for place, _ in read if place.is_within(call)}:
        read |= {each for condition in conditions(place) for each in condition.origins()}
        read |= origins(list(arguments(place))) if isinstance(place.node, Work) else set()
    return any(place == approval and fields[:1] in ((), ("approved",)) for place, fields in read)


def _ended_around(task: Task) -> Iterator[Task]:
    return takewhile(lambda above: above.state not in OPEN, task.ancestors())


@lru_cache(maxsize=1024)
def is_made_from(write: Place, source: Place) -> bool:
    """Whether its arguments may be made from that output, even by way of steps and deciders."""
    steps = [write]
    for step in steps:
        read = {place for place, _ in origins(list(arguments(step)))}
        teams = {place for place in read if isinstance(place.node, Team)}
        teams |= {place.outer for place in read if place.outer and isinstance(place.outer.node, Team)}
        read |= {inner for team in teams for inner in within(team)}  # a plan may hand on any call's result
        if source in read:
            return True
        steps += (place for place in read if isinstance(place.node, Work) and place not in steps)
    return False


@lru_cache(maxsize=1024)
def _has_chosen(write: Place, guard: Place, nulls: frozenset[Place]) -> bool:
    given = origins(list(arguments(write)))
    tested = {each for condition in (*conditions(write), *_filters(write)) for each in condition.origins()}
    for place, fields in given | tested:
        shows_decision = fields[:1] == ("approved",) or (not fields and (place, fields) in given)
        if shows_decision and isinstance(place.node, Approval) and place.is_within(guard):
            return True
    wholes = (place for place, fields in tested if fields == (TESTED,))
    return any(place in nulls or (guard in nulls and place.is_within(guard)) for place in wholes)


def _filters(place: Place) -> Iterator[Condition]:
    """The items of each map around it, for what their comprehensions test."""
    while outer := place.outer:
        if isinstance(outer.node, Map) and isinstance(place.key, int):
            yield Condition(outer.outer, outer.key, outer.node.items, (ITEM, USED))
        place = outer
