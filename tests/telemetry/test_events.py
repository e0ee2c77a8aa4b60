from contextlib import aclosing

import pytest

import callsheet as cs
from callsheet.store import runs
from tests.support.flows import Clock, call, flow, safe


async def test_events_after_any_point_are_the_rest_of_the_whole(db):
    step = safe("s", cs.Transient("x"), 1, cs.Transient("y"), cs.Permanent("z"))
    nodes = {"m": {"map": [1, 2, 3], "do": call(step), "concurrency": 1}, "ok": {"approval": {"show": "${m}"}}}
    async with cs.Engine(db) as engine:
        run = await engine.start(flow(**nodes))
        assert await run.wait() == "FAILED"
        await run.retry()
        await run.wait()
        await run.approve("ok", user="ana")
        whole = await run.events()
        for after in range(1, len(whole) + 2):
            assert await run.events(after) == whole[after:]


async def test_the_end_of_a_long_log_is_read_without_the_rest(sqlite_url, monkeypatch):
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(flow(m={"map": list(range(300)), "do": call(safe("s")), "concurrency": 4}))
        view, read = await run.settled(), []
        db = await engine.runtime.read(lambda store: store.db)
        query = db.query
        monkeypatch.setattr(db, "query", lambda *args: read.extend(rows := query(*args)) or rows)
        assert [event.duration_ms > 0 for event in await run.events(view.seq - 2)] == [True, True]
    assert view.seq > 3 * runs.EVENTS_PER_ROW and len(read) < 10


async def test_filters_across_runs(db):
    clock = Clock()
    async with cs.Engine(db, clock=clock) as engine:

        async def found(limit=100, **filters):
            return [(event.run, event.task) for event in await engine.events(cs.EventFilter(**filters), limit=limit)]

        mapped = flow(m={"map": [1, 2], "do": {"nodes": {"s": call(safe("s"))}}, "concurrency": 1})
        await (await engine.start(mapped, id="old")).wait()
        clock.skip(1000)
        await (await engine.start(flow(name="g", a=call(safe("t", cs.Permanent("no")))), id="new")).wait()
        assert await found(state="failed") == [("new", "a"), ("new", "")]
        for node in ("m.s", "m[*].s"):
            assert await found(node=node, state="SUCCEEDED") == [("old", "m[0].s"), ("old", "m[1].s")]
        assert await found(node="m[1].s", state="READY") == [("old", "m[1].s")]
        assert await found(flow="f") == await found(until=clock() - 500) == await found(run="old")
        assert await found(since=clock() - 500) == await found(flow="g") != []
        assert await found(3) == (await found())[-3:]
    with pytest.raises(cs.Refused, match="Did you mean 'FAILED'"):
        cs.EventFilter(state="faild")


async def test_following_gives_each_event_once_whatever_the_writers_clock(db):
    clock, behind = Clock(), Clock()
    gated = flow(ok={"approval": {"show": 1}})
    async with cs.Engine(db, clock=behind) as worker, cs.Engine(db, worker=False, clock=clock) as client:
        old = await worker.start(gated, id="old")
        known = (await old.settled()).seq
        clock.skip(500)
        behind.skip(480)
        async with aclosing(client.follow(last=1)) as batches:
            assert [(event.run, event.seq) for event in await anext(batches)] == [("old", known)]
            new = await worker.start(gated, id="new")
            assert await anext(batches) == await new.events()
            await old.approve("ok", user="ana")
            assert await anext(batches) == await old.events(known)
        one = [event async for batch in client.follow(cs.EventFilter(run="old"), after=0) for event in batch]
        assert one == await old.events()
