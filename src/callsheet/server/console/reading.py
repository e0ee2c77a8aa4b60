"""Small questions that several pages ask of the engine."""

from __future__ import annotations

from callsheet.core.run import RunHead
from callsheet.engine.engine import Engine
from callsheet.engine.listing import describe_workers
from callsheet.flow.nodes import FlowBlock
from callsheet.store.runs import RunStore


async def has_no_worker(engine: Engine, flow: str | None = None) -> bool:
    """With `flow`, whether none that is alive has that flow."""
    live = [worker for worker in await engine.read(describe_workers) if worker["state"] == "live"]
    return not any(flow in (None, each["name"]) for worker in live for each in worker["flows"])


async def head_and_flow(engine: Engine, run: str) -> tuple[RunHead, FlowBlock]:
    """By run id or trace id, with the version of the flow that the run has."""
    id = (await engine.find(run)).id

    def read(store: RunStore) -> tuple[RunHead, FlowBlock]:
        head = store.heads([id])[id]
        return head, engine.catalog.version(head.flow_hash, store).root

    return await engine.read(read)
