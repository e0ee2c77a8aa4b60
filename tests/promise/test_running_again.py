"""A write that stands is not done again by a retry, a send-back or a fallback, and one approval pays once."""

import pytest

import callsheet as cs
from tests.promise.bank import NO, approve, ask, charging, failing, outcome, settled, would_repeat
from tests.support.flows import Gate, call, flow, safe, scripted, values

AGAIN = {"ok": "approval", "p": "approval_again"}


def saga(pay, gate=None, **more):
    """It is approved, pays, fails once and refunds."""
    p = call(pay, "${ok.value}" if gate is None else 1, after=["ok"], compensate=call(scripted("refund")))
    return flow(ok=gate or ask(), p=p, ship=failing(after=["p"]), **more)


async def retried(engine, definition, task="ok", **details):
    run = await settled(engine, definition)
    assert await approve(run, task, **details) == "FAILED"
    await run.retry()
    return run


async def test_an_undone_write_is_approved_again_as_it_was_and_nothing_else_reruns(engine):
    pay, mail = scripted("pay"), scripted("mail")
    run = await retried(engine, saga(pay, mail=call(mail, after=["ok"])), value=7)
    assert (await outcome(run), (await run.approval("ok")).show) == (AGAIN, 7)
    with pytest.raises(cs.Refused, match="Approve it as it is"):
        await approve(run, value=8)
    assert await approve(run) == "SUCCEEDED"
    assert (values(pay), len({seen.request_id for seen in pay.calls}), len(mail.calls)) == ([7, 7], 2, 1)


@pytest.mark.parametrize(
    ("gate", "task"),
    [
        ({"nodes": {"inner": ask()}}, "ok.inner"),
        ({"map": [1], "do": ask()}, "ok[0]"),
        (call(safe("draft"), 1, review_if="${true}"), "ok/review"),
    ],
)
@pytest.mark.parametrize("answer", ["approve", "reject", "cancel"])
async def test_an_approval_inside_a_finished_container_is_asked_again(engine, gate, task, answer):
    pay = scripted("pay")
    run = await retried(engine, saga(pay, gate), task)
    assert await outcome(run) == {task: "approval", "p": "approval_again"}
    if answer == "cancel":
        await run.cancel()
        assert (await outcome(run), await engine.inbox(None)) == ("CANCELLED", [])
        await run.retry()
        assert (await outcome(run), len(pay.calls)) == ({task: "approval", "p": "approval_again"}, 1)
    if answer == "reject":
        await run.reject(task, user="cfo", round=2)
        assert (await outcome(run), len(pay.calls)) == ("FAILED", 1)
    else:
        assert (await approve(run, task), len(pay.calls)) == ("SUCCEEDED", 2)


async def test_one_new_approval_covers_all_the_items_of_a_map(engine):
    pay = scripted("pay")
    items = {"map": [1, 2, 3], "after": ["ok"], "do": call(pay, "${item}", compensate=call(scripted("refund")))}
    run = await retried(engine, flow(ok=ask(), m=items, ship=failing(after=["m"])))
    await run.wait()
    assert (await approve(run), len(pay.calls)) == ("SUCCEEDED", 6)


async def test_a_write_that_definitely_failed_needs_no_new_approval(engine):
    pay = scripted("pay", cs.Permanent("declined"))
    run = await retried(engine, flow(ok=ask(), p=call(pay, after=["ok"])))
    assert await outcome(run) == "SUCCEEDED"


async def test_a_standing_write_that_is_named_gets_a_new_request_id_and_approval(engine):
    pay = scripted("pay")
    hold = call(scripted("hold"), compensate=call(scripted("release")))
    run = await settled(engine, flow(hold=hold, ok=ask(), p=call(pay, after=["hold", "ok"]), z=failing(after=["p"])))
    await approve(run)
    assert await would_repeat(run.retry()) == ["p"]
    await run.retry(repeat=["p"])
    assert await outcome(run) == AGAIN
    assert (await approve(run), len({seen.request_id for seen in pay.calls})) == ("SUCCEEDED", 2)


def sent_back_over(charge, **keys):
    draft = call(safe("draft", writes=False), "${feedback}")
    return flow(draft=draft, p=call(charge, after=["draft"]) | keys, ok=ask("${p}", send_back_to=["draft"]))


async def test_a_send_back_over_an_idempotent_write_keeps_its_request_id(engine):
    charge = charging()
    run = await settled(engine, sent_back_over(charge))
    await run.send_back("ok", user="cfo", to="draft", comment="Again")
    assert (await outcome(run), len(charge.calls), len(charge.ledger)) == ({"ok": "approval"}, 2, 1)


@pytest.mark.parametrize(("action", "charges"), [("retry", 2), ("output", 1)])
async def test_it_waits_for_a_person_if_its_inputs_have_changed(engine, action, charges):
    charge = charging()
    run = await settled(engine, sent_back_over(charge, **{"with": {"value": "${draft}"}}))
    await run.send_back("ok", user="cfo", to="draft", comment="More")
    assert (await outcome(run), len(charge.ledger)) == ({"p": "human"}, 1)
    await run.resolve("p", action)
    assert (await outcome(run), len(charge.ledger)) == ({"ok": "approval"}, charges)


async def test_a_send_back_is_refused_if_another_write_could_take_the_place_of_one_that_stands(engine):
    run = await settled(engine, sent_back_over(charging(), when="${draft is None}"))
    with pytest.raises(cs.Refused, match="'p' would run again, but it is a write that stands"):
        await run.send_back("ok", user="cfo", to="draft")


async def test_a_send_back_that_undoes_a_write_asks_its_earlier_approval_again(engine):
    pay = scripted("pay")
    p = call(pay, after=["ok"], compensate=call(scripted("refund")))
    run = await settled(engine, flow(ok=ask(), p=p, audit=ask("${p}", send_back_to=["p"])))
    await approve(run)
    await run.send_back("audit", user="ann", to="p")
    assert (await outcome(run), len(pay.calls)) == (AGAIN, 1)
    assert (await approve(run), len(pay.calls)) == ({"audit": "approval"}, 2)


@pytest.mark.parametrize("make", [scripted, charging])
@pytest.mark.parametrize(("action", "spares"), [("retry", 0), ("fail", 1)])
async def test_a_containers_fallback_waits_while_a_write_in_it_stands(engine, make, action, spares):
    pay, spare = make("pay"), scripted("spare")
    run = await settled(engine, flow(b={"nodes": {"p": call(pay), "z": failing(after=["p"])}, "fallback": call(spare)}))
    assert (await outcome(run), "'b.p' was not undone" in (await run.show()).status) == ({"b": "partly_done"}, True)
    await run.resolve("b", action)
    assert (await outcome(run), len(pay.calls), len(spare.calls)) == ("SUCCEEDED", 1, spares)


@pytest.mark.parametrize("first", [call(scripted("pay"), compensate=call(scripted("refund"))), call(safe("look"))])
async def test_it_runs_at_once_if_nothing_stands(engine, first):
    work = {"nodes": {"p": first, "z": failing(after=["p"])}, "fallback": {"set": "spare"}}
    assert await (await engine.start(flow("${b}", b=work))).result() == "spare"


async def test_a_send_back_does_not_charge_an_item_again_in_another_place(engine):
    charge, items = charging(), call(safe("items", ["A", "B"], ["A", "C", "B"], writes=False))
    run = await settled(
        engine, flow(v=items, m={"map": "${v}", "do": call(charge, "${item}")}, ok=ask("${m}", send_back_to=["v"]))
    )
    await run.send_back("ok", user="cfo", to="v")
    assert (await outcome(run), sorted(charge.ledger.values())) == ({"m[1]": "human", "m[2]": "human"}, ["A", "B"])


async def test_a_refusal_of_the_same_request_is_no_word_that_it_never_happened(engine):
    run = await settled(engine, sent_back_over(charging("charge", 1, NO), fallback=call(charging("other"))))
    await run.send_back("ok", user="cfo", to="draft")
    assert await outcome(run) == {"p": "unknown"}


async def test_a_loop_does_not_try_again_a_round_that_was_partly_done(engine):
    pay = scripted("pay")
    work = {"nodes": {"p": call(pay), "z": failing(after=["p"])}, "output": 1, "on_failure": "skip"}
    run = await settled(engine, flow(l={"loop": {"max": 3, "until": "${result is not None}"}, "do": work}))
    assert await outcome(run) == {"l[0]": "partly_done"}
    await run.resolve("l[0]", "retry")
    assert (await outcome(run), len(pay.calls)) == ("SUCCEEDED", 1)


@pytest.mark.parametrize("answer", ["reject", "none"])
async def test_a_fork_does_not_keep_an_approval_that_was_asked_again_and_not_given(engine, answer):
    pay = scripted("pay")
    run = await retried(engine, saga(pay, call(safe("draft"), 1, review_if="${true}")), "ok/review")
    await run.wait()
    if answer == "reject":
        await run.reject("ok/review", user="cfo", round=2)
    assert (await outcome(await run.fork("p", replace=True)), len(pay.calls)) == ({"ok/review": "approval"}, 1)


async def test_a_decider_cannot_redo_a_failed_calls_write_through_another_member(engine):
    pay = scripted("pay")

    @cs.step(writes=False)
    def decide(results: dict) -> dict:
        return {"tasks": [{"name": f"n{len(results)}", "call": "again" if results else "job"}]}

    team = {"job": {"nodes": {"p": call(pay), "z": failing(after=["p"])}, "on_failure": "skip"}, "again": {"call": pay}}
    run = await settled(engine, flow(s={"supervisor": {"decide": decide, "team": team}}))
    assert ((await run.show()).error["type"], len(pay.calls)) == ("PartlyDone", 1)


async def test_work_that_a_person_did_by_hand_stands(engine):
    block = {"nodes": {"p": call(scripted("pay", NO))}, "on_failure": "human"}
    run = await settled(engine, flow(b=block))
    await run.resolve("b", "output")
    assert await would_repeat(run.fork("b")) == ["b"]
    run = await settled(engine, sent_back_over(safe("charge", NO, writes=True), on_failure="human"))
    await run.resolve("p", "output")
    await run.wait()
    with pytest.raises(cs.Refused, match="a write that stands"):
        await run.send_back("ok", user="cfo", to="draft")


async def test_a_loop_does_not_try_again_an_unknown_write_that_a_person_skipped(engine):
    pay = scripted("pay", cs.Unknown())
    rounds = {"loop": {"max": 3, "until": "${result is not None}"}, "do": call(pay, 1, on_failure="skip")}
    run = await settled(engine, flow(l=rounds))
    await run.resolve("l[0]", "skip")
    assert (await outcome(run), len(pay.calls)) == ({"l[1]": "human"}, 1)


async def test_a_send_back_waits_for_a_step_in_flight_that_it_could_leave_behind(engine):
    gate, draft = Gate(), call(safe("draft", writes=False), "${feedback}")
    p = call(charging("charge", gate), when="${draft is None}")
    run = await engine.start(flow(draft=draft, p=p, ok=ask("${draft}", send_back_to=["draft"]), z={"set": "${ok}"}))
    await gate.reached()
    with pytest.raises(cs.Refused, match="must first settle"):
        await run.send_back("ok", user="cfo", to="draft")


async def test_a_command_that_comes_again_with_its_id_repeats_nothing(engine):
    pay = scripted("pay", KeyError(), KeyError(), cs.Unknown(), cs.Unknown())
    run = await settled(engine, flow(p=call(pay)))
    for id, state in (("a", "FAILED"), ("a", "FAILED"), ("b", {"p": "unknown"})):
        await run.retry(repeat=["p"], id=id)
        assert await outcome(run) == state
    for _ in range(2):
        await run.resolve("p", "retry", id="a")
        assert (await outcome(run), len(pay.calls)) == ({"p": "unknown"}, 4)


async def test_a_races_loser_that_wrote_leaves_a_note(engine):
    gate = Gate()
    run = await engine.start(flow(r={"race": [call(safe("slow", gate, writes=True)), {"wait": "go"}]}))
    await gate.reached()
    await run.signal("go")
    gate.open()
    assert [(note.task, note.text) for note in (await run.settled()).notes] == [
        ("r[0]", "Lost its race, and was not undone")
    ]


async def test_a_map_that_runs_again_does_not_hold_a_keyed_item_or_one_in_its_old_place(engine):
    for name, step, again in (
        ("a", scripted("a", key=lambda value: value, idempotent=True), "ABC"),
        ("b", safe("b", "A", NO, writes=True), "AB"),
    ):
        items = call(safe("items", ["A", "B"], list(again), writes=False))
        batch = {"map": "${v}", "concurrency": 1, "do": call(step, "${item}", on_failure="skip")}
        run = await settled(engine, flow(name=name, v=items, m=batch, ok=ask("${m}", send_back_to=["v"])))
        await run.send_back("ok", user="cfo", to="v")
        assert (await outcome(run), (await run.approval("ok")).show) == ({"ok": "approval"}, list(again))


async def test_a_loop_does_not_try_again_a_fallback_that_was_partly_done(engine):
    spare = {"nodes": {"p": call(scripted("pay")), "z": failing(after=["p"])}, "output": 1}
    work = call(scripted("card", NO), fallback=spare, on_failure="skip")
    run = await settled(engine, flow(l={"loop": {"max": 3, "until": "${result is not None}"}, "do": work}))
    assert await outcome(run) == {"l[0]": "partly_done"}


async def test_a_signer_who_was_added_is_asked_again_too(engine):
    run = await settled(engine, saga(scripted("pay"), ask(approvers=["cfo"])))
    await run.add_signer("ok", user="cfo", to="legal")
    await approve(run, user="legal")
    await approve(run)
    await run.retry()
    await run.wait()
    assert (await approve(run), await approve(run, user="legal")) == (AGAIN, "SUCCEEDED")


async def test_a_checked_step_that_loses_a_race_for_memory_says_so(engine):
    gate, paid = Gate(), []

    async def pay(_):
        user = cs.context().memory["user"]
        await user.aput("spent", await user.aget("spent", 0) + 1)
        paid.append(await gate(1))

    step = safe("pay", pay, check=lambda value: paid or None)
    run = await engine.start(flow(p=call(step, memory={"user": "user:ann"})))
    await gate.reached()
    await engine.memory("user", "ann").aput("spent", 5)
    gate.open()
    assert "were dropped" in (await run.settled()).notes[0].text


async def test_a_containers_compensation_does_not_stand_in_for_one_that_was_skipped(engine):
    charge = call(scripted("charge", key=lambda value: "order"), compensate=call(scripted("refund", NO)))
    definition = flow(b={"nodes": {"p": charge}, "compensate": call(scripted("apologise"))}, x=failing(after=["b"]))
    run = await settled(engine, definition)
    await run.resolve("b.p/compensate", "skip")
    assert [note.task for note in (await run.settled()).standing] == ["b.p"]
    assert await would_repeat(run.retry()) == ["b.p"]
    await settled(engine, definition)
    assert len(charge["call"].calls) == 1


async def test_a_maps_compensation_does_not_undo_an_item_that_its_result_leaves_out(engine):
    item = {"nodes": {"p": call(scripted("book")), "x": failing(after=["p"])}, "on_failure": "skip"}
    items = {"map": [1, 2], "concurrency": 1, "do": item, "compensate": call(scripted("cancel"), "${result}")}
    run = await settled(engine, flow(m=items, y=failing("last", after=["m"])))
    assert await would_repeat(run.retry()) == ["m[0].p"]


async def test_an_approval_on_which_a_fallback_paid_is_asked_again_for_the_first_choice(engine):
    pay = call(scripted("pay", NO), after=["ok"], fallback=call(scripted("spare")), compensate=call(scripted("refund")))
    run = await settled(engine, flow(ok=ask(), p=pay, x=failing(after=["p"])))
    assert await approve(run) == "FAILED"
    await run.retry()
    assert await outcome(run) == {"ok": "approval", "p": "approval_again"}
    assert await approve(run) == "SUCCEEDED"


async def test_an_item_that_a_send_back_moves_to_another_map_is_not_paid_again_unasked(engine):
    pay = safe("pay", writes=True)
    lists = safe("sort", {"a": [1], "b": []}, {"a": [], "b": [1]}, writes=False)
    maps = {name: {"map": f"${{s.{name}}}", "do": call(pay, "${item}")} for name in "ab"}
    run = await settled(engine, flow(s=call(lists), **maps, ok=ask(["${a}", "${b}"], send_back_to=["s"])))
    await run.send_back("ok", user="cfo", to="s")
    assert (await outcome(run), len(pay.calls)) == ({"b[0]": "human"}, 1)


async def test_a_loops_compensation_undoes_only_the_round_that_it_is_given(engine):
    rounds = {"loop": {"max": 2}, "do": call(scripted("book")), "compensate": call(scripted("cancel"), "${result}")}
    run = await settled(engine, flow(l=rounds, x=failing(after=["l"])))
    assert await would_repeat(run.retry()) == ["l[0]"]


async def test_an_idempotent_write_that_a_compensation_may_have_undone_is_done_anew_if_a_person_says_so(engine):
    book = charging("book")
    rounds = {"loop": {"max": 2}, "do": call(book), "compensate": call(scripted("cancel"), "${result}")}
    run = await settled(engine, flow(l=rounds, x=failing(after=["l"])))
    await run.retry(repeat=["l[0]"])
    assert (await outcome(run), len(book.ledger)) == ("SUCCEEDED", 4)

    book = charging("hold")
    part = {"nodes": {"h": call(book), "y": failing("late", after=["h"])}, "on_failure": "skip"}
    whole = {"nodes": {"s": part}, "compensate": call(scripted("free"))}
    run = await settled(engine, flow(b=whole, x=failing("verify", after=["b"])))
    await run.retry()
    assert (await outcome(run), len(book.ledger)) == ({"b.s.h": "human"}, 1)
    await run.resolve("b.s.h", "retry")
    assert (await outcome(run), len(book.ledger)) == ("SUCCEEDED", 2)


async def test_an_undone_write_is_approved_again_wherever_it_is_done_next(engine):
    lists, pay = safe("list", ["a", "z"], ["z", "a"], writes=False), scripted("pay")
    paying = call(pay, "${item}", when="${item != 'z'}", compensate=call(scripted("refund")))
    nodes = {"ok": ask(), "l": call(lists, after=["ok"]), "p": {"map": "${l}", "do": paying}}
    run = await settled(engine, flow(**nodes, check=ask("${p}", send_back_to=["l"])))
    await approve(run)
    await run.send_back("check", user="cfo", to="l")
    assert (await outcome(run), len(pay.calls)) == ({"ok": "approval", "p[1]": "approval_again"}, 1)


async def test_a_loop_does_not_repeat_the_writes_of_a_round_that_a_person_skipped(engine):
    pay = scripted("pay")
    body = {"nodes": {"p": call(pay), "x": failing(after=["p"])}, "output": 1, "on_failure": "human"}
    run = await settled(engine, flow(l={"loop": {"max": 2, "until": "${result is not None}"}, "do": body}))
    await run.resolve("l[0]", "skip")
    assert (await outcome(run), len(pay.calls)) == ({"l[1].p": "human"}, 1)


async def test_a_fork_keeps_a_reviewed_write_and_asks_its_review_before_the_next(engine):
    pay, ship = scripted("pay"), scripted("ship")
    run = await settled(engine, flow(p=call(pay, review_if=True), x=failing(after=["p"]), s=call(ship, after=["x"])))
    assert await approve(run, "p/review") == "FAILED"
    fork = await run.fork("x")
    assert await outcome(fork) == {"p/review": "approval", "s": "approval_again"}
    assert (await approve(fork, "p/review"), len(pay.calls), len(ship.calls)) == ("SUCCEEDED", 1, 1)


@pytest.mark.parametrize("way", ["second fallback", "block", "block with a notice", "undone already"])
async def test_what_a_fallback_has_done_is_undone_once(engine, way):
    undo = scripted("undo")
    wire = call(scripted("wire"), compensate=call(undo, "wire"))
    fallback = {
        "second fallback": call(scripted("cheque", NO), fallback=wire),
        "block": {"nodes": {"w": wire}},
        "block with a notice": {"nodes": {"w": wire, "m": call(scripted("mail"), after=["w"])}},
        "undone already": {
            "nodes": {"w": wire, "x": failing("inner", after=["w"])},
            "fallback": call(scripted("mail")),
        },
    }[way]
    card = call(scripted("card", NO), compensate=call(undo, "card"), fallback=fallback)
    run = await settled(engine, flow(p=card, x=failing(after=["p"])))
    assert (await outcome(run), values(undo)) == ("FAILED", ["wire"])
    assert len((await run.show()).standing) == (way in ("block with a notice", "undone already"))


async def test_a_fork_from_a_task_that_a_fallback_replaced_runs_it(engine):
    block = {"nodes": {"x": failing(value=1)}, "output": "${x}", "fallback": {"set": 2}}
    run = await settled(engine, flow("${b}", b=block))
    assert (await run.result(), await (await run.fork("b.x")).result()) == (2, 1)


async def test_a_second_retry_stays_in_a_fallback_whose_write_stands(engine):
    card, hold = scripted("card", NO), call(scripted("hold", 1, NO), compensate=call(scripted("release")))
    nodes = {"h": hold, "w": call(safe("wire", writes=True), after=["h"]), "x": failing(after=["w"])}
    run = await settled(engine, flow(p=call(card, fallback={"nodes": nodes})))
    for state in ("FAILED", "SUCCEEDED"):
        await run.retry()
        assert (await outcome(run), len(card.calls)) == (state, 1)


async def sent_back_and_then_failed(engine, answers, around):
    """Its write stands, and has been reset but not reached again. A retry resets it anew, with all after `hold`."""
    pay, check = safe("pay", writes=True), call(safe("check", 1, NO, writes=False))
    nodes = {"x": check, "p": call(pay, 5, after=["x"]), "ok": ask("${p}", send_back_to=["x"])}
    hold = call(scripted("hold"), compensate=call(scripted("release")))
    look = call(safe("look", *answers, writes=False), after=["h"])
    run = await settled(engine, flow(h=hold, seen=look, n=around({"nodes": nodes})))
    await run.send_back("n[0].ok", user="cfo", to="x")
    assert await outcome(run) == "FAILED"
    return run, pay


async def test_a_write_that_is_reset_twice_is_not_paid_for_a_new_item(engine):
    run, pay = await sent_back_and_then_failed(engine, [[5], [4, 5]], lambda body: {"map": "${seen}", "do": body})
    await run.retry()
    assert (await outcome(run))["n[1].p"] == "human"
    assert len({each.request_id for each in pay.calls}) == 1


async def test_a_write_that_is_reset_twice_is_named_before_the_flow_may_go_another_way(engine):
    def around(body):
        return {"branch": [{"when": "${seen == 'card'}", "do": body}, {"do": call(scripted("wire"))}]}

    run, _ = await sent_back_and_then_failed(engine, ["card", "card"], around)
    assert await would_repeat(run.retry()) == ["n[0].p"]
    await run.retry(repeat=["n[0].p"])
    assert await outcome(run) == {"n[0].ok": "approval"}
