"""Small questions that several pages ask of the engine."""

from __future__ import annotations

from callsheet.core.run import RunHead
from callsheet.core.states import CREATED
from callsheet.engine.engine import Engine
from callsheet.engine.reading import inspection, readers
from callsheet.engine.reading.node_names import node_at
from callsheet.engine.reading.workers import describe_workers
from callsheet.engine.views import RunView
from callsheet.flow.nodes import FlowBlock
from callsheet.store.dialect import Row
from callsheet.store.items import ItemStore, is_one_task
from callsheet.store.runs import RunStore


async def has_no_worker(engine: Engine, flow: str | None = None) -> bool:
    """With `flow`, whether none that is alive has that flow."""
    live = [worker for worker in await engine.read(describe_workers) if worker["state"] == "live"]
    return not any(flow in (None, each["name"]) for worker in live for each in worker["flows"])


async def is_asked_again(engine: Engine, run: str, approval: str) -> bool:
    """Whether it is open only because a write that it has allowed once would be done again."""
    found = await engine.read(lambda store: store.tasks(run, [approval]))
    return any(facts.get("asked_again") is not None for _, _, facts in found)


async def task_groups(
    engine: Engine, run: RunView, flow: FlowBlock, at: int | None, *, whole: bool
) -> tuple[list[Row], list[str]]:
    """All of a folded view's tasks, with those it leaves out, by node and state: a path, the state, and how many.

    The nodes inside items are counted row by row, which in a large run is done only for the `whole`. Second come the
    places of the items whose insides were left out.
    """
    folded = {task.path: task.items for task in run.tasks if task.items}
    outermost = [path for path in folded if not path.startswith(tuple(f"{other}[" for other in folded))]
    inside = tuple(f"{path}[" for path in outermost)
    slow = [path for path in outermost if not is_one_task(node_at(flow, f"{path}[0]")[1])]
    left_out = [] if whole or at is not None or run.seq <= readers.LARGE_RUN else slow
    counted = [path for path in outermost if path not in left_out]

    def read(store: RunStore) -> list[Row]:
        stored = inspection.top(store, engine.catalog, run.id, at)
        if at is None:
            return [group for path in counted for group in ItemStore(store.db, run.id).tally(stored.at(path))]
        reached = (task for task in stored.below(stored.root) if task.state != CREATED)
        return [(task.path, task.state, 1) for task in reached if task.path.startswith(inside)]

    shown = [(it.path, it.state, 1) for it in run.tasks if it.state == CREATED or not it.path.startswith(inside)]
    groups: list[Row] = [*shown, *((f"{path}[0]", *each) for path in left_out for each in folded[path].items())]
    if counted:
        groups += await (engine.read(read) if at is None and slow == left_out else engine.read_at_length(read, run.id))
    return groups, [node_at(flow, f"{path}[0]")[0] for path in left_out]


async def head_and_flow(engine: Engine, run: str) -> tuple[RunHead, FlowBlock]:
    """By run id or trace id, with the version of the flow that the run has."""
    id = (await engine.find(run)).id

    def read(store: RunStore) -> tuple[RunHead, FlowBlock]:
        head = store.heads([id])[id]
        return head, engine.catalog.version(head.flow_hash, store).root

    return await engine.read(read)
