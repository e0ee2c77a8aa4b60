"""JSON in and out, exactly, and the parts that the API's routes share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import unquote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict
from pydantic_core import to_json

from callsheet.errors import did_you_mean
from callsheet.flow.decimals import decode_exactly
from callsheet.flow.names import check_name
from callsheet.operations.access import Caller, Principal
from callsheet.operations.entry import Operations
from callsheet.reading.views import as_json
from callsheet.server.access import Rule

T = TypeVar("T")

NOBODY = Principal("")
Segment = Annotated[str, AfterValidator(lambda text: unquote(text))]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Problem(BaseModel):
    detail: str


class Reply(JSONResponse, Generic[T]):
    """A route's return annotation, such as `Reply[RunView]`, is its type in the OpenAPI document. Bytes are JSON."""

    def __init__(self, content: T | bytes, status_code: int = 200, headers: dict[str, str] | None = None) -> None:
        super().__init__(content, status_code, headers)

    def __class_getitem__(cls, holds: object) -> type:
        return type(cls.__name__, (cls,), {"holds": holds})  # FastAPI takes only a class for a response

    def render(self, content: Any) -> bytes:
        return content if isinstance(content, bytes) else to_json(as_json(content))


class _ExactRequest(Request):
    async def json(self) -> Any:
        """The parser stops at 200 levels, and refuses NaN and lone surrogates."""
        try:
            return decode_exactly(await self.body())
        except ValueError as error:
            raise HTTPException(400, f"The body is not valid JSON, or is nested too deeply: {error}.") from None


class GuardedRoute(APIRoute):
    """Applies the route's rule before the body is read, which FastAPI would do first, and takes only its own query."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, rules, takes_body = super().get_route_handler(), list(rules_of(self.dependant)), self.body_field
        known = [field.alias for each in _with_dependencies(self.dependant) for field in each.query_params]

        async def guarded(plain: Request) -> Response:
            request = _ExactRequest(plain.scope, plain.receive)
            for rule in rules:
                await rule(request)
            if request.scope["query_string"]:
                _check_query(request, known)
            if takes_body and "json" not in request.headers.get("content-type", "") and await request.body():
                raise HTTPException(415, "Send JSON, with the header 'Content-Type: application/json'.")
            return await handle(request)

        return guarded


def _check_query(request: Request, known: list[str]) -> None:
    """FastAPI drops what it does not know, and all but the last of a name: a misspelt filter would match everything."""
    for name in request.query_params:
        if name not in known:
            hint = did_you_mean(name, known) or f" It takes {', '.join(known) or 'none'}."
            raise HTTPException(422, f"This route has no query parameter {name!r:.200}.{hint}")
        if len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"The query parameter '{name}' takes one value. Give it once.")


def api_router() -> APIRouter:
    refusals: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem, "description": "Refused: nothing changed."}}
    return APIRouter(prefix="/api", route_class=GuardedRoute, responses=refusals)


def rules_of(dependant: Dependant) -> Iterator[Rule]:
    return (each.call for each in _with_dependencies(dependant) if isinstance(each.call, Rule))


def _with_dependencies(dependant: Dependant) -> Iterator[Dependant]:
    yield dependant
    for each in dependant.dependencies:
        yield from _with_dependencies(each)


def engine_of(request: Request) -> Operations:
    """Acting for the request's caller, who has no role unless the route's rule has asked who it is."""
    who = request.scope.get("callsheet.principal") or NOBODY
    return unrestricted(request).acting_for(Caller(who, request.app.state.door.knows_everyone))


def unrestricted(request: Request) -> Operations:
    """For a route that checks a proof of its own."""
    engine: Operations = request.app.state.engine
    return engine


def name_of(request: Request) -> str:
    return str(request.scope["callsheet.principal"].name)


def idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    return None if key is None else check_name(key, "An Idempotency-Key")


def header_docs(*names: str) -> dict[str, Any]:
    """Declared for the spec only: FastAPI's header parameters are slow for the busiest routes."""
    return {"parameters": [{"name": name, "in": "header", "schema": {"type": "string"}} for name in names]}


Moment = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]  # Pydantic would take 20270105 for seconds


def epoch(time: datetime | None) -> float | None:
    """A time with no offset is in UTC."""
    return None if time is None else time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def from_url(kind: type) -> Any:
    """A dependency that makes a `kind`. Given the class, FastAPI would call it on threads that steps can fill."""

    async def make(**parameters: Any) -> Any:
        return kind(**parameters)

    vars(make)["__signature__"] = inspect.signature(kind, eval_str=True)
    return Depends(make)
