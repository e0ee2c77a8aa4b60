"""The route of each operation that names one, made from its signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, TypedDict, get_args, get_origin, get_type_hints

from fastapi import APIRouter, Query, Request, Response
from msgspec import Meta, defstruct
from pydantic import AfterValidator, Field, create_model

from callsheet.operations.definition import Definition, definition_of
from callsheet.operations.entry import Operations
from callsheet.operations.flows import Flows
from callsheet.operations.handle import Details, RunHandle
from callsheet.operations.pages import Pages
from callsheet.operations.people import People
from callsheet.reading.views import RunView
from callsheet.server.access import allowed
from callsheet.server.wire import (
    Body,
    Moment,
    Reply,
    Segment,
    api_router,
    engine_of,
    epoch,
    header_docs,
    idempotency_key,
)

Reach = Callable[[Operations], object] | None  # None for a run's operations, which its id leads to

_BODIES: dict[object, type[Body]] = {}
_FACETS = ("ge", "gt", "le", "description")


class Answered(TypedDict):
    run: str
    task: str
    action: str
    by: str


def routes_of(owner: type, reach: Reach) -> APIRouter:
    router = api_router()
    for method in vars(owner).values():
        if (definition := definition_of(method)) and definition.route:
            _add_route(router, reach, method, definition)
    return router


def _add_route(router: APIRouter, reach: Reach, method: Callable[..., Any], definition: Definition) -> None:
    verb, path = (definition.route or "").split()
    name, given = method.__name__, dict(_parameters(method))
    is_answer = "channel" in given
    takes_key = reach is None and "id" in given
    # The caller's credential and headers say these, and never a body.
    for unsent in (*["user"] * definition.takes_actor, *["id"] * takes_key, "channel"):
        given.pop(unsent, None)
    in_path = [each.strip("{}") for each in path.split("/") if each.startswith("{")]
    sent = {key: field for key, field in given.items() if key not in in_path}
    result: Any = get_type_hints(method)["return"]
    gives_run = reach is None and result is type(None) and not is_answer

    async def answer(request: Request, body: Body | None = None, **arguments: Any) -> Response:
        engine = engine_of(request)
        subject: Any = reach(engine) if reach else await engine.find(arguments.pop("run"))
        arguments |= _given(body) if body else {}
        arguments |= {"id": idempotency_key(request)} if takes_key else {}
        found = await method(subject, **arguments)
        if gives_run:
            return Reply(await subject.show_as_json(folded=True))
        if is_answer:
            return Reply({"run": subject.id, "task": arguments["task"], "action": name, "by": subject.caller.who.name})
        if definition.status == 204:
            return Response(status_code=204)
        return Reply({definition.under: found} if definition.under else found, definition.status)

    wire: dict[str, tuple[Any, Any]] = {"request": (Request, ...)} | dict.fromkeys(in_path, (Segment, ...))
    title = name.title().replace("_", "")
    if verb in ("GET", "DELETE"):
        wire |= {key: (_declared(type, Query), default) for key, (type, default) in sent.items()}
    elif sent:
        fields: dict[str, Any] = {key: (_declared(type, Field), default) for key, (type, default) in sent.items()}
        model, is_needed = create_model(title, __base__=Body, **fields), ... in (each for _, each in sent.values())
        _BODIES[method] = model
        wire["body"] = (model, ...) if is_needed or verb == "PUT" else (model | None, None)
    if definition.under:
        result = defstruct(title, [(definition.under, result)])
    holds: Any = RunView if gives_run else Answered if is_answer else result
    vars(answer)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=type, default=_or_empty(default))
            for key, (type, default) in wire.items()
        ],
        return_annotation=Reply[holds],
    )
    router.add_api_route(
        path,
        answer,
        methods=[verb],
        name=name,
        description=inspect.getdoc(method),
        status_code=definition.status,
        dependencies=[allowed(method)],
        openapi_extra=header_docs("Idempotency-Key") if takes_key else None,
    )


def arguments(method: object, form: dict[str, Any]) -> dict[str, Any]:
    """An operation's, from a form's text, checked as its route's body is."""
    return _given(_BODIES[method].model_validate(form, strict=False))


def _or_empty(default: object) -> object:
    """FastAPI would pass on Pydantic's mark of a required field as a query parameter's value."""
    return inspect.Parameter.empty if default is ... else default


def _given(body: Body) -> dict[str, Any]:
    return {field: getattr(body, field) for field in body.model_fields_set}


def _parameters(method: Callable[..., Any]) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Each one's name, type and default. A default that JSON lacks is never sent, and so only shown as null."""
    types = get_type_hints(method, include_extras=True)
    for name, parameter in list(inspect.signature(method).parameters.items())[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from ((key, (type, None)) for key, type in get_type_hints(Details, include_extras=True).items())
        else:
            default = parameter.default
            yield (
                name,
                (types[name], ... if default is parameter.empty else None if type(default) is object else default),
            )


def _declared(annotation: Any, declare: Callable[..., Any]) -> Any:
    type, meta = get_args(annotation) if get_origin(annotation) is Annotated else (annotation, Meta())
    if meta.extra and meta.extra.get("is_time"):
        return Annotated[Moment | None, AfterValidator(epoch), declare()]
    lists = {Collection[str]: list[str], Collection[str] | None: list[str] | None}
    return Annotated[lists.get(type, type), declare(**{facet: getattr(meta, facet) for facet in _FACETS})]


ROUTERS = [
    routes_of(RunHandle, None),
    routes_of(Pages, Pages),
    routes_of(Flows, Flows),
    routes_of(People, lambda engine: engine.people),
    routes_of(Operations, lambda engine: engine),
]
