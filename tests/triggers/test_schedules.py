import asyncio
import subprocess
import sys
from contextlib import closing

import pytest

import callsheet as cs
from callsheet.config import ConfigError
from callsheet.errors import StoreError
from callsheet.store import schedules as store
from callsheet.store.connect import connect
from callsheet.store.misdated import Misdated
from callsheet.store.runs import RunStore
from callsheet.triggers import timetable
from callsheet.triggers.listing import list_schedules
from callsheet.triggers.schedule import Schedule
from callsheet.triggers.timetable import Timetable
from tests.support.flows import flow
from tests.triggers.rig import REPORT, Clock, at, prune_all, run_ids, schedule


@pytest.fixture
def scheduler(open_engine):
    """An engine whose schedules move only when the test ticks them."""

    async def enter(db, tables, clock):
        engine = await open_engine(db, [REPORT], tables, clock=clock, worker=False)
        table = Timetable(engine)
        await table.take_up()
        return engine, table.tick

    return enter


async def times(engine):
    return [(await engine.run(id).show()).input["at"] for id in await run_ids(engine)]


@pytest.mark.parametrize(
    ("eve", "expected"),
    [
        ("2027-03-27", ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]),
        ("2027-10-30", ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"]),
    ],
    ids=["missing hour", "repeated hour"],
)
async def test_scenario_36_a_daily_job_runs_once_across_a_clock_change(db, scheduler, eve, expected):
    clock, tables = Clock(f"{eve}T22:00Z"), schedule("30 2 * * *", timezone="Europe/Berlin", missed="all")
    engine, first = await scheduler(db, tables, clock)
    _, second = await scheduler(db, tables, clock)
    for step in range(30 * 6):
        clock.now += 600
        await asyncio.gather(first(), second())
        if step < 5 * 6:  # and one that restarts all through the night
            await Timetable(engine).tick()
    assert await times(engine) == expected


async def test_workers_start_and_run_a_schedule_by_themselves(db, open_engine, monkeypatch):
    monkeypatch.setattr(timetable, "NAP_SECONDS", 0.005)
    clock, started = Clock("2027-05-01T08:59Z"), asyncio.Event()
    start = Timetable._start

    async def telling(*args):
        await start(*args)
        started.set()

    monkeypatch.setattr(Timetable, "_start", telling)
    engine = await open_engine(db, [REPORT], schedule(), clock=clock)
    await open_engine(db, [REPORT], schedule(), clock=clock)
    clock.set("2027-05-01T09:00Z")
    await started.wait()
    assert await engine.run("daily-20270501T0900Z").result() == "2027-05-01T09:00:00+00:00"
    assert await run_ids(engine) == ["daily-20270501T0900Z"]


@pytest.mark.parametrize("options", [{"only": ["x"]}, {"worker": False}], ids=["run", "client"])
async def test_only_a_full_worker_takes_up_schedules(sqlite_url, open_engine, options):
    engine = await open_engine(sqlite_url, [REPORT], schedule(), **options)
    assert [view.state for view in await list_schedules(engine)] == ["new"]


async def test_a_stalled_worker_does_not_repeat_a_pruned_run(db, scheduler, monkeypatch):
    clock = Clock("2027-05-01T08:00Z")
    engine, prompt = await scheduler(db, schedule(), clock)
    slow, stalled = await scheduler(db, schedule(), clock)
    clock.set("2027-05-01T09:00Z")
    submit, seen = slow.runtime.submit, []

    async def after_the_other_and_a_prune(request):
        await prompt()
        seen.extend(await run_ids(engine))
        await prune_all(engine)
        await submit(request)

    monkeypatch.setattr(slow.runtime, "submit", after_the_other_and_a_prune)
    await stalled()
    await Timetable(engine).tick()
    assert (seen, await run_ids(engine)) == (["daily-20270501T0900Z"], [])


async def test_a_failed_write_does_not_use_up_the_time(db, scheduler, monkeypatch):
    clock = Clock("2027-05-01T08:00Z")
    engine, tick = await scheduler(db, schedule(), clock)
    clock.set("2027-05-01T09:00Z")
    write, seen = RunStore.write_if_unchanged, []

    def failing_once(self, *args):
        seen.append(store.settled(self.db, "daily"))
        if len(seen) == 1:
            raise StoreError("The disk is full.")
        write(self, *args)

    monkeypatch.setattr(RunStore, "write_if_unchanged", failing_once)
    await asyncio.gather(tick(), return_exceptions=True)
    await tick()
    assert seen == [clock.now, clock.now]
    assert await run_ids(engine) == ["daily-20270501T0900Z"]


@pytest.mark.parametrize(
    ("keys", "now", "days"),
    [
        ({"missed": "skip"}, "12:00", []),
        ({"missed": "skip"}, "09:00:59", [5]),
        ({"missed": "skip", "grace": "4h"}, "12:00", [5]),
        ({}, "12:00", [5]),
        ({}, "09:00", [5]),
        ({"missed": "all"}, "12:00", [1, 2, 3, 4, 5]),
        ({"missed": "all", "max_missed": 2}, "12:00", [4, 5]),
    ],
)
async def test_the_rule_for_missed_times(sqlite_url, scheduler, keys, now, days):
    clock = Clock("2027-05-01T08:00Z")
    await scheduler(sqlite_url, schedule(**keys), clock)
    clock.set(f"2027-05-05T{now}Z")
    for _ in range(2):
        engine, tick = await scheduler(sqlite_url, schedule(**keys), clock)
        await tick()
    assert await run_ids(engine) == [f"daily-2027050{day}T0900Z" for day in days]


def test_a_long_outage_is_not_walked_minute_by_minute():
    config = cs.Config.parse(schedule("* * * * *", missed="all", max_missed=3)).schedules["daily"]
    now = at("2900-01-01T00:00:30Z")
    assert Schedule(config, now).due(0, now) == [now - 210, now - 150, now - 90, now - 30]


@pytest.mark.parametrize("edit", [{"cron": "0 * * * *"}, {"timezone": "Asia/Tokyo"}, {"input": {"at": "x"}}])
async def test_a_new_or_edited_schedule_does_not_back_fill(db, scheduler, edit):
    clock = Clock("2027-05-01T09:00:10Z")
    engine, tick = await scheduler(db, schedule(missed="all"), clock)
    await tick()
    clock.set("2027-05-09T12:30Z")
    engine, tick = await scheduler(db, schedule(missed="all", **edit), clock)
    await tick()
    assert await run_ids(engine) == []
    clock.set((await list_schedules(engine))[0].next_time)
    await tick()
    assert len(await run_ids(engine)) == 1


async def test_a_schedule_goes_on_once_a_clock_that_was_ahead_is_corrected(db, scheduler):
    clock = Clock("2127-05-01T08:00Z")
    engine, tick = await scheduler(db, schedule(), clock)
    clock.set("2127-05-03T09:00:10Z")
    await tick()
    clock.set("2127-05-01T08:01Z")
    with closing(connect(db)) as other:
        Misdated(other, clock.now).repair()
    await tick()
    for day in "1234":
        clock.set(f"2127-05-0{day}T09:00:10Z")
        await tick()
    assert await run_ids(engine) == [f"daily-2127050{day}T0900Z" for day in "1234"]


async def test_no_query_is_made_between_firings(sqlite_url, scheduler, monkeypatch):
    clock = Clock("2027-05-01T08:00Z")
    engine, tick = await scheduler(sqlite_url, schedule(), clock)
    asked = set()
    for name in ("transact", "read", "submit"):
        real = getattr(engine.runtime, name)
        monkeypatch.setattr(engine.runtime, name, lambda *a, real=real, **k: (asked.add(clock.now), real(*a, **k))[1])
    for _ in range(26 * 60):
        clock.now += 60
        await tick()
    assert asked == {at("2027-05-01T09:00Z"), at("2027-05-02T09:00Z")}


async def test_the_list_shows_last_and_next_times_and_trouble(db, scheduler):
    clock = Clock("2027-05-01T00:00Z")
    engine, tick = await scheduler(db, schedule(timezone="Asia/Shanghai"), clock)
    clock.set("2027-05-01T01:00Z")
    await tick()
    [view] = await list_schedules(engine)
    assert (view.state, view.last_run) == ("active", "daily-20270501T0100Z")
    assert (view.last_time, view.next_time) == ("2027-05-01T09:00:00+08:00", "2027-05-02T09:00:00+08:00")
    clock.set("2027-05-02T02:00Z")
    assert (await list_schedules(engine))[0].state == "overdue"
    engine.add(flow(1, name="report", top={"input": {"at": "int"}}, noted={"set": 1}))
    await tick()
    [view] = await list_schedules(engine)
    assert view.state == "failing" and "input.at" in view.problem


async def test_a_schedule_waits_for_a_worker_with_its_flow(sqlite_url, scheduler, caplog):
    clock = Clock("2027-05-01T08:00Z")
    engine, tick = await scheduler(sqlite_url, schedule(flow="reports"), clock)
    assert "Did you mean 'report'?" in caplog.text
    engine.add(flow(1, name="reports", noted={"set": 1}))
    await tick()
    clock.set("2027-05-01T09:00Z")
    await tick()
    assert await run_ids(engine) == ["daily-20270501T0900Z"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cron": "61 * * * *"}, "schedules.daily.cron is not valid. Bad minute"),
        ({"cron": "0 0 9 * * *"}, "must have five fields"),
        ({"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"timezone": "Europe"}, "not a time zone"),
        ({"input": {"att": "x"}}, "schedules.daily: The input does not fit flow 'report'"),
        ({"input": {"at": "${schedule.timestamp}"}}, "input.at"),
        ({"input": {"at": "${schedul.time}"}}, "Did you mean 'schedule'"),
        ({"input": {"at": "${schedule.when}"}}, "when"),
        ({"missed": "twice"}, "must be one of"),
        ({"max_missed": 3}, 'unless missed = "all"'),
    ],
)
async def test_a_bad_schedule_stops_the_worker_from_starting(sqlite_url, open_engine, keys, words):
    with pytest.raises(ConfigError, match=words):
        await open_engine(sqlite_url, [REPORT], schedule(**keys))


def test_a_plain_worker_loads_no_server_or_agent_library():
    code = "import sys, callsheet.triggers.timetable, callsheet.triggers.asking; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "cronsim" in loaded
    assert not {"fastapi", "starlette", "standardwebhooks", "pydantic_ai"} & set(loaded)
