"""The numbers that Prometheus scrapes."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from callsheet.server.access import Viewer

router = APIRouter()


@router.get("/metrics", include_in_schema=False)
def metrics(request: Request, who: Viewer) -> Response:
    return Response(request.app.state.engine.telemetry.metrics_text(), media_type="text/plain; version=0.0.4")
