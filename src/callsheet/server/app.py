"""The ASGI application."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from callsheet.config import Config, ConfigError
from callsheet.operations.entry import Operations
from callsheet.operations.following import Feeds
from callsheet.server import metrics
from callsheet.server.api import administering, events, generated, probes, runs, sessions
from callsheet.server.channels import callbacks, links
from callsheet.server.console import routes as console
from callsheet.server.door import Door, Identify
from callsheet.server.guard import MAX_BODY_BYTES, Guard
from callsheet.server.refusals import answer_errors
from callsheet.server.spec import add_replies
from callsheet.server.triggers import api as triggers
from callsheet.server.triggers import webhooks
from callsheet.server.wire import Reply, rules_of

# Everything that is served. They are tried in order, so the busiest come first.
ROUTERS = [
    runs.router,
    *generated.ROUTERS,
    events.router,
    administering.router,
    triggers.router,
    webhooks.router,
    probes.router,
    metrics.router,
    sessions.router,
    sessions.pages,
    *console.ROUTERS,
    links.router,
    callbacks.router,
]


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        add_replies(self, spec := super().openapi())
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for method, path, needs in access_table(self):
            if operation := spec["paths"].get(path, {}).get(method.lower()):
                operation["x-needs"], operation["tags"] = needs, [path.removeprefix("/api").split("/")[1]]
                operation["security"] = [] if needs in ("nothing", "signature") else [{"token": []}]
        return spec


def create_app(
    engine: Operations,
    *,
    identify: Identify | None = None,
    hosts: Collection[str] | None = None,
    max_body: int = MAX_BODY_BYTES,
) -> FastAPI:
    """It has no lifespan, which a mounted application would never be given."""
    app = App(
        title="Callsheet",
        version=metadata.version("callsheet"),
        openapi_url=None,  # served with a rule, like every route; the docs pages would load a CDN's scripts
        default_response_class=Reply,
        generate_unique_id_function=lambda route: route.name,
        # A request's URL can hold a login code, so none is recorded.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.engine, app.state.door, app.state.feeds = engine, Door(engine, identify), Feeds(engine.runtime)
    app.state.webhooks = webhooks.endpoints(engine)
    app.state.scraping = asyncio.Lock()
    engine.runtime.telemetry.enable_metrics()
    for router in ROUTERS:
        app.include_router(router)
    answer_errors(app)
    app.add_middleware(
        Guard, hosts=None if hosts is None else [*hosts, *_public_host(engine.config)], max_body=max_body
    )
    access_table(app)
    return app


def _public_host(config: Config) -> Iterator[str]:
    """As a browser sends it. A `public_url` that cannot be read is reported by the notices that need it."""
    with suppress(ConfigError, UnicodeError):
        if host := urlsplit(config.public_url or "").hostname:
            yield host.encode("idna").decode()


def access_table(app: FastAPI) -> list[tuple[str, str, str]]:
    """Each route's method, path and what it needs. Raises if one has no rule, so that none is open by oversight."""
    table = []
    for route in iter_route_contexts(app.routes):
        dependant = getattr(route, "dependant", None)
        needs = {rule.needs for rule in rules_of(dependant)} if dependant else set()
        if len(needs) != 1:
            raise RuntimeError(f"The route {route.path} needs exactly one rule from callsheet.server.access.")
        table += [(method, route.path_format or "", min(needs)) for method in sorted(route.methods or ())]
    return table
