"""Workers, resources with their breakers, and schedules."""

from __future__ import annotations

from fastapi import Request, Response

from callsheet.operations.overview import Overview
from callsheet.server.access import Operator, Viewer
from callsheet.server.console.pages import page_router, redirect, render
from callsheet.server.wire import engine_of
from callsheet.triggers.listing import list_schedules

router = page_router()


@router.get("/operations")
async def operations_page(request: Request, who: Viewer) -> Response:
    engine = engine_of(request)
    workers = [worker for worker in await engine.workers() if worker["state"] != "gone"]
    return render(
        request,
        "operations.html",
        workers=workers,
        no_worker=await Overview(engine).has_no_worker(),
        breakers=await engine.breakers(),
        schedules=await list_schedules(engine),
    )


@router.post("/reset")
async def reset_breaker(request: Request, who: Operator, resource: str | None = None) -> Response:
    """Without `resource`, the global breaker."""
    await engine_of(request).reset_breaker(resource)
    return redirect("operations", done="reset")
