"""Signing a browser in and out."""

from __future__ import annotations

from typing import Any, TypedDict

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from callsheet.operations.people import SESSION_SECONDS, NewToken
from callsheet.server.access import PUBLIC, User
from callsheet.server.door import bearer, cookie_name
from callsheet.server.wire import Reply, api_router, engine_of, unrestricted

router = api_router()
pages = APIRouter(include_in_schema=False)

_SPENT = "This login link has been used or has expired. Make another with: callsheet login USER\n"


class Me(TypedDict):
    name: str
    roles: list[str]
    via: str


@pages.get("/login", dependencies=[PUBLIC])
async def log_in(request: Request, code: str = "") -> Response:
    # A link checker's HEAD, or a browser's guess at the next page, must not spend the code.
    is_visit = request.method == "GET" and "prefetch" not in request.headers.get("sec-purpose", "")
    if not is_visit or (session := await engine_of(request).people.open_session(code, "login")) is None:
        return PlainTextResponse(_SPENT, 401)
    return with_session(RedirectResponse("./", 303), request, session)


@router.get("/me")
async def me(who: User) -> Reply[Me]:
    """Who the credential says you are."""
    return Reply({"name": who.name, "roles": sorted(who.roles), "via": who.via})


@router.post("/session", status_code=204)
async def open_session(request: Request, who: User) -> Response:
    """Exchanges a token for a session cookie, which ends when the token does."""
    if (session := await engine_of(request).people.open_session(bearer(request), "token")) is None:
        raise HTTPException(400, "A session is opened with a token, in the header 'Authorization: Bearer TOKEN'.")
    return with_session(Response(status_code=204), request, session)


@router.delete("/session", status_code=204)
async def close_session(request: Request, who: User) -> Response:
    """Signs out."""
    if who.via == "session" and who.credential is not None:
        await unrestricted(request).people.revoke(who.credential)
    response = Response(status_code=204)
    response.delete_cookie(cookie_name(request), **_cookie(request))
    return response


def with_session(response: Response, request: Request, session: NewToken) -> Response:
    response.set_cookie(cookie_name(request), session.token, max_age=int(SESSION_SECONDS), **_cookie(request))
    return response


def _cookie(request: Request) -> dict[str, Any]:
    """Lax, so that a link in a notice opens signed in. Writes have a check of their own."""
    path = request.scope.get("root_path") or "/"
    return {"path": path, "httponly": True, "samesite": "lax", "secure": request.url.scheme == "https"}
