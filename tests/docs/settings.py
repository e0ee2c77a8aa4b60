"""What each page takes for granted. A function named after a page sets it up, yields, then tries what the page defined.

Besides the reader, it may take pytest's fixtures.
"""

import json
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import httpx
from fastapi import FastAPI
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

import callsheet as cs
from callsheet.flow.define import define
from callsheet.server.channels.webhook import _read as read_decision
from callsheet.testing import Harness
from tests.docs.state_diagram import diagram
from tests.support.model_server import ModelServer


class Receipt(BaseModel):
    cents: int


@cs.step(idempotent=True)
def search_kb(query: str) -> str:
    return query


@cs.step
def pay_back(customer: str, amount: int) -> str:
    return "paid"


@cs.step(idempotent=True)
def investigate(topic: str) -> str:
    return f"About {topic}"


@cs.step(idempotent=True)
def write_report(parts: list[str]) -> str:
    return ", ".join(parts)


@cs.step(idempotent=True)
def transcribe(url: str) -> str:
    return url


def one_node(node, *steps, **keys):
    return define({"flow": "f", "nodes": {"it": node}, "output": "${it}", **keys}, steps={s.name: s for s in steps})


def result_of(flow, input=None):
    with Harness() as harness:
        return harness.run(flow, input)


@contextmanager
def entered(reader, manager):
    """`async with`, on the page's event loop."""
    value = reader.runner.run(manager.__aenter__())
    try:
        yield value
    finally:
        reader.runner.run(manager.__aexit__(None, None, None))


def send(reader, app, method, url, **options):
    async def request():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
            return await client.request(method, url, **options)

    return reader.runner.run(request())


def with_a_finished_run(reader):
    reader.shell.live = True
    Path("done.yaml").write_text("flow: support\nnodes:\n  only: {set: 1}\n")
    assert reader.shell.cli("run", "done.yaml", "--id", "RUN").status == 0


def readme(reader):
    reader.shell.live = True
    yield


readme_zh_cn = readme


def tutorial(reader, monkeypatch):
    reader.shell.live = True
    with ModelServer({"items": ["mug"]}) as model:
        monkeypatch.setenv("MODEL_URL", model.model_config()["base_url"])
        yield
    assert Path("payments.txt").read_text().splitlines() == ["ann 24", "bob 300", "cy 12", "di 12"]


def architecture(reader):
    def is_current(text):
        assert text.strip() == diagram(), "Draw it again: python -m tests.docs.state_diagram"

    reader.checks["mermaid"] = is_current
    yield


def access(reader):
    async def find(session):
        return SimpleNamespace(name="ann", is_staff=True) if session == "s1" else None

    reader.shell.live, app = True, FastAPI()
    with entered(reader, cs.Engine()) as engine:
        reader.give(app=app, engine=engine, my_sessions=SimpleNamespace(find=find))
        yield
        assert send(reader, app, "GET", "/ops/flows/api/runs", headers={"Cookie": "sid=s1"}).status_code == 200
        assert send(reader, app, "GET", "/ops/flows/api/runs").status_code == 401


def adapters(reader):
    reader.give(agent=Agent(TestModel(custom_output_text="Hello"), name="helper"))
    yield
    assert result_of(reader.module.support, {"question": "Hi"}) == "Hello"
    with Harness() as harness:
        run = harness.start(one_node({"call": "shout", "with": {"text": "hi"}}, cs.adapt(reader.module.Shout())), None)
        run.approve(run.show().waiting[0].task, user="ann")
        assert run.result() == "HI"


def agents(reader):
    def runs_as_a_plan(text):
        @cs.step(idempotent=True)
        def plan(results: dict[str, Any]) -> dict[str, Any]:
            return {"done": results["report"]} if results else json.loads(text)

        @cs.step(idempotent=True, name="investigate")
        def find(topic: str) -> dict[str, str]:
            return {"text": topic}

        supervisor = {"decide": "plan", "team": {"investigate": {"call": "investigate"}, "write": "write_report"}}
        assert result_of(one_node({"supervisor": supervisor}, plan, find, write_report)) == "pricing, rivals"

    reader.steps += [search_kb, pay_back, investigate, write_report]
    reader.checks["json"] = runs_as_a_plan
    yield
    node = {"supervisor": {"decide": "decide", "team": ["investigate"]}, "with": {"question": "tides"}}
    assert result_of(one_node(node, reader.module.decide, investigate)) == "About tides"


def approvals(reader):
    def inside_a_flow(text):
        @cs.flow
        def reviewed(topic: str) -> str:
            names = {"cs": cs, "draft": investigate(topic)}
            exec(text, names)
            return names["review"].value

    reader.earlier_nodes = "draft: {set: {amount: 5}}\n"
    reader.checks["python"] = inside_a_flow
    yield


def artifacts(reader):
    @cs.step(idempotent=True)
    def read_scan(scan: cs.Artifact) -> cs.Artifact:
        return cs.context().artifacts.put(cs.context().artifacts.read(scan).upper())

    @cs.flow
    def extract(scan: cs.Artifact) -> cs.Artifact:
        return read_scan(scan)

    Path("scan.pdf").write_bytes(b"a table")
    with entered(reader, cs.Engine()) as engine:
        reader.give(engine=engine, extract=extract, orders_of=lambda month: [SimpleNamespace(id=1, total=5)] * 3)
        yield
    assert reader.module.table == b"A TABLE"

    @cs.flow
    def counted(month: str) -> int:
        return reader.module.count_rows(reader.module.export(month))

    assert result_of(counted, {"month": "May"}) == 3


def channels(reader):
    with_a_finished_run(reader)
    reader.earlier_nodes = "draft: {set: Hello}\n"
    reader.checks["json"] = lambda text: read_decision(text.encode())
    sent = []
    reader.give(sms=SimpleNamespace(send=lambda person, text, key: sent.append(person)))
    yield
    flow = one_node({"approval": {"approvers": ["ann"], "notify": ["text_them"]}}, reader.module.text_them)
    with entered(reader, cs.Engine(flows=[flow])) as engine:
        reader.runner.run(reader.runner.run(engine.start(flow, None)).settled())
    assert sent == ["ann"]


def deploying(reader, redis_url):
    served = []
    reader.steps.append(transcribe)

    class Engine(cs.Engine):
        async def serve_forever(self):
            """Serves for as long as one run takes."""
            async with cs.Engine(flows=[flow], broker=redis_url) as worker:
                served.append(await (await worker.start(flow, None)).result())

    flow = one_node({"call": "transcribe", "with": {"url": "u"}, "queue": "gpu"}, transcribe)
    reader.give(cs=SimpleNamespace(Engine=Engine), flow=flow, broker=redis_url)
    yield
    assert served == ["u"]


def failure(reader):
    bank = SimpleNamespace(pay=lambda order, cents, idempotency_key: Receipt(cents=cents))
    reader.give(Receipt=Receipt, bank=bank, find_payment=lambda order, cents: None)
    yield
    node = {"call": "pay", "with": {"order": "o1", "cents": 5}}
    assert result_of(one_node(node, reader.module.pay)) == {"cents": 5}


def memory(reader):
    Path("steps.py").write_text(
        "import callsheet as cs\n"
        "@cs.step(idempotent=True)\ndef search(query: str) -> str: ...\n"
        "@cs.step(idempotent=True)\ndef write(notes: str) -> str: ...\n"
    )
    yield
    node = {"call": "note_visit", "with": {"topic": "visits"}, "memory": {"user": "user:ann"}}
    assert result_of(one_node(node, reader.module.note_visit)) == ["visits"]


def observability(reader):
    with_a_finished_run(reader)
    yield


def python(reader):
    reader.give(search_kb=search_kb, pay_back=pay_back, investigate=investigate)
    yield

    @cs.flow
    def both(text: str) -> list[str]:
        return [reader.module.refund(text, "ann"), reader.module.research(text)]

    assert list(both.spec["nodes"]) == ["refund", "research"]


def server(reader):
    Path("flow.yaml").write_text("flow: support\ninput: {text: str}\nnodes:\n  only: {set: 1}\n")
    support = cs.load("flow.yaml")
    reader.give(support=support, current_user=lambda request: None)
    with entered(reader, cs.Engine(flows=[support])) as engine:
        token, api = reader.runner.run(engine.people.add_first_admin()).token, engine.asgi()

        def request(url, headers, body):
            headers = {name: value.replace("$TOKEN", token) for name, value in headers.items()}
            return send(reader, api, "POST", url, headers=headers, content=body)

        reader.shell.request = request
        yield
    with entered(reader, reader.module.lifespan(reader.module.app)):
        assert send(reader, reader.module.app, "GET", "/ops/flows/readyz").status_code == 200


def triggers(reader):
    refund = define({"flow": "refund", "input": {"order": "int"}, "nodes": {}, "output": "${input.order}"}, steps={})
    report = define({"flow": "report", "nodes": {}}, steps={})
    pick = {"flows": ["refund"]}
    script = [pick, {"order": None}, pick, {"order": {"quote": "1042", "value": 1042}}]
    with ModelServer(*script) as model, entered(reader, cs.Engine()) as engine:
        settings = "".join(f'{key} = "{value}"\n' for key, value in model.model_config().items())
        Path("callsheet.toml").write_text(f"[models.default]\n{settings}")
        engine.add(refund)
        reader.give(engine=engine, refund=refund, report=report)
        yield
        assert reader.runner.run(reader.module.run.result()) == 1042
