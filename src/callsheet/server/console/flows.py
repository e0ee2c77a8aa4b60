"""Flows: their pictures, figures and versions, and the form that starts one."""

from __future__ import annotations

from typing import Literal

from fastapi import Request, Response

from callsheet.errors import NotFound, Refused
from callsheet.executors.blocking import off_loop
from callsheet.flow.export import to_yaml
from callsheet.flow.names import check_name
from callsheet.operations import drafts
from callsheet.operations.entry import Operations
from callsheet.operations.flows import Flows
from callsheet.operations.overview import Overview
from callsheet.server.access import Operator, Viewer
from callsheet.server.console.forms import form_for
from callsheet.server.console.language import Objection, language_of
from callsheet.server.console.layout import lay_out
from callsheet.server.console.pages import page_router, posted, redirect, render
from callsheet.server.console.runs import PERIODS, Filters, Period
from callsheet.server.console.submissions import form_id, submission_id, to_new_form
from callsheet.server.wire import engine_of

router = page_router()

MOST_VERSIONS = 50


@router.get("/flows")
async def flows_page(request: Request, who: Viewer, period: Period = "") -> Response:
    engine = engine_of(request)
    await engine.publications.refresh()
    current, stats = engine.publications.current(), await Flows(engine).stats(None, _since(engine, period))
    names = sorted({*current, *stats})
    return render(request, "flows.html", names=names, current=current, stats=stats, period=period, periods=PERIODS)


@router.get("/flow")
async def flow_page(
    request: Request,
    who: Viewer,
    name: str,
    view: Literal["picture", "versions"] = "picture",
    version: str | None = None,
    period: Period = "",
) -> Response:
    engine = engine_of(request)
    await engine.publications.refresh()
    current, versions = (
        engine.publications.current().get(name),
        await Flows(engine).versions(check_name(name, "A flow")),
    )
    hashes = [each.hash for each in versions]
    version = version or (current.hash if current else next(iter(hashes), None))
    if version is None or version not in hashes:
        raise NotFound(f"There is no such {'version of the ' * bool(hashes)}flow '{name}'.")
    flow = await Flows(engine).definition(version)
    page = {"flow": flow, "current": current, "view": view, "period": period, "periods": PERIODS}
    if view == "picture":
        stats = (await Flows(engine).stats(name, _since(engine, period))).get(name)
        nodes = {each.node: each for each in stats.nodes} if stats else {}
        return render(request, "flow.html", picture=lay_out(flow.root), stats=stats, nodes=nodes, **page)
    older = hashes[hashes.index(version) + 1 :]
    diff = await off_loop(drafts.diff, await Flows(engine).definition(older[0]), flow) if older else None
    source = await off_loop(to_yaml, flow, ())
    return render(request, "versions.html", versions=versions[:MOST_VERSIONS], diff=diff, source=source, **page)


@router.api_route("/start", methods=["GET", "POST"])
async def start(request: Request, who: Operator, flow: str) -> Response:
    """The run's id comes from the form and its values, so that sending them twice starts one run."""
    engine, answers, error = engine_of(request), dict(await posted(request)), None
    await engine.publications.refresh()
    definition = engine.publications.named(flow)
    if elsewhere := to_new_form(request):
        return elsewhere
    form, chosen_id = form_for(definition.root.input.schema), answers.get("id", "").strip()
    if request.method == "POST":
        try:
            if answers.get("fields", form.fingerprint) != form.fingerprint:
                raise Objection("Nothing was started: the flow's fields have changed. Check them, and start again.")
            input = form.value(answers)
            id = check_name(chosen_id or f"{flow[:40]}-{submission_id(request, who, input)}", "A run id")
            is_repeat = await Overview(engine).heads([id])
            await engine.start(flow, input, id=id)
            return redirect("run", id=id, done="start_again" if is_repeat else "start")
        except Refused as refusal:
            error = language_of(request).explain(refusal)
    page = {"flow": definition, "id": chosen_id, "form_id": form_id(request), "fingerprint": form.fingerprint}
    page |= {"form": form.filled(answers), "unplaced": form.unplaced(answers)}
    return render(request, "start.html", 422 if error else 200, error=error, **page)


def _since(engine: Operations, period: Period) -> float:
    return Filters(period=period).since(engine) or 0.0
