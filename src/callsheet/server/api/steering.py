"""The commands by which an operator moves a run."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from callsheet.core.inputs import Resolution
from callsheet.engine.names import check_name
from callsheet.engine.operations.bulk import BlockedTask
from callsheet.engine.operations.deciding import UNEDITED
from callsheet.engine.reading.inspection import head_of
from callsheet.engine.reading.listing import cursor_at, position
from callsheet.errors import Refused
from callsheet.flow.values import digest, encode
from callsheet.server.access import Operator, Viewer
from callsheet.server.api.runs import header_docs, idempotency_key, reply_with_run
from callsheet.server.wire import LARGEST, Body, Reply, Segment, api_router, engine_of

router = api_router("steering")

Attempts = Annotated[int, Field(ge=0, le=LARGEST)]

COMMANDS = {
    "cancel": "Stops the run, and runs its compensations.",
    "pause": "Starts no more of the run's steps. Those in flight finish.",
    "resume": "Lets a paused run go on.",
}


class Resolve(Body):
    task: str
    action: Resolution
    output: Any = None
    attempts: Attempts | None = Field(None, description="Refuse it if the task has made more since.")


class RaiseBudget(Body):
    task: str | None = Field(None, description="Leave it out for the budget that is in the way.")
    tokens: Annotated[int, Field(ge=1, le=LARGEST)] | None = Field(None, description="The new total.")
    cost: Annotated[float, Field(gt=0)] | None = Field(None, description="The new total.")


class Retry(Body):
    repeat: list[str] = Field([], description="The writes that may be done a second time.")


class Fork(Retry):
    task: str
    input: Any = Field(None, description="Leave it out to keep the run's own.")
    id: str | None = None
    latest: bool = Field(False, description="Use the flow's current version, not the run's.")
    replace: bool = Field(False, description="Cancel the run, if it has not ended, in the same commit.")
    plan_only: bool = Field(False, description="Only say what would be kept and run again.")


class Blocked(Body):
    run: str
    flow: str
    task: str
    reason: str
    attempts: Attempts


class ResolveAll(Body):
    tasks: list[Blocked] = Field(max_length=10_000, description="As GET /api/blocked listed them.")
    action: Resolution
    output: Any = None


def _add_command(name: str, description: str) -> None:
    @router.post(f"/runs/{{run}}/{name}", name=name, description=description)
    async def command(request: Request, who: Operator, run: Segment) -> Response:
        handle = await engine_of(request).find(run)
        await getattr(handle, name)(user=who.name)
        return await reply_with_run(engine_of(request), handle.id)


for _name, _description in COMMANDS.items():
    _add_command(_name, _description)


@router.post("/runs/{run}/retry", openapi_extra=header_docs("Idempotency-Key"))
async def retry(request: Request, who: Operator, run: Segment, body: Retry | None = None) -> Response:
    """Goes on from a failure or a cancel, keeping what succeeded."""
    handle = await engine_of(request).find(run)
    await handle.retry(repeat=body.repeat if body else (), user=who.name, id=_repeat_id(request, who))
    return await reply_with_run(engine_of(request), handle.id)


@router.post("/runs/{run}/resolve", openapi_extra=header_docs("Idempotency-Key"))
async def resolve(request: Request, who: Operator, run: Segment, body: Resolve) -> Response:
    """Settles a task that is blocked on a failure or an unknown outcome."""
    handle = await engine_of(request).find(run)
    id = _repeat_id(request, who)
    await handle.resolve(body.task, body.action, output=body.output, user=who.name, attempts=body.attempts, id=id)
    return await reply_with_run(engine_of(request), handle.id)


@router.post("/runs/{run}/budget")
async def raise_budget(request: Request, who: Operator, run: Segment, body: RaiseBudget) -> Response:
    """Raises the budget of the run, or of one of its tasks."""
    handle = await engine_of(request).find(run)
    await handle.raise_budget(body.task, tokens=body.tokens, cost=body.cost, user=who.name)
    return await reply_with_run(engine_of(request), handle.id)


@router.post("/runs/{run}/fork", status_code=201, openapi_extra=header_docs("Idempotency-Key"))
async def fork(request: Request, who: Operator, run: Segment, body: Fork) -> Reply:
    """A new run that keeps this one's results up to `task`."""
    engine = engine_of(request)
    handle, flow = await engine.find(run), None
    input = body.input if "input" in body.model_fields_set else UNEDITED
    if body.latest:
        await engine.publications.refresh()
        flow = engine.publications.named((await engine.read(lambda store: head_of(store, handle.id))).flow)
    if body.plan_only:
        return Reply((await handle.plan_fork(body.task, input=input, flow=flow, replace=body.replace)).to_json())
    id = body.id
    if id is None and (key := _repeat_id(request, who)) is not None:
        id = "fork-" + digest(encode([key, handle.id, body.model_dump()]))
        if await engine.read(lambda store: store.heads([id])):
            return Reply({"id": id}, 201)
    new = await handle.fork(
        body.task, input=input, flow=flow, id=id, repeat=body.repeat, replace=body.replace, user=who.name
    )
    return Reply({"id": new.id}, 201)


@router.get("/blocked")
async def list_blocked(
    request: Request,
    who: Viewer,
    flow: str | None = None,
    run: str | None = None,
    task: str | None = None,
    reason: str | None = None,
    cursor: Annotated[str | None, Query(description="The last page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
) -> Reply:
    """The tasks that wait to be resolved. A `*` in `task` stands for any text."""
    for name in flow, run, task:
        if name is not None:  # an empty `task` would match every one
            check_name(name, "A filter")
    after = None if cursor is None else _blocked_position(cursor)
    engine = engine_of(request)
    found = await engine.blocked(flow=flow, run=run, task=task, reason=reason, after=after, limit=limit + 1)
    last = found[limit - 1] if len(found) > limit else None
    following = last and cursor_at(len(last.run), last.run + last.task)
    return Reply({"tasks": [each.to_json() for each in found[:limit]], "next": following})


def _blocked_position(cursor: str) -> BlockedTask:
    size, place = position(cursor)
    if not 0 < size <= len(place):
        raise Refused("The cursor is not one of the blocked tasks'. Pass the page's `next` unchanged.")
    return BlockedTask(place[: int(size)], "", place[int(size) :], "", 0)


@router.post("/blocked/resolve")
async def resolve_all(request: Request, who: Operator, body: ResolveAll) -> Reply:
    """Resolves each listed task, unless it has run again since. Says which were refused, and why."""
    tasks = list(dict.fromkeys(BlockedTask(**each.model_dump()) for each in body.tasks))
    refused = await engine_of(request).resolve_all(tasks, body.action, output=body.output, user=who.name)
    reasons = [task.to_json() | {"detail": why} for task, why in refused.items()]
    return Reply({"resolved": len(tasks) - len(refused), "refused": reasons})


def _repeat_id(request: Request, who: Operator) -> str | None:
    key = idempotency_key(request)
    return None if key is None else digest(encode([who.name, key]))
