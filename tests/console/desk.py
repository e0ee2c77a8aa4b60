"""An engine with the demo's flows and one user in each role, whose console is mounted below a prefix."""

from contextlib import asynccontextmanager
from html.parser import HTMLParser

import httpx
from fastapi import FastAPI

import callsheet as cs
from callsheet.demo import showcase
from callsheet.flow.define import define
from callsheet.server.serving import listen, serving, url_of

PREFIX = "/tools/callsheet"
MARKUP = "<img src=x onerror=alert(1)></text></title></textarea><script>alert(2)</script>\"'&amp;{{7*7}}"
CLAIM = {"customer": "a@example.com", "complaint": "Charged twice.", "amount": 60}
ROLES = ("viewer", "approver", "operator")


@cs.step(idempotent=True)
def repeat(text: str) -> str:
    if text.startswith("fail"):
        raise cs.Permanent(text)
    return text


ECHO = define(
    {
        "flow": "echo",
        "description": MARKUP,
        "input": {"texts": "list[str]"},
        "nodes": {
            "each": {
                "label": MARKUP,
                "map": "${input.texts}",
                "do": {"call": "repeat", "with": {"text": "${item}"}, "on_failure": "human"},
            },
            "check": {
                "label": MARKUP,
                "approval": {"show": {"first": "${each[0]}"}, "approvers": ["approver"], "jump_to": ["last"]},
            },
            "go": {"after": ["check"], "wait": "go", "returns": {"count": "int"}},
            "last": {"after": ["go"], "set": "${check.value}"},
        },
        "output": "${last}",
    },
    steps={"repeat": repeat},
)


def press(page, name, role="button"):
    return page.get_by_role(role, name=name, exact=True).click()


async def fill(page, **texts):
    for label, text in texts.items():
        await page.get_by_label(label, exact=True).fill(text)


async def leave_and_return(page):
    await press(page, "Callsheet", "link")
    await page.go_back()


class Reader(HTMLParser):
    """A page's text, tags and hidden fields."""

    def __init__(self, response):
        super().__init__()
        self.text, self.tags, self.hidden = "", [], []
        self.feed(response.text)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.append((tag, attrs))
        if attrs.get("type") == "hidden" and attrs["name"] != "back":
            self.hidden.append((attrs["name"], attrs["value"]))

    def handle_data(self, data):
        self.text += data


class Desk:
    def __init__(self, engine, tokens):
        self.engine, self.tokens, self.app = engine, tokens, engine.asgi()
        self.host = FastAPI()
        self.host.mount(PREFIX, self.app)
        self.host.state.feeds = self.app.state.feeds
        self.http = httpx.AsyncClient(
            transport=httpx.ASGITransport(self.host), base_url=f"http://desk{PREFIX}/console/"
        )

    async def settled(self, flow, input, id):
        run = await self.engine.start(flow, input, id=id)
        await run.wait()
        return run

    def headers(self, user):
        return {"Authorization": f"Bearer {self.tokens[user]}"} if user else {}

    async def get(self, page, user="operator", **query):
        return await self.http.get(page, params=query or None, headers=self.headers(user))

    async def post(self, page, fields=(), user="operator", **query):
        body = str(httpx.QueryParams(list(fields.items() if isinstance(fields, dict) else fields)))
        return await self.http.post(page, params=query or None, content=body, headers=self.headers(user))

    async def submit(self, page, fields, user="operator", **query):
        """As a browser would: the page's hidden fields go too."""
        hidden = Reader(await self.get(page, user, **query)).hidden
        return await self.post(page, [*hidden, *fields.items()], user, **query)

    @asynccontextmanager
    async def served(self):
        with listen("127.0.0.1", 0) as listener:
            async with serving(self.host, listener):
                yield url_of(listener) + PREFIX


@asynccontextmanager
async def open_desk(db, config=None, **options):
    config = config or showcase.config()
    async with cs.Engine(db, flows=[*showcase.flows(), ECHO], config=config, **options) as engine:
        tokens = {}
        for user, roles in {"roleless": [], "other": ["approver"], **{role: [role] for role in ROLES}}.items():
            await engine.people.set_user(user, roles=roles)
            tokens[user] = (await engine.people.add_token(user)).token
        desk = Desk(engine, tokens)
        async with desk.http:
            yield desk
