import pytest

import callsheet as cs
from tests.support.flows import Gate, call, flow, reaches, safe, scripted, states, values


def again(plan):
    return {note.task: note.text for note in plan.again}


async def finished(engine, definition, input=None):
    run = await engine.start(definition, input)
    await run.wait()
    return run


async def test_a_fork_runs_the_target_and_its_dependants_and_keeps_the_rest(engine):
    a, b, c, side = safe("a", 1), safe("b", 10, 20), safe("c"), scripted("side", "sent")
    f = flow(["${c}", "${side}"], a=call(a), b=call(b, "${a}"), c=call(c, "${b}"), side=call(side))
    parent = await finished(engine, f)

    plan = await parent.plan_fork("b")
    assert (sorted(plan.kept), sorted(again(plan)), plan.repeats) == (["a", "side"], ["b", "c"], [])
    assert len(await engine.runs()) == 1

    fork = await parent.fork("b", user="ada")
    assert await fork.result() == [20, "sent"]
    assert await parent.result() == [10, "sent"]
    assert [len(step.calls) for step in (a, b, c, side)] == [1, 2, 2, 1]
    assert b.calls[0].request_id != b.calls[1].request_id
    assert (await fork.show()).forked_from == parent.id
    assert (await fork.events())[0].actor == "ada"


async def test_an_edited_input_also_reruns_whatever_read_the_changed_field(engine):
    x, y, last = safe("x"), safe("y"), safe("last")
    f = flow("${last}", x=call(x, "${input.x}"), y=call(y, "${input.y}"), last=call(last, ["${x}", "${y}"]))
    parent = await finished(engine, f, {"x": 1, "y": 2})

    plan = await parent.plan_fork("last", input={"x": 1, "y": 3})
    assert (plan.kept, again(plan)["y"]) == (["x"], "it reads input that has changed")
    assert await (await parent.fork("last", input={"x": 1, "y": 3})).result() == [1, 3]
    assert (values(x), values(y)) == ([1], [2, 3])


async def test_a_fork_onto_a_newer_version_reruns_what_changed_and_runs_what_is_new(engine):
    a, b, c, d = safe("a"), safe("b"), safe("c"), safe("d")
    old = flow("${c}", a=call(a, 1), b=call(b, 2), c=call(c, "${a}"), gone=call(a, 9))
    new = flow(["${b}", "${c}", "${d}"], a=call(a, 1, timeout=5), b=call(b, 3), c=call(c, "${a}"), d=call(d, 4))
    parent = await finished(engine, old)

    assert again(await parent.plan_fork("c", flow=new))["b"] == "the flow has changed here"
    assert await (await parent.fork("c", flow=new)).result() == [3, 1, 4]
    assert sorted(values(a)) == [1, 9]


async def test_an_unsafe_step_is_repeated_only_by_name(engine):
    draft, send = safe("draft"), scripted("send")
    parent = await finished(engine, flow(draft=call(draft, 1), send=call(send, "${draft}")))

    with pytest.raises(cs.Refused, match="would repeat unsafe steps: send"):
        await parent.fork("draft")
    assert len(await engine.runs()) == 1
    await (await parent.fork("draft", repeat=["send"])).result()
    assert len(send.calls) == 2


async def test_a_fork_of_a_fork_still_knows_what_was_sent(engine):
    send, last = scripted("send"), safe("last")
    parent = await finished(engine, flow(send=call(send, 1), last=call(last, "${send}")))
    fork = await parent.fork("last")
    await fork.result()
    assert (await fork.plan_fork("send")).repeats == ["send"]


async def test_unsafe_work_that_is_running_or_unknown_needs_consent_too(engine):
    gate = Gate()
    first, slow, lost = safe("first"), scripted("slow", gate), scripted("lost", cs.Unknown("no reply"))
    parent = await engine.start(flow(first=call(first), slow=call(slow), lost=call(lost)))
    await gate.reached()
    await reaches(parent, "lost", "BLOCKED")
    await reaches(parent, "first", "SUCCEEDED")
    assert sorted((await parent.plan_fork("first")).repeats) == ["lost", "slow"]
    gate.open()


async def test_a_fork_never_undoes_its_parents_work(engine):
    pay, refund, ship = scripted("pay"), scripted("refund"), safe("ship", 1, cs.Permanent("no"))
    parent = await finished(engine, flow(pay=call(pay, 1, compensate=call(refund)), ship=call(ship, "${pay}")))
    fork = await parent.fork("ship")
    assert await fork.wait() == "FAILED"
    assert refund.calls == []


async def test_a_fork_redoes_what_its_parent_undid(engine):
    pay, refund, ship = scripted("pay"), scripted("refund"), safe("ship", cs.Permanent("no"))
    parent = await finished(engine, flow(pay=call(pay, 1, compensate=call(refund)), ship=call(ship, "${pay}")))
    assert await (await parent.fork("ship")).wait() == "SUCCEEDED"
    assert (len(pay.calls), len(refund.calls)) == (2, 1)


async def test_a_fork_from_one_item_or_round_keeps_those_before_it(engine):
    item, step = safe("item"), safe("step", then=lambda value: value + 1)
    f = flow(
        ["${m}", "${l}"],
        m={"map": [1, 2, 3], "do": call(item, "${item}")},
        l={"loop": {"max": 4, "start": 0}, "do": call(step, "${previous}")},
    )
    parent = await finished(engine, f)
    assert await (await parent.fork("m[1]")).result() == [[1, 2, 3], 4]
    assert await (await parent.fork("l[2]")).result() == [[1, 2, 3], 4]
    assert (values(item), values(step)) == ([1, 2, 3, 2], [0, 1, 2, 3, 2, 3])


async def test_an_answered_wait_keeps_its_signal_and_a_rerun_approval_asks_again(engine):
    a = safe("a")
    f = flow("${paid}", a=call(a, 1), paid={"wait": "paid", "after": ["a"]}, ok={"approval": {"show": "${paid}"}})
    parent = await finished(engine, f)
    await parent.signal("paid", 3)
    await parent.approve("ok", user="lead")
    view = await (await parent.fork("a")).settled()
    assert states(view) == {"a": "SUCCEEDED", "paid": "SUCCEEDED", "ok": "BLOCKED"}
    assert view.waiting[0].show == 3


async def test_a_bad_fork_is_refused_with_the_cause(engine):
    parent = await finished(engine, flow(draft=call(safe("draft")), top={"input": {"n": "int"}}), {"n": 1})
    with pytest.raises(cs.NotFound, match="Did you mean 'draft'"):
        await parent.fork("drat")
    with pytest.raises(cs.Refused, match=r"input\.n"):
        await parent.fork("draft", input={"n": "x"})
    with pytest.raises(cs.Refused, match="already exists"):
        await parent.fork("draft", id=parent.id)


async def test_renaming_an_unsafe_node_does_not_repeat_it_without_consent(engine):
    a, pay = safe("a"), scripted("pay")
    parent = await finished(engine, flow(a=call(a), pay=call(pay)))
    with pytest.raises(cs.Refused, match="would repeat unsafe steps: pay"):
        await parent.fork("a", flow=flow(a=call(a), payment=call(pay)))


async def test_a_fork_cannot_keep_what_its_unfinished_parent_could_undo(engine):
    pay = call(scripted("pay"), compensate=call(scripted("refund")))
    parent = await finished(engine, flow(pay=pay, ok={"approval": {"show": "${pay}"}}))
    with pytest.raises(cs.Refused, match="could still undo 'pay'"):
        await parent.fork("ok")


@pytest.mark.parametrize("edited", [[1], [True, 2, 3], [1.0, 2, 3]])
async def test_any_edit_to_a_list_reaches_the_map_over_it(engine, edited):
    f = flow("${m}", a=call(safe("a")), m={"map": "${input}", "do": call(safe("item"), "${item}")})
    parent = await finished(engine, f, [1, 2, 3])
    assert repr(await (await parent.fork("a", input=edited)).result()) == repr(edited)


async def test_a_fork_of_a_fork_runs_the_missing_items_of_a_map_that_its_parent_had_not_reached(engine):
    echo = safe("echo")

    def version(concurrency):
        cell = {"branch": [{"when": "${n == 1}", "do": {"wait": "go"}}, {"do": call(echo, "${n}")}]}
        row = {"map": [0, 1, 2], "as": "n", "do": cell}
        return flow("${rows}", rows={"map": [0, 1], "concurrency": concurrency, "do": row})

    await (run := await engine.start(version(2))).wait()
    await run.cancel()
    await (first := await run.fork("rows[0][1]", flow=version(1))).wait()  # it has kept two cells of the second row
    await first.cancel()
    second = await first.fork("rows[0][1]")
    for _ in range(2):
        await second.signal("go", "given")
    assert await second.result() == [[0, "given", 2]] * 2
    assert len(echo.calls) == 4
