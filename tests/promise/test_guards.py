"""A write needs its approvals."""

import pytest

import callsheet as cs
from tests.promise.bank import NO, approve, ask, failing, outcome, settled
from tests.support.flows import call, flow, safe, scripted, values

LENIENT = ask(5, on_reject="continue")
SKIP = {"on_failure": "skip"}


def behind_a_failure(**keys):
    return {"nodes": {"check": failing(), "ok": ask() | {"after": ["check"]}}, **keys}


async def rejected(engine, name, task="ok", flows=(), **nodes):
    """`seen` is there because the checker wants something to read the decision."""
    nodes = {"ok": LENIENT, "seen": {"set": "${ok}"}} | nodes
    run = await settled(engine, flow(name=name, flows=flows, **nodes))
    await run.reject(task, user="cfo")
    return await run.settled()


async def test_a_write_that_did_not_choose_a_rejection_fails_the_run_past_any_policy(engine):
    pay, quiet = scripted("pay"), safe("quiet")
    inner = flow(name="inner", p=call(pay, "${input.decision.value}"))
    ways = {
        "value": {"p": call(pay, "${ok.value}")},
        "skip and fallback": {"p": call(pay, after=["ok"], fallback=call(pay), **SKIP)},
        "undeclared": {"p": call(quiet, after=["ok"])},
        "far": {"a": call(pay, when="${ok.approved}"), "b": {"set": 1, "after": ["a"]}, "p": call(pay, "${b}")},
        "nested": {"m": {"map": [1], "do": {"nodes": {"p": call(pay, "${seen.value}")}}}},
        "sub-flow": {"s": {"flow": "inner", "with": {"decision": "${ok}"}}},
        "text": {"p": call(pay, "${str(ok)}")},
        "not null": {"p": call(pay, when="${ok is not None}")},
        "value of a block": {"b": {"nodes": {"c": {"set": 1}}, "output": "${ok.value}"}, "p": call(pay, "${b}")},
    }
    for name, nodes in ways.items():
        view = await rejected(engine, name, flows=[inner], **nodes)
        assert (view.state, view.error["type"], pay.calls + quiet.calls) == ("FAILED", "Rejected", []), name
        with pytest.raises(cs.Refused, match="needs the approval in 'ok', which was rejected"):
            await engine.run(view.id).retry()


async def test_a_write_that_chose_a_rejection_runs_and_so_does_a_read(engine):
    tell = scripted("tell")
    inner = flow(name="inner", p=call(tell, when="${not input.decision.approved}"))
    ways = {
        "when": {"p": call(tell, "${ok.value}", when="${not ok.approved}")},
        "argument": {"p": call(tell, "${ok.approved}")},
        "whole": {"p": call(tell, "${ok}")},
        "around": {"b": {"nodes": {"p": call(tell)}, "when": "${not ok.approved}"}},
        "otherwise": {"b": {"branch": [{"when": "${ok.approved}", "do": {"set": 1}}, {"do": call(tell)}]}},
        "renamed": {"no": {"set": {"is": "${not seen.approved}"}}, "p": call(tell, when="${no['is']}")},
        "sub-flow": {"s": {"flow": "inner", "with": {"decision": "${ok}"}}},
    }
    for count, (name, nodes) in enumerate(ways.items(), 1):
        view = await rejected(engine, name, flows=[inner], **nodes)
        assert (view.state, len(tell.calls)) == ("SUCCEEDED", count), name
    view = await rejected(engine, "read", p=call(safe("look", writes=False), "${ok.value}"))
    assert view.state == "SUCCEEDED"


@pytest.mark.parametrize(
    ("items", "keys", "paid"),
    [
        ("${[r.value for r in ok if r.approved]}", {"with": {"value": "${item}"}}, [1]),
        ("${ok}", {"with": {"value": "${item.value}"}, "when": "${item.approved}"}, [1]),
        ("${[r.value for r in ok]}", {"with": {"value": "${item}"}}, []),
        ("${present(ok)}", {"with": {"value": "${item.value}"}}, []),
    ],
)
async def test_each_of_a_maps_approvals_counts(engine, items, keys, paid):
    pay = scripted("pay")
    asks = {"map": [1, 2], "do": ask("${item}", on_reject="continue")}
    run = await settled(engine, flow(ok=asks, seen={"set": "${ok}"}, m={"map": items, "do": call(pay) | keys}))
    await run.approve("ok[0]", user="cfo")
    await run.reject("ok[1]", user="cfo")
    assert (await outcome(run), values(pay)) == ("SUCCEEDED" if paid else "FAILED", paid)


async def test_an_approval_that_was_passed_over_fails_the_run_at_the_write(engine):
    pay = scripted("pay")
    null = {"risk": failing(times=9, **SKIP)}
    gates = {
        "skip": {"gate": behind_a_failure(**SKIP)},
        "fallback": {"gate": behind_a_failure(fallback={"set": 1})},
        "race": {"gate": {"race": [ask(), {"sleep": 0.001}]}},
        "item": {"gate": {"map": [1], "min_success": 0, "do": behind_a_failure()}},
        "round": {"gate": {"loop": {"max": 1}, "do": behind_a_failure(), **SKIP}},
        "review": {"gate": failing(review_if="${true}", **SKIP)},
        "null around it": null | {"gate": {"nodes": {"ok": ask()}, "when": "${bool(risk)}"}},
        "null case": null | {"gate": {"branch": [{"when": "${bool(risk)}", "do": ask()}]}},
    }
    for name, nodes in gates.items():
        run = await engine.start(flow(name=name, **nodes, p=call(pay, after=["gate"])))
        with pytest.raises(cs.RunFailed, match="NotApproved: it needs the approval in 'gate"):
            await run.result()
    assert pay.calls == []


@pytest.mark.parametrize("gate", [ask() | {"when": "${input.risky}"}, ask(levels=[{"when": "${input.risky}"}])])
async def test_null_does_not_say_that_an_approval_is_not_needed(engine, gate):
    pay = scripted("pay")
    definition = flow(ok=gate, p=call(pay, after=["ok"]))
    assert (await outcome(await settled(engine, definition, {"risky": None})), pay.calls) == ("FAILED", [])
    assert (await outcome(await settled(engine, definition, {"risky": False})), len(pay.calls)) == ("SUCCEEDED", 1)


async def test_an_approval_that_the_flows_conditions_leave_out_is_not_needed(engine):
    pay = scripted("pay")
    gates = {
        "around": {"nodes": {"ok": ask()}, "when": "${input}"},
        "case": {"branch": [{"when": "${input}", "do": ask()}, {"do": {"set": 1}}]},
        "no items": {"map": [], "do": ask()},
        "review": call(safe("draft"), review_if="${input}"),
    }
    for name, gate in gates.items():
        run = await settled(engine, flow(name=name, gate=gate, p=call(pay, after=["gate"])), False)
        assert await outcome(run) == "SUCCEEDED", name


async def test_a_write_may_choose_the_timer_that_beat_an_approval(engine):
    chase = scripted("chase")
    run = await engine.start(flow(gate={"race": [ask(), {"sleep": 0.001}]}, p=call(chase, when="${gate is None}")))
    await run.result()
    assert len(chase.calls) == 1


@pytest.mark.parametrize(("last", "state"), [("approve", "SUCCEEDED"), ("reject", "FAILED")])
async def test_a_loops_last_round_counts(engine, last, state):
    pay = scripted("pay")
    rounds = {"loop": {"max": 2, "until": "${result.approved}", "on_max": "continue"}, "do": LENIENT}
    run = await settled(engine, flow(ok=rounds, p=call(pay, "${ok.value}")))
    await run.reject("ok[0]", user="cfo")
    await getattr(run, last)("ok[1]", user="cfo")
    assert (await outcome(run), len(pay.calls)) == (state, last == "approve")


async def test_a_fallback_for_approved_work_needs_the_approval_or_one_of_its_own(engine):
    pay, spare = scripted("pay"), scripted("spare")
    work = behind_a_failure()
    work["nodes"] |= {"check": failing(times=2), "p": call(pay, after=["ok"])}
    assert await outcome(await settled(engine, flow(b=work | {"fallback": call(spare)}))) == "FAILED"
    own = {"nodes": {"ok": ask(), "p": call(spare, after=["ok"])}}
    run = await settled(engine, flow(name="g", b=work | {"fallback": own}))
    assert (await approve(run, "b/fallback.ok"), len(spare.calls)) == ("SUCCEEDED", 1)
    work["nodes"] |= {"check": {"set": 1}, "p": call(scripted("pay", NO), after=["ok"])}
    run = await settled(engine, flow(name="h", b=work | {"fallback": call(spare)}))
    assert (await approve(run, "b.ok"), len(spare.calls)) == ("SUCCEEDED", 2)


@pytest.mark.parametrize("action", ["skip", "output"])
async def test_resolving_a_container_passes_its_approval_over_in_its_forks_too(engine, action):
    pay = scripted("pay")
    run = await settled(engine, flow(gate=behind_a_failure(on_failure="human"), p=call(pay, after=["gate"])))
    await run.resolve("gate", action)
    assert await outcome(run) == await outcome(await run.fork("p")) == "FAILED"
    assert pay.calls == []


@pytest.mark.parametrize("output", ["${ok}", "${ok.approved}", {"amount": "${ok.value}"}])
async def test_nobody_can_supply_an_approvals_output(engine, output):
    run = await settled(engine, flow(gate=behind_a_failure(on_failure="human", output=output)))
    with pytest.raises(cs.Refused, match="only its approvers can give"):
        await run.resolve("gate", "output", output=True)
    await run.resolve("gate", "retry")
    assert await outcome(run) == {"gate.ok": "approval"}


async def test_undoing_needs_no_approval(engine):
    release = scripted("release")
    hold = call(scripted("hold"), when="${not ok.approved}", compensate=call(release))
    view = await rejected(engine, "f", hold=hold, p=call(scripted("pay"), after=["hold"]))
    assert (view.state, len(release.calls)) == ("FAILED", 1)


@pytest.mark.parametrize(
    ("when", "states"),
    [
        ("${risk == 'high'}", [{"ok": "approval"}] * 2 + ["FAILED"]),
        ("${risk is not None and risk == 'high'}", ["SUCCEEDED"] * 3),
    ],
)
async def test_a_check_that_failed_says_that_an_approval_is_not_needed_only_if_the_flow_does(engine, when, states):
    gates = [ask() | {"when": when}, ask(levels=[{"when": when}]), {"nodes": {"inner": ask()}, "when": when}]
    for name, gate, state in zip("abc", gates, states, strict=True):
        nodes = {"risk": failing(**SKIP), "ok": gate, "p": call(scripted("pay"), after=["ok"])}
        assert await outcome(await settled(engine, flow(name=name, **nodes))) == state


@pytest.mark.parametrize("plans_pay", [True, False])
async def test_an_approval_in_a_supervisors_member_guards_what_comes_after_it(engine, plans_pay):
    pay = scripted("pay")

    @cs.step(writes=False)
    def decide(results: dict) -> dict:
        after = [{"name": "p", "call": "pay", "after": ["a"]}] * plans_pay
        return {"done": 1} if results else {"tasks": [{"name": "a", "call": "sign"}, *after]}

    team = {"sign": behind_a_failure(**SKIP), "pay": {"call": pay}}
    run = await settled(engine, flow(s={"supervisor": {"decide": decide, "team": team}}, p=call(pay, after=["s"])))
    assert ((await run.show()).error["type"], pay.calls) == ("NotApproved", [])


async def test_an_answer_that_comes_twice_does_not_count_for_the_next_round(engine):
    draft = call(safe("draft", writes=False))
    run = await settled(engine, flow(d=draft, ok=ask() | {"after": ["d"]}, last=ask("${ok}", send_back_to=["d"])))
    await run.approve("ok", user="cfo")
    await run.send_back("last", user="ann", to="d")
    assert await outcome(run) == {"ok": "approval"}
    with pytest.raises(cs.Refused, match="has been put before"):
        await run.approve("ok", user="cfo")


async def test_neither_a_jump_over_a_check_nor_an_earlier_case_waives_an_approval(engine):
    pay = scripted("pay")
    nodes = {"lead": ask(jump_to=["mid"]), "risk": call(safe("risk", writes=False), "high", after=["lead"])}
    nodes |= {"mid": {"set": 1, "after": ["risk"]}, "ok": ask() | {"when": "${risk == 'high'}", "after": ["mid"]}}
    run = await settled(engine, flow(**nodes, p=call(pay, after=["ok"])))
    await run.jump("lead", user="lead", to="mid")
    assert await outcome(run) == {"ok": "approval"}
    gate = {"branch": [{"when": "${not risk}", "do": {"set": 1}}, {"do": ask()}]}
    run = await settled(engine, flow(name="g", risk=failing(**SKIP), ok=gate, p=call(pay, after=["ok"])))
    assert (await outcome(run), pay.calls) == ("FAILED", [])


@pytest.mark.parametrize(
    ("risk", "when"),
    [
        (lambda: {"r": failing(**SKIP), "risk": {"set": "${r == 'high'}"}}, "${risk}"),
        (lambda: {"risk": {"nodes": {"r": failing(**SKIP)}, "output": {"r": "${r}"}}}, "${risk.r == 'high'}"),
        (lambda: {"risk": {"map": [1], "do": failing(**SKIP)}}, "${'high' in risk}"),
        (lambda: {"r": failing(**SKIP), "risk": ask("${r}") | {"when": "${1 > 2}"}}, "${risk.value == 'high'}"),
        (
            lambda: {
                "risk": {
                    "loop": {"max": 2, "start": []},
                    "do": {"nodes": {"r": failing(**SKIP)}, "output": "${previous + [r]}"},
                }
            },
            "${'high' in risk}",
        ),
        (lambda: {"risk": {"race": [{"wait": "verdict"}, {"sleep": 0.001}]}}, "${risk == 'high'}"),
        (lambda: {"risk": failing(**SKIP)}, "${risk == 'high' or input is not None}"),
        (lambda: {"r": failing(**SKIP), "risk": call(safe("score"), when="${r is not None}")}, "${risk == 'high'}"),
        (
            lambda: {
                "r": failing(**SKIP),
                "risk": {"branch": [{"when": "${r == 'high'}", "do": {"set": 9}}, {"do": {"set": 0}}]},
            },
            "${risk > 5}",
        ),
    ],
)
async def test_a_failed_check_is_followed_to_the_approval_that_rests_on_it(engine, risk, when):
    run = await settled(engine, flow(**risk(), ok=ask() | {"when": when}, p=call(scripted("pay"), after=["ok"])))
    assert await outcome(run) == {"ok": "approval"}


@pytest.mark.parametrize(("output", "last"), [("${r}", "SUCCEEDED"), ("${previous or r}", {"l[2].ok": "approval"})])
async def test_a_failed_check_is_followed_into_later_rounds(engine, output, last):
    gate = ask() | {"when": "${previous == 'high'}"}
    body = {"nodes": {"r": failing(**SKIP), "ok": gate}, "output": output}
    run = await settled(engine, flow(l={"loop": {"max": 3, "start": "low"}, "do": body}))
    assert await outcome(run) == {"l[1].ok": "approval"}
    assert await approve(run, "l[1].ok") == last


def signed_value(**keys):
    return {"nodes": {"x": failing(), "ok": ask("${x}")}, "output": "${ok.value}", **keys}


@pytest.mark.parametrize("when", ["${b is not None}", "${not not b}"])
@pytest.mark.parametrize(
    "container",
    [
        lambda: signed_value(fallback={"set": 9000}, **SKIP),
        lambda: signed_value(fallback={"set": 9000}, output="${ok}", **SKIP),
        lambda: {"nodes": {"inner": signed_value(**SKIP)}, "output": 9000, **SKIP},
        lambda: {"race": [ask(), {"set": 9000}], **SKIP},
        lambda: {"map": [1], "min_success": 0, "do": signed_value(), **SKIP},
    ],
)
async def test_a_test_of_an_output_that_is_not_null_chooses_nothing(engine, container, when):
    pay = scripted("pay")
    run = await settled(engine, flow(b=container(), p=call(pay, 9000, when=when)))
    assert ((await run.show()).error["type"], pay.calls) == ("NotApproved", [])


async def test_an_item_that_gave_null_does_not_excuse_one_that_fell_back(engine):
    pay, stand_in = scripted("pay"), call(safe("stand_in", NO, writes=False), 9000)
    body = {"nodes": {"x": failing(times=2), "ok": ask("${x}")}, "output": "${ok.value}", "fallback": stand_in}
    items = {"map": [1, 2], "min_success": 0, "concurrency": 1, "do": body}
    paying = {"map": "${[each for each in b if each is not None]}", "do": call(pay, "${item}")}
    run = await settled(engine, flow(b=items, p=paying))
    assert ((await run.show()).error["type"], pay.calls) == ("NotApproved", [])


@pytest.mark.parametrize(("test", "state"), [("risk == 'high'", "FAILED"), ("risk is not None", "SUCCEEDED")])
async def test_a_failed_check_does_not_choose_between_approvals(engine, test, state):
    gate = {"branch": [{"when": f"${{{test}}}", "do": ask(approvers=["ceo"])}, {"do": ask()}]}
    run = await settled(engine, flow(risk=failing(**SKIP), ok=gate, p=call(scripted("pay"), after=["ok"])))
    assert await approve(run, "ok[1]") == state


async def test_a_review_is_asked_if_its_result_rests_on_a_failed_check(engine):
    gate = {"nodes": {"r": failing(**SKIP)}, "output": {"risk": "${r}"}, "review_if": "${result.risk == 'high'}"}
    assert await outcome(await settled(engine, flow(gate=gate))) == {"gate/review": "approval"}


@pytest.mark.parametrize("way", ["retry", "send back", "fork"])
async def test_a_signer_who_was_added_signs_whenever_it_is_put_again(engine, way):
    hold = call(scripted("hold"), compensate=call(scripted("release")))
    gate = ask(approvers=["cfo"], send_back_to=["hold"]) | {"after": ["hold"]}
    run = await settled(engine, flow(hold=hold, ok=gate, p=call(scripted("pay"), after=["ok"])))
    await run.add_signer("ok", user="cfo", to="legal")
    await approve(run, user="legal")
    if way == "retry":
        await run.cancel()
        await run.wait()
        await run.retry()
    elif way == "fork":
        run = await run.fork("ok", replace=True)
    else:
        await run.send_back("ok", user="cfo", to="hold")
    await run.wait()
    assert await approve(run) == {"ok": "approval"}
    assert await approve(run, user="legal") == "SUCCEEDED"


@pytest.mark.parametrize(
    ("until", "state"), [("${false}", "FAILED"), ("${result.ok.approved}", {"l[1].ok": "approval"})]
)
async def test_a_rejected_round_guards_the_next_unless_the_loop_goes_by_the_decision(engine, until, state):
    pay = call(scripted("pay"), "${previous.ok.value}", when="${previous is not None}")
    body = {"nodes": {"p": pay, "ok": LENIENT | {"after": ["p"]}}, "output": {"ok": "${ok}"}}
    run = await settled(engine, flow("${l}", l={"loop": {"max": 2, "until": until}, "do": body}))
    await run.reject("l[0].ok", user="cfo")
    assert await outcome(run) == state


@pytest.mark.parametrize(
    ("gate", "write"),
    [
        (ask("${input.amount}"), lambda pay: call(pay, "${shared.amount}")),
        (ask("${shared.amount}"), lambda pay: call(pay, "${input.amount}")),
        ({"set": "${input.amount}", "review_if": True}, lambda pay: call(pay, "${input.amount}")),
        (ask("${input}"), lambda pay: {"loop": {"max": 1, "start": "${input.amount}"}, "do": call(pay, "${previous}")}),
    ],
)
def test_the_checker_refuses_a_write_beside_the_approval_that_shows_its_data(gate, write):
    top = {"input": {"amount": "int"}, "shared": {"amount": "${input.amount}"}}
    with pytest.raises(cs.FlowError, match="which the approval 'ok' shows"):
        flow(top=top, ok=gate, n=call(scripted("tell"), after=["ok"]), p=write(scripted("pay")))


def test_a_members_rejection_is_read_by_its_decider():
    assert flow(s={"supervisor": {"instructions": "Go", "team": {"sign": LENIENT}}}).name == "f"


def supervisor(plan, team, **keys):
    decide = safe("decide", {"tasks": plan}, then={"done": 1}, writes=False)
    return {"supervisor": {"decide": decide, "team": team}, **keys}


def gated(pay):
    return {"nodes": {"ok": ask(500), "p": call(pay, "${ok.value}")}}


async def test_a_containers_fallback_needs_the_approval_in_an_inner_fallback(engine):
    wire = scripted("wire")
    inner = failing(fallback=gated(scripted("pay", NO)))
    run = await settled(engine, flow(b={"nodes": {"auto": inner}, "fallback": call(wire, 500)}))
    assert (await approve(run, "b.auto/fallback.ok", value=5), wire.calls) == ("FAILED", [])


@pytest.mark.parametrize("way", ["fallback", "skip"])
async def test_nothing_writes_past_a_supervisor_that_failed_before_its_approval(engine, way):
    pay = scripted("pay")
    plan = [{"name": "a", "call": "look"}, {"name": "g", "call": "gate", "after": ["a"]}]
    team = {"look": failing(times=9), "gate": gated(pay)}
    policy = {"fallback": call(pay)} if way == "fallback" else {"on_failure": "skip"}
    run = await settled(engine, flow(s=supervisor(plan, team, **policy), p=call(pay, after=["s"])))
    assert ((await run.show()).error["type"], pay.calls) == ("NotApproved", [])


async def test_nobody_supplies_a_reviewed_value_by_hand(engine):
    nodes = {"quote": {"set": 150, "review_if": True}, "x": failing(after=["quote"])}
    run = await settled(engine, flow(b={"nodes": nodes, "output": "${quote}", "on_failure": "human"}))
    assert await approve(run, "b.quote/review") == {"b": "human"}
    with pytest.raises(cs.Refused, match="only its approvers can give"):
        await run.resolve("b", "output", output=9000)


@pytest.mark.parametrize(("given", "state"), [("${b}", "FAILED"), ("${cents}", "FAILED"), ("done", "SUCCEEDED")])
@pytest.mark.parametrize("way", ["fallback", "race"])
async def test_a_signature_does_not_cover_a_value_that_took_its_place(engine, way, given, state):
    block = {"nodes": {"ok": ask(5), "x": failing(after=["ok"])}, "output": "${ok.value}"}
    if way == "fallback":
        block, task = block | {"fallback": {"set": 9000}}, "b.ok"
    else:
        block, task = {"race": [block, {"wait": "go"}]}, "b[0].ok"
    cents = call(safe("cents", writes=False), "${b}")
    run = await settled(engine, flow(b=block, cents=cents, p=call(scripted("pay"), given, after=["b"])))
    await approve(run, task)
    if way == "race":
        await run.signal("go", 9000)
    assert await outcome(run) == state


async def test_a_signature_does_not_cover_what_took_the_place_of_the_shown_draft(engine):
    nodes = {"draft": {"set": 5}, "ok": ask("${draft}"), "x": failing(after=["ok"])}
    pay = scripted("pay")
    block = {"nodes": nodes, "output": "${draft}", "fallback": {"set": 9000}}
    run = await settled(engine, flow(b=block, p=call(pay, "${b}")))
    assert (await approve(run, "b.ok"), pay.calls) == ("FAILED", [])
    assert "give what replaced it an approval" in (await run.show()).error["message"]


NOT_NEEDED = ask(5) | {"when": "${1 > 2}"}


async def test_an_approval_that_asks_nobody_does_not_overrule_the_last_rounds_rejection(engine):
    pay = scripted("pay")
    nodes = {"big": NOT_NEEDED, "p": call(pay, "${previous}", after=["big"]), "ok": LENIENT | {"after": ["p"]}}
    body = {"nodes": nodes | {"seen": {"set": "${ok.approved}"}}, "output": "${ok.value}"}
    run = await settled(engine, flow(l={"loop": {"max": 2, "start": 1}, "do": body}))
    await run.reject("l[0].ok", user="cfo")
    assert (await outcome(run), values(pay)) == ("FAILED", [1])


async def test_a_fallbacks_approval_that_asks_nobody_does_not_overrule_a_rejection(engine):
    wire = scripted("wire")
    nodes = {"ok": LENIENT, "p": call(scripted("pay"), when="${ok.approved}"), "x": failing(after=["p"])}
    fallback = {"nodes": {"big": NOT_NEEDED, "w": call(wire, after=["big"])}}
    run = await settled(engine, flow(b={"nodes": nodes, "fallback": fallback}))
    await run.reject("b.ok", user="cfo")
    assert (await outcome(run), wire.calls) == ("FAILED", [])


@pytest.mark.parametrize("step", [scripted, safe])
async def test_a_fallback_needs_the_approval_that_guards_a_loops_rounds(engine, step):
    wire, check = scripted("wire"), call(safe("check", 1, NO, writes=False))
    nodes = {"x": check, "p": call(step("pay"), "${previous}", when="${index > 0}", after=["x"])}
    body = {"nodes": nodes | {"ok": LENIENT | {"after": ["p"]}, "seen": {"set": "${ok}"}}, "output": "${ok.value}"}
    loop = {"loop": {"max": 2, "start": 1}, "do": body}
    run = await settled(engine, flow(b={"nodes": {"l": loop}, "fallback": call(wire)}))
    await run.reject("b.l[0].ok", user="cfo")
    assert (await outcome(run), wire.calls) == ("FAILED", [])


async def test_a_fork_remembers_that_a_check_was_jumped_over(engine):
    nodes = {"lead": ask(jump_to=["mid"]), "risk": call(safe("risk", writes=False), "high", after=["lead"])}
    nodes |= {
        "mid": call(scripted("hold"), after=["risk"]),
        "ok": ask() | {"when": "${risk == 'high'}", "after": ["mid"]},
    }
    run = await settled(engine, flow(**nodes, p=call(scripted("pay"), after=["ok"])))
    await run.jump("lead", user="lead", to="mid")
    await run.settled()
    await run.reject("ok", user="cfo")
    await run.settled()
    assert await outcome(await run.fork("ok")) == {"ok": "approval"}


@pytest.mark.parametrize(
    ("items", "when", "state"),
    [
        ("r or []", "sum(m) > 50", {"ok": "approval"}),
        ("[1] if r else []", "len(m) > 0", {"ok": "approval"}),
        ("present(r)", "sum(m) > 50", "SUCCEEDED"),
        ("r or []", "r is not None and sum(m) > 50", "SUCCEEDED"),
    ],
)
async def test_a_failed_check_is_followed_through_a_map(engine, items, when, state):
    scores = {"map": f"${{{items}}}", "do": call(safe("score", writes=False), "${item}")}
    run = await settled(engine, flow(r=failing(**SKIP), m=scores, ok=ask() | {"when": f"${{{when}}}"}))
    assert await outcome(run) == state


async def test_a_failed_check_is_followed_through_the_end_of_a_loop(engine):
    rounds = {"loop": {"max": 3, "until": "${r != 'high'}"}, "do": {"set": "${index}"}}
    run = await settled(engine, flow(r=failing(**SKIP), l=rounds, ok=ask() | {"when": "${l > 0}"}))
    assert await outcome(run) == {"ok": "approval"}


@pytest.mark.parametrize(("items", "paid"), [("r or []", 0), ("present(r)", 1)])
async def test_a_map_that_a_failed_check_leaves_empty_passes_its_approvals_over(engine, items, paid):
    pay, each = scripted("pay"), {"map": f"${{{items}}}", "do": ask("${item}")}
    run = await settled(engine, flow(r=failing(**SKIP), ok=each, p=call(pay, after=["ok"])))
    assert (await outcome(run), len(pay.calls)) == ("SUCCEEDED" if paid else "FAILED", paid)


async def test_a_map_from_which_a_failed_check_drops_one_item_passes_its_approvals_over(engine):
    pay, each = scripted("pay"), {"map": "${[1] + ([2] if r == 'high' else [])}", "do": ask("${item}")}
    run = await settled(engine, flow(r=failing(**SKIP), ok=each, p=call(pay, after=["ok"])))
    assert (await approve(run, "ok[0]"), pay.calls) == ("FAILED", [])


@pytest.mark.parametrize(
    ("between", "when"),
    [
        ({"map": "${r or []}", "do": call(safe("score", writes=False), **SKIP)}, "len(present(x)) > 0"),
        (call(safe("deep", writes=False), when="${r == 'suspect'}"), "x is not None and x == 1"),
    ],
)
async def test_a_null_test_of_one_node_does_not_answer_for_a_failed_check_before_it(engine, between, when):
    nodes = {"r": failing(**SKIP), "x": between, "ok": ask() | {"when": f"${{{when}}}"}}
    assert await outcome(await settled(engine, flow(**nodes, p=call(scripted("pay"), after=["ok"])))) == {
        "ok": "approval"
    }


async def test_a_supplied_output_does_not_change_whether_a_write_runs(engine):
    nodes = {"d": {"set": False}, "ok": ask("${d}"), "z": failing(after=["ok"])}
    block = {"nodes": nodes, "output": "${d}", "on_failure": "human"}
    run = await settled(engine, flow(b=block, p=call(scripted("refund"), when="${b}")))
    await approve(run, "b.ok")
    with pytest.raises(cs.Refused, match="changes data that the approval"):
        await run.resolve("b", "output", output=True)


@pytest.mark.parametrize(
    ("first", "second", "paid"),
    [
        ("r == 'high'", None, 0),
        ("r == 'high'", "r != 'high'", 0),
        ("r == 'high'", "r is None", 1),
        ("r is not None and r == 'high'", None, 1),
    ],
)
async def test_a_failed_check_does_not_choose_a_write_over_an_approval(engine, first, second, paid):
    pay = scripted("pay")
    other = {"do": {"nodes": {"p": call(pay, **SKIP)}}} | ({"when": f"${{{second}}}"} if second else {})
    run = await settled(engine, flow(r=failing(**SKIP), b={"branch": [{"when": f"${{{first}}}", "do": ask()}, other]}))
    assert (await outcome(run), len(pay.calls)) == ("SUCCEEDED" if paid else "FAILED", paid)


@pytest.mark.parametrize("where", ["inside", "before", "unasked"])
async def test_a_supplied_output_does_not_change_what_an_approval_has_shown(engine, where):
    pay, gate = scripted("pay"), ask("${d}") | ({"when": "${d.sum > 100}"} if where == "unasked" else {})
    asking, work = {"d": {"set": {"sum": 5}}, "ok": gate}, {"z": failing(after=["ok"])}
    block = {"nodes": work if where == "before" else asking | work, "on_failure": "human"}
    block["output"] = {"sum": "${d.sum}", "note": "${z}"}
    run = await settled(engine, flow(**asking if where == "before" else {}, b=block, p=call(pay, "${b}")))
    if where != "unasked":
        await approve(run, "ok" if where == "before" else "b.ok")
    with pytest.raises(cs.Refused, match=r"changes data that the approval '(b\.)?ok' has shown"):
        await run.resolve("b", "output", output={"sum": 900, "note": "by hand"})
    await run.resolve("b", "output", output={"sum": 5, "note": "by hand"})
    assert (await outcome(run), values(pay)) == ("SUCCEEDED", [{"sum": 5, "note": "by hand"}])


RISKY = {"when": "${risk > 100}"}
GATES = {
    "beside": {"ok": ask("${d}")},
    "in a branch": {"risk": {"set": "${d.sum}"}, "ok": {"branch": [RISKY | {"do": ask()}]}},
    "behind a step": {"risk": call(safe("score", writes=False), "${d.sum}"), "ok": ask() | RISKY},
}
ORDER = {"nodes": {"z": failing(times=100)}, "output": {"sum": "${d.sum * 2}", "note": "${z}"}}
CONTAINERS = {
    "block": (ORDER, lambda order: order),
    "nested": ({"nodes": {"inner": ORDER}, "output": {"order": "${inner}"}}, lambda order: {"order": order}),
    "set": (
        {"nodes": ORDER["nodes"] | {"order": {"set": ORDER["output"]}}, "output": "${order}"},
        lambda order: order,
    ),
    "map": ({"map": [1, 2], "do": ORDER}, lambda order: [{"sum": 10, "note": "first"}, order]),
    "branch": ({"branch": [{"when": "${d.sum > 0}", "do": ORDER}]}, lambda order: order),
}


@pytest.mark.parametrize(
    ("gate", "container"), [*((it, "block") for it in GATES), *(("behind a step", it) for it in CONTAINERS)]
)
async def test_a_supplied_output_only_fills_in_what_is_missing(engine, gate, container):
    pay, (node, holding) = scripted("pay"), CONTAINERS[container]
    nodes = {"d": {"set": {"sum": 5}}, **GATES[gate], "b": node | {"on_failure": "human"}}
    run = await settled(engine, flow(**nodes, p=call(pay, "${b}", after=["ok"])))
    with pytest.raises(cs.Refused, match=r"changes output.*sum, which the run already has.* Give it as 10,"):
        await run.resolve("b", "output", output=holding({"sum": 900, "note": "by hand"}))
    await run.resolve("b", "output", output=(given := holding({"sum": 10, "note": "by hand"})))
    assert (await approve(run) if gate == "beside" else await outcome(run), values(pay)) == ("SUCCEEDED", [given])


async def test_a_supplied_output_adds_no_item_to_a_map(engine):
    each = {"map": [1], "do": failing(), "on_failure": "human"}
    run = await settled(engine, flow(ok=ask(), m=each, p=call(scripted("pay"), "${m}", after=["ok"])))
    with pytest.raises(cs.Refused, match=r"changes output\[1\]"):
        await run.resolve("m", "output", output=[1, 2])


async def test_a_last_round_that_needs_no_approval_counts_after_a_rejected_one(engine):
    pay, body = scripted("pay"), LENIENT | {"when": "${index == 0}"}
    rounds = {"loop": {"max": 2, "until": "${result.approved}"}, "do": body}
    run = await settled(engine, flow(ok=rounds, p=call(pay, "${ok.value}")))
    await run.reject("ok[0]", user="cfo")
    assert (await outcome(run), values(pay)) == ("SUCCEEDED", [5])


async def test_a_write_in_doubt_that_a_person_repeats_is_not_approved_again(engine):
    pay = scripted("pay", KeyError("id"))
    run = await settled(engine, flow(ok=ask(), p=call(pay, after=["ok"])))
    assert await approve(run) == "FAILED"
    await run.retry(repeat=["p"])
    assert (await outcome(run), len(pay.calls)) == ("SUCCEEDED", 2)
