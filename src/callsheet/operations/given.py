"""Values that callers give to a run, read by their types while their classes and digits are still known."""

from __future__ import annotations

from contextlib import suppress

from callsheet import paths
from callsheet.catalog.versions import Catalog
from callsheet.core.approvals import edits
from callsheet.core.run import Run, RunHead
from callsheet.core.structure import walk
from callsheet.errors import Refused
from callsheet.flow.compiler import output_contract
from callsheet.flow.contract import Contract
from callsheet.flow.definition import StoredDefinition
from callsheet.flow.nodes import Approval, Wait
from callsheet.flow.rules import Rules
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, Violation, encode
from callsheet.operations.edit_validation import validated_edit
from callsheet.reading.inspection import head_of
from callsheet.runtime.starts import as_json
from callsheet.store.runs import RunStore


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
    """Held to its types' validators, and the fields that they work out. The core refuses whatever else is wrong."""
    run = _run(store, catalog, id)
    task = run.at(path)
    if task.phase == paths.REVIEW:
        task = run.child(task, paths.REVIEW)
    if task.reason != "approval" or not isinstance(node := task.node, Approval):
        return as_json(given, "value"), []
    value = as_json(given, "value", node.editable)
    if value == run.read(task.shown):
        return value, []
    try:
        value = edits.whole(run, task, node, value)
    except (ExpressionError, Violation, Refused):
        return value, []
    return validated_edit(run, task, node, _rules(store, catalog, run.head), value)


def _rules(store: RunStore, catalog: Catalog, head: RunHead) -> Rules:
    return catalog.rules(head) or StoredDefinition(store.spec(head.flow_hash)).absent_rules()


def _run(store: RunStore, catalog: Catalog, id: str) -> Run:
    head = head_of(store, id)
    return Run(head, catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""]))
