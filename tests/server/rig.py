"""A real server on loopback, with a user for each role."""

from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

import callsheet as cs
from callsheet.config import Config
from callsheet.flow.define import define
from callsheet.operations.access import ROLES
from callsheet.server.serving import listen, serving, url_of
from tests.server.spec import hold_to_spec


@cs.step(idempotent=True)
def shout(text: str) -> str:
    return text.upper()


@cs.step(idempotent=True)
def broken() -> str:
    raise cs.Permanent("no")


def flow(name, nodes, **more):
    return define({"flow": name, "nodes": nodes, **more}, steps={"shout": shout, "broken": broken})


FLOWS = [
    flow("echo", {"same": {"set": "${input}"}}, output="${same}"),
    flow(
        "greet", {"loud": {"call": "shout", "with": {"text": "${input.text}"}}}, input={"text": "str"}, output="${loud}"
    ),
    flow(
        "waits",
        {"first": {"wait": "go"}, "second": {"wait": "go", "after": ["first"]}},
        output=["${first}", "${second}"],
    ),
    flow("stuck", {"work": {"call": "broken", "on_failure": "human"}}, output="${work}"),
    flow(
        "review",
        {
            "draft": {"set": "${feedback or input.text}"},
            "check": {"approval": {"show": "${draft}", "approvers": "${input.who}", "send_back_to": ["draft"]}},
        },
        input={"text": "str", "who": "list[str]", "private": "str = ''"},
        output="${check}",
    ),
]


@dataclass
class Served:
    engine: Any
    app: Any
    url: str
    http: httpx.AsyncClient
    tokens: dict = field(default_factory=dict)

    async def add_user(self, name, *roles):
        await self.engine.people.set_user(name, roles=roles)
        self.tokens[name] = await self.engine.people.add_token(name)

    def headers(self, user):
        return {"Authorization": f"Bearer {self.tokens[user].token}"} if user else {}

    async def call(self, method, path, json=None, *, user="admin", headers=None, **options):
        reply = await self.http.request(
            method, path, json=json, headers=self.headers(user) | (headers or {}), **options
        )
        hold_to_spec(reply)
        return reply

    async def get(self, path, /, *, user="admin", **params):
        reply = await self.call("GET", path, user=user, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    async def post(self, path, json=None, **options):
        return await self.call("POST", path, json, **options)

    async def settled(self, flow, input=None, id="r"):
        reply = await self.post("/api/runs", {"flow": flow, "input": input, "id": id})
        assert reply.status_code == 201, reply.text
        return await self.engine.run(id).settled()


@asynccontextmanager
async def served(db, *, flows=FLOWS, build=lambda engine: engine.asgi(hosts=()), config=None, **options):
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(cs.Engine(db, flows=flows, config=config or Config(), **options))
        app, listener = build(engine), stack.enter_context(listen("127.0.0.1", 0))
        await stack.enter_async_context(serving(app, listener))
        url = url_of(listener)
        http = await stack.enter_async_context(httpx.AsyncClient(base_url=url, trust_env=False, timeout=30))
        server = Served(engine, app, url, http)
        for role in ROLES:
            await server.add_user(role, role)
        yield server
