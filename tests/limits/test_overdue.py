"""An attempt that was given up on holds its slot for as long as it really runs."""

import asyncio
import threading

import pytest

import callsheet as cs
from callsheet.store.overdue_slots import OverdueSlots
from tests.support.flows import call, ended, flow, reasons, safe, until

ONE_AT_A_TIME = cs.Config.parse({"resources": {"crm": {"concurrency": 1}}})


@pytest.fixture
def thread():
    """Makes a flow whose step sets `began`, and then hangs until `may_end` is set."""

    def hanging(*, idempotent, **keys):
        @cs.step(idempotent=idempotent)
        def hang(value: None) -> None:
            hanging.began.set()
            hanging.may_end.wait(60)

        return flow(name="hanging", a=call(hang, resource="crm", retry={"max": 0}, **keys))

    hanging.began, hanging.may_end = threading.Event(), threading.Event()
    yield hanging
    hanging.may_end.set()


def after(thread):
    return flow("${a}", name="next", a=call(safe("look", then=lambda _: thread.may_end.is_set()), resource="crm"))


async def overdue(engine):
    return await engine.runtime.read(lambda store: OverdueSlots(store.db).count("crm"))


async def assert_waits_for(thread, engine):
    run = await engine.start(after(thread))
    await (await engine.start(flow(name="elsewhere", a=call(safe("pass_by"))))).result()
    view = await until(
        run, lambda view: "'crm' (1 at a time, 1 still running after a timeout or a cancel)" in view.status
    )
    assert reasons(view) == {"a": "limit"}
    thread.may_end.set()
    assert await run.result() is True


@pytest.mark.parametrize("idempotent", [True, False])
@pytest.mark.parametrize("apart", [False, True])
async def test_a_thread_past_its_timeout_keeps_its_slot(db, thread, idempotent, apart):
    async with cs.Engine(db, config=ONE_AT_A_TIME) as one, cs.Engine(db, config=ONE_AT_A_TIME) as other:
        run = await one.start(thread(idempotent=idempotent, timeout=0.2))
        await until(run, lambda view: view.state != "RUNNING")
        await assert_waits_for(thread, other if apart else one)
        assert await overdue(one) == 0


async def test_a_cancelled_thread_keeps_its_slot_even_once_its_run_is_deleted(db, thread):
    async with cs.Engine(db, config=ONE_AT_A_TIME) as one, cs.Engine(db, config=ONE_AT_A_TIME) as other:
        run = await one.start(thread(idempotent=True))
        await asyncio.to_thread(thread.began.wait)
        await run.cancel()
        await one.delete(run.id)
        await assert_waits_for(thread, other)


async def test_the_default_limit_counts_such_threads_too(sqlite_url, thread, monkeypatch):
    monkeypatch.setattr("callsheet.runtime.limits.gate.DEFAULT_THREADS", 1)
    async with cs.Engine(sqlite_url) as engine:
        await ended(await engine.start(thread(idempotent=True, timeout=0.2)))
        run = await engine.start(after(thread))
        await until(run, lambda view: view.status == "Waiting for a worker or a limit to admit a.")
        thread.may_end.set()
        assert await run.result() is True


async def test_a_worker_shuts_down_beside_such_a_thread_and_its_slot_lapses(db, thread):
    async with cs.Engine(db, config=ONE_AT_A_TIME) as other:
        async with asyncio.timeout(20), cs.Engine(db, config=ONE_AT_A_TIME, grace=60) as one:
            await ended(await one.start(thread(idempotent=True, timeout=0.2)))
            run = await other.start(after(thread))
            assert await overdue(other) == 1
        assert await run.result() is False
