"""What the OpenAPI document says of each route's reply."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import UnionType
from typing import Any, get_args

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from msgspec.json import schema_components

from callsheet.reading.views import JSON_NAMES, TIMES, View


def add_replies(app: FastAPI, spec: dict[str, Any]) -> None:
    """FastAPI would describe a view's Python fields, and would validate each reply again."""
    replies = list(_replies(app, spec))
    schemas, components = schema_components([holds for _, holds in replies], ref_template="#/components/schemas/{name}")
    for (response, _), schema in zip(replies, schemas, strict=True):
        response["content"] = {"application/json": {"schema": schema}}
    views = {view.__name__ for view in _with_subclasses(View)}
    for name, component in components.items():
        if spec["components"]["schemas"].setdefault(name, component) is not component:
            raise RuntimeError(f"A request's body and a reply are both called {name}.")
        if name in views:
            fields = component["properties"].items()
            component["properties"] = {JSON_NAMES.get(key, key): _as_sent(key, schema) for key, schema in fields}
            component["required"] = list(component["properties"])


def _replies(app: FastAPI, spec: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Any]]:
    for route in iter_route_contexts(app.routes):
        for method in route.methods or ():
            if route.endpoint and (operation := spec["paths"].get(route.path_format, {}).get(method.lower())):
                holds = getattr(inspect.signature(route.endpoint, eval_str=True).return_annotation, "holds", None)
                for status, response in operation["responses"].items():
                    if holds and status in ("200", "201", "503"):
                        # Of a union, the first goes with the route's own status and the second with its other.
                        choices = get_args(holds) if isinstance(holds, UnionType) else (holds,)
                        yield response, choices[0 if status == str(route.status_code) else -1]


def _as_sent(field: str, schema: dict[str, Any]) -> dict[str, Any]:
    if field not in TIMES:
        return {key: value for key, value in schema.items() if key != "default"}
    return {"type": ["string", "null"] if "anyOf" in schema else "string", "format": "date-time"}


def _with_subclasses(view: type[View]) -> Iterator[type[View]]:
    yield view
    for each in view.__subclasses__():
        yield from _with_subclasses(each)
