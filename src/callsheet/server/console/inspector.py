"""All that is shown of one task."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from callsheet.errors import NotFound
from callsheet.flow.nodes import FlowBlock, Loop, Map
from callsheet.flow.teams import Team
from callsheet.operations.entry import Operations
from callsheet.operations.overview import Overview
from callsheet.reading.views import RunView, TaskDetail, TaskView
from callsheet.server.console.tally import node_of
from callsheet.server.console.values import brief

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
    engine: Operations, run: RunView, flow: FlowBlock, path: str, at: int | None, state: str | None, offset: int
) -> Inspected | None:
    """None if the run had not reached the task at that moment."""
    handle, overview = engine.run(run.id), Overview(engine)
    try:
        detail = await handle.task(path, at)
    except NotFound:
        return None

    node = node_of(flow, path)
    if isinstance(node, Map | Loop):
        counts = await overview.item_counts(run.id, path, at)
        items = await handle.items(path, state=state, offset=offset, limit=PAGE, at=at)
        children = [item for item in items if item.parent == path]
    else:
        inside = await overview.children(run.id, path, at)
        counts = dict(Counter(task.state for task in inside))
        children = [task for task in inside if state in (None, task.state)][offset : offset + PAGE]
    subjects = {}
    if at is None and isinstance(node, Map) and children:
        values = await overview.item_values(run.id, flow, node, path, [child.path for child in children])
        subjects = {item: brief(value, 80) for item, value in values.items()}
    conversation = [await handle.task(child.path, at) for child in children] if isinstance(node, Team) else []
    total = counts.get(state, 0) if state else sum(counts.values())
    return Inspected(detail, children, total, counts, subjects, conversation)
