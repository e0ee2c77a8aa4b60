"""Health, workers and breakers."""

from __future__ import annotations

import asyncio

from fastapi import APIRouter, Request
from pydantic import Field

from callsheet.engine.reading.workers import describe_workers
from callsheet.errors import StoreError
from callsheet.server.access import PUBLIC, Operator, Viewer
from callsheet.server.wire import Body, Reply, api_router, engine_of

router = api_router("operations")
probes = APIRouter(tags=["operations"], dependencies=[PUBLIC])

READY_SECONDS = 2.0


class Reset(Body):
    resource: str | None = Field(description="Such as crm or model:default. Null is the global breaker.")


@probes.get("/healthz")
async def health(request: Request) -> Reply:
    """200 while the engine runs, whatever the database does."""
    return Reply({"status": "stopped"}, 503) if engine_of(request).scheduler.stopped.done() else Reply({"status": "ok"})


@probes.get("/readyz")
async def readiness(request: Request) -> Reply:
    """200 while the database answers and the server is not stopping."""
    engine = engine_of(request)
    if engine.scheduler.stopped.done() or request.app.state.feeds.closed:
        return Reply({"status": "stopping"}, 503)
    try:
        async with asyncio.timeout(READY_SECONDS):
            await engine.transact(lambda db: db.query("select max(version) from migrations"), write=False)
    except (StoreError, TimeoutError):
        return Reply({"status": "no database"}, 503)
    return Reply({"status": "ok"})


@probes.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request) -> Reply:
    return Reply(request.app.openapi() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})


@router.get("/workers")
async def list_workers(request: Request, who: Viewer) -> Reply:
    """The workers, with their flows and how many runs each is driving."""
    return Reply({"workers": await engine_of(request).read(describe_workers)})


@router.get("/breakers")
async def list_breakers(request: Request, who: Viewer) -> Reply:
    return Reply({"breakers": [each.to_json() for each in await engine_of(request).breakers()]})


@router.post("/breakers/reset")
async def reset_breaker(request: Request, who: Operator, body: Reset) -> Reply:
    """Closes a breaker, and releases the runs that it holds."""
    released = await engine_of(request).reset_breaker(body.resource, user=who.name)
    return Reply({"resource": body.resource, "state": "closed", "released": released})
