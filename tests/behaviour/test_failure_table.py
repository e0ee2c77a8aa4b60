"""What each way of failing means, for steps that are safe to repeat and those that are not."""

import asyncio
import threading

import pytest

import callsheet as cs
from tests.support.flows import Gate, call, ended, flow, reaches, reasons, safe, scripted, states, until


def caused(error, cause):
    error.__cause__ = cause
    return error


class BadGateway(Exception):
    status_code = 502


TABLE = {
    "permanent": (cs.Permanent("no"), "fails", "fails"),
    "transient": (cs.Transient("later"), "retried", "retried"),
    "unknown": (cs.Unknown("maybe"), "retried", "unknown"),
    "timeout": (TimeoutError(), "retried", "unknown"),
    "lost connection": (caused(RuntimeError(), ConnectionResetError()), "retried", "unknown"),
    "5xx": (BadGateway(), "retried", "unknown"),
    "permanent from a timeout": (caused(cs.Permanent(), TimeoutError()), "fails", "fails"),
    "transient from a timeout": (caused(cs.Transient(), TimeoutError()), "retried", "retried"),
    "other": (KeyError("k"), "retried", "fails"),
    "exit": (SystemExit(1), "retried", "fails"),
    "broken contract": ("seven", "retried", "unknown"),
}
ENDINGS = {"fails": ("FAILED", 1, {}), "retried": ("SUCCEEDED", 2, {}), "unknown": ("BLOCKED", 1, {"a": "unknown"})}


@pytest.mark.parametrize("idempotent", [True, False])
@pytest.mark.parametrize("row", TABLE)
async def test_each_row_of_the_failure_table(engine, row, idempotent):
    first, if_idempotent, if_unsafe = TABLE[row]
    step = scripted("step", first, 7, returns=int, idempotent=idempotent)
    view = await (await engine.start(flow(a=call(step)))).settled()
    assert (view.state, len(step.calls), reasons(view)) == ENDINGS[if_idempotent if idempotent else if_unsafe]


@pytest.mark.parametrize(("idempotent", "ending"), [(True, "retried"), (False, "unknown")])
async def test_the_deadline_interrupts_an_attempt(engine, idempotent, ending):
    gate = Gate()
    step = scripted("step", gate, idempotent=idempotent)
    view = await (await engine.start(flow(a=call(step, timeout="300ms")))).settled()
    await gate.interrupted.wait()
    assert (view.state, len(step.calls), reasons(view)) == ENDINGS[ending]


@pytest.mark.parametrize("key", ["fallback", "compensate"])
async def test_any_exception_is_unknown_if_other_work_hangs_on_it_and_nothing_runs_on_unknown(engine, key):
    other = scripted("other")
    node = call(scripted("pay", KeyError("k")), on_failure="skip", **{key: call(other)})
    run = await engine.start(flow(a=node))
    assert reasons(await run.settled()) == {"a": "unknown"}
    await run.cancel()
    view = await run.settled()
    assert (view.state, reasons(view), other.calls) == ("BLOCKED", {"a": "unknown"}, [])


async def test_retries_keep_the_request_id_and_run_out(engine):
    step = safe("step", then=ValueError("still down"))
    run = await engine.start(flow(a=call(step)))
    with pytest.raises(cs.RunFailed, match="Failed at a: ValueError: still down"):
        await run.result()
    assert [seen.attempt for seen in step.calls] == [1, 2, 3]
    assert {seen.request_id for seen in step.calls} == {(await run.task("a")).request_id}


async def test_back_off_doubles_up_to_its_ceiling_and_retry_after_overrides_it(engine, clock):
    step = safe("step", ValueError(), ValueError(), ValueError(), cs.Transient("busy", retry_after=9000))
    run = await engine.start(flow(a=call(step, retry={"max": 4, "delay": 100, "max_delay": 250})))
    for attempts, (least, most) in enumerate([(50, 100), (100, 200), (125, 250), (8999, 9001)], 1):
        view = await until(run, lambda view, n=attempts: view.waiting and view.tasks[0].attempts == n)
        wait = view.waiting[0].until - (await run.events())[-1].time
        assert (view.state, reasons(view)) == ("RUNNING", {"a": "timer"}) and least <= wait <= most
        clock.skip(wait, engine)
    assert (await run.settled()).state == "SUCCEEDED"


async def test_a_re_run_is_told_what_was_wrong_with_the_last_output(engine):
    step = safe("step", "seven", ValueError(), 7, returns=int)
    assert await (await engine.start(flow("${a}", a=call(step)))).result() == 7
    first, second, third = (seen.violation for seen in step.calls)
    assert first is None and "output" in second and third is None


async def test_another_failure_is_never_passed_off_as_a_violation(engine):
    step = safe("step", "seven", cs.Permanent("no"), 7, returns=int)
    run = await engine.start(flow(a=call(step, on_failure="human")))
    await run.settled()
    await run.resolve("a", "retry")
    await run.result()
    assert step.calls[2].violation is None


async def test_an_unsafe_steps_broken_output_is_kept_for_the_person(engine):
    pay = scripted("pay", "seven", returns=int, check=lambda value: None)
    run = await engine.start(flow("${a}", a=call(pay, timeout=0.5)))
    await run.settled()
    assert (await run.task("a")).rejected_output == "seven"
    with pytest.raises(cs.Refused, match="does not fit"):
        await run.resolve("a", "output", output="seven")
    await run.resolve("a", "output", output=7)
    assert (await run.result(), len(pay.calls)) == (7, 1)


async def test_a_check_runs_before_the_first_attempt(engine):
    pay = scripted("pay", check=lambda value: "paid before")
    assert await (await engine.start(flow("${a}", a=call(pay)))).result() == "paid before"
    assert pay.calls == []


async def test_a_check_settles_an_unknown_attempt(engine):
    pay = scripted("pay", KeyError("after paying"), check=lambda value: "receipt" if pay.calls else None)
    assert await (await engine.start(flow("${a}", a=call(pay)))).result() == "receipt"
    assert len(pay.calls) == 1


async def test_a_check_that_finds_nothing_allows_a_re_run_only_after_the_deadline(engine, clock):
    pay = scripted("pay", TimeoutError(), "paid", check=lambda value: None)
    run = await engine.start(flow("${a}", a=call(pay, timeout="1h")))
    await until(run, lambda view: view.waiting and (view.waiting[0].until or 0) > clock() + 3000)
    assert len(pay.calls) == 1
    clock.skip(3600, engine)
    assert (await run.result(), len(pay.calls)) == ("paid", 2)


async def test_a_check_that_keeps_failing_leaves_the_task_unknown(engine):
    pay = scripted("pay", TimeoutError(), check=lambda value: 1 / 0 if pay.calls else None)
    view = await (await engine.start(flow(a=call(pay)))).settled()
    assert (reasons(view), len(pay.calls)) == ({"a": "unknown"}, 1)


async def test_a_sync_write_past_its_deadline_is_not_started_again_and_its_late_result_settles_it(engine):
    release, writes, checks = threading.Event(), [], []

    @cs.step(check=lambda: checks.append(len(writes)), timeout="300ms")
    def write() -> str:
        writes.append(1)
        release.wait(30)
        return "late" if cs.context().cancelled else "in time"

    run = await engine.start(flow("${a}", a={"call": write}))
    assert (reasons(await run.settled()), checks) == ({"a": "unknown"}, [0, 1])
    release.set()
    assert (await run.result(), writes) == ("late", [1])


async def test_a_late_result_does_not_overrule_a_person(engine):
    release, returned = threading.Event(), threading.Event()

    @cs.step(timeout="200ms")
    def write() -> str:
        release.wait(30)
        returned.set()
        return "late"

    run = await engine.start(flow("${a}", a={"call": write}, go={"wait": "go"}))
    await run.settled()
    await run.resolve("a", "output", output="by hand")
    release.set()
    await asyncio.to_thread(returned.wait)
    await run.signal("go")
    assert await run.result() == "by hand"


@pytest.mark.parametrize("blocked_by", [cs.Unknown("?"), cs.Permanent("no")])
@pytest.mark.parametrize(
    ("action", "state", "output", "calls"),
    [
        ("retry", "SUCCEEDED", "again", 2),
        ("skip", "SUCCEEDED", None, 1),
        ("fail", "FAILED", None, 1),
        ("output", "SUCCEEDED", "given", 1),
    ],
)
async def test_a_person_resolves_a_blocked_task(engine, blocked_by, action, state, output, calls):
    pay = scripted("pay", blocked_by, "again")
    run = await engine.start(flow("${a}", a=call(pay, on_failure="human")))
    assert "callsheet resolve" in (await run.settled()).waiting[0].command
    await run.resolve("a", action, output="given", user="ops")
    view = await run.settled()
    assert (view.state, view.output, len(pay.calls)) == (state, output, calls)
    assert len({seen.request_id for seen in pay.calls}) == 1
    assert "ops" in {event.actor for event in await run.events()}
    with pytest.raises(cs.Refused, match="nothing to resolve"):
        await run.resolve("a", action)


async def test_an_unknown_task_that_a_person_fails_takes_its_fallback(engine):
    run = await engine.start(flow("${a}", a=call(scripted("pay", TimeoutError()), fallback={"set": "invoice"})))
    await run.settled()
    await run.resolve("a", "fail")
    assert await run.result() == "invoice"


async def test_an_unknown_payment_is_not_made_again_when_a_sibling_fails_and_the_run_is_retried(engine):
    gate = Gate(cs.Permanent("no"))
    pay, sibling = scripted("pay", cs.Unknown("?")), safe("sibling", gate)
    run = await engine.start(flow("${pay}", pay=call(pay), sibling=call(sibling)))
    await reaches(run, "pay", "BLOCKED")
    gate.open()
    assert states(await run.settled()) == {"pay": "BLOCKED", "sibling": "FAILED"}
    with pytest.raises(cs.Refused, match="must first settle 'pay'"):
        await run.retry()
    await run.resolve("pay", "output", output="receipt")
    assert (await ended(run)).state == "FAILED"
    await run.retry()
    assert (await run.result(), len(pay.calls)) == ("receipt", 1)


async def test_a_re_run_that_a_person_asks_for_is_told_what_was_wrong(engine):
    step = safe("step", "seven", 7, returns=int)
    run = await engine.start(flow("${a}", a=call(step, retry=0, on_failure="human")))
    await run.settled()
    await run.resolve("a", "retry")
    assert await run.result() == 7 and "output" in step.calls[1].violation
