"""One run: why it waits, its graph, timeline and events, and the inspector."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from callsheet.flow.nodes import FlowBlock
from callsheet.operations.definition import LARGEST
from callsheet.operations.entry import Operations
from callsheet.operations.overview import Overview
from callsheet.reading.node_names import node_at
from callsheet.reading.views import RunView
from callsheet.server.access import Viewer
from callsheet.server.console.inspector import inspect
from callsheet.server.console.layout import lay_out
from callsheet.server.console.pages import link, page_router, render
from callsheet.server.console.tally import node_of, tally
from callsheet.server.console.waterfall import waterfall
from callsheet.server.wire import engine_of, from_url
from callsheet.states import FINISHED, RESOLVABLE

router = page_router()

EVENTS_SHOWN = 100
WAITS_SHOWN = 4


@dataclass(frozen=True)
class Place:
    """What the URL says: the run, the moment, the view, the inspected task and the page of its items."""

    id: str
    at: Annotated[int | None, Query(ge=1, le=LARGEST)] = None
    view: Literal["graph", "timeline", "events"] = "graph"
    task: str | None = None
    state: str | None = None
    offset: Annotated[int, Query(ge=0, le=LARGEST)] = 0

    def link(self, **changes: Any) -> str:
        wanted = asdict(self) | ({"state": None, "offset": 0} if "task" in changes else {}) | changes
        query = {name: value for name, value in wanted.items() if value and (name, value) != ("view", "graph")}
        return link("run", **query) + ("#inspector" if changes.get("task") else "")


@router.get("/run")
async def run_page(
    request: Request, who: Viewer, place: Annotated[Place, from_url(Place)], whole: bool = False
) -> Response:
    engine = engine_of(request)
    head, flow = await Overview(engine).head_and_flow(place.id)
    if request.headers.get("callsheet-seq") == str(head.seq):
        return Response(status_code=204)
    at = place.at if place.at is not None and place.at < head.seq else None
    run = await engine.run(head.id).show(at, folded=True)
    place = Place(run.id, at, place.view, place.task, place.state, place.offset)
    first = max(run.seq - (EVENTS_SHOWN if place.view == "events" else 1), 0)
    return render(
        request,
        "run.html",
        run=run,
        place=place,
        seq=max(head.seq, run.seq),
        events=await Overview(engine).log(run.id, first, run.seq),
        label=lambda path: node_of(flow, path).label or path,
        place_of=lambda path: node_at(flow, path)[0],
        inspected=await inspect(engine, run, flow, place.task, at, place.state, place.offset) if place.task else None,
        has_ended=run.state in FINISHED,
        resolvable=RESOLVABLE,
        waits_shown=WAITS_SHOWN,
        no_worker=at is None and run.state not in FINISHED and await Overview(engine).has_no_worker(run.flow),
        **await _view(engine, run, flow, place, whole),
    )


async def _view(engine: Operations, run: RunView, flow: FlowBlock, place: Place, whole: bool) -> dict[str, Any]:
    if place.view == "timeline":
        return {"waterfall": await waterfall(engine, run, place.at)}
    if place.view == "events":
        return {}
    groups, uncounted = await Overview(engine).task_groups(run, flow, place.at, whole=whole)
    return {"picture": lay_out(flow), "tallies": tally(flow, groups), "uncounted": tuple(uncounted)}
