"""What an approver may edit, and which levels an edit makes due."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final

from callsheet.core import provenance, scope
from callsheet.core.approvals import bypasses, choices, grounds, numbers, omissions, readers
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.approvals.changes import changed, is_number_changed, is_same, part_at, replaced
from callsheet.core.approvals.reliance import Edit
from callsheet.core.provenance import Condition
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.core.teams import gates
from callsheet.errors import Refused
from callsheet.flow.checker.paths import overlap
from callsheet.flow.faults import Where
from callsheet.flow.nodes import Approval, FlowBlock, Level
from callsheet.flow.template import SPREAD, ExpressionError, Template
from callsheet.flow.values import Json, Violation
from callsheet.paths import REVIEW

UNCHANGED: Final[Any] = object()
_ABSENT: Final[Any] = object()


def editable(task: Task, node: Approval) -> list[str] | None:
    """The fields that a signer may change, or None for the whole value."""
    if task.asked_again is not None or _reviews_a_decision(task) or not _is_value_used(task):
        return []
    if node.editable_fields is not None:
        return [node.editable_within] if node.editable_within else list(node.editable_fields)
    declared = node.editable.schema.get("properties")
    return list(declared) if declared is not None and gates.fixed_fields(task) else None


def admit(run: Run, task: Task, node: Approval, given: Json, computed: Sequence[str]) -> Json:
    """What is to be shown from now on, or UNCHANGED if `given` is no edit."""
    shown = run.read(task.shown)
    if is_same(given, shown):
        return UNCHANGED
    try:
        value = whole(run, task, node, given)
    except (ExpressionError, Violation) as violation:
        raise Refused(f"The edited value does not fit: {violation}") from None
    if is_same(value, shown := _with_defaults(run, task, node)):
        return UNCHANGED
    if _reviews_a_decision(task):
        raise Refused(f"'{task.path}' takes no edit: it shows an approval's decision, which only its approvers give.")
    if not _is_value_used(task):
        raise Refused(
            f"'{task.path}' takes no edit: nothing reads its `value`, so the flow would go on with what was shown. "
            "Approve that, or reject it."
        )
    if objection := bypasses.objection(Edit(run, task, shown, value)):
        raise Refused(f"'{task.path}' {objection}. Approve what it shows, or reject it.")
    if (allowed := node.editable_fields) is not None:
        if within := node.editable_within:
            _require_within(task, [within], shown, value)
            _require_within(task, allowed, shown[within], value.get(within))
        else:
            _require_within(task, allowed, shown, value, computed)
    _require_same_approvers(run, task, node, value)
    _require_decidable(run, task, node, value)
    return value


def whole(run: Run, task: Task, node: Approval, given: Json) -> Json:
    """An edit with all of its fields. Raises ExpressionError or Violation if it does not fit, or Refused."""
    value, shown = gates.admit_edit(run, task, node, given), _with_defaults(run, task, node)
    if is_same(value, shown):
        return value
    return gates.admit_edit(run, task, node, omissions.completed(task, node, shown, given))


def _with_defaults(run: Run, task: Task, node: Approval) -> Json:
    """What is shown, so that a default which is filled in counts as nobody's change."""
    with suppress(ExpressionError, Violation):
        return gates.admit_edit(run, task, node, run.read(task.shown))
    return run.read(task.shown)


def was_edited(run: Run, task: Task, node: Approval, ballot: Ballot) -> bool:
    """In this round."""
    if ballot.edited is None:
        return not is_same(run.read(task.shown), scope.evaluate(run, task, node.show))
    return ballot.edited


def is_due(run: Run, task: Task, node: Approval, level: Level, shown: Json) -> bool:
    """An edit can add a level, but never remove one. Otherwise raising an amount would slip it past the next."""
    if level.when is None or grounds.calls_for_people(run, task, level.when, scope.evaluate(run, task, level.when)):
        return True
    first = scope.evaluate(run, task, node.show)
    if is_same(shown, first):
        return False
    parts = list(_parts(node.show.source, first, shown))
    if level.on_edit == "ask":
        if not _can_follow(task, level.when, parts):
            return True
        edit = Edit(run, task, first, shown)
        condition = Condition(edit.place.outer, task.key, level.when)
        if not bypasses.is_a_tools(edit.place) and edit.is_computed_from_old(condition):
            return True
        if _changes_a_number_beside(edit, condition, parts):
            return True
    return any(map(grounds.is_true, _as_edited(run, task, level.when, parts)))


def _changes_a_number_beside(edit: Edit, condition: Condition, parts: list[tuple[Json, Json, Json]]) -> bool:
    """A number that it does not read may go with what it does, like lines with their total or with a step's verdict."""
    source = condition.template.source
    is_a_verdict = numbers.reads_a_result(condition) and not bypasses.is_a_tools(edit.place)
    if not (is_a_verdict or readers.compares_sizes(source)):
        return False
    read = readers.paths_in(source)
    return any(
        not (path := _copied(written)) or not any(provenance.overlap((*path, *part), each) for each in read)
        for written, was, now in parts
        for part in changed(was, now, ())
        if is_number_changed(part_at(was, part), part_at(now, part))
    )


def _is_value_used(task: Task) -> bool:
    """An outcome that is only reported would leave the writes after it as they were."""
    return readers.is_value_read(task, in_output=not bypasses.guards_a_write(provenance.place_of(task)))


def _require_decidable(run: Run, task: Task, node: Approval, value: Json) -> None:
    for number, level in enumerate(node.ladder, 1):
        try:
            is_due(run, task, node, level, value)
        except (ExpressionError, Violation) as error:
            raise Refused(f"The edited value does not fit the `when` of level {number}: {error}") from None


def _as_edited(run: Run, task: Task, template: Template, parts: list[tuple[Json, Json, Json]]) -> Iterator[Json]:
    """What a template gives with the edit in the data's place: both ways round, as data shown twice can differ."""
    changes = [(path, now) for written, was, now in parts if (path := _copied(written)) and not is_same(was, now)]

    def look_up(changes: list[tuple[Where, Json]], name: str) -> Json:
        value = scope.evaluate(run, task, Template(f"${{{name}}}"))
        for (root, *fields), part in changes:
            value = replaced(value, tuple(fields), part) if root == name else value
        return value

    return (template.evaluate(partial(look_up, order)) for order in (changes, changes[::-1]))


def _require_same_approvers(run: Run, task: Task, node: Approval, value: Json) -> None:
    parts = list(_parts(node.show.source, scope.evaluate(run, task, node.show), value))
    for named in (level.approvers for level in node.ladder if level.approvers and level.approvers.names):
        with suppress(ExpressionError, Violation):  # it is worked out again, and fails closed, if its level is due
            if any(each != scope.evaluate(run, task, named) for each in _as_edited(run, task, named, parts)):
                raise Refused(
                    f"'{task.path}' takes no such edit, since it would have been put to other approvers. "
                    "Approve what it shows, or reject it."
                )


def _reviews_a_decision(task: Task) -> bool:
    return task.key == REVIEW and task.parent is not None and choices.carries_decision(task.parent)


def _require_within(task: Task, allowed: Sequence[str], shown: Json, value: Json, computed: Sequence[str] = ()) -> None:
    if not allowed:
        raise Refused(f"'{task.path}' takes no edit. Approve what it shows, or reject it.")
    only = f"'{task.path}' takes edits only to {', '.join(allowed)}"
    if not isinstance(shown, dict) or not isinstance(value, dict):
        raise Refused(f"{only}, and this replaces the whole value.")
    may_differ = {*allowed, *computed, *gates.fixed_fields(task)}
    for name in shown | value:
        if name not in may_differ and not is_same(shown.get(name, _ABSENT), value.get(name, _ABSENT)):
            raise Refused(f"{only}, and this changes '{name}'. Give that as it is shown.")


def _parts(written: Json, was: Json, now: Json) -> Iterator[tuple[Json, Json, Json]]:
    """The smallest pieces of `show` that can be told apart in its value: each as written, as it was and as it is."""
    if isinstance(written, dict) and isinstance(now, dict):
        if SPREAD in written:
            before, after = ({key: each[key] for key in each if key not in written} for each in (was, now))
            yield written[SPREAD], before, after
        for key in (key for key in written if key is not SPREAD):
            yield from _parts(written[key], was[key], now.get(key))
    elif isinstance(written, list) and isinstance(now, list) and len(written) == len(now):
        for each in zip(written, was, now, strict=True):
            yield from _parts(*each)
    else:
        yield written, was, now


def _copied(written: Json) -> Where | None:
    """The data that a piece of `show` is a copy of, if it is data as it stands, such as `${order.amount}`."""
    path = readers.plain_path(written)
    return path if path and all(isinstance(part, str) for part in path) else None


def _can_follow(task: Task, condition: Template, parts: list[tuple[Json, Json, Json]]) -> bool:
    """Only if all that it reads is shown as it stands, and nothing that is worked out from that has been edited."""
    copies = [path for written, _, _ in parts if (path := _copied(written))]
    reads = [path for path in readers.paths_in(condition.source) if not _is_constant(task, path)]
    worked_out = [written for written, was, now in parts if not _copied(written) and not is_same(was, now)]
    if gates.fixed_fields(task):
        worked_out = []  # the flow has worked those out again, from the edit
    is_shown = all(any(read[: len(copy)] == copy for copy in copies) for read in reads)
    return is_shown and not any(overlap(read, source) for read in reads for source in readers.paths_in(worked_out))


def _is_constant(task: Task, path: Where) -> bool:
    if path[0] != "shared":
        return False
    shared = next(above.node.shared.source for above in task.ancestors() if isinstance(above.node, FlowBlock))
    return not readers.paths_in(shared.get(path[1]) if path[1:] else shared)
