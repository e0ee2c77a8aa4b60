"""Steps that one worker lacks, or that have been renamed."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

import callsheet as cs
from callsheet.store.connect import connect
from callsheet.store.workers import WorkerStore
from tests.support.flows import (
    Clock,
    Gate,
    assert_log_gives_snapshot,
    call,
    ended,
    flow,
    reaches,
    reasons,
    safe,
    scripted,
    until,
)


async def test_a_worker_that_is_already_there_takes_a_task_that_another_holds_for_its_step(db):
    clock = Clock()
    old = flow(a=call(safe("old")))
    new = flow("${a}", w={"wait": "go"}, a=call(safe("added"), "${w}"))
    newer = flow(a=call(safe("added")))
    async with cs.Engine(db, worker=False) as web:
        await web.start(new, id="r")
    async with cs.Engine(db, flows=[newer], clock=clock) as engine, cs.Engine(db, flows=[old], clock=clock) as behind:
        await (await engine.start(newer)).result()  # so it is past what a worker does on arriving
        await behind.run("r").signal("go", 7)
        run = engine.run("r")
        assert reasons(await run.show()) == {"a": "missing_step"}
        clock.skip(60, behind)
        await (await behind.start(old)).result()
        engine.runtime.scheduler.look_for_work()
        assert await asyncio.wait_for(run.result(), 30) == 7
        assert [event.type for event in await run.events()].count("hold") == 1


@pytest.fixture
async def split(db):
    """A run whose first worker runs one step and lacks the other, which a second worker has then done."""
    gate, clock, added = Gate("slow"), Clock(), safe("added")
    slow = scripted("slow", gate)
    new = flow(["${a}", "${b}"], a=call(slow), b=call(added, "added"))
    async with cs.Engine(db, worker=False) as web:
        await web.start(new, id="r")
    async with cs.Engine(db, flows=[flow(a=call(slow))], clock=clock, grace=0) as behind:
        await gate.reached()
        assert reasons(await behind.run("r").show()) == {"b": "missing_step"}
        async with cs.Engine(db, flows=[new], clock=clock) as engine:
            await reaches(run := engine.run("r"), "b", "SUCCEEDED")
            yield SimpleNamespace(run=run, gate=gate, clock=clock, behind=behind, engine=engine)
    assert len(slow.calls) == len(added.calls) == 1


async def test_a_held_task_does_not_wait_for_the_steps_in_flight_on_the_worker_that_lacks_it(split):
    split.gate.open()
    assert await asyncio.wait_for(split.run.result(), 30) == ["slow", "added"]
    await assert_log_gives_snapshot(split.run)


async def test_the_new_owner_notices_when_that_worker_is_lost(db, split):
    with closing(connect(db)) as other:
        WorkerStore(other).retire(left=[split.behind.runtime.scheduler.presence.id], lease=1e9, now=split.clock())
    split.clock.skip(60, split.engine)
    await until(split.run, lambda view: reasons(view) == {"a": "unknown"})
    split.gate.open()
    assert await asyncio.wait_for(split.run.result(), 30) == ["slow", "added"]


async def test_that_worker_hears_of_a_cancel(split):
    (attempt,) = split.behind.runtime.scheduler.runs.attempts["r"].values()
    await split.run.cancel()
    split.clock.skip(60, split.behind)
    await until(split.run, lambda _: attempt.context.cancel_requested)
    split.gate.open()
    assert (await ended(split.run)).state == "CANCELLED"


async def test_a_renamed_step_serves_runs_in_flight_and_keeps_its_keys(db):
    before = scripted("charge", key=lambda value: value)
    after = scripted("take_payment", key=lambda value: value, formerly="charge")
    old = flow("${a}", w={"wait": "go"}, a=call(before, "${w}"))
    new = flow("${a}", a=call(after, "${input}"))
    async with cs.Engine(db) as engine:
        done, waiting, slow = await engine.start_many(old, dict.fromkeys(["done", "waiting", "slow"]))
        await done.signal("go", "one")
        await done.result()
    async with cs.Engine(db, flows=[new]) as engine:
        await engine.run(waiting.id).signal("go", "two")
        assert await asyncio.wait_for(engine.run(waiting.id).result(), 30) == "two"
        for order in ("one", "two", "three"):
            assert await (await engine.start(new, order)).result() == order
    async with cs.Engine(db, flows=[old]) as engine:  # one that has yet to be replaced
        await engine.run(slow.id).signal("go", "three")
        assert await engine.run(slow.id).result() == "three"
    assert [[seen.value for seen in step.calls] for step in (before, after)] == [["one"], ["two", "three"]]


async def test_keys_that_were_claimed_under_the_new_name_hold_when_the_old_one_is_added_later(sqlite_url):
    for options in ({}, {"formerly": ["charge"]}):
        step = scripted("take_payment", key=lambda value: value, **options)
        async with cs.Engine(sqlite_url) as engine:
            await (await engine.start(flow(a=call(step, "one")))).result()
    assert step.calls == []


async def test_a_renamed_step_must_still_fit(sqlite_url):
    async with cs.Engine(sqlite_url, worker=False) as web:
        await web.start(flow(a=call(safe("count", returns=int))), id="r")
    async with cs.Engine(sqlite_url, flows=[flow(a=call(safe("tally", returns=str, formerly="count")))]) as engine:
        await until(engine.run("r"), lambda view: reasons(view) == {"a": "changed_step"})


def test_former_names_are_text():
    with pytest.raises(cs.Refused, match="formerly must be its earlier name"):
        safe("tally", formerly=[1])


async def test_a_fork_onto_the_renamed_step_does_not_repeat_its_write(sqlite_url):
    before, after = scripted("charge"), scripted("take_payment", formerly="charge")
    old = flow(start={"set": 1}, charge=call(before, "${start}"))
    new = flow(start={"set": 1}, take_payment=call(after, "${start}"))
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(old)
        await run.result()
        with pytest.raises(cs.Refused, match="would repeat"):
            await run.fork("start", flow=new)


@pytest.mark.parametrize("failed_as", ["charge", "take_payment"])
async def test_a_key_that_was_claimed_under_both_names_holds_if_either_had_its_effect(sqlite_url, failed_as):
    def paying(name, *script, **options):
        return scripted(name, *script, key=lambda value: value, **options)

    steps = [paying(name, cs.Permanent("no") if name == failed_as else "paid") for name in ("charge", "take_payment")]
    for step in (*steps, both := paying("take_payment", formerly="charge")):
        async with cs.Engine(sqlite_url) as engine:
            view = await ended(await engine.start(flow("${a}", a=call(step, "one"))))
    assert (view.output, both.calls) == ("paid", [])


@pytest.mark.parametrize("other", [safe("charge"), safe("by_bank", formerly="charge")])
def test_two_steps_cannot_share_a_name_and_so_each_others_keys_and_runs(other):
    with pytest.raises(cs.Refused, match="both go by the name 'charge'"):
        flow(a=call(safe("by_card", formerly="charge")), b=call(other))
