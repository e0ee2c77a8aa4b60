"""Shutting down, and coming back with other code."""

import asyncio

import pytest

import callsheet as cs
from tests.support.flows import Gate, call, flow, reaches, reasons, safe, scripted, states, until


async def test_shutdown_lets_work_in_flight_finish_and_starts_no_more(db):
    gate, second = Gate(), scripted("second")
    first = scripted("first", gate)
    both = flow("${b}", a=call(first, 1), b=call(second, "${a}"))
    async with cs.Engine(db) as engine:
        await engine.start(both, id="r")
        await gate.reached()
        asyncio.get_running_loop().call_later(0.1, gate.open)
    async with cs.Engine(db, worker=False) as client:
        view = await client.run("r").show()
    assert states(view) == {"a": "SUCCEEDED", "b": "READY"} and "No live worker" in view.status
    async with cs.Engine(db, flows=[both]) as engine:
        assert await asyncio.wait_for(engine.run("r").result(), 4) == 1
    assert len(first.calls) == len(second.calls) == 1


async def test_work_that_outlasts_the_grace_period_runs_again_only_if_idempotent(db):
    reading, writing = Gate(), Gate()
    read, write = safe("read", reading), scripted("write", writing)
    both = flow(a=call(read, retry=0), b=call(write))
    async with cs.Engine(db, grace=0) as engine:
        await engine.start(both, id="r")
        await reading.reached()
        await writing.reached()
    async with cs.Engine(db, flows=[both]) as engine:
        view = await engine.run("r").settled()
    assert (states(view)["a"], reasons(view), len(write.calls)) == ("SUCCEEDED", {"b": "unknown"}, 1)


async def started_on(db, step):
    old = flow("old ${a}", a=call(step, 1))
    async with cs.Engine(db, worker=False) as client:
        await client.start(old, id="r")
    return old


async def test_a_run_keeps_its_version_and_uses_todays_code(db):
    await started_on(db, safe("step", "code"))
    async with cs.Engine(db, flows=[flow("new ${a}", a=call(safe("step", "fix")))]) as engine:
        assert await engine.run("r").result() == "old fix"


@pytest.mark.parametrize(
    ("deployed", "reason"), [(safe("other"), "missing_step"), (safe("step", returns=str), "changed_step")]
)
async def test_a_missing_or_changed_step_blocks_until_a_worker_has_it(db, deployed, reason):
    old = await started_on(db, safe("step", returns=int))
    async with cs.Engine(db, flows=[flow(a=call(deployed))]) as engine:
        view = await reaches(engine.run("r"), "a", "BLOCKED")
    assert (reasons(view), deployed.calls) == ({"a": reason}, []) and "'step'" in view.status
    async with cs.Engine(db, flows=[old]) as engine:
        assert await engine.run("r").result() == "old 1"


@pytest.mark.parametrize("was_idempotent", [True, False])
async def test_the_stricter_of_the_stored_and_the_current_safety_holds(db, was_idempotent):
    await started_on(db, scripted("step", idempotent=was_idempotent))
    step = scripted("step", TimeoutError(), idempotent=not was_idempotent)
    async with cs.Engine(db, flows=[flow(a=call(step))]) as engine:
        view = await until(engine.run("r"), lambda view: view.state != "RUNNING")
    assert (reasons(view), len(step.calls)) == ({"a": "unknown"}, 1)
