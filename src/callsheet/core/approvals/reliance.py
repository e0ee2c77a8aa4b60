"""What an edit leaves behind: the data that an approval showed a copy of, and all that is worked out from that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from callsheet.core import provenance, scope
from callsheet.core.approvals import readers
from callsheet.core.approvals.changes import (
    all_parts,
    changed,
    holds,
    is_number_changed,
    is_same,
    likeness,
    lost_pieces,
    part_at,
    pieces,
    replaced,
)
from callsheet.core.provenance import LENGTH, TESTED, Condition, Fields, Place, Source
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.faults import Where
from callsheet.flow.nodes import Approval, Branch, Loop, Map, Race, Work
from callsheet.flow.teams import Team
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, JsonObject, Violation
from callsheet.paths import FALLBACK, REVIEW
from callsheet.states import CREATED

_MOST_TRIED = 200  # parts of a value, or ways to combine them. Past that, a condition counts as one that could turn


class StaleRead(NamedTuple):
    """`is_exact` unless it takes a whole record that holds the changed part, or holds what went into that."""

    is_exact: bool
    is_copied: bool  # and so not by way of a step, a choice or a computation


class Edit:
    def __init__(self, run: Run, task: Task, was: Json, now: Json) -> None:
        self.run, self.task, self.was, self.now = run, task, was, now
        self.place = provenance.place_of(task)
        self.parts = list(dict.fromkeys(changed(was, now, ())))
        self.signed: dict[str, set[object]] | None = None  # see cosigners.signed_before
        self._known = provenance.known_from(task)
        self._old: dict[tuple[Fields, bool], set[Source]] = {}
        self._arguments: dict[Place, dict[object, set[Fields]]] = {}
        self._unmoved: dict[Condition, bool] = {}

    def tasks_at(self, place: Place) -> list[Task]:
        return provenance.tasks_at(self.run, place, self._known)

    def lost(self, part: Fields) -> set[object]:
        return set(lost_pieces(part_at(self.was, part), part_at(self.now, part), part))

    def is_missed_by(self, read: Iterable[Source], part: Fields) -> bool:
        """Whether something that is given `read` goes by the old value.

        It may be given a whole record that holds it beside the edit, if both are plain copies.
        """
        stale, takes_edit = self._follow(read, part, in_steps=True)
        return any(each.is_exact or not (each.is_copied and takes_edit) for each in stale)

    def rules_out(self, condition: Condition) -> bool:
        """Whether it lets nothing run once the approval is given."""
        names: JsonObject = {}
        for path in readers.paths_in(condition.template.source):
            if (self.place, ("approved",)) not in _origins_of(condition, path):
                return False
            names = replaced(names, path, True)
        with suppress(ExpressionError):
            return bool(condition.template.evaluate(names.get)) == (condition.fields == (TESTED,))
        return False

    def could_turn(self, condition: Condition, part: Fields, *, in_steps: bool = True) -> bool:
        return bool(self._follow(condition.reads(), part, in_steps=in_steps)[0]) and not self._is_unmoved(condition)

    def all_behind(self, read: Iterable[Source], but: Collection[Place] = ()) -> set[Source]:
        """`read` and all that went into it, as far back as the approval and the nodes in `but`."""
        found = set(pending := list(read))
        for place, fields in pending:
            if place != self.place and place not in but:
                fresh = {source for source, _ in self._behind(place, fields, in_steps=True)} - found
                found |= fresh
                pending += fresh
        return found

    def _is_text(self, part: Fields) -> bool:
        return isinstance(part_at(self.was, part), str) and not self.is_number(part)

    def is_number(self, part: Fields) -> bool:
        return is_number_changed(part_at(self.was, part), part_at(self.now, part))

    def is_computed_from_old(self, condition: Condition) -> bool:
        """Whether it reads a value that was worked out from a changed part, and so does not follow the edit."""
        return any(
            not each.is_copied
            for name, *fields in readers.paths_in(condition.template.source)
            for part in self.parts
            for each in self._follow(condition.reads_of(str(name), tuple(fields)), part, in_steps=True)[0]
        )

    def _follow(self, read: Iterable[Source], part: Fields, *, in_steps: bool) -> tuple[list[StaleRead], bool]:
        """How `read` reaches the old value of a part, and whether it holds a copy of the edited one."""
        old, stale, takes_edit = self.old_value(part), [], False
        pending = list(dict.fromkeys((source, True) for source in read))
        seen = set(pending)
        for (place, fields), is_copied in pending:
            keys = provenance.keys_of(fields)
            if (edited := self.within_edit(place, keys)) is not None:
                takes_edit |= is_copied and keys == fields and provenance.overlap(edited, part)
                if not any(provenance.overlap(edited, each) for each in self.parts) and not self._is_text(part):
                    # Another shown part, which may be a second copy of the old value.
                    fresh = {(source, is_copied) for source in shown_by(self.place, edited)} - seen
                    seen |= fresh
                    pending += fresh if self.place.key != REVIEW else ()
            elif met := [each for at, each in old if at == place and reaches(fields, each)]:
                # Data that is quoted in a text is not changed by editing the text.
                is_quoted = self._is_text(part)
                exact = (each for each in met if not is_quoted or each == provenance.keys_of(each))
                is_exact = any(len(keys) >= len(provenance.keys_of(each)) for each in exact)
                stale.append(StaleRead(is_exact, is_copied and keys == fields))
            elif place != self.place:
                behind = self._behind(place, fields, in_steps=in_steps)
                fresh = {(source, is_copied and is_copy) for source, is_copy in behind} - seen
                seen |= fresh
                pending += fresh
        return stale, takes_edit

    def within_edit(self, place: Place, keys: Fields) -> Fields | None:
        """The fields of the edited value that this names. The whole outcome does not say that its value counts."""
        if self.place.key == REVIEW:
            return keys if place == self.place.outer else None
        return keys[1:] if place == self.place and keys[:1] == ("value",) else None

    def _behind(self, place: Place, fields: Fields, *, in_steps: bool) -> Iterator[tuple[Source, bool]]:
        """What goes into part of a node's output, each with whether it is sure to be copied."""
        node = place.node
        cases = self._open_cases(place) if isinstance(node, Branch) else None
        is_choice = isinstance(node, Race) or len(cases or ()) > 1
        for source, inner in self._copied_by(place, fields):
            if source.outer != place or cases is None or source.key in (*cases, FALLBACK):
                yield (source, inner), not is_choice and source.key != FALLBACK
        if in_steps and isinstance(node, Work):
            yield from ((source, False) for source in provenance.arguments(place))
        elif in_steps and isinstance(node, Team):
            yield from (((inner, ()), False) for inner in provenance.within(place) if inner.outer == place)
        if not self.place.is_within(place):
            for condition in controls(place):
                if not self._is_unmoved(condition):
                    yield from ((source, False) for source in condition.reads())

    def _copied_by(self, place: Place, fields: Fields) -> Iterator[Source]:
        yield from provenance.copied_by(place, fields)
        if isinstance(place.node, Approval) and place != self.place and fields[:1] in ((), ("value",)):
            yield from shown_by(place, fields[1:])

    def _open_cases(self, place: Place) -> set[int]:
        """Those that a branch has taken, or all if it has yet to."""
        assert isinstance(place.node, Branch)
        cases = range(len(place.node.cases))
        taken = [[c.key for c in self.run.children(task, cases) if c.state != CREATED] for task in self.tasks_at(place)]
        return {int(key) for keys in taken for key in keys} if taken and all(taken) else set(cases)

    def old_value(self, part: Fields, *, in_pieces: bool = True) -> set[Source]:
        """Where a shown part was copied from, also by a step that handed on what it was given.

        With `in_pieces`, that takes in a step that handed on only what has changed in a list.
        """
        if (part, in_pieces) not in self._old:
            values = {likeness(part_at(self.was, part), part), *(self.lost(part) if in_pieces else ())}
            found = set(pending := list(shown_by(self.place, part)))
            for place, fields in pending:
                fresh = {*self._copied_by(place, fields), *self._handed_on(place, values)} - found
                found |= fresh
                pending += fresh
            self._old[part, in_pieces] = {source for source in found if source[0] != self.place}
        return self._old[part, in_pieces]

    def _handed_on(self, place: Place, values: set[object]) -> Iterator[Source]:
        """The arguments of a step, or of a decider, that are like one of `values`."""
        if isinstance(place.node, Team):
            place = Place(place, 0, place.node.decider)
        if not isinstance(place.node, Work):
            return
        if place not in self._arguments:
            found = self._arguments[place] = defaultdict(set)
            for task in self.tasks_at(place):
                with suppress(ExpressionError, Violation):
                    for at, value in islice(pieces(scope.evaluate(self.run, task, place.node.args), ()), 1, None):
                        found[likeness(value, at)].add(at)
        for at in {at for value in values for at in self._arguments[place].get(value, ())}:
            yield from provenance.reads(place.outer, place.key, place.node.args.source, at)

    def _is_unmoved(self, condition: Condition) -> bool:
        """Whether it reads only what is shown, and gives the same on the edited value."""
        if condition not in self._unmoved:
            self._unmoved[condition] = False  # for one that rests on itself, through a loop
            self._unmoved[condition] = self._gives_the_same(condition) and not self.is_computed_from_old(condition)
        return self._unmoved[condition]

    def _gives_the_same(self, condition: Condition) -> bool:
        """By each copy, since data that is shown twice can be edited apart."""
        before: JsonObject = {}
        afters: list[JsonObject] = [{}]
        for path in readers.paths_in(condition.template.source):
            if not (values := self._values_of(_origins_of(condition, path))):
                return False
            before = replaced(before, path, values[0])
            afters = [replaced(after, path, value) for after in afters for value in values[1:]]
            if len(afters) > _MOST_TRIED:
                return False
        try:
            first, *others = (condition.template.evaluate(names.get) for names in (before, *afters))
        except ExpressionError:
            return False
        if condition.fields == (LENGTH,) and all(isinstance(each, list) for each in (first, *others)):
            return all(len(each) == len(first) for each in others)
        return all(is_same(each, first) for each in others)

    def _values_of(self, read: set[Source]) -> list[Json]:
        """As it was shown, and then as each of its copies is now. None at all unless those hold every change to it."""
        if (self.place, ("approved",)) in read:
            return [True, True]
        copies = {source for source in read if provenance.keys_of(source[1]) == source[1]}
        around_changes = (part[:depth] for part in self.parts for depth in range(len(part) + 1))
        tried = dict.fromkeys((*around_changes, *islice(all_parts(self.was, ()), _MOST_TRIED)))
        shown = [part for part in tried if not copies.isdisjoint(self.old_value(part, in_pieces=False))]
        # A step's whole result goes back to the same data as each part that it hands on.
        shown = [part for part in shown if not any(holds(part, other) for other in shown if other != part)]
        altered = (part for part in self.parts if self._follow(read, part, in_steps=False)[0])
        if not shown or not all(any(holds(each, part) for each in shown) for part in altered):
            return []
        return [part_at(self.was, shown[0]), *(part_at(self.now, part) for part in shown)]


def shown_by(approval: Place, part: Fields = ()) -> Iterator[Source]:
    assert isinstance(approval.node, Approval)
    return provenance.reads(approval.outer, approval.key, approval.node.show.source, part)


def controls(place: Place) -> Iterator[Condition]:
    """What decides whether a node runs, which of its parts do, and how often."""
    node = place.node
    written = [node.when, *(case.when for case in node.cases)] if isinstance(node, Branch) else [node.when]
    yield from (Condition(place.outer, place.key, each) for each in written if each)
    yield from repeats(place)


def repeats(place: Place) -> Iterator[Condition]:
    if isinstance(place.node, Map):
        yield Condition(place.outer, place.key, place.node.items, (LENGTH,))
    elif isinstance(place.node, Loop) and place.node.until:
        yield provenance.until(place)


def reaches(read: Fields, old: Fields) -> bool:
    keys, theirs = provenance.keys_of(read), provenance.keys_of(old)
    return provenance.overlap(keys, theirs) and (LENGTH not in read or len(keys) >= len(theirs))


def _origins_of(condition: Condition, path: Where) -> set[Source]:
    return provenance.origins(list(condition.reads_of(str(path[0]), path[1:])))
