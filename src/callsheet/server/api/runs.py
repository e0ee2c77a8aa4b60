"""The routes for runs that are more than their operation's signature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from fastapi import Query, Request
from pydantic import Field

from callsheet.errors import NotFound
from callsheet.flow.values import digest, encode
from callsheet.operations.definition import LARGEST
from callsheet.operations.entry import Operations
from callsheet.operations.handle import UNEDITED, RunHandle
from callsheet.operations.overview import Overview
from callsheet.reading.blocked import BlockedTask
from callsheet.reading.views import ForkPlan, RunView
from callsheet.runtime.starts import MAX_PRIORITY
from callsheet.server.access import allowed
from callsheet.server.wire import Body, Reply, Segment, api_router, engine_of, header_docs, idempotency_key, name_of
from callsheet.states import Resolution

router = api_router()

MAX_BATCH = 10_000
Priority = Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
At = Annotated[int | None, Query(ge=1, le=LARGEST, description="As things stood just after this event.")]
Folded = Annotated[bool, Query(description="Maps and loops as counts, with only their troubled items and last round.")]
KEYED = header_docs("Idempotency-Key")


class Start(Body):
    flow: str
    input: Any = None
    id: str | None = None
    priority: Priority = 0


class Batch(Body):
    flow: str
    inputs: dict[str, Any] = Field(max_length=MAX_BATCH, description="Each run's id, and its input.")
    priority: Priority = 0


class Signal(Body):
    event: str
    data: Any = None
    id: str | None = None


class Fork(Body):
    task: str
    input: Any = Field(None, description="Leave it out to keep the run's own.")
    id: str | None = None
    repeat: list[str] = Field([], description="The writes that may be done a second time.")
    latest: bool = Field(False, description="Use the flow's current version, not the run's.")
    replace: bool = Field(False, description="Cancel the run, if it has not ended, in the same commit.")
    plan_only: bool = Field(False, description="Only say what would be kept and run again.")


class Blocked(Body):
    run: str
    flow: str
    task: str
    reason: str
    attempts: int = Field(ge=0, le=LARGEST)


class ResolveAll(Body):
    tasks: list[Blocked] = Field(max_length=10_000, description="As GET /api/blocked listed them.")
    action: Resolution
    output: Any = None


class RunId(TypedDict):
    id: str


class RunIds(TypedDict):
    ids: list[str]


@dataclass(frozen=True, slots=True)
class Unresolved(BlockedTask):
    detail: str


class Resolved(TypedDict):
    resolved: int
    refused: list[Unresolved]


@router.post(
    "/runs",
    status_code=201,
    dependencies=[allowed(Operations.start)],
    openapi_extra=header_docs("Idempotency-Key", "traceparent"),
)
async def start(request: Request, body: Start) -> Reply[RunId]:
    """Answers once the run is stored. The same `id` or Idempotency-Key, with the same input, gives the same run."""
    engine, id = engine_of(request), body.id
    if id is None and (key := idempotency_key(request)) is not None:
        id = "key-" + digest(f"{name_of(request)}\0{key}".encode())
    await engine.publications.refresh()
    traceparent = request.headers.get("traceparent")
    run = await engine.start(body.flow, body.input, id=id, priority=body.priority, traceparent=traceparent)
    return Reply({"id": run.id}, 201)


@router.post("/runs/{run}/signal", dependencies=[allowed(RunHandle.signal)], openapi_extra=KEYED)
async def signal(request: Request, run: Segment, body: Signal) -> Reply[RunId]:
    """Kept if it comes early. A repeat with the same `id` or Idempotency-Key is ignored."""
    engine, id = engine_of(request), idempotency_key(request) if body.id is None else body.id
    handle = engine.run(run)
    try:
        await handle.signal(body.event, body.data, id=id)
    except NotFound:  # looked up only now, so that a signal by run id costs no read
        handle = await engine.find(run)
        await handle.signal(body.event, body.data, id=id)
    return Reply({"id": handle.id})


@router.post("/batches", status_code=201, dependencies=[allowed(Operations.start_many)])
async def start_many(request: Request, body: Batch) -> Reply[RunIds]:
    """Starts none of the runs if any is refused. Repeating it is harmless."""
    engine = engine_of(request)
    await engine.publications.refresh()
    runs = await engine.start_many(body.flow, body.inputs, priority=body.priority)
    return Reply({"ids": [run.id for run in runs]}, 201)


@router.get("/runs/{run}", dependencies=[allowed(RunHandle.show)])
async def show(request: Request, run: Segment, at: At = None, folded: Folded = False) -> Reply[RunView]:
    """The run's state, output and tasks, and why it waits."""
    return Reply(await (await engine_of(request).find(run)).show_as_json(at, folded=folded))


@router.post(
    "/runs/{run}/fork",
    status_code=201,
    dependencies=[allowed(RunHandle.fork)],
    responses={200: {"description": "The plan."}},
    openapi_extra=KEYED,
)
async def fork(request: Request, run: Segment, body: Fork) -> Reply[RunId | ForkPlan]:
    """A new run that keeps this one's results up to `task`."""
    engine = engine_of(request)
    handle, flow = await engine.find(run), None
    input = body.input if "input" in body.model_fields_set else UNEDITED
    if body.latest:
        await engine.publications.refresh()
        flow = engine.publications.named((await Overview(engine).head_and_flow(handle.id))[0].flow)
    if body.plan_only:
        return Reply(await handle.plan_fork(body.task, input=input, flow=flow, replace=body.replace))
    id = body.id
    if id is None and (key := idempotency_key(request)) is not None:
        id = "fork-" + digest(encode([name_of(request), key, handle.id, body.model_dump()]))
        if await Overview(engine).heads([id]):
            return Reply({"id": id}, 201)
    new = await handle.fork(body.task, input=input, flow=flow, id=id, repeat=body.repeat, replace=body.replace)
    return Reply({"id": new.id}, 201)


@router.post("/blocked/resolve", dependencies=[allowed(Operations.resolve_all)])
async def resolve_all(request: Request, body: ResolveAll) -> Reply[Resolved]:
    """Resolves each listed task, unless it has run again since. Says which were refused, and why."""
    tasks = list(dict.fromkeys(BlockedTask(**each.model_dump()) for each in body.tasks))
    refused = await engine_of(request).resolve_all(tasks, body.action, output=body.output)
    reasons = [Unresolved(**task.to_json(), detail=why) for task, why in refused.items()]
    return Reply({"resolved": len(tasks) - len(refused), "refused": reasons})
