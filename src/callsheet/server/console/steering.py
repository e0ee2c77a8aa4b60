"""The forms by which an operator moves a run: commands, resolving, signals and forks."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable
from typing import Literal, get_args

from fastapi import Request, Response
from pydantic import TypeAdapter

from callsheet.errors import Refused, WouldRepeat
from callsheet.flow.compiler import output_contract
from callsheet.flow.nodes import Wait
from callsheet.operations.handle import UNEDITED, RunHandle
from callsheet.operations.overview import Overview
from callsheet.reading.blocked import BlockedTask
from callsheet.reading.node_names import node_at
from callsheet.server.access import Operator
from callsheet.server.api.generated import arguments
from callsheet.server.console.forms import form_for
from callsheet.server.console.language import Objection, language_of
from callsheet.server.console.pages import page_router, posted, redirect, render
from callsheet.server.console.runs import MOST_AT_ONCE, Command
from callsheet.server.console.submissions import form_id, submission_id, to_new_form
from callsheet.server.wire import engine_of
from callsheet.states import RESOLVABLE, Resolution

router = page_router()

_BLOCKED = TypeAdapter(BlockedTask)
_COUNT = TypeAdapter(int)
_RESOLUTION: TypeAdapter[Resolution] = TypeAdapter(Resolution)
_SHARED_RESOLUTION: TypeAdapter[Resolution] = TypeAdapter(Literal["retry", "skip", "fail"])


@router.post("/command")
async def command(request: Request, who: Operator, run: str, name: Command) -> Response:
    handle = engine_of(request).run(run)
    if name == "retry":
        pairs, (head, _) = await posted(request), await Overview(engine_of(request)).head_and_flow(run)
        agreed = _repeats(pairs) if dict(pairs).get("seq") == str(head.seq) else []  # not for a later failure
        try:
            await handle.retry(repeat=agreed)
        except WouldRepeat as refusal:
            return render(request, "retry.html", run=run, repeats=refusal.tasks, agreed=agreed, seq=head.seq)
    else:
        await getattr(handle, name)()
    return redirect("run", id=run, done=name)


@router.api_route("/resolve", methods=["GET", "POST"])
async def resolve(request: Request, who: Operator, run: str, task: str) -> Response:
    engine, answers, error = engine_of(request), dict(await posted(request)), None
    head, flow = await Overview(engine).head_and_flow(run)
    detail = await engine.run(head.id).task(task)
    if detail.task.reason not in RESOLVABLE:
        raise Refused(language_of(request).text("This task is no longer blocked."))
    form = form_for(output_contract(node_at(flow, task)[1]).schema)
    if request.method == "POST":
        action = _RESOLUTION.validate_python(answers.get("action"))
        attempts = _COUNT.validate_python(answers.get("attempts"))
        try:
            output = form.value(answers) if action == "output" else None
            await engine.run(head.id).resolve(task, action, output=output, attempts=attempts)
            return redirect("run", id=head.id, done="resolve")
        except Refused as refusal:
            error = language_of(request).explain(refusal)
    page = {"head": head, "detail": detail, "actions": get_args(Resolution), "chosen": answers.get("action")}
    return render(request, "resolve.html", 422 if error else 200, form=form.filled(answers), error=error, **page)


@router.get("/blocked")
async def blocked_page(request: Request, who: Operator, flow: str, reason: str) -> Response:
    found = await engine_of(request).blocked(flow=flow, reason=reason, limit=MOST_AT_ONCE + 1)
    tasks = [(each, json.dumps(each.to_json())) for each in found[:MOST_AT_ONCE]]
    return render(request, "blocked.html", tasks=tasks, has_more=len(found) > MOST_AT_ONCE, flow=flow, reason=reason)


@router.post("/blocked")
async def resolve_all(request: Request, who: Operator) -> Response:
    pairs = await posted(request)
    action = _SHARED_RESOLUTION.validate_python(dict(pairs).get("action"))
    tasks = list(dict.fromkeys(_BLOCKED.validate_json(value) for name, value in pairs if name == "task"))
    refusals = await engine_of(request).resolve_all(tasks, action)
    refused = [(task.run, why) for task, why in refusals.items()]
    return render(request, "outcome.html", count=len(tasks) - len(refused), refused=refused, back="inbox", filters={})


@router.api_route("/signal", methods=["GET", "POST"])
async def signal(request: Request, who: Operator, run: str, task: str) -> Response:
    engine, answers, error = engine_of(request), dict(await posted(request)), None
    head, flow = await Overview(engine).head_and_flow(run)
    waiting = (await engine.run(head.id).task(task)).task
    node = node_at(flow, task)[1]
    if waiting.reason != "event" or not isinstance(node, Wait):
        raise Refused(language_of(request).text("This task is no longer blocked."))
    event = await Overview(engine).awaited_event(head.id, task)
    form, id = form_for(node.returns.schema), answers.get("id") or secrets.token_hex(8)
    if request.method == "POST":
        try:
            await engine.run(head.id).signal(event, form.value(answers), id=id)
            return redirect("run", id=head.id, done="signal")
        except Refused as refusal:
            error = language_of(request).explain(refusal)
    page = {"head": head, "task": waiting, "event": event, "id": id}
    return render(request, "signal.html", 422 if error else 200, form=form.filled(answers), error=error, **page)


@router.post("/budget")
async def raise_budget(request: Request, who: Operator, run: str) -> Response:
    """For the budget that is in the way."""
    given = {name: value for name, value in await posted(request) if value and name in ("tokens", "cost")}
    limits = arguments(RunHandle.raise_budget, given)
    await engine_of(request).run(run).raise_budget(**limits)
    return redirect("run", id=run, done="budget")


@router.api_route("/fork", methods=["GET", "POST"])
async def fork(request: Request, who: Operator, run: str, task: str) -> Response:
    engine, pairs, plan, error = engine_of(request), await posted(request), None, None
    head, flow = await Overview(engine).head_and_flow(run)
    if elsewhere := to_new_form(request):
        return elsewhere
    handle, answers = engine.run(head.id), dict(pairs)
    form = form_for(flow.input.schema, (await handle.show(1)).input)
    current = engine.publications.current().get(head.flow)
    newer = current if current and current.hash != head.flow_hash else None
    version, id = newer if "latest" in answers else None, answers.get("id", "").strip()
    replace = "replace" in answers
    try:
        if "latest" in answers and answers["latest"] != (version and version.hash):
            raise Objection("Nothing was forked: the flow's current version has changed. Look at it again.")
        input = form.value(answers) if form.is_changed(answers) else UNEDITED
        asked = [head.id, task, answers.get("latest"), replace, *([] if input is UNEDITED else [input])]
        new_id = id or f"fork-{submission_id(request, who, asked)}"
        if "create" in answers and not id and await Overview(engine).heads([new_id]):
            return redirect("run", id=new_id, done="fork_again")
        plan = await handle.plan_fork(task, input=input, flow=version, replace=replace)
        if "create" in answers:
            new = await handle.fork(task, input=input, flow=version, id=new_id, repeat=_repeats(pairs), replace=replace)
            return redirect("run", id=new.id, done="fork")
    except Refused as refusal:
        error = language_of(request).explain(refusal)
    page = {"head": head, "task": task, "plan": plan, "id": id, "newer": newer, "latest": version is not None}
    page |= {"form_id": form_id(request), "replace": replace}
    return render(request, "fork.html", 422 if error else 200, form=form.filled(answers), error=error, **page)


def _repeats(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [value for name, value in pairs if name == "repeat"]
