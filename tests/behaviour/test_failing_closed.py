"""Approvals and reviews hold work back, and no policy absorbs a refusal."""

import pytest

import callsheet as cs
from tests.support.flows import call, ended, flow, reasons, safe, scripted, values

ASK = {"approval": {"show": "draft", "timeout": "1h"}}
BLOCK = {"nodes": {"ask": ASK}}
NESTS = {
    "a": ASK,
    "a.ask": BLOCK | {"on_failure": "skip"},
    "a.b.ask": {"nodes": {"b": BLOCK | {"on_failure": "human"}}, "fallback": {"set": 1}},
    "a[0].ask": {"map": [1], "min_success": 0, "do": BLOCK},
    "a[1]": {"race": [{"wait": "other"}, ASK]},
    "a[0][0].ask": {"loop": {"max": 2}, "do": {"branch": [{"do": BLOCK | {"on_failure": "skip"}}]}},
    "a.inner_ask": {"flow": "inner", "on_failure": "skip"},
    "a/fallback": {"set": "${1 / input}", "fallback": ASK, "on_failure": "skip"},
}


@pytest.mark.parametrize("refusal", ["Rejected", "Expired"])
@pytest.mark.parametrize("path", NESTS)
async def test_a_rejection_or_an_expiry_fails_the_run_at_any_depth(engine, clock, path, refusal):
    send = scripted("send")
    inner = flow(name="inner", inner_ask=ASK)
    run = await engine.start(flow(flows=[inner], a=NESTS[path], z=call(send, after=["a"])), 0)
    with pytest.raises(cs.Refused, match="nothing to resolve"):
        await run.resolve(path, "skip")
    if refusal == "Rejected":
        await run.reject(path, user="lead")
    else:
        clock.skip(3600, engine)
    view = await ended(run)
    assert (view.state, view.error["type"], view.error["task"], send.calls) == ("FAILED", refusal, path, [])
    with pytest.raises(cs.Refused, match="cannot be retried"):
        await run.retry()


async def test_an_approval_past_its_time_is_refused_even_if_no_worker_noticed(db, clock):
    async with cs.Engine(db, clock=clock, worker=False) as client:
        run = await client.start(flow(a=ASK))
        clock.skip(3600)
        with pytest.raises(cs.Refused):
            await run.approve("a", user="lead")
        assert (await run.show()).state == "FAILED"


async def test_a_join_gets_a_result_and_a_persons_answer_across_a_restart(db):
    step, join = scripted("step"), scripted("join")
    joining = flow(a=call(step, "done"), ask=ASK, j=call(join, "${[a, ask.value]}"))
    async with cs.Engine(db) as engine:
        assert reasons(await (await engine.start(joining, id="r")).settled()) == {"ask": "approval"}
    async with cs.Engine(db, flows=[joining]) as engine:
        await engine.run("r").approve("ask", user="lead", value="edited")
        await engine.run("r").result()
    assert (values(join), len(step.calls)) == ([["done", "edited"]], 1)


async def test_review_if_holds_only_doubtful_output_and_a_person_may_correct_it(engine):
    scoring = flow("${a}", a=call(safe("score", returns=int), "${input}", review_if="${result < 5}"))
    assert await (await engine.start(scoring, 9)).result() == 9
    run = await engine.start(scoring, 1)
    assert [(waiting.task, waiting.show) for waiting in (await run.settled()).waiting] == [("a/review", 1)]
    with pytest.raises(cs.Refused, match="does not fit"):
        await run.approve("a", user="lead", value="six")
    await run.approve("a", user="lead", value=6)
    assert await run.result() == 6


async def test_a_review_that_cannot_be_evaluated_asks_and_a_rejection_undoes_the_work(engine):
    log = scripted("log")
    node = call(log, "work", review_if="${result.score < 5}", on_failure="skip", compensate=call(log, "undo ${result}"))
    run = await engine.start(flow(a=node))
    await run.settled()
    await run.reject("a", user="lead")
    assert ((await run.settled()).state, values(log)) == ("FAILED", ["work", "undo work"])
