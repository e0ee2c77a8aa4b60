"""A deleted run's attempt may outlive it, and meet a new run with the same id, tasks and tickets."""

import asyncio
import logging
import threading
from contextlib import AsyncExitStack

import pytest

import callsheet as cs
from tests.support.flows import call, ended, flow, reaches, safe, scripted


@pytest.mark.parametrize("where", ["here", "worker", "executor"])
async def test_a_late_result_of_a_deleted_run_never_reaches_its_namesake(fleet, where):
    began, may_end = ({name: threading.Event() for name in ("alice", "bob")} for _ in range(2))
    contexts = {}

    @cs.step(idempotent=True)
    def look_up(value: str) -> str:
        context = contexts[value] = cs.context()
        began[value].set()
        may_end[value].wait(30)
        context.report_usage(input_tokens=len(value))
        context.memory["notes"].put(value, True)
        return f"data of {value}"

    report = flow("${a}", a=call(look_up, "${input}", queue="q", memory={"notes": "notes"}))
    async with AsyncExitStack() as stack:
        if where == "executor":
            client = await stack.enter_async_context(fleet.worker(report))
            runner = await stack.enter_async_context(fleet.executor(report))
        else:
            client = runner = await stack.enter_async_context(cs.Engine(fleet.db, flows=[report]))
        if where == "worker":
            client = await stack.enter_async_context(cs.Engine(fleet.db, worker=False))
        old = await client.start(report, "alice", id="job")
        await asyncio.to_thread(began["alice"].wait, 30)

        stalled, may_go_on = threading.Event(), threading.Event()
        if where != "here":  # so that it first hears of the cancel when the id is another run's
            runner.runtime.scheduler._inbox.put(lambda: (stalled.set(), may_go_on.wait(30)))
            await asyncio.to_thread(stalled.wait, 30)
        await old.cancel()
        await ended(old)
        await client.delete("job", forget=True)
        new = await client.start(report, "bob", id="job")
        may_go_on.set()

        assert await asyncio.to_thread(began["bob"].wait, 30)
        assert (contexts["alice"].cancelled, contexts["bob"].cancelled) == (True, False)
        may_end["alice"].set()
        async with asyncio.timeout(30):
            while runner.runtime.scheduler.runs.dispatcher.in_flight > 1:
                await asyncio.sleep(0.005)
        may_end["bob"].set()
        assert await new.result() == "data of bob"
        assert (await new.show()).usage.input_tokens == len("bob")
        assert await client.memory("notes").akeys() == ["bob"]


async def start_namesake(engine, run):
    await engine.delete(run.id, forget=True)
    namesake = await engine.start(flow(name="namesake", a=call(safe("quiet"))), id=run.id)
    await namesake.result()
    return namesake


async def test_its_logs_and_artifacts_stay_out_of_its_namesake(db):
    began, may_go_on, has_ended = threading.Event(), threading.Event(), threading.Event()

    @cs.step(idempotent=True)
    def late(value: None) -> None:
        began.set()
        may_go_on.wait(30)
        logging.getLogger("app").warning("of the deleted run")
        try:
            cs.context().artifacts.put(b"of the deleted run", name="late.txt")
        finally:
            has_ended.set()

    async with cs.Engine(db) as engine:
        old = await engine.start(flow(a=call(late)), id="job")
        await asyncio.to_thread(began.wait, 30)
        await old.cancel()
        await start_namesake(engine, old)
        may_go_on.set()
        await asyncio.to_thread(has_ended.wait, 30)
        exported = await engine.export("job")
    assert (exported["logs"], exported["artifacts"]) == ([], [])


async def test_an_artifact_that_outlives_its_run_does_not_pass_to_its_namesake(db):
    make = safe("make", then=lambda _: cs.context().artifacts.aput(b"kept", name="kept.txt"))
    async with cs.Engine(db) as engine:
        old = await engine.start(flow("${a}", a=call(make)), id="job")
        await (await engine.start(flow(name="refers", a=call(safe("s"))), await old.result())).result()
        await start_namesake(engine, old)
        assert (await engine.export("job"))["artifacts"] == []
        assert await engine.runtime.read(lambda store: store.db.query("select name from artifacts")) == [("kept.txt",)]


async def test_it_claims_no_key_in_its_namesakes_name(db):
    may_go_on = threading.Event()
    pay = scripted("pay", key=lambda value: may_go_on.wait(30) and "order-1")
    async with cs.Engine(db) as engine:
        old = await engine.start(flow(a=call(pay, timeout=0.1)), id="job")
        await reaches(old, "a", "BLOCKED")
        await old.resolve("a", "fail")
        await start_namesake(engine, old)
        may_go_on.set()
        async with asyncio.timeout(30):
            while engine.runtime.scheduler.runs.dispatcher.in_flight:
                await asyncio.sleep(0.005)
        # The namesake's task 'a' has succeeded, so a claim in its name would say that the order was paid.
        assert await (await engine.start(flow("${a}", a=call(pay, "paid")))).result() == "paid"
