"""An approver's edit must pass the validators as it is, since a value that they change is one that nobody signed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from callsheet.core import provenance, scope
from callsheet.core.approvals.changes import as_number, is_same, pieces
from callsheet.core.approvals.readers import plain_path
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.core.teams import gates
from callsheet.errors import Refused
from callsheet.flow import unset
from callsheet.flow.faults import Where, spelt
from callsheet.flow.nodes import Approval, FlowBlock
from callsheet.flow.readings import Alteration, overlaid
from callsheet.flow.rules import Rules
from callsheet.flow.teams import Gate
from callsheet.flow.template import Template
from callsheet.flow.values import Json, Violation, encode
from callsheet.operations.shown_types import ShownTypes

_INPUT = Template("${input}")
_NOWHERE = object()
_MOST_LISTED = 10


def validated_edit(run: Run, task: Task, node: Approval, rules: Rules, value: Json) -> tuple[Json, list[str]]:
    """`value` as its types spell it, and those of its fields that follow from the others. Raises Refused."""
    shown = run.read(task.shown)
    try:
        held, altered, computed = _read(run, task, node, rules, value)
    except Violation as violation:
        raise Refused(f"The edited value does not fit: {violation}") from None
    if altered:
        raise _refusal(node, altered)
    if node.editable_fields and isinstance(shown, dict) and isinstance(value, dict):
        # A field that is not editable may be given as what the validators make of the fields that are.
        allowed = shown | {key: value[key] for key in node.editable_fields if key in value}
        with suppress(Violation, Refused):
            derived = _read(run, task, node, rules, allowed)[1]
            for place, new in derived.items():
                allowed = _with(allowed, place, new)
            keys = {str(place[0]) for place in derived if place}
            computed += sorted(key for key in keys if is_same(allowed[key], held.get(key)))
    return held, computed


def _read(run: Run, task: Task, node: Approval, rules: Rules, value: Json) -> tuple[Json, dict[Where, Json], list[str]]:
    """As its types leave it, each change of meaning, and its own computed fields. Raises Violation or Refused."""
    shown = run.read(task.shown)
    value = unset.carried(shown, value)
    tidied, altered = _held_as_input(run, task, node, rules, shown, value)
    tidied = unset.carried(value, tidied)
    types = ShownTypes(provenance.place_of(task), rules)
    held, by_classes = rules.hold(node.editable, tidied, types.possible)
    altered += [*by_classes, *_altered_by_annotations(types, shown, tidied, ())]
    computed = rules.computed(node.editable, held, types.possible)
    for place, new in computed.items():
        if _is_retyped(shown, value, place) and not _is_spelling(_at(value, place), new):
            altered.append((place, new))
        held = _with(held, place, new)
    held = unset.carried(shown, unset.carried(tidied, held))
    if task.parent and isinstance(gate := task.parent.node, Gate) and task is task.parent.children.get("approval"):
        altered += rules.argument_alterations(gate.nodes["call"], tidied)
    # What the flow fixes is not the signer's to give, and the core works it out from the edit.
    fixed = gates.fixed_fields(task)
    for key in fixed:
        held = _with(held, (key,), _at(shown, (key,)))
    changes = {place: new for place, new in altered if fixed.isdisjoint(place[:1])}
    return held, changes, [str(place[0]) for place in computed if len(place) == 1]


def _is_retyped(shown: Json, value: Json, place: Where) -> bool:
    """Whether the signer has put something else there. What another item showed may only have moved."""
    fields, typed = tuple(provenance.ITEM if isinstance(key, int) else key for key in place), _at(value, place)
    if typed is _NOWHERE or (was := _at(shown, place)) is _NOWHERE or is_same(was, typed):
        return False
    return not any(at == fields and is_same(each, typed) for at, each in pieces(shown, ()))


def _is_spelling(typed: Json, new: Json) -> bool:
    return is_same(as_number(typed), number) if (number := as_number(new)) is not None else is_same(typed, new)


def _altered_by_annotations(types: ShownTypes, shown: Json, value: Json, place: Where) -> Iterator[Alteration]:
    """By validators that belong to no class, such as one on a step's list. Raises Violation."""
    from callsheet.flow.codec import Codec, has_validators

    if is_same(shown, value):
        return
    for hint in types.returned(place):
        if not isinstance(hint, type) and has_validators(hint):
            codec = Codec(hint, name := spelt(("value", *place)))
            try:
                codec.parse(unset.encode(shown))
            except Violation:  # it is the type of something else that goes into what is shown
                continue
            codec.settle(value, name)
            yield from (((*place, *at), new) for at, new in codec.alterations(unset.encode(value), computed=False))
    if isinstance(shown, dict) and isinstance(value, dict):
        for key in (key for key in value if key in shown):
            yield from _altered_by_annotations(types, shown[key], value[key], (*place, key))


def _refusal(node: Approval, altered: dict[Where, Json]) -> Refused:
    changes = [f"{spelt(('value', *place))} would become {encode(new).decode()}" for place, new in altered.items()]
    if len(changes) > _MOST_LISTED:
        changes[_MOST_LISTED:] = [f"and {len(changes) - _MOST_LISTED} more"]
    message = f"Validation would change the edit: {', '.join(changes)}. To sign that, give it in the value."
    if node.editable_fields and any(place and place[0] not in node.editable_fields for place in altered):
        message += " The console offers only the fields in `editable`, so there it must be one of them."
    return Refused(message)


def _held_as_input(
    run: Run, task: Task, node: Approval, rules: Rules, shown: Json, value: Json
) -> tuple[Json, list[Alteration]]:
    """Puts edited copies of the input back in their places, since a validator may compare them with other fields."""
    copies = [
        (place, source)
        for place, source in _copies_of_input(node.show.source, ())
        if _at(value, place) != _at(shown, place) and _at(value, place) is not _NOWHERE
    ]
    flow = next(above.node for above in task.ancestors() if isinstance(above.node, FlowBlock))
    own = rules if flow.args is None else rules.flows.get(flow.name)
    if not copies or own is None:
        return value, []
    input, tidied, altered = scope.evaluate(run, task, _INPUT), value, list[Alteration]()
    for order in (copies, copies[::-1]):  # both ways round, as data shown twice can be edited in two ways
        for place, source in order:
            input = _with(input, source, _at(value, place))
        held = own.hold_input(flow.input, admitted := flow.input.admit(input, "input"))
        found = own.input_alterations(flow.input, admitted)
        for place, source in order:
            if _at(input, source) == _at(value, place) and _at(held, source) is not _NOWHERE:
                tidied = _with(tidied, place, overlaid(_at(value, place), _at(held, source), keeps_lists=False))
                altered += _in_copy(found, source, place, _at(value, place))
    return tidied, altered


def _in_copy(found: list[Alteration], source: Where, place: Where, given: Json) -> Iterator[Alteration]:
    """Those that touch `source` in the input, by their places in its copy."""
    for at, new in found:
        if at[: len(source)] == source:
            yield (*place, *at[len(source) :]), new
        elif source[: len(at)] == at and not is_same(part := _at(new, source[len(at) :]), given):
            yield place, None if part is _NOWHERE else part


def _copies_of_input(written: Json, place: Where) -> Iterator[tuple[Where, Where]]:
    """Where each lies in what is shown, and in the input."""
    if isinstance(written, dict | list):
        for key, part in written.items() if isinstance(written, dict) else enumerate(written):
            yield from _copies_of_input(part, (*place, key))
    elif (path := plain_path(written)) and path[0] == "input":
        yield place, path[1:]


def _at(value: Json, place: Where) -> Json:
    try:
        for key in place:
            value = value[key]
    except (LookupError, TypeError):
        return _NOWHERE
    return value


def _with(value: Json, place: Where, part: Json) -> Json:
    if not place:
        return part
    if _at(value, place[:1]) is _NOWHERE:
        return value
    copy = value.copy()
    copy[place[0]] = new = _with(value[place[0]], place[1:], part)
    return unset.marked(copy, [key for key in unset.keys_of(value) if key != place[0] or new == value[key]])
