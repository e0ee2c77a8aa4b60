"""All that is shown of one task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from callsheet.core import paths
from callsheet.core.run import Run
from callsheet.core.scope import evaluate
from callsheet.engine.engine import Engine
from callsheet.engine.reading import inspection
from callsheet.engine.views import RunView, TaskDetail, TaskView
from callsheet.errors import NotFound
from callsheet.flow.nodes import FlowBlock, Loop, Map
from callsheet.flow.teams import Team
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.values import Violation
from callsheet.server.console.tally import node_of
from callsheet.server.console.values import brief
from callsheet.store.runs import RunStore

T = TypeVar("T")

PAGE = 20


@dataclass(frozen=True, slots=True)
class Inspected:
    """`children` is a page of the `total` tasks directly inside, and `subjects` names a map's items by their input.

    For an agent, supervisor or planner, `conversation` has those rounds and calls in full.
    """

    detail: TaskDetail
    children: list[TaskView]
    total: int
    counts: dict[str, int]
    subjects: dict[str, str]
    conversation: list[TaskDetail]
    page: int = PAGE


async def inspect(
    engine: Engine, run: RunView, flow: FlowBlock, path: str, at: int | None, state: str | None, offset: int
) -> Inspected | None:
    """None if the run had not reached the task at that moment."""
    handle = engine.run(run.id)
    try:
        detail = await handle.task(path, at)
    except NotFound:
        return None

    async def read(query: Callable[[RunStore], T]) -> T:
        return await (engine.read(query) if at is None else engine.read_at_length(query, run.id))

    node = node_of(flow, path)
    if isinstance(node, Map | Loop):
        counts = await read(lambda store: inspection.item_counts(store, engine.catalog, run.id, path, at))
        items = await handle.items(path, state=state, offset=offset, limit=PAGE, at=at)
        children = [item for item in items if item.parent == path]
    else:
        inside = await read(lambda store: inspection.child_views(store, engine.catalog, run.id, path, at))
        counts = dict(Counter(task.state for task in inside))
        children = [task for task in inside if state in (None, task.state)][offset : offset + PAGE]
    subjects = {}
    if at is None and isinstance(node, Map) and children:
        subjects = await engine.read(lambda store: _subjects(store, flow, node, run.id, path, children))
    conversation = [await handle.task(child.path, at) for child in children] if isinstance(node, Team) else []
    total = counts.get(state, 0) if state else sum(counts.values())
    return Inspected(detail, children, total, counts, subjects, conversation)


def _subjects(
    store: RunStore, flow: FlowBlock, node: Map, id: str, path: str, children: list[TaskView]
) -> dict[str, str]:
    run = Run(store.heads([id])[id], flow, store, store.tasks(id, [""]))
    item, subjects = Template(f"${{{node.alias}}}"), {}
    with suppress(ExpressionError, Violation, IndexError):  # the map's own error says why, or its list is now shorter
        for task in run.children(run.at(path), [paths.split(child.path)[-1] for child in children]):
            if isinstance(task.key, int):
                subjects[task.path] = brief(evaluate(run, task, item), 80)
    return subjects
