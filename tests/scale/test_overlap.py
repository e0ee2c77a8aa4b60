"""Deciding one batch while the last is written, with the real threads."""

import asyncio
import threading
from collections import Counter
from contextlib import closing
from random import Random
from types import SimpleNamespace

import pytest

import callsheet as cs
from callsheet.catalog.versions import Catalog
from callsheet.executors.threads import Threads
from callsheet.runtime.scheduling import pipeline, scheduler
from callsheet.runtime.scheduling.committer import Committer
from callsheet.runtime.scheduling.placement import Placement
from callsheet.runtime.scheduling.run_cache import RunCache
from callsheet.runtime.starts import start_request
from callsheet.store.connect import connect
from callsheet.store.dialect import Conflict, Unavailable
from callsheet.store.runs import RunStore
from tests.simulation.database import Writer
from tests.support.flows import assert_log_gives_snapshot, call, flow, safe, scripted, values

ITEMS = list(range(300))


def mapping(step):
    return flow("${m}", m={"map": "${input}", "do": call(step, "${item}")})


def overlapped_writes(monkeypatch, around):
    """Calls `around(number, write)` in place of each write that the scheduler does not wait for."""
    write, numbers = RunStore.write_if_unchanged, []

    def intercepted(store, rows):
        if threading.current_thread().name != "callsheet-writer":
            return write(store, rows)
        numbers.append(None)
        return around(len(numbers), lambda: write(store, rows))

    monkeypatch.setattr(RunStore, "write_if_unchanged", intercepted)
    return numbers


@pytest.mark.parametrize("fault", ["lost", "landed", "conflict"])
async def test_a_failed_write_repeats_and_loses_nothing_that_was_decided_on_top_of_it(db, monkeypatch, fault):
    def every_third_fails(number, write):
        if number % 3 or fault == "landed":
            write()
        if number % 3 == 0:
            raise Conflict("Another process was first.") if fault == "conflict" else Unavailable("No reply came.")

    writes, pay = overlapped_writes(monkeypatch, every_third_fails), scripted("pay")
    twice = flow("${b}", name="twice", a=call(pay, "${input}"), b=call(pay, "${a + 1000}"))
    async with cs.Engine(db) as engine:
        starts = [engine.start(mapping(pay), ITEMS), *(engine.start(twice, n) for n in range(1000, 1100))]
        runs = await asyncio.gather(*starts)
        assert await asyncio.gather(*(run.result() for run in runs)) == [ITEMS, *range(2000, 2100)]
        await assert_log_gives_snapshot(runs[1])
        assert len(await engine.runs(limit=500)) == len(runs)
    assert len(writes) >= 3
    assert sorted(values(pay)) == [*ITEMS, *range(1000, 1100), *range(2000, 2100)]


@pytest.mark.parametrize(("write_seconds", "first_commit"), [(1.5, 16), (10.0, 32)])
def test_a_wave_of_requests_is_split_only_if_a_commit_is_cheap(sqlite_url, monkeypatch, write_seconds, first_commit):
    """Deciding a stride takes 0.5 s by this clock."""
    monkeypatch.setattr(pipeline, "time", SimpleNamespace(monotonic=lambda: decided.requests / 32))
    decided, landed, one = SimpleNamespace(requests=0), [], flow("${a}", a=call(safe("step"), 1))
    with closing(connect(sqlite_url)) as db:
        store = RunStore(db)
        committer = Committer(Placement(RunCache(store, Catalog([one], cs.Config.parse({}), Threads()))), None)
        decide_ahead, writer = committer.decide_ahead, Writer(store, Random(0))

        def timed(batch, requests, now):
            decided.requests += len(requests)
            decide_ahead(batch, requests, now)

        committer.decide_ahead, writer.quickest, writer.has_ended = timed, write_seconds, lambda: True
        line = pipeline.Pipeline(committer, writer, landed.append, lambda: None)
        line.advance([start_request(one, None, None, 0, None, None, 0.0) for _ in range(32)], 0.0)
        line.advance([], 0.0)
    assert len(landed[0].requests) == first_commit and sum(len(batch.requests) for batch in landed) == 32


async def test_no_step_begins_before_its_start_is_stored(db, monkeypatch):
    writes = overlapped_writes(monkeypatch, lambda number, write: write())
    with closing(connect(db)) as other:

        def stored_state(value):
            [(_, state, _)] = RunStore(other).tasks(cs.context().run_id, [cs.context().task])
            return state

        async with cs.Engine(db) as engine:
            states = await (await engine.start(mapping(scripted("look", then=stored_state)), ITEMS)).result()
    assert writes and Counter(states) == {"RUNNING": len(ITEMS)}


async def test_a_cancel_from_another_process_fences_what_was_decided_ahead(db, monkeypatch):
    loop, pay = asyncio.get_running_loop(), scripted("pay")

    def cancel_first(number, write):
        if number == 2:
            asyncio.run_coroutine_threadsafe(client.run("r").cancel(), loop).result(30)
        write()

    async with cs.Engine(db, worker=False) as client, cs.Engine(db) as engine:
        overlapped_writes(monkeypatch, cancel_first)
        view = await (await engine.start(mapping(pay), ITEMS, id="r")).settled()
    done = [task.path for task in view.tasks if task.state == "SUCCEEDED"]
    assert view.state == "CANCELLED" and len(done) < len(ITEMS)
    assert sorted(done) == sorted(seen.task for seen in pay.calls)


async def test_callers_are_told_of_an_outage_that_begins_during_a_write(db, monkeypatch):
    one, is_down = flow("${a}", a=call(safe("step"), 1)), threading.Event()

    def refuse(*_):
        is_down.set()
        raise Unavailable("It is down.")

    monkeypatch.setattr(scheduler, "PATIENCE", 0.1)
    async with cs.Engine(db, flows=[one], grace=0) as engine:
        await (await engine.start(one)).result()
        with monkeypatch.context() as outage:
            # The write lasts until a read has failed beside it.
            outage.setattr(
                RunStore,
                "write_if_unchanged",
                lambda *_: (engine.runtime.scheduler.look_for_work(), is_down.wait(1), refuse()),
            )
            outage.setattr(RunStore, "claimable", refuse)
            starts = asyncio.gather(*(engine.start(one) for _ in range(100)), return_exceptions=True)
            assert {type(answer) for answer in await asyncio.wait_for(starts, 20)} == {cs.StoreError}
        assert await (await engine.start(one)).result() == 1


async def test_leaving_in_the_middle_keeps_every_outcome(db):
    some_ran = asyncio.Event()
    pay = scripted("pay", then=lambda value: (value == 100 and some_ran.set(), value)[1])
    async with cs.Engine(db) as engine:
        await engine.start(mapping(pay), ITEMS, id="r")
        await some_ran.wait()
    async with cs.Engine(db, flows=[mapping(pay)]) as engine:
        assert await engine.run("r").result() == ITEMS
    assert sorted(values(pay)) == ITEMS


async def test_a_map_keeps_only_its_open_items_in_memory(db):
    def items_held(value):
        return len(engine.runtime.scheduler.runs.owned[cs.context().run_id].root.children["m"].children)

    async with cs.Engine(db) as engine:
        held = await (await engine.start(mapping(safe("count", then=items_held)), ITEMS)).result()
    assert max(held) <= 2 * 32


@pytest.mark.parametrize("node", ["map", "call"])
async def test_a_value_that_becomes_too_deep_on_its_way_fails_only_its_task(db, node):
    deep = []
    for _ in range(199):
        deep = [deep]
    give = call(safe("deep", then=lambda _: [deep]))
    nodes = {"map": {"b": {"map": "${[1]}", "do": give}}, "call": {"a": give, "b": call(safe("take"), "${a}")}}
    async with cs.Engine(db) as engine:
        view = await (await engine.start(flow("${b}", **nodes[node]))).settled()
    assert (view.state, view.error["task"]) == ("FAILED", "b")
