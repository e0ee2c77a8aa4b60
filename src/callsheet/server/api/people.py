"""Users, groups and tokens."""

from __future__ import annotations

from fastapi import Request, Response
from pydantic import Field

from callsheet.server.access import Admin
from callsheet.server.wire import LARGEST, Body, Reply, Segment, api_router, engine_of

router = api_router("people")


class UserChange(Body):
    roles: list[str] | None = Field(None, description="Any of viewer, approver, operator and admin.")
    addresses: dict[str, str] | None = Field(None, description="By channel. An empty one is removed.")


class Members(Body):
    members: list[str] = Field(min_length=1, max_length=10_000)


class TokenWanted(Body):
    user: str
    label: str = ""
    lifetime: float | None = Field(None, gt=0, le=LARGEST, description="In seconds. Without it, it never expires.")


@router.get("/users")
async def list_users(request: Request, who: Admin) -> Reply:
    return Reply({"users": [user.to_json() for user in await engine_of(request).people.users()]})


@router.put("/users/{name}")
async def set_user(request: Request, who: Admin, name: Segment, body: UserChange) -> Reply:
    """Adds a user, or changes the fields that are given."""
    return Reply((await engine_of(request).people.set_user(name, roles=body.roles, addresses=body.addresses)).to_json())


@router.delete("/users/{name}", status_code=204)
async def remove_user(request: Request, who: Admin, name: Segment) -> Response:
    """Their tokens, sessions and memberships go too."""
    await engine_of(request).people.remove_user(name)
    return Response(status_code=204)


@router.post("/users/{name}/login", status_code=201)
async def add_login(request: Request, who: Admin, name: Segment) -> Reply:
    """A link that signs this user in once."""
    login = await engine_of(request).people.add_login(name)
    link = login.link(f"{request.url.scheme}://{request.url.netloc}{request.scope.get('root_path', '')}")
    return Reply({"id": login.id, "link": link, "until": login.to_json()["until"]}, 201)


@router.get("/groups")
async def list_groups(request: Request, who: Admin) -> Reply:
    return Reply({"groups": await engine_of(request).people.groups()})


@router.put("/groups/{name}")
async def set_group(request: Request, who: Admin, name: Segment, body: Members) -> Reply:
    """Adds a group, or replaces its members."""
    return Reply({"name": name, "members": await engine_of(request).people.set_group(name, body.members)})


@router.delete("/groups/{name}", status_code=204)
async def remove_group(request: Request, who: Admin, name: Segment) -> Response:
    await engine_of(request).people.set_group(name, ())
    return Response(status_code=204)


@router.get("/tokens")
async def list_tokens(request: Request, who: Admin) -> Reply:
    """Every token, session and login link that still works, without their secrets."""
    return Reply({"tokens": [token.to_json() for token in await engine_of(request).people.tokens()]})


@router.post("/tokens", status_code=201)
async def add_token(request: Request, who: Admin, body: TokenWanted) -> Reply:
    """The answer is the only place where the token can be seen."""
    token = await engine_of(request).people.add_token(body.user, label=body.label, lifetime=body.lifetime)
    return Reply(token.to_json(), 201)


@router.delete("/tokens/{id}", status_code=204)
async def revoke_token(request: Request, who: Admin, id: Segment) -> Response:
    """Also ends the sessions that were opened with it."""
    await engine_of(request).people.revoke(id)
    return Response(status_code=204)
