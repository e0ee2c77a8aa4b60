"""Several workers on one database, while they and it come and go."""

import asyncio
import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing

import psutil
import pytest

import callsheet as cs
from callsheet.store.connect import connect
from callsheet.store.dialect import Unavailable
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore
from tests.scale import frozen
from tests.support.flows import Gate, assert_log_gives_snapshot, call, flow, safe, scripted, values
from tests.support.processes import Workers, does


@pytest.fixture
def processes(tmp_path):
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(Workers(url, tmp_path)))


async def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


def results(runs):
    return asyncio.wait_for(asyncio.gather(*(run.result() for run in runs)), 60)


async def test_due_runs_spread_over_the_workers(db, monkeypatch):
    monkeypatch.setattr("callsheet.runtime.scheduling.claims.HEAD_START", 60.0)  # so that a slow machine moves no run
    who = flow("${a}", a=call(safe("who", then=lambda _: cs.context().deps)))
    async with AsyncExitStack() as stack:
        for name in "abc":
            await stack.enter_async_context(cs.Engine(db, flows=[who], deps=name))
        client = await stack.enter_async_context(cs.Engine(db, worker=False))
        shares = Counter(await results(await client.start_many(who, {f"r{n}": None for n in range(150)})))
    assert min(shares[name] for name in "abc") >= 30


async def test_the_share_of_a_worker_that_does_nothing_is_taken_long_before_its_lease_ends(db):
    one = flow("${a}", a=call(safe("step"), 1))
    with closing(connect(db)) as store:
        WorkerStore(store).register("stuck", "elsewhere", 1, None, {one.hash: one.name})
    async with cs.Engine(db, flows=[one], lease=3600), cs.Engine(db, worker=False) as client:
        assert await results(await client.start_many(one, {f"r{n}": None for n in range(20)})) == [1] * 20


async def test_the_database_restarts_while_250_runs_recover(postgres, postgres_url, processes):
    workers = processes(postgres_url)
    workers.define("${b}", a=does("read", "a"), b=does("write", "b", after=["a"]))
    ids = [f"r{n}" for n in range(250)]
    first = workers.spawn(dict.fromkeys(ids), hang_in=["a"])
    await eventually(lambda: len(workers.journal()) == 250)
    first.kill()
    async with workers.engine() as engine, workers.engine():
        await asyncio.to_thread(postgres.restart)
        assert await results(map(engine.run, ids)) == ["b"] * 250
    assert workers.journal().count("b") == 250


async def test_a_frozen_worker_that_wakes_after_a_takeover_starts_and_commits_nothing(db, tmp_path):
    journal = tmp_path / "journal"
    journal.touch()
    command = [sys.executable, "-m", frozen.__name__, db, str(journal)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=frozen.ROOT) as old:
        try:
            await eventually(lambda: journal.read_text() == "old first\n")
            with closing(connect(db)) as store, store.transaction(write=True):  # SQLite's one lock must not freeze too
                psutil.Process(old.pid).suspend()
                await eventually(lambda: psutil.Process(old.pid).status() == psutil.STATUS_STOPPED)
            async with cs.Engine(db, flows=[frozen.FLOW], deps=("new", journal), lease=frozen.LEASE) as engine:
                (result,) = await results([run := engine.run("r")])
                history = await run.events()
                psutil.Process(old.pid).resume()
                await asyncio.to_thread(old.communicate, b"\n", 30)
                assert (result, old.returncode) == (["new", "new"], 0)
                assert await run.events() == history
        finally:
            old.kill()
    assert journal.read_text().splitlines() == ["old first", "new first", "new second"]


@pytest.mark.parametrize("lost", [1, 2, 3])
async def test_a_commit_that_lands_but_loses_its_reply_is_applied_once(db, monkeypatch, lost):
    write, commits = RunStore.write_if_unchanged, []

    def lose_reply(*args, **kwargs):
        write(*args, **kwargs)
        commits.append(None)
        if len(commits) == lost:
            raise Unavailable("The reply was lost.")

    monkeypatch.setattr(RunStore, "write_if_unchanged", lose_reply)
    pay = scripted("pay")
    twice = flow("${b}", a=call(pay, "a"), b=call(pay, "${a}b"))
    async with cs.Engine(db, flows=[twice]) as engine:
        run = await engine.start(twice)
        assert await results([run]) == ["ab"]
        await assert_log_gives_snapshot(run)
    assert values(pay) == ["a", "ab"] and len(commits) >= lost


async def test_a_signal_whose_commit_loses_its_reply_is_consumed_once(db, monkeypatch):
    gated = flow("${[a, b]}", a={"wait": "go"}, b={"wait": "go", "after": ["a"]})
    async with cs.Engine(db, flows=[gated]) as engine:
        run = await engine.start(gated)
        store = engine.runtime.scheduler.runs.store.db

        def lose_reply(rows):
            monkeypatch.undo()
            store.insert(rows)
            raise Unavailable("The reply was lost.")

        monkeypatch.setattr(store, "insert", lose_reply)
        await run.signal("go", 1)
        assert store.insert is not lose_reply
        await run.signal("go", 2)
        assert await results([run]) == [[1, 2]]


async def test_in_an_overlapping_deploy_each_version_runs_where_its_steps_are(db):
    before, after = scripted("before"), scripted("after")
    old_flow, new_flow = flow("${a}", a=call(before, "old")), flow("${a}", a=call(after, "new"))
    async with (
        cs.Engine(db, flows=[old_flow]),
        cs.Engine(db, flows=[new_flow]) as new,
        cs.Engine(db, worker=False) as client,
    ):
        runs = await client.start_many(old_flow, {f"old{n}": None for n in range(20)})
        runs += await client.start_many(new_flow, {f"new{n}": None for n in range(20)})
        assert await results(runs) == ["old"] * 20 + ["new"] * 20
        gated = flow("${a}", w={"wait": "go"}, a=call(before, "late", after=["w"]))
        async with cs.Engine(db, flows=[gated]):
            await (await client.start(gated, id="late")).wait()
            await new.run("late").signal("go")  # applied by a worker that lacks the step
            assert await results([new.run("late")]) == ["late"]


async def test_a_draining_worker_takes_nothing_new_and_orphans_nothing(db):
    def version(gate, **extra):
        step = scripted("step", *gate, then=lambda _: cs.context().deps)
        return flow("${[a, b]}", a=call(step), b=call(step, "${a}"), **extra)

    gate = Gate(lambda _: "old")
    old_flow, new_flow = version([gate]), version([], c={"set": 1})
    old = await cs.Engine(db, flows=[old_flow], deps="old", grace=60).__aenter__()
    await old.start(old_flow, id="in-flight")
    await gate.reached()
    async with cs.Engine(db, flows=[new_flow], deps="new") as new, cs.Engine(db, worker=False) as client:
        leaving = asyncio.create_task(old.__aexit__())
        await eventually(lambda: not old.runtime.scheduler.presence.taking)
        assert await results([await client.start(old_flow)]) == [["new", "new"]]
        gate.open()
        await leaving
        assert await results([new.run("in-flight")]) == [["old", "new"]]


async def test_runs_finish_when_every_hint_is_dropped(db, monkeypatch):
    for dialect in ("sqlite.Sqlite", "postgres.Postgres"):
        monkeypatch.setattr(f"callsheet.store.{dialect}.hint", lambda *_, **__: None)
    monkeypatch.setattr("callsheet.runtime.scheduling.scheduler.SWEEP_SECONDS", 0.2)
    pay = scripted("pay")
    gated = flow("${a}", w={"wait": "go"}, a=call(pay, "${input}", after=["w"]))
    async with cs.Engine(db, flows=[gated]), cs.Engine(db, flows=[gated]), cs.Engine(db, worker=False) as client:
        runs = await client.start_many(gated, {f"r{n}": n for n in range(10)})
        for run in runs:
            await run.signal("go")
        assert await results(runs) == list(range(10))
    assert sorted(values(pay)) == list(range(10))


async def test_the_command_lists_live_and_dead_workers(db, processes):
    def listed(*options):
        command = [sys.executable, "-m", "callsheet", "workers", "--db", db, *options]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert listed("--json").strip() == "[]"
    workers = processes(db)
    workers.define("${a}", a=does("read", "a"))
    process = workers.spawn({"r": None}, hang_in=["a"])
    await eventually(workers.journal)
    (worker,) = json.loads(listed("--json"))
    assert (worker["state"], worker["pid"], worker["runs"], worker["flows"][0]["name"]) == ("live", process.pid, 1, "f")
    await workers.kill_once_journalled(process)
    assert listed().splitlines()[1].split()[:2] == [worker["id"], "dead"]
