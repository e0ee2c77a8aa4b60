"""A clock that was wrong, and has been corrected."""

import asyncio
import time
from contextlib import closing

import pytest

import callsheet as cs
from callsheet.core import inputs
from callsheet.runtime.requests import Request
from callsheet.store.connect import connect
from callsheet.store.misdated import Misdated, may_be_misdated
from callsheet.store.workers import WorkerStore
from tests.support.flows import Clock, assert_log_gives_snapshot, call, flow, reaches, safe, states, until

HOUR = 3600


def ahead():
    clock = Clock()
    clock.skip(HOUR)
    return clock


def soon(run):
    return asyncio.wait_for(run.result(), 30)


@pytest.mark.parametrize("by", ["the same worker", "another"])
async def test_a_rate_limit_goes_on(db, by):
    one, clock = flow("${a}", a=call(safe("step"), 1)), ahead()
    config = cs.Config.parse({"resources": {"step:step": {"rate": "100/s"}}})
    async with cs.Engine(db, config=config, clock=clock) as engine:
        await soon(await engine.start(one))
        if by == "the same worker":
            clock.skip(-HOUR)
            assert await soon(await engine.start(one)) == 1
    async with cs.Engine(db, config=config) as engine:
        assert await soon(await engine.start(one)) == 1


async def test_a_run_that_a_client_started_is_taken(sqlite_url):
    one = flow("${a}", a=call(safe("step"), 1))
    async with cs.Engine(sqlite_url, worker=False, clock=ahead()) as client:
        await client.start(one, id="r")
    async with cs.Engine(sqlite_url, flows=[one]) as engine:
        assert await soon(engine.run("r")) == 1


async def test_sleeps_timeouts_and_retries_take_their_own_length_from_the_correction(db):
    clock, flaky = ahead(), safe("flaky", cs.Transient("busy", retry_after=60))
    timers = flow(
        nap={"sleep": "1m"},
        naps={"map": "${[1, 2]}", "do": {"sleep": "1m"}},
        wait={"wait": "go", "timeout": "1m", "on_failure": "skip"},
        again=call(flaky),
    )
    async with cs.Engine(db, clock=clock) as engine:
        run = await engine.start(timers)
        await until(run, lambda view: flaky.calls and states(view)["again"] == "READY")
        corrected = time.time()
        clock.skip(-HOUR, engine)
        view = await until(run, lambda view: all(waiting.until < time.time() + 61 for waiting in view.waiting))
        assert len(view.waiting) == 5 and all(waiting.until > corrected + 59 for waiting in view.waiting)
        clock.skip(61, engine)
        await soon(run)
        await assert_log_gives_snapshot(run)


async def test_no_timer_fires_early_if_it_was_the_later_clock_that_was_wrong(sqlite_url):
    clock = ahead()  # the right time, here
    async with cs.Engine(sqlite_url, clock=clock) as engine:
        run = await engine.start(flow(nap={"sleep": "10m"}))
        (first,) = (await reaches(run, "nap", "BLOCKED")).waiting
        clock.skip(-HOUR, engine)
        await until(run, lambda view: view.waiting[0].until < first.until)
        clock.skip(HOUR)
        await engine.runtime.submit(Request(run.id, inputs.Tick(), needs_lock=True))
        assert (await run.show()).waiting == [first]
        clock.skip(600, engine)
        await soon(run)


async def test_a_worker_whose_own_clock_is_behind_moves_no_timer(db):
    napping = flow(nap={"sleep": "10m"})
    async with cs.Engine(db) as engine:
        await engine.start(napping)
    with closing(connect(db)) as store:
        assert Misdated(store, time.time() - HOUR).runs([napping.name]) == []


def test_leases_notices_pointers_and_schedules_come_back_from_the_future(db):
    now = time.time()
    later = now + HOUR
    with closing(connect(db)) as store:
        WorkerStore(store).register("dead", "host", 1, None, {})
        store.query("update workers set seen = ?", later)
        store.query("insert into schedules values ('s', 'v', ?, null, null, null)", later)
        store.query("insert into pointers values ('p', 'r', 'q', 's', 'f', 'n', 0, ?, ?)", later, later)
        for id, created in (("misdated", later), ("put off", now)):
            sql = "insert into notices values (?, 'r', 'f', 't', 1, 'ask', 'c', null, ?, ?, 0, null, 'pending')"
            store.query(sql, id, created, later)
        assert may_be_misdated(store, now) and Misdated(store, now).repair() and not may_be_misdated(store, now)
        assert WorkerStore(store).present()[0].silence >= 0
        assert store.query("select settled, published, taken from schedules, pointers") == [(now, 0, 0)]
        assert store.query("select due from notices order by id") == [(now,), (later,)]


async def test_a_timer_is_mended_though_its_run_has_since_been_written_under_the_right_time(db):
    work = flow(go={"wait": "go"}, nap={"sleep": "1m", "after": ["go"]}, other={"wait": "other"})
    async with cs.Engine(db) as engine:
        await (await engine.start(work, id="r")).settled()
    for clock, event in ((ahead(), "go"), (Clock(), "other")):
        async with cs.Engine(db, worker=False, clock=clock) as client:
            await client.run("r").signal(event, 1)
    async with cs.Engine(db, flows=[work]) as engine:
        await until(engine.run("r"), lambda view: view.waiting[0].until < time.time() + 61)
    with closing(connect(db)) as store:
        assert not may_be_misdated(store, time.time())


APPROVAL = {"approvers": ["ann"], "remind": "4m", "escalate": {"after": "5m", "to": ["bob"]}, "timeout": "7m"}


async def asked_and_rewound(engine, clock):
    run = await engine.start(flow(ask={"approval": APPROVAL | {"notify": [safe("tell")]}}))
    await reaches(run, "ask", "BLOCKED")
    clock.skip(-HOUR, engine)
    await until(run, lambda view: view.waiting[0].until < time.time() + 421)
    return run


async def actions_after(engine, run, clock, seconds):
    clock.skip(seconds)
    await engine.runtime.submit(Request(run.id, inputs.Tick(), needs_lock=True))
    return [record.action for record in await engine.audit(run=run.id) if record.action != "ask"]


async def test_an_approval_reminds_escalates_and_expires_from_the_correction(sqlite_url):
    async with cs.Engine(sqlite_url, clock=(clock := ahead())) as engine:
        run = await asked_and_rewound(engine, clock)
        assert await actions_after(engine, run, clock, 241) == ["remind"]
        assert await actions_after(engine, run, clock, 60) == ["remind", "escalate"]
        assert await actions_after(engine, run, clock, 120) == ["remind", "escalate", "expire"]


async def test_an_approval_does_nothing_early_if_it_was_the_later_clock_that_was_wrong(sqlite_url):
    async with cs.Engine(sqlite_url, clock=(clock := ahead())) as engine:
        run = await asked_and_rewound(engine, clock)
        assert await actions_after(engine, run, clock, HOUR) == []
        assert await actions_after(engine, run, clock, 421) == ["expire"]
