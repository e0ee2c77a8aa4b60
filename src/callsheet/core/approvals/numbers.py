"""A number that a step has worked out goes with the data that the step was given, and with the rest of its result."""

from __future__ import annotations

from collections.abc import Iterable

from callsheet.core import provenance
from callsheet.core.approvals import readers
from callsheet.core.approvals.reliance import Edit, reaches, shown_by
from callsheet.core.provenance import Condition, Fields, Place, Source
from callsheet.flow.nodes import Set, Work


def may_cross(edit: Edit, threshold: Condition, part: Fields) -> bool:
    """Whether it weighs what goes with a changed number, and so might have come out otherwise for the new one."""
    makers = _makers(edit, part)
    read = edit.all_behind(threshold.reads(), but=makers)
    if not makers or not _is_threshold(threshold, read):
        return False
    if _meet(read, _given_to(edit, makers)):
        return True
    taken = _parts_taken(edit, read)
    old = edit.old_value(part)
    if any(provenance.overlap(each, part) for each in taken) or _meet(read, old):
        return False  # it reads that very number
    read |= edit.all_behind((source for each in taken for source in shown_by(edit.place, each)), but=makers)
    return any(place in makers for place, _ in read)


def is_passed_by(edit: Edit, writes: list[Place], part: Fields) -> Place | None:
    """A write that is given the data behind a changed number, if no write takes the number itself."""
    makers = _makers(edit, part)
    given = {write: edit.all_behind(provenance.arguments(write)) for write in writes} if makers else {}
    if any(provenance.overlap(each, part) for read in given.values() for each in _parts_taken(edit, read)):
        return None
    behind = _given_to(edit, makers)
    return next((write for write, read in given.items() if _meet(read, behind)), None)


def reads_a_result(condition: Condition) -> bool:
    return any(isinstance(place.node, Work) for place, _ in condition.origins())


def _is_threshold(condition: Condition, read: set[Source]) -> bool:
    """Written in the flow, or perhaps inside a step that answers yes or no."""
    written = [condition.template.source, *(at.node.value.source for at, _ in read if isinstance(at.node, Set))]
    if any(map(readers.compares_sizes, written)):
        return True
    return not readers.compares(written) and any(isinstance(at.node, Work) for at, _ in read)


def _makers(edit: Edit, part: Fields) -> list[Place]:
    return [place for place, _ in edit.old_value(part) if isinstance(place.node, Work)] if edit.is_number(part) else []


def _given_to(edit: Edit, makers: list[Place]) -> set[Source]:
    return edit.all_behind(source for place in makers for source in provenance.arguments(place))


def _parts_taken(edit: Edit, read: Iterable[Source]) -> list[Fields]:
    """Of the approval's value."""
    keys = ((place, provenance.keys_of(fields) or ("value",) * (place == edit.place)) for place, fields in read)
    return [part for each in keys if (part := edit.within_edit(*each)) is not None]


def _meet(read: set[Source], others: set[Source]) -> bool:
    return any(place == at and reaches(fields, each) for place, fields in read for at, each in others)
