"""A key names one effect, however it is written and in whatever role its step runs."""

import asyncio
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import callsheet as cs
from callsheet.flow.values import digest
from callsheet.runtime.for_steps import keys
from tests.promise.bank import NO, approve, ask, failing, outcome, settled, would_repeat
from tests.support.flows import Gate, call, flow, reasons, safe, scripted, until

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)


def keyed(name, *script):
    return scripted(name, *script, key=lambda value: value)


def charged_then(charge, refund, **rest):
    return flow(p=call(charge, 7, compensate=call(refund, 7)), go={"wait": "go", "after": ["p"]}, **rest)


async def test_a_steps_name_does_not_run_into_its_key(engine):
    first, second = keyed("remind"), keyed("remind2")
    await settled(engine, flow(a=call(first, 215), b=call(second, 15, after=["a"])))
    assert (len(first.calls), len(second.calls)) == (1, 1)


@pytest.mark.parametrize(
    ("one", "other", "calls"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, 1),
        (7, 7.0, 1),
        (Decimal("7.50"), Decimal("7.5"), 1),
        (NOON, NOON.astimezone(timezone(timedelta(hours=8))), 1),
        ({8, 0}, {0, 8}, 1),
        ({Decimal("7.50"): 1}, {Decimal("7.5"): 1}, 1),
        (Decimal("70"), Decimal("7"), 2),
        ("7", 7, 2),
    ],
)
async def test_keys_are_compared_by_value(engine, one, other, calls):
    pay = scripted("pay", key=lambda value: (one, other)[value])
    await settled(engine, flow(a=call(pay, 0), b=call(pay, 1, after=["a"])))
    assert len(pay.calls) == calls


async def test_a_key_claimed_under_schema_1_holds_with_its_request_id_and_for_its_own_step_only(engine):
    remind, other = keyed("remind", NO), keyed("remind2")
    definition, old = flow(a=call(remind, 215)), digest(b"remind215")
    await settled(engine, definition)
    await engine.runtime.transact(lambda db: db.query("update business_keys set key = ?", old), write=True)
    for _ in range(2):
        assert await outcome(await settled(engine, definition)) == "SUCCEEDED"
    assert [seen.request_id for seen in remind.calls[1:]] == [digest(f"{old}:0".encode())]
    await settled(engine, flow(name="g", a=call(other, 15)))
    assert len(other.calls) == 1


async def test_a_key_holds_after_its_step_ran_as_a_compensation(engine):
    refund = keyed("refund")
    await (run := await settled(engine, charged_then(scripted("charge"), refund))).cancel()
    await run.wait()
    assert await outcome(await settled(engine, flow(name="g", r=call(refund, 7)))) == "SUCCEEDED"
    assert len(refund.calls) == 1


async def test_a_keyed_effect_that_is_made_anew_is_undone_anew(engine):
    charge, refund = keyed("charge"), keyed("refund")
    for _ in range(3):
        await (run := await settled(engine, charged_then(charge, refund))).cancel()
        assert await outcome(run) == "CANCELLED"
    assert [len({seen.request_id for seen in step.calls}) for step in (charge, refund)] == [3, 3]


@pytest.mark.parametrize(("action", "refunds"), [("retry", 1), ("skip", 0)])
async def test_borrowed_work_is_undone_only_on_a_persons_word(engine, action, refunds):
    charge, refund = keyed("charge"), scripted("refund")
    definition = charged_then(charge, refund, ship=failing(after=["go"]))
    lender, borrower = await settled(engine, definition), await settled(engine, definition)
    await lender.signal("go")
    assert (await outcome(lender), refund.calls) == ({"p/compensate": "human"}, [])
    assert borrower.id in (await lender.show()).status
    await lender.resolve("p/compensate", action)
    assert (await outcome(lender), len(charge.calls), len(refund.calls)) == ("FAILED", 1, refunds)


async def test_a_run_that_borrowed_from_itself_undoes_the_work_once(engine):
    charge, refund = keyed("charge"), scripted("refund")
    definition = charged_then(charge, refund, again=call(charge, 7, after=["p"]))
    await (run := await settled(engine, definition)).cancel()
    assert (await outcome(run), len(refund.calls)) == ("CANCELLED", 1)


@pytest.mark.parametrize(("own", "ending"), [({}, "FAILED"), ({"q": call(scripted("own"))}, {"b/compensate": "human"})])
async def test_a_containers_compensation_does_not_undo_what_another_run_did(engine, own, ending):
    charge, undo = keyed("charge"), scripted("undo")
    await settled(engine, flow(name="first", p=call(charge, 7)))
    block = {"nodes": {"p": call(charge, 7), **own}, "compensate": call(undo)}
    assert (await outcome(await settled(engine, flow(b=block, z=failing(after=["b"])))), undo.calls) == (ending, [])


async def test_what_a_check_finds_before_the_first_attempt_is_not_undone(engine):
    refund = scripted("refund")
    look = iter([cs.Transient(), None])

    def check(value):
        if error := next(look):
            raise error
        return "paid before"

    p = call(scripted("pay", check=check), compensate=call(refund))
    view = await (await settled(engine, flow(p=p, z=failing(after=["p"])))).show()
    assert ([note.text for note in view.notes], refund.calls) == (["Not run: its check found it done"], [])


async def test_a_key_holds_while_its_write_is_only_named_to_be_repeated(engine):
    pay = keyed("pay")
    hold = call(scripted("hold"), compensate=call(scripted("release")))
    run = await settled(engine, flow(hold=hold, ok=ask(), p=call(pay, 7, after=["hold", "ok"]), z=failing(after=["p"])))
    await approve(run)
    await run.retry(repeat=["p"])
    await run.wait()
    await run.reject("ok", user="cfo", round=2)
    other = await settled(engine, flow(name="g", p=call(pay, 7)))
    assert (await outcome(other), len(pay.calls)) == ({"p": "unknown"}, 1)


async def test_a_key_that_is_added_between_attempts_leaves_the_request_id_as_it_was(db, clock):
    old, new = safe("pay", TimeoutError(), writes=True), safe("pay", key=lambda value: "order")
    before, after = (flow(p=call(pay, retry={"delay": 50})) for pay in (old, new))
    async with cs.Engine(db, clock=clock) as engine:
        await until(await engine.start(before, id="r"), lambda view: view.waiting)
    clock.skip(60)
    async with cs.Engine(db, flows=[after], clock=clock) as engine:
        await engine.run("r").result()
    assert old.calls[0].request_id == new.calls[0].request_id


def test_a_step_with_a_key_cannot_be_a_channel():
    with pytest.raises(cs.FlowError, match="only a task can hold"):
        flow(ok=ask(notify=[keyed("tell")]))


async def test_a_key_is_in_doubt_once_a_person_has_done_its_container_by_hand(engine):
    pay = keyed("pay", NO)
    definition = flow(b={"nodes": {"p": call(pay, 7)}, "on_failure": "human"})
    run = await settled(engine, definition)
    await run.resolve("b", "output", output=None)
    assert await outcome(run) == "SUCCEEDED"
    assert (await outcome(await settled(engine, definition)), len(pay.calls)) == ({"b.p": "unknown"}, 1)


@pytest.mark.parametrize(("writes", "second"), [(True, {"p": "unknown"}), (False, "SUCCEEDED")])
@pytest.mark.parametrize("step", [scripted, safe])
async def test_a_key_whose_job_a_fallback_has_done_is_not_free(engine, step, writes, second):
    pay, other = step("pay", NO, key=lambda value: value), safe("other", writes=writes)
    definition = flow(p=call(pay, 7, fallback=call(other)))
    assert await outcome(await settled(engine, definition)) == "SUCCEEDED"
    assert await outcome(await settled(engine, definition)) == second


async def test_a_key_is_held_while_its_containers_fallback_runs(engine):
    pay, wiring = keyed("pay", NO), Gate()
    definition = flow(b={"nodes": {"p": call(pay, 7)}, "fallback": call(scripted("wire", wiring))})
    first = await engine.start(definition)
    await wiring.reached()
    second = await engine.start(definition)
    await until(second, lambda view: view.waiting)
    wiring.open()
    await until(second, lambda view: reasons(view) == {"b.p": "unknown"})
    assert (await outcome(first), len(pay.calls)) == ("SUCCEEDED", 1)


@pytest.mark.parametrize(
    ("own", "containers"), [({}, {"on_failure": "human"}), ({}, {"fallback": ask()}), ({"fallback": ask()}, {})]
)
async def test_a_key_is_blocked_while_its_failure_waits_for_a_person(engine, own, containers):
    pay = keyed("pay", NO)
    definition = flow(b={"nodes": {"p": call(pay, 7, **own)}, **containers})
    await settled(engine, definition)
    await until(await engine.start(definition), lambda view: reasons(view) == {"b.p": "key"})
    assert len(pay.calls) == 1


async def test_a_containers_fallback_may_take_a_key_that_failed_inside_it(engine):
    pay = keyed("pay", NO)
    run = await settled(engine, flow(b={"nodes": {"p": call(pay, 7)}, "fallback": call(pay, 7)}))
    assert (await outcome(run), len(pay.calls)) == ("SUCCEEDED", 2)


async def test_a_containers_fallback_waits_while_another_run_holds_a_key_in_it(engine):
    pay, wire, checking = keyed("pay", TimeoutError()), scripted("wire"), Gate(NO)
    await settled(engine, flow(p=call(pay, 7)))
    nodes = {"p": call(pay, 7), "x": call(safe("check", checking, writes=False))}
    run = await engine.start(flow(name="g", b={"nodes": nodes, "fallback": call(wire)}))
    await until(run, lambda view: reasons(view) == {"b.p": "key"})
    checking.open()
    view = await until(run, lambda view: reasons(view) == {"b": "partly_done"})
    assert ("another task holds the key of 'b.p'" in view.status, wire.calls) == (True, [])
    assert view.standing == []


async def test_a_key_stays_taken_once_a_retry_has_finished_its_fallback(engine):
    pay = keyed("pay", NO)
    definition = flow(p=call(pay, 7, fallback={"nodes": {"w": call(scripted("wire")), "x": failing(after=["w"])}}))
    run = await settled(engine, definition)
    await run.retry()
    assert await outcome(run) == "SUCCEEDED"
    assert (await outcome(await settled(engine, definition)), len(pay.calls)) == ({"p": "unknown"}, 1)


async def test_a_retry_does_not_finish_a_fallback_whose_key_another_run_has_used(engine):
    pay, wire = keyed("pay", NO), scripted("wire", NO)
    definition = flow(p=call(pay, 7, fallback={"nodes": {"x": failing(times=0), "w": call(wire, after=["x"])}}))
    run = await settled(engine, definition)
    assert await outcome(await settled(engine, definition)) == "SUCCEEDED"
    await run.retry()
    assert (await outcome(run), len(pay.calls), len(wire.calls)) == ("SUCCEEDED", 2, 1)


async def test_a_retry_claims_the_key_again_before_it_redoes_an_undone_fallback(engine):
    pay, wire = keyed("pay", NO), scripted("wire")
    fallback = call(wire, compensate=call(scripted("recall")))
    definition = flow(p=call(pay, 7, fallback=fallback), x=failing(after=["p"]))
    run = await settled(engine, definition)
    assert await outcome(await settled(engine, definition)) == "SUCCEEDED"
    await run.retry()
    assert (await outcome(run), len(pay.calls), len(wire.calls)) == ("SUCCEEDED", 2, 1)


async def test_a_check_does_not_free_a_key_whose_job_a_fallback_has_done(engine, clock):
    looks = []
    pay = scripted("pay", NO, key=lambda value: value, check=lambda value: looks.append(value), returns=int)
    definition = flow(p=call(pay, 7, fallback=call(scripted("wire", returns=int), 7)))
    await settled(engine, definition)
    second = await engine.start(definition)
    await until(second, lambda view: reasons(view) == {"p": "unknown"} and len(looks) > 1)
    clock.skip(3600, engine)
    assert (await outcome(second), len(pay.calls)) == ({"p": "unknown"}, 1)


async def test_a_key_that_was_declined_inside_a_fallback_is_free(engine):
    pay = keyed("pay", NO)
    nodes = {"m": call(scripted("mail")), "p": call(pay, 7, after=["m"])}
    await settled(engine, flow(b=failing(fallback={"nodes": nodes})))
    assert await outcome(await settled(engine, flow(name="g", p=call(pay, 7)))) == "SUCCEEDED"


async def done_by_a_fallback(engine, pay):
    await settled(engine, flow(name="first", p=call(pay, 7, fallback=call(scripted("wire")))))


@pytest.mark.parametrize("action", ["skip", "fail"])
async def test_giving_up_on_a_duplicate_does_not_free_a_key_whose_job_was_done_another_way(engine, action):
    pay = safe("pay", NO, key=lambda value: value)
    await done_by_a_fallback(engine, pay)
    second = await settled(engine, flow(p=call(pay, 7)))
    await second.resolve("p", action)
    third = await settled(engine, flow(p=call(pay, 7)))
    assert (await outcome(third), len(pay.calls)) == ({"p": "unknown"}, 1)
    await third.resolve("p", "retry")
    assert (await outcome(third), len(pay.calls)) == ("SUCCEEDED", 2)
    assert (await outcome(await settled(engine, flow(p=call(pay, 7)))), len(pay.calls)) == ("SUCCEEDED", 2)


async def test_a_job_that_another_run_may_have_done_is_undone_only_on_a_persons_word(engine):
    pay, refund = keyed("pay", NO), scripted("refund")
    await done_by_a_fallback(engine, pay)
    run = await settled(engine, flow(p=call(pay, 7, compensate=call(refund)), x=failing(after=["p"])))
    await run.resolve("p", "output", output=7)
    assert (await outcome(run), refund.calls) == ({"p/compensate": "human"}, [])
    await run.resolve("p/compensate", "retry")
    assert (await outcome(run), len(refund.calls)) == ("FAILED", 1)


async def test_an_idempotent_step_waits_for_a_person_once_its_keys_result_is_erased(engine):
    pay = safe("pay", key=lambda value: value)
    await engine.delete((await settled(engine, flow(p=call(pay, 7)))).id, forget=True)
    run = await settled(engine, flow(p=call(pay, 7)))
    assert (await outcome(run), len(pay.calls)) == ({"p": "unknown"}, 1)
    await run.resolve("p", "retry")
    assert (await outcome(run), len(pay.calls)) == ("SUCCEEDED", 2)


async def test_a_keyed_undoing_waits_if_its_subject_was_given_its_output_without_holding_its_key(engine):
    pay, refund = keyed("pay", TimeoutError()), keyed("refund")
    run = await settled(engine, flow(p=call(pay, 7, compensate=call(refund, 7)), x=failing(after=["p"])))
    # As if its worker had died before the claim.
    await engine.runtime.transact(lambda db: db.query("delete from business_keys"), write=True)
    await run.resolve("p", "output", output=7)
    assert (await outcome(run), refund.calls) == ({"p/compensate": "unknown"}, [])
    await run.resolve("p/compensate", "retry")
    assert (await outcome(run), len(refund.calls)) == ("FAILED", 1)


@pytest.mark.parametrize("first", ["compensation", "node", "deleted"])
async def test_an_undoing_from_before_a_write_does_not_undo_it(engine, first):
    charge, refund = scripted("charge"), keyed("refund")
    sale = flow(p=call(charge, 7, compensate=call(refund, 7)), x=failing(times=2, after=["p"]))
    earlier = await settled(engine, flow(name="g", r=call(refund, 7)) if first == "node" else sale)
    if first == "deleted":
        await engine.delete(earlier.id)
    run = await settled(engine, sale)
    assert (await outcome(run), len(refund.calls)) == ({"p/compensate": "unknown"}, 1)
    await run.resolve("p/compensate", "retry")
    assert (await outcome(run), len({seen.request_id for seen in refund.calls})) == ("FAILED", 2)


async def test_work_whose_undoing_a_person_has_skipped_is_not_done_again(engine):
    charge, refund = scripted("charge"), keyed("refund")
    await settled(engine, flow(name="g", r=call(refund, 7)))
    run = await settled(engine, flow(p=call(charge, 7, compensate=call(refund, 7)), x=failing(after=["p"])))
    await run.resolve("p/compensate", "skip")
    assert "p" in [note.task for note in (await run.settled()).standing]
    assert (await would_repeat(run.retry()), len(charge.calls)) == (["p/compensate"], 1)


@pytest.mark.parametrize("step", [keyed, scripted])
@pytest.mark.parametrize("on_the_block", [True, False])
async def test_each_round_of_a_loop_is_undone_anew(engine, step, on_the_block):
    charge, undo = step("charge"), {"compensate": call(refund := keyed("refund"), 7)}
    pay = {"nodes": {"p": call(charge, 7)}, **undo} if on_the_block else call(charge, 7, **undo)
    attempt = {"nodes": {"pay": pay, "x": failing(times=3, after=["pay"])}, "on_failure": "skip"}
    run = await settled(engine, flow(rounds={"loop": {"max": 3}, "do": attempt}))
    for round in (1, 2) if step is scripted else ():  # with no key of its own, nothing says that the charge is anew
        assert await outcome(run) == {f"rounds[{round}].pay/compensate": "unknown"}
        await run.resolve(f"rounds[{round}].pay/compensate", "retry")
    assert await outcome(run) == "SUCCEEDED"
    assert len(charge.calls) == len({seen.request_id for seen in refund.calls}) == 3


async def test_a_keyed_effect_that_another_run_makes_anew_is_undone_anew_by_a_container(engine):
    charge, refund = keyed("charge"), keyed("refund")
    pay = {"nodes": {"p": call(charge, 7)}, "compensate": call(refund, 7)}
    sale = flow(pay=pay, x=failing(times=2, after=["pay"]))
    await engine.delete((await settled(engine, sale)).id)
    assert await outcome(await settled(engine, sale)) == "FAILED"
    assert len(charge.calls) == len({seen.request_id for seen in refund.calls}) == 2


async def test_one_keyed_undoing_covers_all_the_work_before_it(engine):
    reserve, release = scripted("reserve"), keyed("release")
    each = {"map": [1, 2, 3], "do": call(reserve, "${item}", compensate=call(release, 7))}
    run = await settled(engine, flow(each=each, x=failing(after=["each"])))
    assert (await outcome(run), len(release.calls), (await run.show()).standing) == ("FAILED", 1, [])


@pytest.mark.parametrize("first", ["sale", "complaint"])
async def test_a_key_that_undoes_work_made_anew_holds_in_every_role(engine, first):
    charge, refund = keyed("charge"), keyed("refund")
    complaint, sale = flow(name="g", r=call(refund, 7)), await settled(engine, charged_then(charge, refund))
    await sale.cancel()
    await sale.wait()
    await sale.retry()
    await sale.wait()
    if first == "complaint":
        await settled(engine, complaint)
    await sale.cancel()
    assert await outcome(sale) == "CANCELLED"
    await settled(engine, complaint)
    assert len(charge.calls) == len(refund.calls) == len({seen.request_id for seen in refund.calls}) == 2


async def test_a_key_that_changes_between_attempts_leaves_the_request_id_as_it_was(engine):
    spellings = iter(["old", "new"])
    pay = safe("pay", TimeoutError(), key=lambda value: next(spellings))
    assert await outcome(await settled(engine, flow(p=call(pay, 7, retry={"max": 1, "delay": "1ms"})))) == "SUCCEEDED"
    assert len(pay.calls) == 2 and pay.calls[0].request_id == pay.calls[1].request_id


async def test_a_key_that_was_undone_is_not_free_once_a_fallback_has_done_its_job(engine):
    pay, steps = keyed("pay"), {"x": failing(after=["p"])}
    block = {"nodes": {"p": call(pay, 7, compensate=call(scripted("refund"))), **steps}}
    await settled(engine, flow(b=block | {"fallback": call(scripted("wire"))}))
    assert (await outcome(await settled(engine, flow(name="g", p=call(pay, 7)))), len(pay.calls)) == (
        {"p": "unknown"},
        1,
    )


@pytest.mark.parametrize(("writes", "second"), [(True, {"p": "unknown"}), (False, "SUCCEEDED")])
async def test_a_key_that_lost_a_race_is_not_free_if_the_winner_wrote(engine, writes, second):
    pay = safe("pay", NO, key=lambda value: value)
    rival = {"nodes": {"go": {"wait": "go"}, "wire": call(safe("wire", writes=writes), after=["go"])}}
    first = await settled(engine, flow(r={"race": [call(pay, 7), rival]}))
    waiting = await engine.start(flow(name="g", p=call(pay, 7)))
    await until(waiting, lambda view: reasons(view) == {"p": "key"})
    await first.signal("go")
    await until(waiting, lambda view: reasons(view) != {"p": "key"} and view.state != "RUNNING")
    assert await outcome(waiting) == second


async def test_a_forgotten_runs_key_is_not_held_by_its_namesake(engine):
    refund = keyed("refund")
    await (await engine.start(flow(p=call(keyed("charge"), 7)), id="order")).wait()
    await engine.delete("order", forget=True)
    keyless = call(scripted("charge", key=lambda value: None), 7, on_failure="human", compensate=call(refund, 7))
    await (run := await engine.start(flow(name="g", p=keyless, x=failing(after=["p"])), id="order")).wait()
    await run.resolve("p", "output", output=7)
    assert (await outcome(run), refund.calls) == ({"p/compensate": "unknown"}, [])


@pytest.mark.parametrize("by_hand", [True, False])
async def test_an_earlier_undoing_does_not_undo_a_container_that_has_no_known_write_of_its_own(engine, by_hand):
    refund, charge = keyed("refund"), scripted("charge", NO) if by_hand else safe("charge")
    await settled(engine, flow(name="g", r=call(refund, 7)))
    block = {"nodes": {"p": call(charge)}, "on_failure": "human", "compensate": call(refund, 7)}
    run = await settled(engine, flow(b=block, x=failing(after=["b"])))
    if by_hand:
        await run.resolve("b", "output", output=None)
    assert await outcome(run) == {"b/compensate": "unknown"}


@pytest.mark.parametrize("repeated", ["charge", "refund"])
async def test_an_undoing_and_a_write_are_in_no_known_order_if_one_came_between_attempts_of_the_other(engine, repeated):
    gate = Gate(then=TimeoutError())
    charge = safe("charge", *[gate] * (repeated == "charge"), writes=True)
    refund = safe("refund", *[gate] * (repeated == "refund"), key=lambda value: value)
    between = "r" if repeated == "charge" else "p"
    nodes = {"p": call(charge, 7, compensate=call(refund, 7)), "r": call(refund, 7)}
    nodes[between]["after"] = ["go"]
    run = await engine.start(flow(go={"wait": "go"}, **nodes, x=failing(after=["p", "r"])))
    await gate.reached()
    await run.signal("go")
    await until(run, lambda view: any(task.path == between and task.state == "SUCCEEDED" for task in view.tasks))
    gate.open()
    await until(run, lambda view: view.state != "RUNNING")
    assert (await outcome(run), len({seen.request_id for seen in refund.calls})) == ({"p/compensate": "unknown"}, 1)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("is_race", [True, False])
async def test_other_ways_that_wait_for_each_others_keys_go_to_a_person(engine, is_race, size):
    pay, runs = safe("pay", *[NO] * size, key=lambda value: value), []
    for own in range(size):
        other = {"nodes": {"go": {"wait": "go"}, "q": call(pay, (own + 1) % size, after=["go"])}}
        node = {"race": [call(pay, own), other]} if is_race else call(pay, own, fallback=other)
        runs.append(await settled(engine, flow(name=f"f{own}", r=node)))
    for run in runs:
        await run.signal("go")
    async with asyncio.timeout(10):
        while not await engine.blocked(reason="unknown"):
            await asyncio.sleep(0.01)
        assert len(pay.calls) == size
        while len(pay.calls) == size:  # several may have found the circle at once
            for each in await engine.blocked(reason="unknown", limit=1):
                await engine.run(each.run).resolve(each.task, "retry")
            await asyncio.sleep(0.01)


async def test_a_compensations_claim_locks_no_run_but_that_of_its_keys_holder(engine, monkeypatch):
    locked, claim, refund = [], keys.claim, keyed("refund")
    monkeypatch.setattr(
        keys, "claim", lambda db, load, *rest: claim(db, lambda id: locked.append(id) or load(id), *rest)
    )
    holder = await settled(engine, flow(name="g", r=call(refund, 7)))
    await settled(engine, flow(p=call(scripted("charge"), 7, compensate=call(refund, 7)), x=failing(after=["p"])))
    assert locked == [holder.id]


async def test_a_persons_word_to_undo_anew_does_not_outlast_a_wait_for_another_holder(engine):
    gate = Gate()
    charge, refund = scripted("charge"), keyed("refund", 7, gate)
    await settled(engine, flow(name="g", r=call(refund, 7)))
    sale = flow(p=call(charge, 7, compensate=call(refund, 7)), x=failing(times=2, after=["p"]))
    first, second = await settled(engine, sale), await settled(engine, sale)
    await first.resolve("p/compensate", "retry")
    await gate.reached()
    await second.resolve("p/compensate", "retry")
    await until(second, lambda view: any(task.error and task.error["type"] == "Waiting" for task in view.tasks))
    await second.pause()
    gate.open()
    await first.wait()
    await engine.delete(first.id)
    await second.resume()
    assert (await outcome(second), len(refund.calls)) == ({"p/compensate": "unknown"}, 2)
