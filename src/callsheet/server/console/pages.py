"""What every page shares. All of them lie in one folder, so links are relative and hold under any mount prefix."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import ValidationError

from callsheet.errors import NotFound, Refused, StoreError
from callsheet.operations.access import Forbidden
from callsheet.server.access import Principal
from callsheet.server.console import values
from callsheet.server.console.assets import asset_url
from callsheet.server.console.language import LANGUAGES, Language, iso, language_of
from callsheet.server.wire import engine_of

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
THEMES = ("auto", "light", "dark")
THEME_COOKIE = "callsheet_theme"
MOST_FIELDS = 5000


class _PageRoute(APIRoute):
    """Answers a refusal with a page."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(request)
            except HTTPException as error:
                if error.status_code == 401:
                    return redirect("signin", back=_here(request) if request.method == "GET" else None)
                return _refusal(request, error.status_code, error.detail)
            except Refused as error:
                status = 404 if isinstance(error, NotFound) else 403 if isinstance(error, Forbidden) else 422
                return _refusal(request, status, language_of(request).explain(error))
            except (RequestValidationError, ValidationError) as error:
                fault = error.errors()[0]
                return _refusal(request, 422, f"{fault['loc'][-1]}: {fault['msg']}.")
            except StoreError:
                return _refusal(request, 503, language_of(request).text("The database is unavailable. Try again."))

        return answer


def page_router() -> APIRouter:
    return APIRouter(prefix="/console", route_class=_PageRoute, include_in_schema=False)


def link(page: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{page}?{given}" if given else page


def redirect(page: str, /, **query: object) -> Response:
    return RedirectResponse(link(page, **query), 303)


def home_of(who: Principal) -> str:
    return "runs" if who.has("viewer") else "inbox"


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    theme = request.cookies.get(THEME_COOKIE)
    shared = {
        "who": request.scope.get("callsheet.principal"),
        "theme": theme if theme in THEMES else "auto",
        "here": _here(request) if request.method == "GET" else "",
        "done": request.query_params.get("done"),
        "now": engine_of(request).clock(),
        "error": None,
    }
    page = _templates(language_of(request)).get_template(template).render(shared | context)
    # Users' text may hold lone surrogates.
    return HTMLResponse(page.encode(errors="replace"), status, {"Content-Security-Policy": POLICY})


async def posted(request: Request) -> list[tuple[str, str]]:
    """A form's fields, with the line ends that were typed: browsers send each as CRLF."""
    try:
        pairs = parse_qsl((await request.body()).decode(), keep_blank_values=True, max_num_fields=MOST_FIELDS)
    except ValueError:
        raise Refused(f"A form is UTF-8 text with at most {MOST_FIELDS:,} fields.") from None
    return [(name, value.replace("\r\n", "\n")) for name, value in pairs]


def page_of(request: Request) -> str:
    return str(request.scope["path"].rpartition("/")[2])


def _here(request: Request) -> str:
    query = {name: value for name, value in request.query_params.items() if name != "done"}
    return link(page_of(request), **query)


def _refusal(request: Request, status: int, message: str) -> Response:
    return render(request, "refusal.html", status, code=status, message=message)


@cache
def _templates(language: Language) -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(
        _=language.text,
        word=language.word,
        language=language,
        languages=LANGUAGES,
        themes=THEMES,
        link=link,
        asset=asset_url,
    )
    templates.filters.update(
        duration=language.duration,
        iso=iso,
        number="{:,}".format,
        shaped=values.shaped,
        brief=values.brief,
        as_json=values.as_json,
    )
    return templates
