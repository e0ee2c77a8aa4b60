"""A worker that falls silent inside an idempotent step, as one does whose step holds the GIL, and then comes back."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack, closing

import pytest

import callsheet as cs
from callsheet.store.connect import connect
from callsheet.store.workers import WorkerStore
from tests.support.flows import (
    Gate,
    assert_log_gives_snapshot,
    call,
    ended,
    flow,
    reaches,
    safe,
    scripted,
    states,
    until,
    values,
)


@pytest.fixture
def db(sqlite_url):
    """All of this is decided in the core."""
    return sqlite_url


class Silent:
    """Runs a flow until `gate`, where its scheduler stops and its lease is taken away."""

    def __init__(self, db, stack):
        self._db, self._stack, self._awake = db, stack, threading.Event()

    async def fall(self, work, gate):
        self._awake.set()
        self._gate, engine = gate, cs.Engine(self._db, clock=self._clock, only=["r"], grace=0, lease=3600)
        await self._stack.enter_async_context(engine)
        self._stack.callback(self._awake.set)
        self._run = await engine.start(work, id="r")
        await gate.reached()
        self._awake.clear()
        self._attempts = list(engine.runtime.scheduler.runs.attempts["r"].values())
        self._runs = engine.runtime.scheduler.runs
        with closing(connect(self._db)) as other:
            WorkerStore(other).retire(left=[engine.runtime.scheduler.presence.id], lease=1e9, now=time.time())
        engine.runtime.drain(3600)  # or it would compete for the run

    def wake(self):
        self._awake.set()
        return self._run

    async def come_back(self, run):
        self._gate.open()
        await until(run, lambda _: all(attempt.has_ended for attempt in self._attempts))
        self._awake.set()
        await until(run, lambda _: "r" not in self._runs.attempts)

    def _clock(self):
        if threading.current_thread().name == "callsheet-scheduler":
            self._awake.wait()
        return time.time()


@pytest.fixture
async def silent(db):
    async with AsyncExitStack() as stack:
        yield Silent(db, stack)


async def test_the_late_result_of_a_read_is_used_and_the_attempt_after_it_is_stopped(db, silent):
    first, second, after = Gate("late"), Gate("again"), scripted("after")
    work = flow("${b}", a=call(safe("crunch", first, second)), b=call(after, "${a}"))
    await silent.fall(work, first)
    async with cs.Engine(db, flows=[work]) as engine:
        await second.reached()
        await silent.come_back(run := engine.run("r"))
        assert await asyncio.wait_for(run.result(), 30) == "late"
        await asyncio.wait_for(second.interrupted.wait(), 30)
        await assert_log_gives_snapshot(run)
    assert values(after) == ["late"]


@pytest.mark.parametrize(("then", "result"), [("again", "again"), (cs.Permanent("duplicate"), "late")])
async def test_a_write_takes_it_only_if_the_attempt_in_flight_gives_no_result(db, silent, then, result):
    first, second = Gate("late"), Gate(then)
    pay = safe("pay", first, second, writes=True)
    work = flow("${a}", a=call(pay))
    await silent.fall(work, first)
    async with cs.Engine(db, flows=[work]) as engine:
        await second.reached()
        await silent.come_back(run := engine.run("r"))
        assert states(await run.show()) == {"a": "RUNNING"}
        second.open()
        assert await asyncio.wait_for(run.result(), 30) == result
    assert len(pay.calls) == 2 and len({seen.request_id for seen in pay.calls}) == 1


async def test_it_ends_a_wait_for_a_retry(db, silent):
    first = Gate("late")
    pay = safe("pay", first, cs.Transient("busy", retry_after=3600), writes=True)
    work = flow("${a}", a=call(pay))
    await silent.fall(work, first)
    async with cs.Engine(db, flows=[work]) as engine:
        await until(run := engine.run("r"), lambda view: len(pay.calls) == 2 and states(view)["a"] == "READY")
        await silent.come_back(run)
        assert await asyncio.wait_for(run.result(), 30) == "late"


async def test_it_settles_nothing_in_a_later_round(db, silent):
    first, third = Gate("late"), Gate("third")
    work = flow("${a}", a=call(safe("read", first, cs.Permanent("no"), third, writes=False)))
    await silent.fall(work, first)
    async with cs.Engine(db, flows=[work]) as engine:
        await ended(run := engine.run("r"))
        await run.retry()
        await third.reached()
        await silent.come_back(run)
        third.open()
        assert await asyncio.wait_for(run.result(), 30) == "third"


async def test_a_late_failure_speaks_for_no_other_attempt(db, silent):
    first, second = Gate(cs.Permanent("no")), Gate("again")
    work = flow("${a}", a=call(safe("read", first, second)))
    await silent.fall(work, first)
    async with cs.Engine(db, flows=[work]) as engine:
        await second.reached()
        await silent.come_back(run := engine.run("r"))
        second.open()
        assert await asyncio.wait_for(run.result(), 30) == "again"


async def test_a_worker_that_is_back_does_not_stop_the_attempt_that_outlived_its_lease(db, silent):
    """The step may have more to do once it lets go of the GIL, and would be stopped there in every attempt."""
    first, second = Gate("late"), Gate("again")
    work = flow("${a}", a=call(safe("crunch", first, second)), w={"wait": "go"})
    await silent.fall(work, first)
    async with cs.Engine(db, flows=[work]) as engine:
        await second.reached()
        await silent.wake().signal("go", 1)
        first.open()
        assert await asyncio.wait_for(engine.run("r").result(), 30) == "late"


async def test_it_stops_that_attempt_once_no_result_is_wanted(db, silent):
    first = Gate("late")
    work = flow(a=call(safe("crunch", first, "again")), w={"wait": "go"})
    await silent.fall(work, first)
    async with cs.Engine(db, flows=[work]) as engine:
        await reaches(engine.run("r"), "a", "SUCCEEDED")
        await silent.wake().signal("go", 1)
        await asyncio.wait_for(first.interrupted.wait(), 30)
