"""How following one run ends."""

import asyncio
from contextlib import aclosing

import pytest

import callsheet as cs
from callsheet.errors import StoreError
from callsheet.operations import following
from tests.support.flows import Clock, flow

WAITS, ENDS = flow(w={"wait": "go"}), flow(name="g", a={"set": 1})
R = cs.EventFilter(run="r")


async def rest_of(batches):
    async with asyncio.timeout(10):
        return [event async for batch in batches for event in batch]


async def settled(engine, flow):
    await (run := await engine.start(flow, id="r")).wait()
    return run


async def test_a_closed_engine_is_not_taken_for_the_runs_end(sqlite_url):
    engine = cs.Engine(sqlite_url)
    with pytest.raises(RuntimeError, match="not running"):
        await rest_of(engine.follow(R, after=0))
    async with engine:
        await settled(engine, WAITS)
        await anext(batches := engine.follow(R, after=0))
    for each in (batches, engine.follow(R, after=0)):
        with pytest.raises(RuntimeError, match="has been closed"):
            await rest_of(each)


async def test_an_outage_is_waited_out_and_any_other_fault_is_raised(sqlite_url, monkeypatch):
    async with cs.Engine(sqlite_url) as engine:
        run, views, faults = await settled(engine, WAITS), following.event_views, [StoreError("down")] * 2

        def faulty(*args):
            if faults:
                raise faults.pop()
            return views(*args)

        monkeypatch.setattr(following, "event_views", faulty)
        batches = engine.follow(R, after=0)
        assert await anext(batches) == await run.events()
        faults.append(ValueError("unreadable"))
        await run.signal("go")
        with pytest.raises(ValueError, match="unreadable"):
            await rest_of(batches)
        assert await rest_of(engine.follow(R, after=0)) == await run.events()


async def test_a_run_with_a_deleted_ones_id_is_another_run(sqlite_url):
    async with cs.Engine(sqlite_url) as engine:
        old = await settled(engine, WAITS)
        async with aclosing(engine.follow(R, after=0)) as batches:
            await anext(batches)
            await old.cancel()
            await old.wait()
            await engine.delete("r", forget=True)
            new = await settled(engine, ENDS)
            assert await rest_of(engine.follow(R, after=0)) == await new.events()
            assert {event.flow for event in await rest_of(batches)} <= {"f"}


async def test_a_filter_that_nothing_can_match_ends_at_once(sqlite_url):
    async with cs.Engine(sqlite_url) as engine:
        seq = (await (await settled(engine, WAITS)).show()).seq
        for wanted in (cs.EventFilter(run="r", flow="g"), cs.EventFilter(run="unknown")):
            assert await rest_of(engine.follow(wanted, after=seq)) == []


async def test_no_event_is_repeated_from_before_the_first(sqlite_url):
    async with cs.Engine(sqlite_url) as engine:
        run = await settled(engine, ENDS)
        assert await rest_of(engine.follow(R, after=-2)) == await run.events()


async def test_until_ends_it_though_the_run_never_rests(sqlite_url, monkeypatch):
    async with cs.Engine(sqlite_url, clock=(clock := Clock())) as engine:
        waits_twice = flow(w={"wait": "go"}, then={"wait": "another", "after": ["w"]})
        run, read = await settled(engine, waits_twice), engine.runtime.read
        before, wanted = await run.events(), cs.EventFilter(run="r", until=clock() + 5)
        clock.skip(10)

        async def and_then_more(query):
            found = await read(query)
            await run.signal("another")
            return found

        monkeypatch.setattr(engine.runtime, "read", and_then_more)
        assert await rest_of(engine.follow(wanted, after=0)) == before
