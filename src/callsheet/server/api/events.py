"""A run's events: a page of them, or a stream that can be resumed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from pydantic_core import to_json
from sse_starlette import EventSourceResponse

from callsheet.core.states import FINISHED
from callsheet.errors import Refused
from callsheet.server.access import Viewer
from callsheet.server.wire import LARGEST, Reply, Segment, api_router, engine_of

router = api_router("events")

RECHECK_SECONDS = 5.0
EVENTS_PER_WRITE = 500
After = Annotated[int, Query(ge=0, le=LARGEST, description="Only events with a later `seq`.")]
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {}}},
    204: {"description": "The run has ended, and there is nothing later."},
}


@router.get("/runs/{run}/events")
async def list_events(
    request: Request, who: Viewer, run: Segment, after: After = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Reply:
    """Oldest first. `next` is the `after` of the following page."""
    found = await (await engine_of(request).find(run)).events(after, limit + 1)
    following = found[limit - 1].seq if len(found) > limit else None
    return Reply({"events": [event.to_json() for event in found[:limit]], "next": following})


@router.get("/runs/{run}/stream", response_class=Response, responses=_STREAM)
async def stream_events(
    request: Request,
    who: Viewer,
    run: Segment,
    after: After = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST)] = None,
) -> Response:
    """Server-sent events, each with its `seq` as id. One named `end` follows the run's last."""
    engine, after = engine_of(request), after if last_event_id is None else last_event_id
    id = (await engine.find(run)).id
    head = await engine.read(lambda store: store.heads([id])[id])
    if after > head.seq:
        raise Refused(f"Run {id} has only {head.seq} events, so a stream cannot resume after {after}.")
    if after == head.seq and head.state in FINISHED:
        return Response(status_code=204)  # which tells an EventSource not to reconnect
    return EventSourceResponse(_frames(request, id, after, head.seq), sep="\n", send_timeout=60)


async def _frames(request: Request, run: str, sent: int, stored: int) -> AsyncIterator[bytes]:
    feeds = request.app.state.feeds
    async with feeds.follow(run) as feed:
        while not feed.closed and await _may_still_watch(request):
            if events := await feeds.page(feed, sent, EVENTS_PER_WRITE):
                sent += len(events)
                yield b"".join(b"id: %d\ndata: %s\n\n" % (event.seq, to_json(event.to_json())) for event in events)
            elif feed.has_ended and sent >= feed.seq >= stored:
                yield b"event: end\ndata: %s\n\n" % to_json({"state": feed.state})
                return
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK_SECONDS):
                        await feed.changed.wait()


async def _may_still_watch(request: Request) -> bool:
    who = await request.app.state.door.identify_afresh(request)
    return who is not None and who.has("viewer")
