"""Flows: their pictures, figures and versions, and the form that starts one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fastapi import Request, Response

from callsheet.engine.engine import Engine
from callsheet.engine.names import check_name
from callsheet.engine.operations import drafts
from callsheet.engine.reading.stats import FlowStats, flow_stats
from callsheet.errors import NotFound, Refused
from callsheet.executors.blocking import off_loop
from callsheet.flow.definition import Definition, StoredDefinition
from callsheet.flow.export import to_yaml
from callsheet.server.access import Operator, Viewer
from callsheet.server.console.forms import form_for
from callsheet.server.console.language import Objection, language_of
from callsheet.server.console.layout import lay_out
from callsheet.server.console.pages import page_router, posted, redirect, render
from callsheet.server.console.runs import PERIODS, Filters, Period
from callsheet.server.console.submissions import form_id, submission_id, to_new_form
from callsheet.server.wire import engine_of
from callsheet.store import overview

router = page_router()

MOST_VERSIONS = 50


@dataclass(frozen=True, slots=True)
class Version:
    hash: str
    created: float | None
    published_by: str | None


@router.get("/flows")
async def flows_page(request: Request, who: Viewer, period: Period = "") -> Response:
    engine = engine_of(request)
    await engine.publications.refresh()
    current, stats = engine.publications.current(), await _stats(engine, None, period)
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
    current, versions = engine.publications.current().get(name), await _versions(engine, check_name(name, "A flow"))
    hashes = [each.hash for each in versions]
    version = version or (current.hash if current else next(iter(hashes), None))
    if version is None or version not in hashes:
        raise NotFound(f"There is no such {'version of the ' * bool(hashes)}flow '{name}'.")
    flow = await _definition(engine, version)
    page = {"flow": flow, "current": current, "view": view, "period": period, "periods": PERIODS}
    if view == "picture":
        stats = (await _stats(engine, name, period)).get(name)
        nodes = {each.node: each for each in stats.nodes} if stats else {}
        return render(request, "flow.html", picture=lay_out(flow.root), stats=stats, nodes=nodes, **page)
    older = hashes[hashes.index(version) + 1 :]
    diff = await off_loop(drafts.diff, await _definition(engine, older[0]), flow) if older else None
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
            is_repeat = await engine.read(lambda store: store.heads([id]))
            await engine.start(flow, input, id=id, user=who.name)
            return redirect("run", id=id, done="start_again" if is_repeat else "start")
        except Refused as refusal:
            error = language_of(request).explain(refusal)
    page = {"flow": definition, "id": chosen_id, "form_id": form_id(request), "fingerprint": form.fingerprint}
    page |= {"form": form.filled(answers), "unplaced": form.unplaced(answers)}
    return render(request, "start.html", 422 if error else 200, error=error, **page)


async def _stats(engine: Engine, flow: str | None, period: Period) -> dict[str, FlowStats]:
    """Only one flow's have its nodes."""
    since = Filters(period=period).since(engine) or 0.0
    read = engine.read if flow is None else engine.read_at_length
    found = await read(lambda store: flow_stats(store, engine.catalog, flow, since, None, nodes=flow is not None))
    return {each.flow: each for each in found}


async def _versions(engine: Engine, name: str) -> list[Version]:
    """Newest first. One that is loaded but has had no run is not stored yet, and so has no time."""
    used = await engine.read(lambda store: overview.versions(store.db, name))
    found = {hash: Version(hash, None, None) for hash, flow in engine.catalog.flows.items() if flow.name == name}
    found |= {hash: Version(hash, created, None) for hash, created in used}
    for each in reversed(engine.publications.history(name)):
        found[each.version] = Version(each.version, each.created, each.user)
    return sorted(found.values(), key=lambda each: -(each.created or float("inf")))


async def _definition(engine: Engine, version: str) -> Definition:
    return engine.catalog.flows.get(version) or StoredDefinition(await engine.read(lambda store: store.spec(version)))
