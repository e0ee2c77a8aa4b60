"""Business keys, and settling blocked tasks in bulk."""

import asyncio
import threading

import pytest

import callsheet as cs
from tests.support.flows import Gate, call, flow, safe, scripted, until, values


def keyed(*script, **options):
    return scripted("pay", *script, key=lambda value: value, **options)


async def test_a_keyed_effect_happens_once_across_runs_flows_and_workers(engine, db):
    pay = keyed(then=lambda order: f"receipt {order}")
    one, other = (flow("${pay}", name=name, pay=call(pay, "${input}")) for name in ("one", "other"))
    async with cs.Engine(db) as second:
        runs = await asyncio.gather(*(e.start(f, n % 2) for n in range(6) for e, f in ((engine, one), (second, other))))
        results = [await run.result() for run in runs]
        notes = [note.text for run in runs for note in (await run.show()).notes]
    assert sorted(results) == ["receipt 0"] * 6 + ["receipt 1"] * 6
    assert sorted(values(pay)) == [0, 1]
    assert len(notes) == 10


async def test_a_key_waits_for_its_unknown_holder_without_using_up_retries(engine):
    pay = keyed(cs.Unknown("no reply"))
    f = flow("${pay}", pay=call(pay, "order", retry=0))
    first = await engine.start(f)
    await first.wait()
    second = await engine.start(f)
    view = await until(second, lambda view: view.state == "BLOCKED" and view.seq > 12)
    assert (view.waiting[0].reason, view.waiting[0].command) == ("key", f"callsheet show {first.id}")
    assert view.tasks[0].attempts == 0
    await first.resolve("pay", "output", output="paid")
    assert await second.result() == "paid"
    assert len(pay.calls) == 1


async def test_a_failed_holder_frees_the_key_under_the_same_request_id(engine):
    pay = keyed(cs.Permanent("declined"))
    f = flow("${pay}", pay=call(pay, "order"))
    first = await engine.start(f)
    assert await first.wait() == "FAILED"
    assert await (await engine.start(f)).result() == "order"
    await first.retry()
    assert await first.result() == "order"
    assert len(pay.calls) == 2
    assert pay.calls[0].request_id == pay.calls[1].request_id


@pytest.mark.parametrize("by_retry", [False, True])
async def test_an_undone_effect_is_done_again_under_a_new_request_id(engine, by_retry):
    pay, refund, ship = keyed(), scripted("refund"), safe("ship", cs.Permanent("no"))
    f = flow(pay=call(pay, "order", compensate=call(refund)), ship=call(ship, "${pay}"))
    run = await engine.start(f)
    assert await run.wait() == "FAILED"
    if by_retry:
        await run.retry()
    await (run if by_retry else await engine.start(f)).result()
    assert len({seen.request_id for seen in pay.calls}) == len(pay.calls) == 2


async def test_a_run_does_not_undo_an_effect_that_it_only_found(engine):
    pay, refund, ship = keyed(), scripted("refund"), safe("ship", 1, cs.Permanent("no"))
    f = flow(pay=call(pay, "order", compensate=call(refund)), ship=call(ship, "${pay}"))
    await (await engine.start(f)).result()
    assert await (await engine.start(f)).wait() == "FAILED"
    assert refund.calls == []


async def test_a_holder_skipped_in_doubt_passes_the_doubt_on(engine):
    pay = keyed(cs.Unknown("no reply"))
    f = flow(pay=call(pay, "order"))
    first = await engine.start(f)
    await first.wait()
    await first.resolve("pay", "skip")
    second = await engine.start(f)
    assert [wait.reason for wait in (await second.settled()).waiting] == ["unknown"]
    assert len(pay.calls) == 1
    await second.resolve("pay", "retry")
    await second.result()
    assert len(pay.calls) == 2


async def test_a_missing_key_fails_the_task_before_the_step_runs(engine):
    pay = keyed()
    view = await (await engine.start(flow(pay=call(pay, None)))).settled()
    assert "key could not be worked out" in view.error["message"]
    assert pay.calls == []


async def test_bulk_resolve_settles_just_what_was_listed_and_records_who(engine):
    send = scripted("send", *[cs.Unknown("no reply")] * 7)
    f = flow(m={"map": [1, 2], "do": call(send, "${item}")})
    runs = [await engine.start(f) for _ in range(3)]
    for run in runs:
        await run.wait()
    assert len(await engine.blocked(flow="f", reason="unknown", task="m[*]")) == 6
    listed = await engine.blocked(task="m[0]")
    await runs[0].resolve("m[0]", "retry")
    await runs[0].wait()

    refused = await engine.resolve_all(listed, "retry", user="ada")
    assert [(task.run, "has run again" in why) for task, why in refused.items()] == [(runs[0].id, True)]
    for run in runs:
        await run.wait()
    assert len(await engine.blocked()) == 4
    assert "ada" in [event.actor for event in await runs[1].events()]


async def test_text_from_a_step_streams_to_a_listener(engine):
    gate = Gate()

    def talk(_):
        for word in ("a", "b"):
            cs.context().stream(word)

    run = await engine.start(flow(first=call(safe("first", gate)), talk=call(safe("talk", talk), "${first}")))
    await gate.reached()
    asyncio.get_running_loop().call_soon(gate.open)
    assert [(token.task, token.text) async for token in run.stream()] == [("talk", "a"), ("talk", "b")]


async def test_a_result_held_for_review_keeps_its_key_through_a_cancel_and_retry(engine):
    pay = keyed()
    first = await engine.start(flow(pay=call(pay, "order", review_if=True)))
    await first.wait()
    await first.cancel()
    await first.retry()
    await first.approve("pay", user="lead")
    assert await (await engine.start(flow("${pay}", name="other", pay=call(pay, "order")))).result() == "order"
    assert len(pay.calls) == 1


async def test_a_holder_that_took_its_fallback_leaves_the_effect_to_be_done(engine):
    pay = keyed(cs.Permanent("declined"))
    assert await (await engine.start(flow("${pay}", pay=call(pay, "order", fallback={"set": "no"})))).result() == "no"
    assert await (await engine.start(flow("${pay}", name="other", pay=call(pay, "order")))).result() == "order"


async def test_a_thread_that_outlives_an_async_steps_deadline_is_not_repeated(engine):
    done, release = [], threading.Event()

    def write():
        release.wait(30)
        done.append("paid")
        return "paid"

    pay = scripted("pay", then=lambda _: asyncio.to_thread(write), check=lambda value: None, timeout=0.05)
    run = await engine.start(flow("${pay}", pay=call(pay)))
    assert [wait.reason for wait in (await run.settled()).waiting] == ["unknown"]
    release.set()
    assert (await run.result(), done) == ("paid", ["paid"])
