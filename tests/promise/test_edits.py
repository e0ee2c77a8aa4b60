"""An edit reaches every write and approval that it concerns, or is refused."""

import pytest
from pydantic import BaseModel

import callsheet as cs
from tests.promise.bank import NO, approve, ask, outcome, settled
from tests.support.flows import call, flow, safe, scripted, values

LENIENT = ask(5, on_reject="continue")
ORDER = {"input": {"to": "str", "amount": "int"}}
LARGE = "${input.amount > 1000}"


async def test_a_reviewer_cannot_edit_a_decision(engine):
    pay = scripted("pay")
    gate = {"nodes": {"ok": LENIENT}, "output": {"go": "${ok.approved}"}, "review_if": "${true}"}
    run = await settled(engine, flow(gate=gate, p=call(pay, when="${gate.go}")))
    await run.reject("gate.ok", user="cfo")
    with pytest.raises(cs.Refused, match="edit"):
        await approve(run, "gate/review", "ann", value={"go": True})
    assert (await approve(run, "gate/review", "ann"), pay.calls) == ("SUCCEEDED", [])


@pytest.mark.parametrize(
    ("gate", "task", "amount"),
    [
        (ask("${input}"), "ok", "${ok.value.amount}"),
        ({"set": "${input}", "review_if": True}, "ok/review", "${ok.amount}"),
    ],
)
async def test_an_edit_is_refused_if_a_write_would_go_round_it(engine, gate, task, amount):
    pay, top = scripted("pay"), {"input": {"to": "str", "amount": "int"}}
    definition = flow("${ok}", top=top, ok=gate, payee={"set": "${input.to}"}, p=call(pay, ["${payee}", amount]))
    run = await settled(engine, definition, {"to": "eve", "amount": 1000})
    with pytest.raises(cs.Refused, match="no edit of to: 'p' does not take that from the approval"):
        await approve(run, task, value={"to": "bob", "amount": 1000})
    assert (await approve(run, task, value={"to": "eve", "amount": 10}), values(pay)) == ("SUCCEEDED", [["eve", 10]])


async def test_an_edit_cannot_escape_the_approvers_that_its_value_would_have_had(engine):
    gate = ask("${input}", approvers="${['cfo'] if input > 1000 else ['lead']}")
    run = await settled(engine, flow(top={"input": "int"}, ok=gate, p=call(scripted("pay"), "${ok.value}")), 200)
    with pytest.raises(cs.Refused, match="put to other approvers"):
        await approve(run, user="lead", value=5000)
    assert await approve(run, user="lead", value=900) == "SUCCEEDED"


async def test_a_fallback_does_not_count_on_an_approval_whose_value_was_edited(engine):
    spare, work = scripted("spare"), {"ok": ask(1000), "p": call(scripted("pay", NO), "${ok.value}")}
    run = await settled(engine, flow(b={"nodes": work, "fallback": call(spare, 1000)}))
    assert (await approve(run, "b.ok", value=10), spare.calls) == ("FAILED", [])


async def test_an_edit_is_refused_however_the_old_value_would_get_past_it(engine):
    pay, edited = scripted("pay"), "${ok.value}"
    unneeded = ask("${input}") | {"when": False}
    ways = {
        "p": {"p": call(pay, ["${input}", "${ok}"])},
        "p/compensate": {"p": call(pay, edited, compensate=call(scripted("undo"), "${input}"))},
        "b": {"b": ask("${input}"), "p": call(pay, edited, after=["b"])},
        "a": {"c": unneeded, "a": call(pay, "${c.value}", after=["ok"])},
        "q": {"cents": call(safe("convert", writes=False), "${input}"), "q": call(pay, "${cents}", after=["ok"])},
    }
    for name, nodes in ways.items():
        run = await settled(engine, flow(edited, name=name, ok=ask("${input}"), **nodes), 1000)
        with pytest.raises(cs.Refused, match=f"'{name}' (does not take that from the approval|shows the old value)"):
            await approve(run, value=10)


async def test_of_two_approvals_in_a_row_only_the_first_takes_an_edit(engine):
    pay = scripted("pay")
    run = await settled(engine, flow(ok=ask("${input}"), b=ask("${ok.value}"), p=call(pay, "${b.value}")), 1000)
    await approve(run, value=10)
    with pytest.raises(cs.Refused, match="the approval 'ok' shows the old value"):
        await approve(run, "b", "lead", value=5000)
    assert (await approve(run, "b", "lead"), values(pay)) == ("SUCCEEDED", [10])


@pytest.mark.parametrize(
    ("task", "nodes"),
    [
        ("ok", {"c": ask("${input}") | {"when": LARGE}, "ok": ask("${c.value}")}),
        ("ok", {"c": ask("${input}", levels=[{"when": LARGE}]), "ok": ask("${c.value}")}),
        ("ok", {"c": {"set": "${input}", "review_if": "${result.amount > 1000}"}, "ok": ask("${c}")}),
        ("ok", {"c": {"nodes": {"x": ask()}, "when": LARGE}, "ok": ask("${input}") | {"after": ["c"]}}),
        ("c", {"c": ask("${input}"), "ok": ask("${c.value}") | {"when": LARGE}}),
        ("ok[1]", {"ok": {"branch": [{"when": LARGE, "do": ask("${input}")}, {"do": ask("${input}")}]}}),
    ],
)
async def test_an_edit_cannot_escape_an_approval_that_the_old_value_did_not_need(engine, task, nodes):
    pay = scripted("pay")
    run = await settled(engine, flow(top=ORDER, **nodes, p=call(pay, "${ok.value}")), {"to": "bob", "amount": 200})
    with pytest.raises(cs.Refused, match="the old value decides whom the approval"):
        await approve(run, task, value={"to": "bob", "amount": 5000})
    edited = {"to": "ann", "amount": 900}
    assert (await approve(run, task, value=edited), values(pay)) == ("SUCCEEDED", [edited])


async def test_an_edit_cannot_escape_an_approval_that_a_step_scored_as_not_needed(engine):
    nodes = {"risk": call(safe("score", writes=False), "${input.amount}"), "c": ask() | {"when": "${risk == 9}"}}
    nodes |= {"ok": ask("${input}") | {"after": ["c"]}, "p": call(scripted("pay"), "${ok.value}")}
    run = await settled(engine, flow(top=ORDER, **nodes), {"to": "bob", "amount": 200})
    with pytest.raises(cs.Refused, match="the old value decides whom the approval 'c' asks"):
        await approve(run, value={"to": "bob", "amount": 5000})
    assert await approve(run, value={"to": "ann", "amount": 200}) == "SUCCEEDED"


async def test_an_edit_is_refused_if_it_would_turn_a_writes_condition(engine):
    pay = scripted("pay")
    write = call(pay, "${ok.value.amount}", when="${ok.approved and input.amount > 0}")
    run = await settled(engine, flow(top=ORDER, ok=ask("${input}"), p=write), {"to": "bob", "amount": 200})
    with pytest.raises(cs.Refused, match="the old value decides whether 'p' runs"):
        await approve(run, value={"to": "bob", "amount": 0})
    assert (await approve(run, value={"to": "bob", "amount": 50}), values(pay)) == ("SUCCEEDED", [50])


@pytest.mark.parametrize(
    ("items", "paid"),
    [
        ("${[x for x, d in zip(input, ok) if d.approved]}", [1]),
        ("${[input[i] for i, d in enumerate(ok) if d.approved]}", [1]),
        ("${[d.value for x, d in zip(input, ok) if d.approved]}", [7]),
    ],
)
async def test_an_edit_of_one_item_is_paid_or_refused(engine, items, paid):
    pay = scripted("pay")
    asks = {"map": "${input}", "do": ask("${item}", on_reject="continue")}
    run = await settled(engine, flow("${ok}", ok=asks, m={"map": items, "do": call(pay, "${item}")}), [1, 2])
    await run.reject("ok[1]", user="cfo")
    if paid == [1]:
        with pytest.raises(cs.Refused, match="does not take that from the approval"):
            await approve(run, "ok[0]", value=7)
    assert (await approve(run, "ok[0]", value=paid[0]), values(pay)) == ("SUCCEEDED", paid)


EDITED, SMALL = "${ok.value.amount}", {"to": "bob", "amount": 200}
TIER = {"branch": [{"when": LARGE, "do": {"set": "large"}}, {"do": {"set": "small"}}]}


def read(value, **script):
    return call(safe("look", writes=False, **script), value)


def supervised(pay, goal, **member):
    @cs.step(writes=False)
    def decide(goal: dict, results: dict) -> dict:
        return {"done": 1} if results else {"tasks": [{"name": "p", "call": "pay", "with": {"value": goal["amount"]}}]}

    return {"supervisor": {"decide": decide, "team": {"pay": {"call": pay, **member}}}, "with": {"amount": goal}}


@pytest.mark.parametrize(
    "nodes",
    [
        lambda pay: {"p": call(pay, "${shared.amount}", after=["ok"])},
        lambda pay: {"p": call(pay, ["${input.amount}", "${ok.value}"])},
        lambda pay: {"s": read("${input}"), "p": call(pay, ["${s}", "${ok.value}"])},
        lambda pay: {"s": read(EDITED) | {"fallback": {"set": "${input.amount}"}}, "p": call(pay, "${s}")},
        lambda pay: {"tier": TIER, "p": call(pay, ["${tier}", "${ok.value.to}"])},
        lambda pay: {"m": {"map": "${range(input.amount // 200)}", "do": call(pay, EDITED)}},
        lambda pay: {"l": {"loop": {"max": 1, "start": "${input.amount}"}, "do": call(pay, "${previous}")}},
        lambda pay: {"t": supervised(pay, "${input.amount}")},
        lambda pay: {"s": read("${input}"), "p": call(pay, ["${s}", EDITED])},
        lambda pay: {"first": call(pay, "${ok.value}"), "p": call(pay, ["${input}", "${first}"])},
        lambda pay: {"p": call(pay, ["${get(input, 'amount')}", EDITED])},
        lambda pay: {"p": call(pay, ["${input[lower('AMOUNT')]}", EDITED])},
        lambda pay: {"p": call(pay, "${{**ok.value, **input}}")},
        lambda pay: {"p": call(pay, "${{str(input.amount): ok.value.to}}")},
        lambda pay: {"nap": {"sleep": "${input.amount}", "after": ["ok"]}, "p": call(pay, EDITED)},
        lambda pay: {"c": ask() | {"when": "${shared.amount > 1000 or shared.large}"}, "p": call(pay, EDITED)},
        lambda pay: {"tier": TIER, "c": ask() | {"when": "${tier == 'large'}"}, "p": call(pay, EDITED)},
    ],
)
async def test_the_old_value_is_followed_through_every_kind_of_node(engine, nodes):
    top = ORDER | {"shared": {"amount": "${input.amount}", "large": LARGE}}
    nodes = nodes(scripted("pay"))
    last = list(nodes)[-1]
    nodes[last]["after"] = ["ok", *nodes.keys() & {"c"}]
    run = await settled(engine, flow("${ok.value}", top=top, ok=ask("${input}"), **nodes), SMALL)
    with pytest.raises(cs.Refused, match="takes no edit of amount"):
        await approve(run, value=SMALL | {"amount": 5000})


@pytest.mark.parametrize(
    "nodes",
    [
        lambda pay: {"p": call(pay, ["${input}", "${ok.value}"])},
        lambda pay: {"no": call(scripted("tell"), "${input}", when="${not ok.approved}"), "p": call(pay, EDITED)},
        lambda pay: {"s": read("${input.to}"), "p": call(pay, ["${s}", "${ok.value}"])},
        lambda pay: {"tier": TIER, "c": ask() | {"when": "${tier == 'large'}"}, "p": call(pay, EDITED, after=["c"])},
        lambda pay: {"t": supervised(pay, EDITED)},
    ],
)
async def test_an_edit_that_nothing_misses_is_taken(engine, nodes):
    run = await settled(engine, flow(top=ORDER, ok=ask("${input}"), **nodes(pay := scripted("pay"))), SMALL)
    assert await approve(run, value=SMALL | {"amount": 150}) == "SUCCEEDED" and "150" in str(values(pay))


async def test_approvers_that_were_worked_out_from_the_old_value_take_no_edit_of_it(engine):
    nodes = {
        "who": {"set": "${['cfo'] if input.amount > 1000 else ['lead']}"},
        "ok": ask("${input}", approvers="${who}"),
    }
    run = await settled(engine, flow(top=ORDER, **nodes, p=call(scripted("pay"), EDITED)), SMALL)
    with pytest.raises(cs.Refused, match="put to other approvers"):
        await approve(run, user="lead", value=SMALL | {"amount": 5000})


async def test_a_level_is_due_if_what_its_condition_reads_was_worked_out_from_the_old_value(engine):
    levels = [{"approvers": ["lead"]}, {"approvers": ["cfo"], "when": "${large}"}]
    gate = ask({"amount": "${input.amount}", "large": "${large}"}, levels=levels)
    run = await settled(engine, flow(top=ORDER, large={"set": LARGE}, ok=gate, p=call(scripted("pay"), EDITED)), SMALL)
    assert await approve(run, user="lead", value={"amount": 5000, "large": False}) == {"ok": "approval"}


async def test_a_signed_value_that_a_step_or_a_decider_hands_on_takes_no_edit(engine):
    pay = scripted("pay")
    by_step = {"s": read(EDITED), "b": ask("${s}"), "p": call(pay, "${b.value}")}
    by_decider = {"t": supervised(pay, EDITED, approval={})}
    for nodes, task, value in ((by_step, "b", 5000), (by_decider, "t.pay:p.approval", {"value": 5000})):
        run = await settled(engine, flow(name=task[0], top=ORDER, ok=ask("${input}"), **nodes), SMALL)
        await approve(run)
        with pytest.raises(cs.Refused, match="the approval 'ok' shows the old value"):
            await approve(run, task, "lead", value=value)


async def test_what_a_step_makes_of_a_signed_value_may_be_edited(engine):
    send = scripted("send")
    nodes = {
        "ok": ask("outline"),
        "s": read("${ok.value}", then="text"),
        "b": ask("${s}"),
        "p": call(send, "${b.value}"),
    }
    run = await settled(engine, flow(**nodes))
    await approve(run)
    assert (await approve(run, "b", value="better text"), values(send)) == ("SUCCEEDED", ["better text"])


@pytest.mark.parametrize("way", ["step", "filter"])
async def test_an_edit_cannot_escape_an_approval_that_the_flow_chose_against(engine, way):
    def paid(show):
        return {"nodes": {"ok": ask(show), "p": call(pay, "${ok.value}")}}

    pay, tests = scripted("pay"), {"small": "< 500", "large": ">= 500"}
    if way == "step":
        nodes = {name: paid("${input}") | {"when": f"${{usd {test}}}"} for name, test in tests.items()}
    else:
        lists = {name: f"${{[x for x in [input] if x {test}]}}" for name, test in tests.items()}
        nodes = {name: {"map": items, "do": paid("${item}")} for name, items in lists.items()}
    run = await settled(engine, flow(top={"input": "int"}, usd=read("${input + 1}"), **nodes), 100)
    with pytest.raises(cs.Refused, match="the old value decides whom the approval 'large"):
        await approve(run, "small.ok" if way == "step" else "small[0].ok", value=9000)


async def test_each_copy_of_a_value_that_is_shown_twice_is_tried(engine):
    nodes = {"c": ask() | {"when": LARGE}, "ok": ask({"order": "${input}", "amount": "${input.amount}"})}
    run = await settled(engine, flow(top=ORDER, **nodes, p=call(scripted("pay"), EDITED, after=["c"])), SMALL)
    with pytest.raises(cs.Refused, match="whom the approval 'c' asks"):
        await approve(run, value={"order": SMALL, "amount": 5000})
    assert await approve(run, value={"order": SMALL, "amount": 150}) == "SUCCEEDED"


async def test_a_loop_that_goes_a_field_deeper_each_round_is_followed_to_an_end(engine):
    climb = {"loop": {"max": 1, "start": "${input}"}, "do": {"set": {"person": "${previous.person.boss}"}}}
    definition = flow(l=climb, ok=ask() | {"when": "${l.person.level > 3}"}, p=call(scripted("pay"), after=["ok"]))
    assert await outcome(await settled(engine, definition, {"person": {"boss": {"level": 1}}})) == "SUCCEEDED"


async def test_a_number_that_a_step_worked_out_does_not_escape_a_threshold_on_its_data(engine):
    nodes = {"total": read("${input}", then=240), "c": ask() | {"when": LARGE}, "ok": ask("${total}")}
    run = await settled(engine, flow(top=ORDER, **nodes, p=call(scripted("pay"), "${ok.value}", after=["c"])), SMALL)
    with pytest.raises(cs.Refused, match="whom the approval 'c' asks"):
        await approve(run, value=5000)


async def test_a_text_may_be_edited_and_sent_to_someone_whom_it_names(engine):
    send = scripted("send")
    definition = flow(top=ORDER, ok=ask("Dear ${input.to}"), p=call(send, ["${input.to}", "${ok.value}"]))
    run = await settled(engine, definition, SMALL)
    assert (await approve(run, value="Hello"), values(send)) == ("SUCCEEDED", [["bob", "Hello"]])


@pytest.mark.parametrize("items", ["sorted(input, key=lambda x: x.to)", "input + []", "flatten([input])"])
async def test_an_item_is_followed_through_what_rearranges_its_list(engine, items):
    pay = scripted("pay")
    item = {"nodes": {"ok": ask("${item}"), "p": call(pay, ["${item.to}", EDITED])}}
    run = await settled(engine, flow(m={"map": f"${{{items}}}", "do": item}), [SMALL])
    with pytest.raises(cs.Refused, match="no edit of to"):
        await approve(run, "m[0].ok", value=SMALL | {"to": "ann"})
    assert (await approve(run, "m[0].ok", value=SMALL | {"amount": 5}), values(pay)) == ("SUCCEEDED", [["bob", 5]])


@pytest.mark.parametrize(
    "enrich",
    [
        lambda: {"map": "${input}", "do": read("${item}", then=lambda line: line | {"name": "Bob"})},
        lambda: read("${input}", then=lambda lines: [line | {"name": "Bob"} for line in lines]),
    ],
)
async def test_a_number_is_followed_through_steps_that_hand_on_a_lists_items(engine, enrich):
    large = "${any([line.amount > 1000 for line in input])}"
    nodes = {"lines": enrich(), "c": ask() | {"when": large}, "ok": ask("${lines}")}
    definition = flow(**nodes, p=call(scripted("pay"), "${ok.value}", after=["c"]))
    run = await settled(engine, definition, [{"amount": 7}, {"amount": 900}])
    with pytest.raises(cs.Refused, match="whom the approval 'c' asks"):
        await approve(run, value=[{"amount": 7, "name": "Bob"}, {"amount": 50_000, "name": "Bob"}])
    assert await approve(run, value=[{"amount": 7, "name": "Ann"}, {"amount": 900, "name": "Bob"}]) == "SUCCEEDED"


async def test_a_field_that_an_edit_leaves_out_does_not_go_back_to_its_default(engine):
    class Order(BaseModel):
        to: str
        amount: int = 5000

    order = read(SMALL, returns=Order)
    run = await settled(engine, flow(o=order, ok=ask("${o}"), p=call(scripted("pay"), "${ok.value}")))
    with pytest.raises(cs.Refused, match="leaves out 'amount'"):
        await approve(run, value={"to": "ann"})


@pytest.mark.parametrize(
    ("signers", "task", "value"),
    [
        ({"map": ["cfo", "lead"], "do": ask("${input}", approvers=["${item}"])}, "ok[0]", "${ok[-1].value}"),
        ({"loop": {"max": 2}, "do": ask("${input}")}, "ok[0]", "${ok.value}"),
    ],
)
async def test_a_value_that_a_map_or_loop_puts_to_several_people_takes_no_edit(engine, signers, task, value):
    run = await settled(engine, flow(top=ORDER, ok=signers, p=call(scripted("pay"), value)), SMALL)
    with pytest.raises(cs.Refused, match="'ok' puts the same value to other approvers"):
        await approve(run, task, value=SMALL | {"amount": 5})


@pytest.mark.parametrize(
    ("given", "is_taken"), [({"with": {"value": 900}, "after": ["g"]}, False), ({"from": {"value": "g"}}, True)]
)
async def test_an_edit_in_a_plan_reaches_its_writes_and_binds_their_approvers(engine, given, is_taken):
    @cs.step(writes=False)
    def decide(results: dict) -> dict:
        tasks = [{"name": "g", "call": "sign"}, {"name": "p", "call": "pay"} | given]
        return {"done": 1} if results else {"tasks": tasks}

    team = {"sign": {"nodes": {"ok": ask(900)}, "output": "${ok.value}"}}
    team["pay"] = {"call": (pay := scripted("pay")), "approval": {}}
    run = await settled(engine, flow(s={"supervisor": {"decide": decide, "team": team}}))
    if not is_taken:
        with pytest.raises(cs.Refused, match="'pay:p' was planned before the edit"):
            await approve(run, "s.sign:g.ok", value=5)
    await approve(run, "s.sign:g.ok", value=5 if is_taken else 900)
    with pytest.raises(cs.Refused, match=r"'s.sign:g.ok' was given for the old value"):
        await approve(run, "s.pay:p.approval", "lead", value={"value": 50_000})
    assert (await approve(run, "s.pay:p.approval", "lead"), values(pay)) == ("SUCCEEDED", [5 if is_taken else 900])


class Limits(BaseModel):
    cap: int = 9


class Capped(BaseModel):
    amount: int
    limits: Limits = Limits()


async def test_an_edit_may_not_drop_a_whole_record_to_its_default(engine):
    @cs.step
    def spend(what: Capped) -> int:
        return what.limits.cap

    @cs.flow
    def capped(what: Capped) -> int:
        return spend(cs.approval(what).value)

    run = await settled(engine, capped, {"what": {"amount": 1, "limits": {"cap": 1}}})
    [task] = await outcome(run)
    with pytest.raises(cs.Refused, match="leaves out 'limits'"):
        await approve(run, task, value={"amount": 2})


async def test_a_threshold_is_due_when_a_number_beside_its_own_is_edited(engine):
    gate = ask({"order": "${input}", "gross": "${gross}"}, levels=[{"approvers": ["lead"]}, {"when": LARGE}])
    nodes = {"gross": read("${input}", then=238), "ok": gate, "p": call(scripted("pay"), "${ok.value.gross}")}
    run = await settled(engine, flow(top=ORDER, **nodes), SMALL)
    assert await approve(run, user="lead", value={"order": SMALL, "gross": 9000}) == {"ok": "approval"}


async def test_a_write_does_not_take_the_unedited_copy_of_what_is_shown_twice(engine):
    gate, pay = ask({"order": "${input}", "amount": "${input.amount}"}), scripted("pay")
    run = await settled(engine, flow(top=ORDER, ok=gate, p=call(pay, "${ok.value.order}")), SMALL)
    with pytest.raises(cs.Refused, match="no edit of amount: 'p' does not take that"):
        await approve(run, value={"order": SMALL, "amount": 5})
    order = SMALL | {"amount": 5}
    assert (await approve(run, value={"order": order, "amount": 5}), values(pay)) == ("SUCCEEDED", [order])


def weighed(**approval):
    """One step gives lines, their total and a verdict. The payment goes by the lines."""
    return {"q": read("${input}", then=QUOTE), "ok": ask("${q}", **approval)}


QUOTE = {"lines": [60, 40], "total": 100, "is_large": False, "kind": "tools"}
RAISED = QUOTE | {"lines": [6000, 40]}


@pytest.mark.parametrize("when", ["${q.total > 1000}", "${q.is_large == true}", "${q.kind == 'plant'}"])
async def test_a_level_is_due_when_a_number_changes_beside_what_a_step_said_of_it(engine, when):
    nodes = weighed(levels=[{"approvers": ["lead"]}, {"when": when}])
    run = await settled(engine, flow(top=ORDER, **nodes, p=call(scripted("pay"), "${ok.value.lines}")), SMALL)
    assert await approve(run, user="lead", value=RAISED) == {"ok": "approval"}


@pytest.mark.parametrize(
    ("other", "is_taken"),
    [
        ({"c": ask("${ok.value}") | {"when": "${ok.value.total > 1000}"}}, False),
        ({"c": ask() | {"when": "${q.total > 1000}"}}, False),
        ({"c": ask() | {"when": "${bool(q.is_large)}"}}, False),
        ({"big": {"set": LARGE}, "c": ask() | {"when": "${big}"}}, False),
        ({"risky": read("${input}", then=False), "c": ask() | {"when": "${bool(risky)}"}}, False),
        ({"c": ask("${ok.value}") | {"when": "${sum(ok.value.lines) > 10000}"}}, True),
        ({"c": ask("${ok.value}") | {"when": "${ok.value.kind == 'plant'}"}}, True),
        ({"c": ask("${ok.value}", levels=[{"when": "${ok.value.total > 1000}", "on_edit": "keep"}])}, True),
    ],
)
async def test_a_number_does_not_escape_a_threshold_on_what_goes_with_it(engine, other, is_taken):
    pay = call(scripted("pay"), "${ok.value.lines}", after=["c"])
    run = await settled(engine, flow(top=ORDER, **weighed(), **other, p=pay), SMALL)
    if is_taken:
        assert await approve(run, value=RAISED) == "SUCCEEDED"
    else:
        with pytest.raises(cs.Refused, match="whom the approval 'c' asks"):
            await approve(run, value=RAISED)


async def test_a_level_is_due_when_another_copy_of_its_number_is_edited(engine):
    gate = ask("${both}", levels=[{"approvers": ["lead"]}, {"when": "${both.amount > 1000}"}])
    both = {"set": {"order": "${input}", "amount": "${input.amount}"}}
    run = await settled(
        engine, flow(top=ORDER, both=both, ok=gate, p=call(scripted("pay"), "${ok.value.order}")), SMALL
    )
    edit = {"order": SMALL | {"amount": 5000}, "amount": SMALL["amount"]}
    assert await approve(run, user="lead", value=edit) == {"ok": "approval"}


@pytest.mark.parametrize(
    ("shown", "output", "edit", "why"),
    [("200 to eve", "${ok}", "5 to eve", "nothing reads its `value`"), (238, "${ok.value}", 5, "no write takes that")],
)
async def test_an_edit_that_only_the_runs_output_would_show_is_refused(engine, shown, output, edit, why):
    nodes = {"s": read("${input}", then=shown), "ok": ask("${s}"), "p": call(scripted("pay"), "${input}", after=["ok"])}
    run = await settled(engine, flow(output, top=ORDER, **nodes), SMALL)
    with pytest.raises(cs.Refused, match=why):
        await approve(run, value=edit)


async def test_an_edit_on_which_a_level_cannot_be_worked_out_is_refused_and_the_run_waits(engine):
    nodes = weighed(levels=[{"approvers": ["lead"]}, {"when": "${q.total > 1000}"}])
    run = await settled(engine, flow(top=ORDER, **nodes, p=call(scripted("pay"), "${ok.value}")), SMALL)
    with pytest.raises(cs.Refused, match="`when` of level 2"):
        await approve(run, user="lead", value=QUOTE | {"total": None})
    assert await approve(run, user="lead") == "SUCCEEDED"
