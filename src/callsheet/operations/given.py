"""Values that callers give to a run, read by their types while their classes and digits are still known."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from callsheet import paths
from callsheet.catalog.versions import Catalog
from callsheet.core import scope
from callsheet.core.approvals.readers import plain_path
from callsheet.core.run import Run, RunHead
from callsheet.core.structure import walk
from callsheet.core.task import Task
from callsheet.core.teams import gates
from callsheet.errors import Refused
from callsheet.flow import unset
from callsheet.flow.compiler import output_contract
from callsheet.flow.contract import Contract
from callsheet.flow.definition import StoredDefinition
from callsheet.flow.faults import Where
from callsheet.flow.nodes import Approval, FlowBlock, Wait
from callsheet.flow.readings import overlaid
from callsheet.flow.rules import Rules
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.values import Json, Violation, encode
from callsheet.reading.inspection import head_of
from callsheet.runtime.starts import as_json
from callsheet.store.runs import RunStore

_INPUT = Template("${input}")
_NOWHERE = object()


def signal_data(store: RunStore, catalog: Catalog, id: str, event: str, data: Json) -> Json:
    """It is stored before it is known which wait takes it, so those that could must agree on what it means."""
    run = _run(store, catalog, id)
    waits = [node for node in walk(run.root.node) if isinstance(node, Wait)]
    takers = [node for node in waits if node.event.source == event] or [node for node in waits if node.event.names]
    readings, fitting = [], []
    for node in takers:
        with suppress(Refused, Violation):
            node.returns.admit(reading := as_json(data, "data", node.returns), "data")
            readings.append(reading)
            fitting.append(node.returns)
    if any(reading != readings[0] for reading in readings):
        raise Refused(f"The waits for '{event}' read this data in different ways. Give each Decimal as text.")
    if not readings:
        return as_json(data, "data")
    rules = catalog.rules(run.head)
    return _held_signal(rules, event, fitting, readings[0]) if rules and rules.has_result_types else readings[0]


def _held_signal(rules: Rules, event: str, contracts: list[Contract], data: Json) -> Json:
    """As the validators leave it. If the waits differ over that, it is left to the steps that take it."""
    held, refusals = [], []
    for contract in {encode(each.schema): each for each in contracts}.values():
        try:
            held.append(rules.hold_result(contract, data, "data"))
        except Violation as violation:
            refusals.append(violation)
    if not held:
        raise Refused(f"The data of signal '{event}' does not fit: {refusals[0]}")
    return held[0] if not refusals and all(each == held[0] for each in held) else data


def supplied_output(store: RunStore, catalog: Catalog, id: str, path: str, output: Json) -> Json:
    return as_json(output, "output", output_contract(_run(store, catalog, id).at(path).node))


def edited_value(store: RunStore, catalog: Catalog, id: str, path: str, given: Json) -> tuple[Json, list[str]]:
    """Held to its types' validators, and the fields that they compute. The core refuses whatever else is wrong."""
    run = _run(store, catalog, id)
    task = run.at(path)
    if task.phase == paths.REVIEW:
        task = run.child(task, paths.REVIEW)
    if task.reason != "approval" or not isinstance(node := task.node, Approval):
        return as_json(given, "value"), []
    value, shown = as_json(given, "value", node.editable), run.read(task.shown)
    if value == shown:
        return value, []
    try:
        gates.admit_edit(run, task, node, value)
    except (ExpressionError, Violation):
        return value, []
    rules = _rules(store, catalog, run.head)
    try:
        value = unset.carried(shown, value)
        value = unset.carried(value, _held_as_input(run, task, node, rules, shown, value))
        held = unset.carried(shown, unset.carried(value, rules.hold(node.editable, value, "value")))
        return held, rules.computed_keys(node.editable, held)
    except Violation as violation:
        raise Refused(f"The edited value does not fit: {violation}") from None


def _rules(store: RunStore, catalog: Catalog, head: RunHead) -> Rules:
    return catalog.rules(head) or StoredDefinition(store.spec(head.flow_hash)).absent_rules()


def _run(store: RunStore, catalog: Catalog, id: str) -> Run:
    head = head_of(store, id)
    return Run(head, catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""]))


def _held_as_input(run: Run, task: Task, node: Approval, rules: Rules, shown: Json, value: Json) -> Json:
    """Puts edited copies of the input back in their places, since a validator may compare them with other fields."""
    copies = [
        (place, source)
        for place, source in _copies_of_input(node.show.source, ())
        if _at(value, place) != _at(shown, place) and _at(value, place) is not _NOWHERE
    ]
    flow = next(above.node for above in task.ancestors() if isinstance(above.node, FlowBlock))
    own = rules if flow.args is None else rules.flows.get(flow.name)
    if not copies or own is None:
        return value
    input, tidied = scope.evaluate(run, task, _INPUT), value
    for order in (copies, copies[::-1]):  # both ways round, as data shown twice can be edited in two ways
        for place, source in order:
            input = _with(input, source, _at(value, place))
        held = own.hold_input(flow.input, flow.input.admit(input, "input"))
        for place, source in order:
            if _at(input, source) == _at(value, place) and _at(held, source) is not _NOWHERE:
                # Without defaults, so that the core can still tell what the editor left out.
                tidied = _with(tidied, place, overlaid(_at(value, place), _at(held, source), keeps_lists=False))
    return tidied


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
