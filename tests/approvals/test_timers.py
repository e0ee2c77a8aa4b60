import pytest

import callsheet as cs
from callsheet.testing import Harness
from tests.approvals.desk import lone, notices, refused, turn, waiting
from tests.support.flows import ended, until

HOUR = 3600
TIMED = {"approvers": ["a", "b"], "need": "all", "remind": "2h", "notify": ["mail"], "timeout": "10h"}
TIMED["escalate"] = {"after": "5h", "to": "boss"}


async def test_timers_hold_across_restarts(db, clock):
    async with cs.Engine(db, clock=clock) as engine:
        run = await waiting(engine, lone(**TIMED), id="r")
        await run.approve("review", user="a")
        await refused(run.approve("review", user="boss"), "not asked")
        assert (await run.show()).waiting[0].until == pytest.approx(clock() + 10 * HOUR, abs=60)
    clock.skip(7 * HOUR)
    async with cs.Engine(db, flows=[lone(**TIMED)], clock=clock) as engine:
        await until(engine.run("r"), lambda view: view.waiting[0].approvers == ["b", "boss"])
        assert (await notices(engine))[2:] == [("escalated", "boss"), ("reminder", "b")]
    clock.skip(4 * HOUR)
    async with cs.Engine(db, flows=[lone(**TIMED)], clock=clock) as engine:
        assert (await ended(engine.run("r"))).error["type"] == "Expired"
        assert [record.action for record in await engine.audit()] == ["ask", "approve", "remind", "escalate", "expire"]


async def test_an_escalation_stands_in_for_one_signature(engine, clock):
    run = await waiting(engine, lone(**TIMED))
    clock.skip(6 * HOUR)
    await run.approve("review", user="boss")
    assert await turn(run) == ["a", "b"]
    await run.approve("review", user="b")
    assert (await run.result())["by"] == ["boss", "b"]


async def test_a_vote_after_the_deadline_is_refused_before_any_timer_has_fired(engine, clock):
    run = await waiting(engine, lone(timeout="1h", on_reject="continue"))
    clock.skip(2 * HOUR)
    await refused(run.approve("review", user="a"), "not waiting")
    assert (await run.result())["approved"] is False


async def test_a_nudge_reaches_those_whose_turn_it_is_once_a_minute(engine, clock):
    run = await waiting(engine, lone(**TIMED))
    await run.approve("review", user="a")
    await run.nudge("review", user="clerk")
    await refused(run.nudge("review", user="clerk"), "less than 60 s")
    clock.skip(61)
    await run.nudge("review", user="clerk")
    assert (await notices(engine))[2:] == [("nudge", "b")] * 2
    await refused((await waiting(engine, lone())).nudge("review", user="clerk"), "no `notify`")


def test_on_the_virtual_clock_each_level_has_its_own_reminders():
    with Harness(now=0) as harness:
        run = harness.start(lone(levels=[{"approvers": "a"}, {"approvers": "b"}], remind="2h"))
        with pytest.raises(cs.RunBlocked):
            run.result()
        harness.advance("5h")
        run.approve("review", user="a")
        harness.advance("3h")
        records = harness.wait_for(harness.engine.audit())
    assert [(r.time / HOUR, r.level) for r in records if r.action == "remind"] == [(2, 1), (4, 1), (7, 2)]
