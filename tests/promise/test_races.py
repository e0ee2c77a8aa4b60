"""A race's result does not hide a write that one of its losers has made."""

import pytest

from tests.promise.bank import failing, outcome, settled
from tests.support.flows import Gate, call, flow, reaches, reasons, safe, scripted, until

GIVE_UP = {"wait": "give_up"}


async def lost_in_flight(engine, definition, gate, winner):
    run = await engine.start(definition)
    await gate.reached()
    await run.signal("give_up", None)
    await reaches(run, winner, "SUCCEEDED")
    gate.open()
    return run


@pytest.mark.parametrize("options", [{}, {"key": lambda value: "order"}])
async def test_a_later_write_waits_for_a_person_while_a_losers_write_stands(engine, options):
    gate, wire = Gate(), scripted("wire", **options)
    definition = flow(r={"race": [call(safe("pay", gate, writes=True), 7), GIVE_UP]}, w=call(wire, when="${r is None}"))
    run = await lost_in_flight(engine, definition, gate, "r[1]")
    assert (await outcome(run), wire.calls) == ({"w": "human"}, [])
    assert "'r[0]' lost its race" in (await run.show()).status
    await run.resolve("w", "retry")
    assert (await outcome(run), len(wire.calls)) == ("SUCCEEDED", 1)


async def test_a_loop_does_not_repeat_a_write_that_lost_its_race(engine):
    pay = safe("pay", gate := Gate(), writes=True)
    definition = flow(l={"loop": {"max": 2, "until": "${result is not None}"}, "do": {"race": [call(pay, 7), GIVE_UP]}})
    run = await lost_in_flight(engine, definition, gate, "l[0][1]")
    assert ((await outcome(run))["l[1][0]"], len(pay.calls)) == ("human", 1)


async def test_a_loser_that_was_undone_holds_nothing_up(engine):
    gate = Gate()
    pay = call(safe("pay", gate, writes=True), 7, compensate=call(scripted("refund")))
    definition = flow(r={"race": [pay, GIVE_UP]}, w=call(scripted("wire"), when="${r is None}"))
    assert await outcome(await lost_in_flight(engine, definition, gate, "r[1]")) == "SUCCEEDED"


async def test_a_question_that_goes_unanswered_holds_nothing_up(engine):
    asking = {"nodes": {"send": call(safe("send", writes=True)), "reply": {"wait": "reply", "after": ["send"]}}}
    run = await settled(engine, flow(r={"race": [asking, GIVE_UP]}, w=call(scripted("close"), after=["r"])))
    await run.signal("give_up", None)
    assert await outcome(run) == "SUCCEEDED"


async def test_a_fork_waits_too(engine):
    gate, wire = Gate(), scripted("wire", key=lambda value: "order")
    definition = flow(r={"race": [call(safe("pay", gate, writes=True)), GIVE_UP]}, w=call(wire, after=["r"]))
    run = await lost_in_flight(engine, definition, gate, "r[1]")
    await run.settled()
    assert (await outcome(await run.fork("w", replace=True)), wire.calls) == ({"w": "human"}, [])


def paid_then_failed():
    """An entrant that had waited, but not since its write."""
    nodes = {
        "z": {"race": [{"wait": "never"}, {"sleep": 0.001}]},
        "p": call(safe("pay", writes=True), after=["z"]),
        "x": failing(after=["p"]),
    }
    return {"race": [{"nodes": nodes}, GIVE_UP]}


async def test_a_step_that_a_fork_adds_waits_too(engine):
    wire, nodes = scripted("wire"), {"r": paid_then_failed(), "x": failing("later", after=["r"])}
    run = await engine.start(flow(**nodes))
    await reaches(run, "r[0]", "FAILED")
    await run.signal("give_up", None)
    assert await outcome(run) == "FAILED"
    fork = await run.fork("x", flow=flow(**nodes, w=call(wire, after=["x"])))
    assert (await outcome(fork), wire.calls) == ({"w": "human"}, [])


async def test_a_loser_that_was_waiting_for_anothers_key_counts_as_a_write(engine):
    pay, wire = safe("pay", gate := Gate(), key=lambda value: value), scripted("wire")
    await engine.start(flow(name="first", p=call(pay, 7)))
    await gate.reached()
    run = await engine.start(flow(r={"race": [call(pay, 7), GIVE_UP]}, w=call(wire, after=["r"])))
    await until(run, lambda view: "timer" in reasons(view).values())
    await run.signal("give_up", None)
    await until(run, lambda view: reasons(view) == {"w": "human"})
    gate.open()
    assert wire.calls == []
