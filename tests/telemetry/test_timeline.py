import pytest

import callsheet as cs
from tests.support.flows import Clock, Gate, call, flow, reaches, safe, until


def route(timeline):
    return [(part.task, part.kind) for part in timeline.critical_path if part.ended - part.started > 5]


async def test_the_critical_path_splits_the_runs_time(db):
    clock, slow, quick = Clock(), Gate(), Gate()
    nodes = {
        "slow": call(safe("slow", cs.Transient("busy", retry_after=100), slow)),
        "quick": call(safe("quick", quick)),
        "ok": {"approval": {"show": ["${slow}", "${quick}"], "approvers": ["ana", "bo"], "need": "all"}},
        "nap": {"sleep": 20, "after": ["ok"]},
    }
    async with cs.Engine(db, clock=clock) as engine:
        run = await engine.start(flow(**nodes))
        await until(run, lambda view: view.waiting)
        clock.skip(130, engine)
        await slow.reached()
        quick.open()
        await reaches(run, "quick", "SUCCEEDED")
        clock.skip(50)
        slow.open()
        await run.wait()
        clock.skip(1000)
        await run.approve("ok", user="bo")
        clock.skip(2000)
        waiting = await run.timeline()
        await run.approve("ok", user="ana")
        clock.skip(20, engine)
        await run.result()
        clock.skip(9999)
        timeline = await run.timeline()
    assert (waiting.ended, waiting.approvers[0].user, waiting.approvers[0].pending) == (None, "ana", True)
    assert route(timeline) == [
        ("slow", "backoff"),
        ("slow", "queue"),
        ("slow", "work"),
        ("ok", "people"),
        ("nap", "wait"),
    ]
    wanted = {"backoff": 100, "queue": 30, "work": 50, "people": 3000, "wait": 20}
    assert timeline.split == pytest.approx(wanted, abs=5)
    assert sum(timeline.split.values()) == pytest.approx(timeline.seconds, abs=1e-4)
    assert [(wait.user, round(wait.seconds, -2), wait.pending, wait.critical) for wait in timeline.approvers] == [
        ("ana", 3000, False, True),
        ("bo", 1000, False, True),
    ]
    work = [(part.attempt, part.detail) for part in timeline.intervals if (part.task, part.kind) == ("slow", "work")]
    assert work == [(1, "failed"), (2, "succeeded")]


async def test_a_races_loser_is_not_on_the_path(sqlite_url):
    clock, winner = Clock(), Gate()
    async with cs.Engine(sqlite_url, clock=clock) as engine:
        run = await engine.start(flow(r={"race": [{"sleep": 9000}, call(safe("s", winner))]}))
        await winner.reached()
        clock.skip(60)
        winner.open()
        await run.result()
        assert route(await run.timeline()) == [("r[1]", "work")]


async def test_a_pause_and_the_time_until_a_retry_are_peoples(sqlite_url):
    clock, gate = Clock(), Gate()
    async with cs.Engine(sqlite_url, clock=clock) as engine:
        run = await engine.start(flow(a=call(safe("a", gate)), b=call(safe("b", cs.Permanent("no")), "${a}")))
        await gate.reached()
        await run.pause()
        gate.open()
        await reaches(run, "a", "SUCCEEDED")
        clock.skip(100)
        await run.resume()
        await reaches(run, "b", "FAILED")
        clock.skip(200)
        await run.retry()
        await run.result()
        timeline = await run.timeline()
    assert route(timeline) == [("b", "people"), ("", "people")]
    assert timeline.split["people"] == pytest.approx(300, abs=5)
