"""What another version of a flow, or another input, would have done differently in a run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import cache

from pydantic_core import to_json

from callsheet.core import scope
from callsheet.core.run import Run
from callsheet.core.structure import child_node, walk
from callsheet.core.task import Task
from callsheet.flow import unset
from callsheet.flow.contract import Contract
from callsheet.flow.nodes import Block, Case, FlowBlock, Level, Map, Node, StepSpec
from callsheet.flow.teams import Member
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.values import Json, Violation, decode, encode
from callsheet.paths import COMPENSATE
from callsheet.states import CREATED

# How a node is run, as opposed to what it gives. A change to these spoils no result.
_POLICY = frozenset(
    {"label", "on_failure", "retry", "timeout", "resource", "queue", "concurrency", "idempotent", "max_rounds"}
    | {"remind", "escalate", "notify", "send_back_to", "jump_to"}
) | {"budget", "has_budget", "keeps_unset", "writes"}


def spoilt_tasks(
    parent: Run, twin: Callable[[], Run], flow: FlowBlock, nodes: dict[Task, Node | None], input: Json
) -> dict[str, str]:
    """The tasks whose results the new flow version or the new input would not have given."""
    constants = {"input": input, "shared": flow.shared.evaluate({"input": input}.__getitem__)}
    assert isinstance(parent.root.node, FlowBlock)
    # As bytes, because Python takes 1, 1.0 and true for the same.
    was = scope.flow_constants(parent, parent.root, parent.root.node)
    edited = unset.with_marks(to_json(constants), constants) != unset.with_marks(to_json(was), was)
    trial = twin() if edited else None
    if trial is not None:
        scope.block_memo(trial.root).constants = constants
    meaning = cache(lambda node: repr(_meaning(node)))  # a map's items share their nodes
    causes: dict[str, str] = {}
    for task in parent.below(parent.root):
        assert task.parent is not None
        if task.state == CREATED or task.key == COMPENSATE:
            continue
        if causes and any(above.path in causes for above in task.ancestors()):
            continue
        node = nodes[task]
        needs = _needs(task.parent.node, task) == _needs(nodes[task.parent], task)
        if node is None or not needs or (task.fell_back and not node.fallback) or meaning(node) != meaning(task.node):
            causes[task.path] = "the flow has changed here"
        elif trial is not None and _reads_otherwise(parent, trial, task):
            causes[task.path] = "it reads input that has changed"
    return causes


def counterparts(run: Run, flow: FlowBlock) -> dict[Task, Node | None]:
    """The node that `flow` has at the place of each task of `run`, which is loaded whole."""
    nodes: dict[Task, Node | None] = {run.root: flow}
    tasks = [run.root]
    for task in tasks:
        node = nodes[task]
        for key, child in task.children.items():
            nodes[child] = node and child_node(node, key)
            tasks.append(child)
    return nodes


def _needs(block: Node | None, task: Task) -> frozenset[str]:
    return frozenset(block.needs.get(str(task.key), ()) if isinstance(block, Block) else ())


def does_the_same(flow: Node, other: Node) -> bool:
    return list(map(_meaning, walk(flow))) == list(map(_meaning, walk(other)))


def _as_stored(schema: object) -> object:
    """Schema 1 spelt a Decimal's type as a text's. Its results are the same text, so they can be kept."""
    if isinstance(schema, dict):
        return {key: _as_stored(part) for key, part in schema.items() if (key, part) != ("format", "decimal")}
    return list(map(_as_stored, schema)) if isinstance(schema, list) else schema


def _meaning(part: object, *, top: bool = True) -> object:
    """What a node does itself. The nodes below it speak for themselves."""
    if isinstance(part, Node):
        if not top:
            return part.kind
        skipped = _POLICY | {"compensate", "fallback", "output_schema", "needs", "dependants"}
        return part.kind, [_meaning(getattr(part, f.name), top=False) for f in fields(part) if f.name not in skipped]
    if isinstance(part, Template):
        return part.source, part.quantities
    if isinstance(part, Contract):
        return _as_stored(part.schema)
    if isinstance(part, StepSpec):
        return part.name, _as_stored(part.returns)
    if isinstance(part, Member):
        return part.params.schema, part.gives, part.fixed, part.max_calls, part.phase
    if isinstance(part, Level):
        return _meaning(part.approvers), part.need, _meaning(part.when), part.on_edit
    if isinstance(part, Case):
        return _meaning(part.when)
    if isinstance(part, dict):
        return {key: _meaning(value, top=False) for key, value in part.items()}
    return [_meaning(item, top=False) for item in part] if isinstance(part, tuple | list) else part


def _reads_otherwise(run: Run, trial: Run, task: Task) -> bool:
    was, now = _readings(run, task), _readings(trial, trial.at(task.path))
    if isinstance(task.node, Map) and not task.node.compensate and _are_corrected_in_place(was["items"], now["items"]):
        del was["items"], now["items"]  # each item speaks for itself
        scope.map_memo(trial, trial.at(task.path), task.node)  # in place of the stored pages
    return was != now


def _are_corrected_in_place(was: bytes | str, now: bytes | str) -> bool:
    """Whether no item is new, gone or moved, so that each task of the map still stands for the same one."""
    if isinstance(was, str) or isinstance(now, str):
        return False
    old, new = decode(was), decode(now)
    if not isinstance(old, list) or not isinstance(new, list) or len(old) != len(new):
        return False
    before, after = list(map(encode, old)), list(map(encode, new))
    return set(before).isdisjoint(item for earlier, item in zip(before, after, strict=True) if item != earlier)


def _readings(run: Run, task: Task) -> dict[str, bytes | str]:
    """What each of the node's own expressions gives, or else its error."""
    node = task.node
    templates = {f.name: getattr(node, f.name) for f in fields(node)}
    templates |= {str(index): case.when for index, case in enumerate(templates.get("cases", ()))}
    for index, level in enumerate(templates.get("levels", ())):
        templates |= {f"{index}.when": level.when, f"{index}.approvers": level.approvers}
    readings: dict[str, bytes | str] = {}
    for name, template in templates.items():
        if not isinstance(template, Template):
            continue
        try:
            if name in ("output", "shared"):
                readings[name] = run.encode(scope.evaluate_inside(run, task, template))
            elif name in ("until", "review_if"):
                readings[name] = encode(scope.evaluate_on_result(run, task, template, run.output(task)))
            else:
                readings[name] = run.encode(scope.evaluate(run, task, template))
        except (ExpressionError, Violation) as error:
            readings[name] = str(error)
    return readings
