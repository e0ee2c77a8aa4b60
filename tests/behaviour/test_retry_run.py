"""Going on after a failure or a cancel."""

import pytest

import callsheet as cs
from tests.support.flows import Gate, call, ended, flow, reaches, reasons, safe, scripted, values


def fails_once():
    return safe("flaky", cs.Permanent("not yet"))


async def retried(run):
    assert (await ended(run)).state in ("FAILED", "CANCELLED")
    await run.retry()
    view = await run.settled()
    assert view.state == "SUCCEEDED", view.status
    return view


async def test_retry_keeps_what_succeeded_and_the_request_id_of_what_did_not(engine):
    pay, flaky = scripted("pay"), fails_once()
    view = await retried(await engine.start(flow("${b}", a=call(pay, 1), b=call(flaky, "${a}"))))
    assert (view.output, len(pay.calls), [task.round for task in view.tasks]) == (1, 1, [1, 2])
    assert flaky.calls[0].request_id == flaky.calls[1].request_id


async def test_retry_after_compensation_redoes_the_undone_step_under_a_new_request_id(engine):
    pay, undo, flaky = scripted("pay", "first", "second"), scripted("undo"), fails_once()
    view = await retried(await engine.start(flow("${b}", a=call(pay, compensate=call(undo)), b=call(flaky, "${a}"))))
    assert (view.output, len(undo.calls)) == ("second", 1)
    assert len({seen.request_id for seen in pay.calls + flaky.calls}) == 4  # b's inputs changed too


async def test_retry_is_refused_if_it_would_repeat_an_effect_that_stands(engine):
    do = scripted("do")
    run = await engine.start(flow(a=call(do, compensate=call(do)), b=call(do, "${a}"), c=call(fails_once(), "${b}")))
    before = await run.settled()
    with pytest.raises(cs.Refused, match="would repeat 'b'"):
        await run.retry()
    assert (await run.show()).seq == before.seq


async def test_retry_is_refused_for_a_run_that_is_open_or_succeeded(engine):
    run = await engine.start(flow(a={"wait": "go"}))
    with pytest.raises(cs.Refused, match="still BLOCKED"):
        await run.retry()
    await run.signal("go")
    with pytest.raises(cs.Refused, match="nothing to retry"):
        await run.retry()


@pytest.mark.parametrize("keys", [{}, {"min_success": 1}])
async def test_retry_of_a_map_runs_only_the_items_that_are_missing(engine, keys):
    step = scripted("step", 0, cs.Permanent("no"))
    each = {"map": [0, 1, 2], "concurrency": 1, "do": call(step, "${item}"), **keys}
    view = await retried(await engine.start(flow("${each}", each=each)))
    assert (view.output, values(step)) == ([0, 1, 2], [0, 1, 1, 2])


async def test_retry_of_a_loop_goes_on_from_the_round_that_failed(engine):
    step = scripted("step", 1, 2, 3, cs.Permanent("no"))
    loop = {"loop": {"max": 5, "start": 0}, "do": call(step, "${previous + 1}")}
    view = await retried(await engine.start(flow("${count}", count=loop)))
    assert (view.output, values(step)) == (5, [1, 2, 3, 4, 4, 5])


async def test_retry_keeps_a_fallback_that_finished_while_the_run_was_stopping(engine):
    slow, failing = Gate(), Gate(cs.Permanent("no"))
    first, other = safe("first", cs.Permanent("no")), scripted("other", slow)
    run = await engine.start(flow("${a}", a=call(first, fallback=call(other, "other")), b=call(safe("b", failing))))
    await slow.reached()
    failing.open()
    await reaches(run, "b", "FAILED")
    slow.open()
    assert ((await retried(run)).output, len(first.calls), len(other.calls)) == ("other", 1, 1)


async def test_retry_tries_the_first_choice_again_if_the_fallback_did_nothing(engine):
    other = safe("other", then=cs.Permanent("no"))
    view = await retried(await engine.start(flow("${a}", a=call(fails_once(), "first", fallback=call(other)))))
    assert (view.output, len(other.calls)) == ("first", 1)


async def test_retry_keeps_a_reviewed_fallback_and_leaves_the_undone_first_choice_alone(engine):
    log = scripted("log")
    first = {"x": call(log, "x", compensate=call(log, "undo x")), "y": call(safe("y", cs.Permanent()), after=["x"])}
    block = {"nodes": first, "fallback": call(log, "other"), "review_if": "${True}"}
    run = await engine.start(flow("${a}", a=block, b=call(fails_once(), after=["a"])))
    await run.settled()
    await run.approve("a", user="lead")
    assert ((await retried(run)).output, values(log)) == ("other", ["x", "undo x", "other"])


async def test_retry_after_a_cancel_asks_for_the_review_again_but_keeps_the_work(engine):
    pay = scripted("pay")
    run = await engine.start(flow("${a}", a=call(pay, 1, review_if="${True}")))
    await run.settled()
    await run.cancel()
    await run.retry()
    assert reasons(await run.settled()) == {"a/review": "approval"}
    await run.approve("a", user="lead")
    assert (await run.result(), len(pay.calls)) == (1, 1)


async def test_an_answered_wait_keeps_its_signal_when_it_runs_again(engine):
    do = scripted("do")
    run = await engine.start(
        flow("${c}", a=call(do, compensate=call(do)), b={"wait": "go", "after": ["a"]}, c=call(fails_once(), "${b}"))
    )
    await run.signal("go", "once")
    assert (await retried(run)).output == "once"


async def test_a_compensation_that_is_still_owed_keeps_its_request_id(engine):
    undo = safe("undo", cs.Permanent("timed out"))
    run = await engine.start(
        flow(a=call(scripted("pay"), compensate=call(undo)), b=call(safe("b", then=cs.Permanent()), after=["a"]))
    )
    await run.settled()
    await run.resolve("a/compensate", "fail")
    await run.retry()
    await run.settled()
    first, second = undo.calls
    assert first.request_id == second.request_id


async def test_retry_is_refused_after_an_unknown_compensation_was_skipped(engine):
    refund = scripted("refund", cs.Unknown("?"))
    run = await engine.start(flow(a=call(scripted("pay"), compensate=call(refund)), b=call(fails_once(), after=["a"])))
    await run.settled()
    await run.resolve("a/compensate", "skip")
    with pytest.raises(cs.Refused, match="would repeat 'a/compensate'"):
        await run.retry()
