from decimal import Decimal

import pytest

import callsheet as cs
from callsheet.config import Config
from callsheet.flow.define import define
from callsheet.flow.definition import StoredDefinition
from callsheet.store import published
from tests.behaviour.test_money_and_time import as_schema_1_stored_it
from tests.server.rig import FLOWS, flow, served

GREET = """
flow: greet
input: {text: str}
nodes:
  loud:
    call: shout
    with:
      text: ${input.text}!
output: ${loud}
"""


def publish(server, source, **more):
    return server.post("/api/flows", {"source": source, **more})


async def test_a_published_version_is_diffed_used_and_survives_a_restart(db):
    async with served(db) as server:
        checked = (await server.post("/api/flows/check", {"source": GREET})).json()
        assert "-      text: ${input.text}\n+      text: ${input.text}!\n" in checked["diff"]
        assert (await server.settled("greet", {"text": "a"}, "before")).output == "A"
        assert (await publish(server, GREET, replaces="stale")).status_code == 409
        assert (await publish(server, GREET, replaces=checked["previous"])).json() == checked | {"published": True}
        assert (await publish(server, GREET)).status_code == 200
        assert (await server.settled("greet", {"text": "a"}, "after")).output == "A!"
    async with served(db) as server:
        assert (await server.settled("greet", {"text": "a"}, "restarted")).output == "A!"
        assert [each["user"] for each in (await server.get("/api/flows/greet"))["published"]] == ["admin"]
    async with served(db, flows=[flow("greet", {"new": {"set": 1}}, output="deployed")]) as server:
        assert (await server.settled("greet", None, "deployed")).output == "deployed"


@pytest.mark.parametrize(
    ("has_run", "output", "used"), [(True, "file", "published"), (True, "new", "new"), (False, "file", "file")]
)
async def test_an_upgrade_keeps_a_published_version_or_says_that_it_does_not(sqlite_url, caplog, has_run, output, used):
    @cs.step(idempotent=True)
    def price() -> Decimal:
        return Decimal(5)

    def quote(output):
        return define({"flow": "quote", "nodes": {"a": {"call": "price"}}, "output": output}, steps={"price": price})

    base, over = (
        StoredDefinition(as_schema_1_stored_it(quote(it).spec), {"price": price}) for it in ("file", "published")
    )
    async with cs.Engine(sqlite_url) as engine:
        if has_run:
            await (await engine.start(base)).wait()
        new = published.Publication(1, "quote", over.hash, base.hash, {"price": "quote"}, over.stored, None, 0)
        await engine.runtime.transact(lambda db: published.add_if_next(db, new), write=True)
    async with cs.Engine(sqlite_url, flows=[quote(output)]) as engine:
        await engine.publications.refresh(force=True)
        assert await (await engine.start(engine.publications.named("quote"))).result() == used
    assert ("publish it again" in caplog.text) == (used != "published")


async def test_a_new_flow_reaches_a_worker_that_was_already_running(db):
    async with cs.Engine(db, flows=FLOWS, config=Config()), served(db, worker=False) as server:
        source = "flow: outer\nnodes:\n  inner: {flow: greet, with: {text: hi}}\noutput: ${inner}"
        assert (await publish(server, source)).status_code == 201
        assert (await server.settled("outer")).output == "HI"


async def test_an_older_version_can_be_published_again(server):
    original = await server.get("/api/flows/greet")
    await publish(server, GREET)
    assert (await publish(server, original["source"])).json()["version"] == original["version"]
    assert (await server.settled("greet", {"text": "a"})).output == "A"


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("{call: planted}", "planted"),
        ("{flow: beside.yaml}", "no flow named"),
        ("{http: {resource: crm, path: /x}}", "[resources.crm]"),
        ("{map: [1], do: {set: 1, fallback: {agent: {model: big, instructions: Hi}}}}", "[models.big]"),
        ("{agent: {model: big, instructions: Hi, tools: [shout]}}", "[models.big]"),
    ],
)
async def test_a_published_flow_reaches_only_what_the_server_has(server, tmp_path, monkeypatch, node, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text("open('imported', 'w').close()")
    (tmp_path / "beside.yaml").write_text("flow: beside\nnodes: {a: {set: 1}}")
    reply = await publish(server, f"flow: new\nmodules: [planted]\nnodes:\n  a: {node}")
    assert reply.status_code == 422 and words in reply.json()["detail"] and reply.json()["faults"]
    assert not (tmp_path / "imported").exists()
    assert "new" not in server.engine.publications.current()
