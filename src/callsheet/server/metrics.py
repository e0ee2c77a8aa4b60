"""The numbers that Prometheus scrapes."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from callsheet.executors.blocking import off_loop
from callsheet.server.access import Viewer

router = APIRouter()


@router.get("/metrics", include_in_schema=False)
async def metrics(request: Request, who: Viewer) -> Response:
    async with request.app.state.scraping:  # or those that wait their turn would fill the engine's threads
        text = await off_loop(request.app.state.engine.runtime.telemetry.metrics_text)
    return Response(text, media_type="text/plain; version=0.0.4")
