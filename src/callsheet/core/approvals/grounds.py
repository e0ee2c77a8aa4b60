"""Whether a condition that leaves an approval out can be believed: a check that failed has found no risk."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from callsheet.core import failure, provenance, writes
from callsheet.core.approvals.reliance import repeats, shown_by
from callsheet.core.decision import Decision
from callsheet.core.provenance import LENGTH, NULL_TESTED, Condition, Place, Source
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.core.teams import rounds
from callsheet.flow.approval_order import holds_approval
from callsheet.flow.nodes import Approval, Branch, Loop, Map, Node, Race
from callsheet.flow.teams import Team
from callsheet.flow.template import Template
from callsheet.flow.values import Json, Violation
from callsheet.paths import REVIEW
from callsheet.states import OPEN, SKIPPED, SUCCEEDED


def calls_for_people(run: Run, task: Task, condition: Template, value: Json) -> bool:
    """For the condition of an approval, a level or a review, which gave `value`. In doubt, people are asked."""
    return is_true(value) or are_lacking(run, task, condition)


def fail_unanswerable(d: Decision, task: Task, error: Exception, guarded: Iterable[Node]) -> None:
    """A condition of `task` cannot be evaluated. If it guards a write or an approval, only a person may go on."""
    node = task.node
    asks_person = node.on_failure == "human" and node.fallback is None and not isinstance(node, Approval)
    is_guard = any(holds_approval(each) or writes.holds_known_write(each) for each in guarded)
    failure.fail(d, task, failure.describe(d, task, error), fatal=is_guard and not asks_person)


def is_true(value: Json) -> bool:
    if value is None:
        raise Violation("the condition that says whether to ask for approval must be true or false, and it gave null")
    return bool(value)


def is_in_an_approvals_place(run: Run, write: Task, case: Task) -> bool:
    """Whether a failed check chose the case around `write` over an approval's, unless the write tests that for null."""
    if not (branch := case.parent) or not (branch.unanswered and isinstance(branch.node, Branch)):
        return False
    if not isinstance(case.key, int):
        return False
    read = (each for condition in provenance.conditions(provenance.place_of(write)) for each in condition.origins())
    tested = _null_tested(read)
    asked = (each.when for each in branch.node.cases[: case.key + 1] if each.when)
    lacking = [when for when in asked if are_lacking(run, branch, when)]  # none, if a condition gave null
    return not lacking or any(are_lacking(run, branch, when, tested) for when in lacking)


def are_lacking(run: Run, task: Task, condition: Template, tested: Collection[Place] = ()) -> bool:
    """Whether a condition of `task` rests on a node that failed or was jumped over, and does not test that for null.

    It rests too on the expressions that left out, chose between or repeated the nodes that it reads. `tested` are the
    nodes that something else has tested for null.
    """
    place = provenance.place_of(task)
    around, key = (place, REVIEW) if condition is task.node.review_if else (place.outer, place.key)
    is_count = isinstance(task.node, Map) and condition is task.node.items
    views = [provenance.known_from(task)]
    # Each with whether a test for null says what the flow means by a failure, and the nodes that have been so tested.
    # Leaving a check out says nothing.
    pending = [(Condition(around, key, condition, (LENGTH,) if is_count else ()), True, set(tested))]
    seen = set[tuple[Place, bool]]()
    for asked, may_handle, handled in pending:
        read = _with_what_was_shown(asked.origins())
        handled = handled | _null_tested(read) if may_handle else handled
        # A test of a node for null answers for its own failure, and not for what left it out or gave it no items.
        sources = {
            each for each, _ in read if each.node is not provenance.GIVEN and (each, each in handled) not in seen
        }
        seen |= {(each, each in handled) for each in sources}
        if any(_gave_nothing(run, each) for each in _planned_from(run, task, sources - handled)):
            return True
        for source in sorted(sources, key=provenance.name_of):  # outer loops first
            views += [view for known in views for view in _with_earlier_rounds(run, source, known)]
        for source in sources:
            tasks = [each for known in views for each in provenance.tasks_at(run, source, known)]
            if source not in handled and any(_gave_nothing(run, each) for each in tasks):
                return True
            if source.node.when and any(each.state == SKIPPED for each in tasks):
                pending.append((Condition(source.outer, source.key, source.node.when), False, set(tested)))
            if isinstance(source.node, Branch):
                cases = (case.when for case in source.node.cases if case.when)
                pending += ((Condition(source.outer, source.key, when), True, set(tested)) for when in cases)
            pending += ((each, may_handle, handled) for each in repeats(source))
    return False


def _null_tested(read: Iterable[Source]) -> set[Place]:
    return {place for place, fields in read if fields == (NULL_TESTED,)}


def _gave_nothing(run: Run, task: Task) -> bool:
    """It failed, was jumped over, or is a race that a timer won."""
    if isinstance(task.node, Race) and task.state == SUCCEEDED:
        return run.output(task) is None
    return task.state == SKIPPED and bool(task.error or task.jumped)


def _with_what_was_shown(read: set[Source]) -> set[Source]:
    """An approval's `value` is a copy too."""
    pending = list(read)
    for place, fields in pending:
        if isinstance(place.node, Approval) and fields[:1] in ((), ("value",)):
            fresh = provenance.origins(list(shown_by(place, fields[1:]))) - read
            read |= fresh
            pending += fresh
    return read


def _with_earlier_rounds(run: Run, round: Place, known: dict[Place, list[Task]]) -> list[dict[Place, list[Task]]]:
    """For `tasks_at`, if this is a loop's round: the one that gave `previous`, and all before if they hand that on."""
    if not (round.outer and isinstance(round.outer.node, Loop) and round.key == 0):
        return []
    is_handed_on = any(each == round for each, _ in provenance.origins(list(provenance.copied_by(round, ()))))
    earlier: list[Task] = []
    for last in provenance.tasks_at(run, round, known):
        assert last.parent is not None and isinstance(last.key, int)
        keys = range(last.key) if is_handed_on else range(last.key)[-1:] if last.state in OPEN else ()
        earlier += run.children(last.parent, keys)
    return [{place: tasks for place, tasks in known.items() if not place.is_within(round)} | {round: earlier}]


def _planned_from(run: Run, task: Task, sources: set[Place]) -> Iterator[Task]:
    """If `sources` hold a decider's arguments for a call around `task`: the calls that gave them, and all in those."""
    for call, team in pairwise((task, *task.ancestors())):
        is_read = isinstance(team.node, Team) and Place(provenance.place_of(team), 0, team.node.decider) in sources
        if is_read and ":" in str(call.key):
            own = rounds.assignment_at(run, team, str(call.key))
            for source in run.children(team, [each.key for each in rounds.team_memo(run, team).record.sources_of(own)]):
                yield from (source, *run.below(source))
