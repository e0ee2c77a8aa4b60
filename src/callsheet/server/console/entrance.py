"""Arriving, signing in and out, and the reader's language and theme."""

from __future__ import annotations

import re

from fastapi import APIRouter, Request, Response

from callsheet.server.access import PUBLIC, User
from callsheet.server.api import sessions
from callsheet.server.console.assets import asset
from callsheet.server.console.language import LANGUAGE_COOKIE, LANGUAGES, language_of
from callsheet.server.console.pages import THEME_COOKIE, THEMES, home_of, page_router, posted, redirect, render
from callsheet.server.door import refuse_cross_site
from callsheet.server.wire import engine_of

router = page_router()
root = APIRouter(include_in_schema=False, dependencies=[PUBLIC])

YEAR = 365 * 86400


@root.get("/")
async def to_console() -> Response:
    return redirect("console/")


@router.get("/")
async def home(who: User) -> Response:
    return redirect(home_of(who))


@router.get("/static/{name}", dependencies=[PUBLIC])
async def static(name: str) -> Response:
    return asset(name)


@router.get("/signin", dependencies=[PUBLIC])
async def sign_in_page(request: Request, back: str = "") -> Response:
    return render(request, "signin.html", back=back)


@router.post("/signin", dependencies=[PUBLIC])
async def sign_in(request: Request) -> Response:
    refuse_cross_site(request)
    form = dict(await posted(request))
    back = form.get("back", "")
    if (session := await engine_of(request).people.open_session(form.get("token", "").strip(), "token")) is None:
        error = language_of(request).text("That token is not valid. It may have expired or been revoked.")
        return render(request, "signin.html", 401, back=back, error=error)
    return sessions.with_session(redirect(_own_page(back)), request, session)


@router.post("/signout")
async def sign_out(request: Request, who: User) -> Response:
    response = await sessions.close_session(request, who)
    response.status_code, response.headers["location"] = 303, "signin"
    return response


@router.post("/preferences", dependencies=[PUBLIC])
async def prefer(request: Request) -> Response:
    refuse_cross_site(request)
    form = dict(await posted(request))
    response, path = redirect(_own_page(form.get("back", ""))), request.scope.get("root_path") or "/"
    for field, cookie, choices in (("language", LANGUAGE_COOKIE, LANGUAGES), ("theme", THEME_COOKIE, THEMES)):
        if form.get(field) in choices:
            response.set_cookie(cookie, form[field], max_age=YEAR, path=path, httponly=True, samesite="lax")
    return response


def _own_page(target: str) -> str:
    """Anyone can make a link that sets `back`, so it may name nothing but a page of the console."""
    return target if re.fullmatch(r"[a-z]+(\?[!-~]*)?", target) else "./"
