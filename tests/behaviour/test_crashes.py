"""Workers that are really killed."""

import asyncio
import time
from collections import Counter

import pytest

import callsheet as cs
from tests.support.flows import assert_log_gives_snapshot, flow, reasons, states
from tests.support.processes import does


async def test_a_kill_just_after_start_returns_leaves_a_run_that_finishes_without_waiting_for_a_lease(workers):
    workers.define("${a}", a=does("read", "a"))
    await workers.crash({"r": None}, die_after_start=True, hang_in=["a"])
    async with workers.engine(lease=3600) as engine:
        assert await asyncio.wait_for(engine.run("r").result(), 4) == "a"  # sooner than the backstop sweep, too


@pytest.mark.parametrize("side", ["die_before_commit", "die_after_commit"])
@pytest.mark.parametrize("commit", [1, 2, 3])
async def test_a_kill_at_any_commit_stores_a_result_and_its_successors_start_together(workers, side, commit):
    workers.define("${b}", a=does("read", "a"), b=does("read", "${a}b"))
    await workers.crash({"r": None}, **{side: commit})
    async with workers.engine(worker=False) as client:
        stored = [tuple(states(await client.run(run.id).show()).values()) for run in await client.runs()]
    commits = [[], [("RUNNING", "CREATED")], [("SUCCEEDED", "RUNNING")], [("SUCCEEDED", "SUCCEEDED")]]
    assert stored == commits[commit - (side == "die_before_commit")]
    async with workers.engine() as engine:
        run = await engine.start(workers.flow, id="r")
        assert await run.result() == "ab"
        await assert_log_gives_snapshot(run)
    lost_result = {("die_before_commit", 2): ["a"], ("die_before_commit", 3): ["ab"]}.get((side, commit), [])
    assert Counter(workers.journal()) == Counter(["a", "ab", *lost_result])


@pytest.mark.parametrize("count", [0, 1, 10_000])
async def test_a_map_killed_while_it_expands_runs_each_item_and_keeps_their_order(workers, count):
    items = list(range(count))
    workers.define(
        "${[each, join]}", each={"map": "${input}", "do": does("read", "${item}")}, join=does("read", "of ${len(each)}")
    )
    await workers.crash({"r": items}, die_in=[count // 4, "of 0"])
    async with workers.engine() as engine:
        assert await engine.run("r").result() == [items, f"of {count}"]
    journal = workers.journal()
    assert set(journal) == {*items, f"of {count}"} and journal[-1] == f"of {count}"
    assert len(journal) <= count + 1 + 32  # only what was in flight ran twice


async def test_parallel_results_stay_with_their_tasks_when_a_restart_reverses_their_order(workers):
    workers.define(
        "${[a, b, c]}", a=does("read", "a"), b=does("read", "b"), c=does("read", "c"), z=does("read", "${c}!")
    )
    await workers.kill_once_journalled(workers.spawn({"r": None}, hang_in=["a", "b"]), "c!")
    async with workers.engine() as engine:
        assert await engine.run("r").result() == ["a", "b", "c"]
        finished = [event.task for event in await engine.run("r").events() if event.type == "succeed"]
    assert finished[0] == "c" and workers.journal().count("c") == 1


async def test_a_killed_worker_means_retry_if_idempotent_and_unknown_if_unsafe_unless_a_check_finds_it(workers):
    workers.define(a=does("read", "a", retry=0), b=does("write", "b", on_failure="skip"), c=does("checked_write", "c"))
    await workers.kill_once_journalled(workers.spawn({"r": None}, hang_in=["a", "b", "c"]), "a", "b", "c")
    async with workers.engine() as engine:
        view = await engine.run("r").settled()
    assert states(view) == {"a": "SUCCEEDED", "b": "BLOCKED", "c": "SUCCEEDED"}
    assert reasons(view) == {"b": "unknown"}
    assert Counter(workers.journal()) == {"a": 2, "b": 1, "c": 1}
    assert len(set(workers.request_ids())) == 3


async def test_a_finished_fallback_or_compensation_is_not_repeated_after_a_crash(workers):
    workers.define(
        a=does("write", "a", compensate=does("read", "undo a")),
        b=does("write", "b", after=["a"], compensate=does("write", "undo b")),
        c=does("broken", "c", after=["b"], fallback=does("write", "instead")),
        d=does("broken", "d", after=["c"]),
    )
    await workers.crash({"r": None}, die_in=["undo a"])
    async with workers.engine() as engine:
        assert (await engine.run("r").settled()).state == "FAILED"
        await assert_log_gives_snapshot(engine.run("r"))
    assert workers.journal() == ["a", "b", "c", "instead", "d", "undo b", "undo a", "undo a"]


async def test_a_step_that_kills_its_process_is_blocked_after_three_crashes_and_other_runs_go_on(workers):
    workers.define("${a}", a=does("read", "${input}"))
    for _ in range(3):
        await workers.crash({"bad": "poison"}, die_in=["poison"])
    assert await workers.exit_of(workers.spawn({"bad": "poison", "good": "fine"}, die_in=["poison"])) == 0
    async with workers.engine() as engine:
        assert await engine.run("good").result() == "fine"
        assert reasons(await engine.run("bad").show()) == {"a": "crashed"}
        assert workers.journal("bad") == ["poison"] * 3
        await engine.run("bad").resolve("a", "retry")
        assert await engine.run("bad").result() == "poison"


async def test_four_processes_share_a_database_while_a_fifth_reads_and_no_step_runs_twice(workers):
    workers.define("${c}", a=does("write", "a"), b=does("write", "${a}b"), c=does("write", "${b}c"))
    ids = dict.fromkeys(f"r{number}" for number in range(40))
    async with workers.engine(worker=False) as reader:
        exits = asyncio.gather(*(workers.exit_of(workers.spawn(ids)) for _ in range(4)))
        while not exits.done():
            for summary in await reader.runs(limit=3):
                await reader.run(summary.id).show()
            await asyncio.wait([exits], timeout=0.02)
        assert exits.result() == [0] * 4
        assert [summary.state for summary in await reader.runs()] == ["SUCCEEDED"] * 40
    assert all(workers.journal(id) == ["a", "ab", "abc"] for id in ids)


async def test_a_step_that_blocks_the_event_loop_past_a_lease_does_not_lose_its_worker(db):
    @cs.step
    async def hog() -> int:
        time.sleep(2.5)
        return cs.context().attempt

    hogging = flow("${a}", a={"call": hog})
    async with cs.Engine(db, flows=[hogging], lease=1.5) as engine, cs.Engine(db, flows=[hogging], lease=1.5):
        run = await engine.start(hogging)
        assert await run.result() == 1
        assert [event.type for event in await run.events() if event.task == "a"] == ["ready", "start", "succeed"]
