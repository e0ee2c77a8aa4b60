import json
from contextlib import AsyncExitStack

from callsheet.store.runs import RunStore


def stream(server, user="viewer", **headers):
    return server.http.stream("GET", "/api/runs/r/stream", headers=server.headers(user) | headers)


async def read(lines, until=None):
    found = []
    async for line in lines:
        if line.startswith("data: "):
            found.append(json.loads(line[6:]))
            if until is not None and found[-1].get("seq") == until:
                break
    return found


async def finish(server):
    for _ in range(2):
        await server.engine.run("r").signal("go")


async def test_a_stream_resumes_with_no_gap_or_repeat(any_server):
    server = any_server
    view = await server.settled("waits")
    async with stream(server) as reply:
        before = await read(reply.aiter_lines(), until=view.seq)
    async with stream(server, **{"Last-Event-ID": str(view.seq)}) as reply:
        await finish(server)
        *after, end = await read(reply.aiter_lines())
    assert before + after == (await server.get("/api/runs/r/events"))["events"]
    assert end == {"state": "SUCCEEDED"}
    async with stream(server, **{"Last-Event-ID": str(after[-1]["seq"])}) as reply:
        assert reply.status_code == 204


async def test_many_clients_cost_one_read_of_each_event(server, monkeypatch):
    view, events, counts = await server.settled("waits"), RunStore.events, []
    monkeypatch.setattr(RunStore, "events", lambda *a, **k: counts.append(len(found := events(*a, **k))) or found)
    async with AsyncExitStack() as stack:
        clients = [(await stack.enter_async_context(stream(server))).aiter_lines() for _ in range(10)]
        for lines in clients:
            await read(lines, until=view.seq)
        await finish(server)
        (last,) = {(await read(lines))[-2]["seq"] for lines in clients}
    assert sum(counts) == last


async def test_a_stream_reads_only_what_it_sends_and_the_latest_events(server, monkeypatch):
    monkeypatch.setattr("callsheet.operations.following.EVENTS_KEPT", 2)
    monkeypatch.setattr("callsheet.operations.following.EVENTS_PER_BATCH", 3)
    await server.settled("waits")
    await finish(server)
    await server.engine.run("r").result()
    whole, events, counts = (await server.get("/api/runs/r/events"))["events"], RunStore.events, []
    monkeypatch.setattr(RunStore, "events", lambda *a: counts.append(len(found := events(*a))) or found)
    for after in range(len(whole)):
        counts.clear()
        async with stream(server, **{"Last-Event-ID": str(after)}) as reply:
            assert await read(reply.aiter_lines()) == [*whole[after:], {"state": "SUCCEEDED"}]
        assert max(counts, default=0) <= 3 and sum(counts) <= len(whole) - after + 2


async def test_revoking_a_token_ends_its_stream(server):
    view = await server.settled("waits")
    async with stream(server) as reply:
        lines = reply.aiter_lines()
        await read(lines, until=view.seq)
        await server.engine.people.revoke(server.tokens["viewer"].id)
        await finish(server)
        assert await read(lines) == []
