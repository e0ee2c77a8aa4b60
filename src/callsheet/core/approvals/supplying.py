"""A container's output that is given by hand may fill in what is missing, but not change what approvals go by."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from callsheet.core import provenance, scope, writes
from callsheet.core.approvals.changes import all_parts, as_number, is_same, part_at
from callsheet.core.approvals.readers import plain_path
from callsheet.core.approvals.reliance import shown_by
from callsheet.core.provenance import Place, Source
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.cycles import reachable
from callsheet.flow.faults import Where, spell
from callsheet.flow.nodes import Approval, Block, Branch, FlowBlock, Loop, Map, Set
from callsheet.flow.teams import Team
from callsheet.flow.template import SPREAD, ExpressionError, Template
from callsheet.flow.values import Json, Violation, encode
from callsheet.states import CREATED, PASSED, SUCCEEDED


def refuse_changes(run: Run, task: Task, output: Json) -> None:
    """Any data that the run has may be what an approval shows, or may decide, through any step, whether it asks."""
    if task.is_work or not run.has_approval or not _may_reach_a_write(provenance.place_of(task)):
        return
    if approval := _changed_approval(run, task, output):
        raise Refused(
            f"This output changes data that the approval '{approval.path}' has shown, and a write may go by it. "
            f"Give that data as it was shown, or retry '{task.path}'."
        )
    for where, value in _settled(run, task):
        if not _repeats(_at(output, where), value):
            raise Refused(
                f"This output changes {spell(('output', *where))}, which the run already has, so an approval may go by "
                f"another value than a later write. Give it as {encode(value).decode():.200}, "
                f"or retry '{task.path}'."
            )


def _may_reach_a_write(own: Place) -> bool:
    """As its arguments, or as what decides whether and how often it runs."""
    while (outer := own.outer) is not None:
        node = outer.node
        if isinstance(node, Block) and own.key in node.nodes:
            if any(writes.possible(node.nodes[name]) for name in reachable(node.dependants, str(own.key))):
                return True
        elif isinstance(node, Loop | Team) and writes.possible(node):
            return True
        own = outer
    return False


def _settled(run: Run, task: Task) -> Iterator[tuple[Where, Json]]:
    """The parts of its output that no missing result goes into."""
    node = task.node
    if _stands(task):
        yield (), run.output(task)
    elif isinstance(node, Block):
        yield from _settled_in(run, task, node.output.source, (), is_output=True)
    elif isinstance(node, Set):
        yield from _settled_in(run, task, node.value.source, (), is_output=False)
    elif isinstance(node, Map):
        with suppress(ExpressionError, Violation):
            count = len(scope.map_memo(run, task, node).items)
            yield (count,), None  # nor may it have more items
            for item in run.children(task, range(count)):
                yield from (((item.key, *where), value) for where, value in _settled(run, item))
    elif isinstance(node, Branch | Loop):
        inside = run.children(task, range(len(node.cases) if isinstance(node, Branch) else task.cursor))
        for last in [each for each in inside if each.state != CREATED][-1:]:
            yield from () if isinstance(node, Loop) and _stands(last) else _settled(run, last)


def _settled_in(run: Run, task: Task, written: Json, at: Where, *, is_output: bool) -> Iterator[tuple[Where, Json]]:
    if isinstance(written, dict | list):
        for key, part in written.items() if isinstance(written, dict) else enumerate(written):
            if key is not SPREAD:
                yield from _settled_in(run, task, part, (*at, key), is_output=is_output)
        return
    template = Template(written)
    read = (_named(run, task if is_output else task.parent, name) for name in template.names)
    missing = [each for each in read if each is not None and not _stands(each)]
    if template.names and not missing:
        with suppress(ExpressionError, Violation):
            yield at, (scope.evaluate_inside if is_output else scope.evaluate)(run, task, template)
    elif missing and (path := plain_path(written)):
        taken = path[1:]
        for where, value in _settled(run, missing[0]):
            if provenance.overlap(where, taken):
                yield (*at, *where[len(taken) :]), _at(value, taken[len(where) :])


def _named(run: Run, around: Task | None, name: str) -> Task | None:
    for block in () if around is None else (around, *around.ancestors()):
        if isinstance(block.node, Block) and name in block.node.nodes:
            return run.child(block, name)
        if isinstance(block.node, FlowBlock):
            break
    return None


def _stands(task: Task) -> bool:
    return task.state == SUCCEEDED and not task.is_undone


def _at(value: Json, where: Where) -> Json:
    for key in where:
        is_item = isinstance(value, list) and isinstance(key, int) and key < len(value)
        value = value[key] if is_item else part_at(value, (key,))
    return value


def _repeats(given: Json, value: Json) -> bool:
    """A contract may have dropped fields from what is given, and a number may be spelt in another way."""
    if isinstance(given, dict) and isinstance(value, dict):
        return all(_repeats(part, value[key]) for key, part in given.items() if key in value)
    if isinstance(given, list) and isinstance(value, list):
        return len(given) == len(value) and all(map(_repeats, given, value))
    return is_same(given, value) or (as_number(given) is not None and as_number(given) == as_number(value))


def _changed_approval(run: Run, task: Task, output: Json) -> Task | None:
    """One that has ended, and whose shown data `output` would replace. One that asked nobody went by that data too."""
    own, root = provenance.place_of(task), provenance.place_of(run.root)
    shown = list(_shown(run, task, root))
    for part in all_parts(output, ()):
        if not isinstance(given := part_at(output, part), dict) or not given:
            sources = {each for each in provenance.origins([(own, part)]) if each[0] != own}
            related = [(approval, value) for approval, read, value in shown if _meet(sources, read)]
            if related and not any(is_same(given, value) for _, value in related):
                return related[0][0]
    return None


def _shown(run: Run, task: Task, root: Place) -> Iterator[tuple[Task, set[Source], Json]]:
    """Each part of what each approval has shown, with where that came from."""
    known = provenance.known_from(task) | {provenance.place_of(task): [task]}
    for place in (each for each in provenance.within(root) if isinstance(each.node, Approval)):
        for approval in provenance.tasks_at(run, place, known):
            if approval.state in PASSED and (decision := run.output(approval)):
                for part in all_parts(decision["value"], ()):
                    yield approval, provenance.origins(list(shown_by(place, part))), part_at(decision["value"], part)


def _meet(ones: set[Source], others: set[Source]) -> bool:
    return any(
        place == other and provenance.overlap(provenance.keys_of(fields), provenance.keys_of(theirs))
        for place, fields in ones
        for other, theirs in others
    )
