"""A run's events: a page of them, or a stream that can be resumed."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, TypedDict

from fastapi import Header, Query, Request, Response
from pydantic_core import to_json
from sse_starlette import EventSourceResponse

from callsheet.errors import Refused
from callsheet.operations.definition import LARGEST
from callsheet.operations.handle import RunHandle
from callsheet.operations.overview import Overview, RunHead
from callsheet.reading.views import EventView
from callsheet.server.access import allowed
from callsheet.server.wire import Reply, Segment, api_router, engine_of
from callsheet.states import FINISHED

router = api_router()

After = Annotated[int, Query(ge=0, le=LARGEST, description="Only events with a later `seq`.")]
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": {"$ref": "#/components/schemas/EventView"}}}},
    204: {"description": "The run has ended, and there is nothing later."},
}


class EventPage(TypedDict):
    events: list[EventView]
    next: int | None


@router.get("/runs/{run}/events", dependencies=[allowed(RunHandle.events)])
async def list_events(
    request: Request, run: Segment, after: After = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Reply[EventPage]:
    """Oldest first. `next` is the `after` of the following page."""
    found = await (await engine_of(request).find(run)).events(after, limit + 1)
    following = found[limit - 1].seq if len(found) > limit else None
    return Reply({"events": found[:limit], "next": following})


@router.get("/runs/{run}/stream", response_class=Response, responses=_STREAM, dependencies=[allowed(RunHandle.events)])
async def stream_events(
    request: Request,
    run: Segment,
    after: After = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST)] = None,
) -> Response:
    """Server-sent events, each with its `seq` as id. One named `end` follows the run's last."""
    engine, after = engine_of(request), after if last_event_id is None else last_event_id
    id = (await engine.find(run)).id
    head = (await Overview(engine).heads([id]))[id]
    if after > head.seq:
        raise Refused(f"Run {id} has only {head.seq} events, so a stream cannot resume after {after}.")
    if after == head.seq and head.state in FINISHED:
        return Response(status_code=204)  # which tells an EventSource not to reconnect
    return EventSourceResponse(_frames(request, head, after), sep="\n", send_timeout=60)


async def _frames(request: Request, run: RunHead, after: int) -> AsyncIterator[bytes]:
    async with aclosing(request.app.state.feeds.batches(run, after)) as batches:
        async for events, last_state in batches:
            if not await _may_still_watch(request):
                return
            if events:
                yield b"".join(b"id: %d\ndata: %s\n\n" % (event.seq, to_json(event.to_json())) for event in events)
            elif last_state:
                yield b"event: end\ndata: %s\n\n" % to_json({"state": last_state})


async def _may_still_watch(request: Request) -> bool:
    who = await request.app.state.door.identify_afresh(request)
    return who is not None and who.has("viewer")
