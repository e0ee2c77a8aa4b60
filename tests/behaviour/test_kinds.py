"""Joins, maps, loops, races, sub-flows, timers and signals."""

import itertools

import pytest

import callsheet as cs
from tests.support.flows import Gate, call, ended, flow, reaches, reasons, safe, scripted, states, values


@pytest.mark.parametrize("left", [True, False])
async def test_either_of_two_branches_feeds_a_join_once(engine, left):
    step, join = safe("step"), scripted("join")
    either = flow(a=call(step, "a", when="${input}"), b=call(step, "b", when="${not input}"), j=call(join, "${a or b}"))
    await (await engine.start(either, left)).result()
    assert values(join) == values(step) == ["a" if left else "b"]


@pytest.mark.parametrize("place", range(4))
async def test_a_short_and_a_long_path_feed_a_join_once_in_every_finishing_order(engine, place):
    gates, join = {name: Gate() for name in "sabc"}, scripted("join")
    inputs = {"s": "short", "a": "long", "b": "${a}", "c": "${b}"}
    nodes = {name: call(safe(name, gate), inputs[name]) for name, gate in gates.items()}
    run = await engine.start(flow(**nodes, j=call(join, "${[s, c]}")))
    for name in "abc"[:place] + "s" + "abc"[place:]:
        assert join.calls == []
        gates[name].open()
        await reaches(run, name, "SUCCEEDED")
    await run.result()
    assert values(join) == [["short", "long"]]


async def test_a_map_holds_to_its_concurrency_and_keeps_input_order(engine):
    first = Gate()
    each = {"map": list("abcd"), "concurrency": 2, "do": call(safe("step", first), "${index}${item}")}
    run = await engine.start(flow("${each}", each=each))
    await reaches(run, "each[3]", "SUCCEEDED")
    first.open()
    assert await run.result() == ["0a", "1b", "2c", "3d"]
    changes = [{"start": 1, "succeed": -1}.get(event.type, 0) for event in await run.events() if "[" in event.task]
    assert max(itertools.accumulate(changes)) == 2


async def test_a_map_over_something_else_than_a_list_fails(engine):
    view = await (await engine.start(flow(each={"map": "${input}", "do": {"set": 1}}), "text")).settled()
    assert "needs a list" in view.error["message"]


@pytest.mark.parametrize(
    ("keys", "state", "output"),
    [({"max": 9}, "SUCCEEDED", 8), ({"max": 2}, "FAILED", None), ({"max": 2, "on_max": "continue"}, "SUCCEEDED", 4)],
)
async def test_a_loop_runs_until_its_condition_or_its_limit(engine, keys, state, output):
    loop = {"loop": {"start": 1, "until": "${result > 5}", **keys}, "do": call(safe("step"), "${previous * 2}")}
    view = await (await engine.start(flow("${double}", double=loop))).settled()
    assert (view.state, view.output) == (state, output)


async def test_a_race_goes_to_the_first_success_and_interrupts_the_rest(engine):
    slow, winner = Gate(), Gate()
    entrants = [call(safe("bad", cs.Permanent())), call(safe("slow", slow)), call(safe("winner", winner), "won")]
    run = await engine.start(flow("${r}", r={"race": entrants}))
    await reaches(run, "r[0]", "FAILED")
    winner.open()
    assert await run.result() == "won"
    await slow.interrupted.wait()
    assert states(await run.show())["r[1]"] == "CANCELLED"


async def test_a_race_fails_when_every_entrant_has(engine):
    bad = safe("bad", then=cs.Permanent("no"))
    view = await (await engine.start(flow(r={"race": [call(bad), call(bad)]}))).settled()
    assert (view.state, view.error["message"]) == ("FAILED", "no")


@pytest.mark.parametrize(("ending", "after"), [("held", ["held"]), (cs.Transient(), []), (cs.Permanent(), [])])
async def test_a_loser_that_had_to_finish_is_undone_and_starts_nothing_more(engine, ending, after):
    gate, log = Gate(ending), safe("log")
    hold = safe("hold", gate)
    loser = call(hold, compensate=call(log, "${result}"), fallback=call(log, "fallback"))
    run = await engine.start(flow("${r}", r={"race": [loser, {"wait": "won"}]}))
    await gate.reached()
    await run.signal("won", "signal")
    gate.open()
    assert (await run.result(), values(log), len(hold.calls)) == ("signal", after, 1)


async def test_a_sub_flow_has_its_own_scope_and_contract(engine):
    top = {"input": {"n": "int"}, "shared": {"twice": "${input.n * 2}"}}
    inner = flow("${a}", name="inner", top=top, a=call(safe("step"), "${shared.twice}"))
    outer = flow("${each}", flows=[inner], each={"map": "${input}", "do": {"flow": "inner", "with": {"n": "${item}"}}})
    assert await (await engine.start(outer, [1, 2])).result() == [2, 4]
    view = await (await engine.start(outer, ["one"])).settled()
    assert (view.error["task"], "input.n" in view.error["message"]) == ("each[0]", True)


async def test_a_sleep_outlasts_a_restart(db, clock):
    napping = flow("done", nap={"sleep": "2d"})
    async with cs.Engine(db, clock=clock) as engine:
        view = await (await engine.start(napping, id="r")).show()
    assert (view.state, reasons(view)) == ("RUNNING", {"nap": "timer"})
    clock.skip(2 * 86400)
    async with cs.Engine(db, flows=[napping], clock=clock) as engine:
        assert await engine.run("r").result() == "done"


async def test_a_signal_before_during_and_after_its_wait_is_consumed_once(engine):
    gate = Gate()
    waits = {"loop": {"max": 3, "start": ""}, "do": {"nodes": {"w": {"wait": "go"}}, "output": "${previous}${w}"}}
    run = await engine.start(flow("${all_three}", a=call(safe("a", gate)), all_three=waits | {"after": ["a"]}))
    await run.signal("go", "a", id="first")
    await run.signal("go", "a", id="first")
    gate.open()
    assert reasons(await run.settled()) == {"all_three[1].w": "event"}
    await run.signal("go", "b")
    await run.signal("go", "a", id="first")
    await run.signal("go", "c")
    assert await run.result() == "abc"
    with pytest.raises(cs.Refused, match="has ended"):
        await run.signal("go", "d")


async def test_a_signal_that_no_wait_could_take_is_refused(engine):
    run = await engine.start(flow(a={"wait": "paid", "returns": {"amount": "int"}}))
    with pytest.raises(cs.Refused, match="Did you mean 'paid'"):
        await run.signal("payd", {"amount": 1})
    with pytest.raises(cs.Refused, match="amount"):
        await run.signal("paid", {"amount": "lots"})
    assert reasons(await run.show()) == {"a": "event"}


async def test_a_wait_that_times_out_fails(engine, clock):
    run = await engine.start(flow(a={"wait": "paid", "timeout": "1h"}))
    clock.skip(3600, engine)
    assert (await ended(run)).error["type"] == "Timeout"


@pytest.mark.parametrize(("delay", "winner"), [(0, "no"), (3600, None)])
async def test_two_events_race_a_deadline_and_one_wins_across_a_restart(db, clock, delay, winner):
    after = scripted("after")
    racing = flow("${a}", r={"race": [{"wait": "yes"}, {"wait": "no"}, {"sleep": "1h"}]}, a=call(after, "${r}"))
    async with cs.Engine(db, clock=clock) as engine:
        await engine.start(racing, id="r")
    clock.skip(delay)
    async with cs.Engine(db, clock=clock, worker=False) as client:
        await client.run("r").signal("no", "no")
        await client.run("r").signal("yes", "yes")
    clock.skip(3600)
    async with cs.Engine(db, flows=[racing], clock=clock) as engine:
        view = await engine.run("r").settled()
    assert (view.output, values(after)) == (winner, [winner])
    assert sorted(states(view)[f"r[{index}]"] for index in range(3)) == ["CANCELLED", "CANCELLED", "SUCCEEDED"]
