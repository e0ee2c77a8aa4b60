"""The routes for flows, people, breakers and stored data that are more than their operation's signature."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from callsheet.operations.entry import Operations
from callsheet.operations.flows import Flows, Format
from callsheet.operations.keeping import Pruned
from callsheet.operations.people import People
from callsheet.operations.publishing import Change
from callsheet.reading.export import Export, export_as_json
from callsheet.server.access import allowed
from callsheet.server.wire import Body, Reply, Segment, api_router, engine_of

router = api_router()


class Publish(Body):
    source: str = Field(description="The text of a flow file.")
    format: Format = "yaml"
    replaces: str | None = Field(None, description="Refuse it unless this version is still the current one.")


class Members(Body):
    members: list[str] = Field(min_length=1, max_length=10_000)


class ResetBreaker(Body):
    resource: str | None = Field(description="Such as crm or model:default. Null is the global breaker.")


class Prune(Body):
    older_than: str = Field(max_length=100, description="Runs that ended longer ago than this, such as 30d.")
    states: list[str] | None = Field(None, description="Of SUCCEEDED, FAILED and CANCELLED. Default: all three.")
    flow: str | None = None
    dry_run: bool = Field(True, description="Only count. Send false to delete.")


class Login(TypedDict):
    id: str
    link: str
    until: str


class Group(TypedDict):
    name: str
    members: list[str]


class ClosedBreaker(TypedDict):
    resource: str | None
    state: str
    released: int


@dataclass(frozen=True, slots=True)
class Pruning(Pruned):
    dry_run: bool = True


class ExportReply(StreamingResponse):
    """Other requests are served between its pieces."""

    holds = Export

    def __init__(self, pieces: list[bytes]) -> None:
        async def one_by_one() -> AsyncIterator[bytes]:
            for piece in pieces:
                yield piece
                await asyncio.sleep(0)

        length = {"Content-Length": str(sum(map(len, pieces)))}
        super().__init__(one_by_one(), headers=length, media_type="application/json")


@router.post(
    "/flows",
    status_code=201,
    dependencies=[allowed(Flows.publish)],
    responses={200: {"description": "It was already the current version."}},
)
async def publish(request: Request, body: Publish) -> Reply[Change]:
    """Checks a flow, and makes it the version that new runs get. Runs that have started keep theirs."""
    change = await Flows(engine_of(request)).publish(body.source, body.format, body.replaces)
    return Reply(change, 201 if change.published else 200)


@router.post("/users/{name}/login", status_code=201, dependencies=[allowed(People.add_login)])
async def add_login(request: Request, name: Segment) -> Reply[Login]:
    """A link that signs this user in once."""
    login = await engine_of(request).people.add_login(name)
    link = login.link(f"{request.url.scheme}://{request.url.netloc}{request.scope.get('root_path', '')}")
    return Reply({"id": login.id, "link": link, "until": login.to_json()["until"]}, 201)


@router.put("/groups/{name}", dependencies=[allowed(People.set_group)])
async def set_group(request: Request, name: Segment, body: Members) -> Reply[Group]:
    """Adds a group, or replaces its members."""
    return Reply({"name": name, "members": await engine_of(request).people.set_group(name, body.members)})


@router.delete("/groups/{name}", status_code=204, dependencies=[allowed(People.set_group)])
async def remove_group(request: Request, name: Segment) -> Response:
    await engine_of(request).people.set_group(name, ())
    return Response(status_code=204)


@router.post("/breakers/reset", dependencies=[allowed(Operations.reset_breaker)])
async def reset_breaker(request: Request, body: ResetBreaker) -> Reply[ClosedBreaker]:
    """Closes a breaker, and releases the runs that it holds."""
    released = await engine_of(request).reset_breaker(body.resource)
    return Reply({"resource": body.resource, "state": "closed", "released": released})


@router.post("/prune", dependencies=[allowed(Operations.prune)])
async def prune(request: Request, body: Prune) -> Reply[Pruning]:
    """Counts, or deletes, old runs that have ended."""
    it = await engine_of(request).prune(body.older_than, states=body.states, flow=body.flow, dry_run=body.dry_run)
    return Reply(Pruning(it.runs, it.groups, it.artifacts, it.artifacts_kept, it.in_wal, body.dry_run))


@router.get("/runs/{run}/export", dependencies=[allowed(Operations.export)])
async def export(request: Request, run: Segment, data: bool = True) -> ExportReply:
    """The run's flow, events, data and logs, for a bug report."""
    engine = engine_of(request)
    return ExportReply(await engine.export_by(partial(export_as_json, data=data), (await engine.find(run)).id))
