import asyncio
import json
import re
from urllib.parse import quote

import pytest

from callsheet.flow.define import define
from callsheet.server.app import access_table
from callsheet.store import listing
from callsheet.store.connect import connect

JSON = {"Content-Type": "application/json"}


async def test_values_pass_exactly(any_server):
    value = {"z": 2**200, "a": "nul\x00 中 😀", "m": [1.0, -0.0, 1e-300, None, {"b": 1, "a": 2}]}
    await any_server.settled("echo", value)
    shown = await any_server.get("/api/runs/r")
    assert json.dumps(shown["input"]) == json.dumps(shown["output"]) == json.dumps(value)


async def test_an_idempotency_key_starts_one_run_for_each_user(server):
    def start(input, user="operator"):
        return server.post("/api/runs", {"flow": "echo", "input": input}, user=user, headers={"Idempotency-Key": "k"})

    replies = await asyncio.gather(*(start(1) for _ in range(8)))
    assert len({reply.json()["id"] for reply in replies}) == 1
    assert (await start(2)).status_code == 409
    assert (await start(2, "admin")).status_code == 201
    assert len((await server.get("/api/runs"))["runs"]) == 2


async def test_a_repeated_signal_counts_once(server):
    view = await server.settled("waits")
    for run, key, data in ("r", "a", 1), ("r", "a", 1), (view.trace_id, "b", 2):
        reply = await server.post(
            f"/api/runs/{run}/signal", {"event": "go", "data": data}, headers={"Idempotency-Key": key}
        )
        assert reply.json() == {"id": "r"}
    assert await server.engine.run("r").result() == [1, 2]


async def test_a_traceparent_is_kept(server):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    await server.post("/api/runs", {"flow": "echo"}, headers={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    first = (await server.get(f"/api/runs/{trace}/events", limit=1))["events"][0]
    assert (first["trace_id"], first["parent_span_id"]) == (trace, "00f067aa0ba902b7")


@pytest.mark.parametrize("id", ["a/events", "100%", "%2F", "单 ?#"])
async def test_any_run_id_can_be_addressed(server, id):
    await server.settled("echo", id=id)
    assert (await server.get(f"/api/runs/{quote(id, safe='')}"))["id"] == id


async def test_pages_hold_each_run_once_while_more_start(any_server):
    server, ids, seen, cursor = any_server, [f"r{n:02}" for n in range(25)], [], {}
    await server.post("/api/batches", {"flow": "echo", "inputs": dict.fromkeys(ids)})  # all at the same instant
    while cursor.get("cursor", "") is not None:
        page = await server.get("/api/runs", limit=10, flow="echo", **cursor)
        await server.post("/api/runs", {"flow": "echo"})
        seen += [run["id"] for run in page["runs"]]
        cursor = {"cursor": page["next"]}
    assert seen == ids[::-1]


async def test_filters(any_server):
    first = await any_server.settled("echo", id="done")
    await any_server.settled("waits", id="held")

    async def ids(**filters):
        return [run["id"] for run in (await any_server.get("/api/runs", **filters))["runs"]]

    assert await ids(state="blocked") == await ids(flow="waits", state="BLOCKED") == await ids(id="held") == ["held"]
    assert await ids(state="SUCCEEDED") == await ids(id=first.trace_id) == ["done"]
    assert await ids(since="2000-01-01T00:00:00Z") == ["held", "done"]
    assert await ids(since="29990105") == []
    assert await ids(until="2000-01-01T00:00:00Z") == await ids(flow="echo", state="BLOCKED") == []


@pytest.mark.parametrize(
    ("filters", "index"),
    [
        ({}, "runs_created"),
        ({"state": "SUCCEEDED"}, "runs_created"),
        ({"flow": "f", "state": "SUCCEEDED"}, "runs_of_flow"),
        ({"flow": "f", "state": "FAILED", "since": 1.0}, "runs_in_state"),
        ({"flow": "f", "state": "FAILED", "id": "x", "since": 1.0}, "runs_trace"),
    ],
)
def test_a_page_is_read_off_an_index(sqlite_url, filters, index):
    db = connect(sqlite_url)
    sql, params = listing.select(listing.Wanted(**filters, after=(9.0, "z")), 50)
    plan = " ".join(row[-1] for row in db.query(f"explain query plan {sql}", *params))
    db.close()
    assert index in plan and "SCAN" not in plan
    assert "id" in filters or "TEMP B-TREE" not in plan


async def test_steering_records_the_caller(server):
    await server.settled("waits")
    for command in "pause", "resume", "cancel", "retry":
        assert (await server.post(f"/api/runs/r/{command}", user="operator")).status_code == 200
    assert sum(event["actor"] == "operator" for event in (await server.get("/api/runs/r/events"))["events"]) >= 4


async def test_resolve_one_and_many_then_fork(server):
    for id in "abc":
        await server.settled("stuck", id=id)
    listed = (await server.get("/api/blocked"))["tasks"]
    await server.post("/api/runs/a/resolve", {"task": "work", "action": "output", "output": "one"})
    answer = (await server.post("/api/blocked/resolve", {"tasks": listed, "action": "output", "output": "all"})).json()
    assert (answer["resolved"], [each["run"] for each in answer["refused"]]) == (2, ["a"])
    assert [await server.engine.run(id).result() for id in "abc"] == ["one", "all", "all"]

    await server.settled("greet", {"text": "a"})
    assert (await server.get("/api/runs/r/task", path="loud"))["inputs"] == {"text": "a"}
    fork = await server.post("/api/runs/r/fork", {"task": "loud", "input": {"text": "b"}, "latest": True})
    assert await server.engine.run(fork.json()["id"]).result() == "B"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"flow": "gret"}', 404, "Did you mean 'greet'"),
        (b'{"flow": "greet", "input": {"text": 1}}', 422, "text"),
        (b'{"flow": "echo", "inptu": 1}', 422, "body.inptu"),
        (b'{"flow": "echo", "input": NaN}', 400, "not valid JSON"),
        (b'{"flow": "echo", "input": 1e999}', 422, "inf"),
        (b'{"flow": "echo", "input": "\\ud800"}', 400, "not valid JSON"),
        (b'{"flow": "echo", "input": ' + b"[" * 1_000_000, 400, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_bad_start_stores_nothing(server, body, status, words):
    reply = await server.post("/api/runs", content=body, headers=JSON)
    assert reply.status_code == status and words in reply.json()["detail"]
    assert await server.engine.runs() == []


async def test_an_oversized_body_is_refused_before_it_is_sent(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
    writer.write(b"POST /api/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_chunked_body_is_cut_off_at_the_limit(server):
    async def chunks():
        for _ in range(17):
            yield b" " * 2**20

    assert (await server.post("/api/runs", content=chunks(), headers=JSON)).status_code == 413


async def test_a_query_that_would_be_ignored_is_refused(server):
    await server.settled("echo", 1)
    for query, words in {
        "flwo=greet": "Did you mean 'flow'?",
        "tenant=acme": "It takes flow, state, id,",
        "flow=greet&flow=echo": "Give it once",
    }.items():
        reply = await server.call("GET", f"/api/runs?{query}")
        assert reply.status_code == 422 and words in reply.json()["detail"]
    for query in "runs?flow=", "audit?actor=", "blocked?task=":
        assert (await server.call("GET", f"/api/{query}")).status_code == 422
    assert (await server.call("GET", "/api/runs?tenant=acme", user=None)).status_code == 401
    for method, path, needs in access_table(server.app):
        if path.startswith("/api/") and needs != "signature":
            reply = await server.call(method, re.sub(r"{\w+}", "r", path) + "?dry_run=true")
            assert reply.status_code == 422 and "no query parameter 'dry_run'" in reply.text, path
    assert [run["id"] for run in (await server.get("/api/runs", flow="echo"))["runs"]] == ["r"]


async def test_a_decimal_keeps_its_digits(server):
    written = {"flow": "pay", "input": {"amount": "Decimal", "rate": "float"}, "nodes": {"a": {"set": 1}}}
    server.engine.add(define(written, steps={}))
    body = b'{"flow": "pay", "id": "r", "input": {"amount": 1.000000000000000001, "rate": 0.50}}'
    await server.post("/api/runs", content=body, headers={"Content-Type": "application/json"})
    assert (await server.get("/api/runs/r"))["input"] == {"amount": "1.000000000000000001", "rate": 0.5}
