"""What anyone may ask: whether the server is well, and what its routes are."""

from __future__ import annotations

import asyncio
from typing import Any, TypedDict

from fastapi import APIRouter, Request

from callsheet.errors import StoreError
from callsheet.server.access import PUBLIC
from callsheet.server.wire import Reply, engine_of

router = APIRouter(dependencies=[PUBLIC], responses={503: {"description": "It is not."}})

READY_SECONDS = 2.0


class Health(TypedDict):
    status: str


@router.get("/healthz")
async def health(request: Request) -> Reply[Health]:
    """200 while the engine runs, whatever the database does."""
    return Reply({"status": "stopped"}, 503) if engine_of(request).runtime.has_stopped else Reply({"status": "ok"})


@router.get("/readyz")
async def readiness(request: Request) -> Reply[Health]:
    """200 while the database answers and the server is not stopping."""
    runtime = engine_of(request).runtime
    if runtime.has_stopped or request.app.state.feeds.closed:
        return Reply({"status": "stopping"}, 503)
    try:
        async with asyncio.timeout(READY_SECONDS):
            await runtime.reach_database()
    except (StoreError, TimeoutError):
        return Reply({"status": "no database"}, 503)
    return Reply({"status": "ok"})


@router.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request) -> Reply[dict[str, Any]]:
    return Reply(request.app.openapi() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})
