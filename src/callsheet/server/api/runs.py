"""Starting, signalling and reading runs."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from callsheet.engine.engine import Engine
from callsheet.engine.names import check_name
from callsheet.engine.reading.inspection import read_view, view_as_json
from callsheet.engine.reading.listing import page_of_runs
from callsheet.engine.starts import MAX_PRIORITY
from callsheet.errors import NotFound
from callsheet.flow.values import digest
from callsheet.server.access import Operator, Viewer
from callsheet.server.wire import LARGEST, Body, Moment, Reply, Segment, api_router, engine_of, epoch

router = api_router("runs")

MAX_BATCH = 10_000
Priority = Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
At = Annotated[int | None, Query(ge=1, le=LARGEST, description="As things stood just after this event.")]
Folded = Annotated[bool, Query(description="Maps and loops as counts, with only their troubled items and last round.")]


def header_docs(*names: str) -> dict[str, Any]:
    """Declared for the spec only: FastAPI's header parameters are slow for these busiest routes."""
    return {"parameters": [{"name": name, "in": "header", "schema": {"type": "string"}} for name in names]}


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


@router.post("/runs", status_code=201, openapi_extra=header_docs("Idempotency-Key", "traceparent"))
async def start(request: Request, who: Operator, body: Start) -> Reply:
    """Answers once the run is stored. The same `id` or Idempotency-Key, with the same input, gives the same run."""
    engine, id = engine_of(request), body.id
    if id is None and (key := idempotency_key(request)) is not None:
        id = "key-" + digest(f"{who.name}\0{key}".encode())
    await engine.publications.refresh()
    traceparent = request.headers.get("traceparent")
    run = await engine.start(
        body.flow, body.input, id=id, priority=body.priority, traceparent=traceparent, user=who.name
    )
    return Reply({"id": run.id}, 201)


@router.post("/runs/{run}/signal", openapi_extra=header_docs("Idempotency-Key"))
async def signal(request: Request, who: Operator, run: Segment, body: Signal) -> Reply:
    """Kept if it comes early. A repeat with the same `id` or Idempotency-Key is ignored."""
    engine, id = engine_of(request), idempotency_key(request) if body.id is None else body.id
    handle = engine.run(run)
    try:
        await handle.signal(body.event, body.data, id=id, user=who.name)
    except NotFound:  # looked up only now, so that a signal by run id costs no read
        handle = await engine.find(run)
        await handle.signal(body.event, body.data, id=id, user=who.name)
    return Reply({"id": handle.id})


@router.post("/batches", status_code=201)
async def start_many(request: Request, who: Operator, body: Batch) -> Reply:
    """Starts none of the runs if any is refused. Repeating it is harmless."""
    engine = engine_of(request)
    await engine.publications.refresh()
    runs = await engine.start_many(body.flow, body.inputs, priority=body.priority, user=who.name)
    return Reply({"ids": [run.id for run in runs]}, 201)


@router.get("/runs")
async def list_runs(
    request: Request,
    who: Viewer,
    flow: str | None = None,
    state: str | None = None,
    id: Annotated[str | None, Query(description="A run id or a trace id.")] = None,
    since: Moment | None = None,
    until: Moment | None = None,
    cursor: Annotated[str | None, Query(description="The last page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Reply:
    """Newest first."""
    query = partial(
        page_of_runs, flow=flow, state=state, id=id, since=epoch(since), until=epoch(until), cursor=cursor, limit=limit
    )
    page = await engine_of(request).read(query)
    return Reply(page.to_json())


@router.get("/runs/{run}")
async def show(request: Request, who: Viewer, run: Segment, at: At = None, folded: Folded = False) -> Response:
    """The run's state, output and tasks, and why it waits."""
    engine = engine_of(request)
    return await reply_with_run(engine, (await engine.find(run)).id, at, folded=folded)


async def reply_with_run(engine: Engine, id: str, at: int | None = None, *, folded: bool = True) -> Response:
    """Encoded where it is read, since a large run is too long to encode on the event loop."""
    return Response(await read_view(engine, id, at, view_as_json, folded=folded), media_type="application/json")


@router.get("/runs/{run}/items")
async def list_items(
    request: Request,
    who: Viewer,
    run: Segment,
    path: str,
    state: str | None = None,
    offset: Annotated[int, Query(ge=0, le=LARGEST)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    at: At = None,
) -> Reply:
    """A page of a map's items or a loop's rounds, each followed by what is below it, folded."""
    handle = await engine_of(request).find(run)
    found = await handle.items(path, state=state, offset=offset, limit=limit, at=at)
    return Reply({"tasks": [task.to_json() for task in found]})


@router.get("/runs/{run}/task")
async def show_task(request: Request, who: Viewer, run: Segment, path: str, at: At = None) -> Reply:
    """One task, with its inputs and output."""
    handle = await engine_of(request).find(run)
    return Reply((await handle.task(path, at)).to_json())


def idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    return None if key is None else check_name(key, "An Idempotency-Key")
