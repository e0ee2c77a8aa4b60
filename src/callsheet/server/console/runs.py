"""The list of runs, and commands for many of them at once."""

from __future__ import annotations

import asyncio
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from fastapi import Query, Request, Response

from callsheet.errors import Refused
from callsheet.operations.entry import Operations
from callsheet.operations.overview import Overview
from callsheet.operations.pages import Pages
from callsheet.reading.listing import RunPage
from callsheet.server.access import Operator, Viewer
from callsheet.server.console.pages import page_router, posted, redirect, render
from callsheet.server.wire import engine_of, from_url
from callsheet.states import BLOCKED, CANCELLED, FAILED, RUN_STATES, RUNNING

router = page_router()

Command = Literal["retry", "cancel", "pause", "resume"]
APPLIES_TO: dict[Command, tuple[str, ...]] = {
    "retry": (FAILED, CANCELLED),
    "pause": (RUNNING, BLOCKED),
    "resume": (RUNNING, BLOCKED),
    "cancel": (RUNNING, BLOCKED),
}
PERIODS = {"1h": 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
PAGE = 50
MOST_AT_ONCE = 1000

Period = Literal["", "1h", "24h", "7d", "30d"]


@dataclass(frozen=True)
class Filters:
    """As they stand in the URL, where an empty one is no filter."""

    q: str = ""
    flow: str = ""
    state: str = ""
    period: Period = ""

    def given(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def since(self, engine: Operations) -> float | None:
        return engine.clock() - PERIODS[self.period] if self.period else None

    async def page(self, engine: Operations, limit: int, *, state: str = "", cursor: str | None = None) -> RunPage:
        return await Pages(engine).runs(
            flow=self.flow or None,
            state=state or self.state or None,
            id=self.q.strip() or None,
            since=self.since(engine),
            cursor=cursor,
            limit=limit,
        )


Filtered = Annotated[Filters, from_url(Filters)]


@router.get("/runs")
async def runs_page(request: Request, who: Viewer, filters: Filtered, cursor: str | None = None) -> Response:
    engine = engine_of(request)
    page = await filters.page(engine, PAGE, cursor=cursor)
    if filters.q and len(page.runs) == 1:
        return redirect("run", id=page.runs[0].id)
    flow, since, ids = filters.flow or None, filters.since(engine), [run.id for run in page.runs]
    counts, inputs, flows = await Overview(engine).beside_runs(ids, flow, since, counted=not filters.q)
    return render(
        request,
        "runs.html",
        page=page,
        filters=filters,
        is_first=cursor is None,
        counts=counts,
        inputs=inputs,
        flows=sorted({*flows, *filter(None, [flow])}),
        states=RUN_STATES,
        periods=PERIODS,
        commands=[name for name, states in APPLIES_TO.items() if filters.state.upper() in ("", *states)],
        no_worker=await Overview(engine).has_no_worker(),
    )


@router.get("/bulk")
async def bulk_page(
    request: Request,
    who: Operator,
    filters: Filtered,
    command: Command,
    run: Annotated[list[str] | None, Query()] = None,
) -> Response:
    """With no run ticked, it takes all that match the filters."""
    engine, states = engine_of(request), APPLIES_TO[command]
    if run:
        pages = [await Pages(engine).runs(id=id, limit=1) for id in list(dict.fromkeys(run))[:PAGE]]
    else:
        wanted = [state for state in states if filters.state.upper() in ("", state)]
        pages = [await filters.page(engine, MOST_AT_ONCE + 1, state=state) for state in wanted]
    found = sorted((each for page in pages for each in page.runs if each.state in states), key=lambda it: -it.created)
    return render(
        request,
        "bulk.html",
        command=command,
        runs=found[:MOST_AT_ONCE],
        has_more=len(found) > MOST_AT_ONCE,
        passed_over=len(pages) - len(found) if run else 0,
        filters=filters,
    )


@router.post("/bulk")
async def bulk(request: Request, who: Operator, filters: Filtered, command: Command) -> Response:
    """Acts on just the runs that were counted, whatever has come to match since."""
    engine = engine_of(request)
    ids = list(dict.fromkeys(value for name, value in await posted(request) if name == "run"))

    async def refusal(id: str) -> str | None:
        try:
            await getattr(engine.run(id), command)()
        except Refused as refused:
            return str(refused)
        return None

    answers = await asyncio.gather(*map(refusal, ids))
    refused = [(id, why) for id, why in zip(ids, answers, strict=True) if why]
    return render(
        request, "outcome.html", count=len(ids) - len(refused), refused=refused, back="runs", filters=filters.given()
    )
