"""Approvals hold where values pass through a supervisor's plans."""

import pytest

import callsheet as cs
from tests.promise.bank import approve, ask, failing, outcome, settled
from tests.support.flows import call, flow, safe, scripted, values


def supervisor(team, *plans, **keys):
    decide = safe("decide", *({"tasks": plan} for plan in plans), then={"done": 1}, writes=False)
    return {"supervisor": {"decide": decide, "team": team}, **keys}


def task(name, source=None, **keys):
    return {"name": name, "call": name, **({"from": {"value": source}} if source else {}), **keys}


def in_plans(count, first, second):
    return [[first, second]] if count == 1 else [[first], [second]]


@pytest.mark.parametrize("plans", [1, 2])
async def test_a_value_that_took_the_place_of_a_signed_one_is_not_paid(engine, plans):
    pay = scripted("pay")
    agree = {"nodes": {"ok": ask(5), "x": failing(after=["ok"])}, "output": "${ok.value}", "fallback": {"set": 9000}}
    team = {"agree": agree, "pay": {"call": pay}}
    run = await settled(engine, flow(s=supervisor(team, *in_plans(plans, task("agree"), task("pay", "agree")))))
    assert (await approve(run, "s.agree:agree.ok"), pay.calls) == ("FAILED", [])


@pytest.mark.parametrize(("source", "state"), [("sign.value", "FAILED"), ("sign.comment", "SUCCEEDED")])
async def test_a_later_plan_may_act_on_a_rejection_but_not_on_its_value(engine, source, state):
    team = {"sign": ask(5, on_reject="continue"), "pay": {"call": scripted("pay")}}
    run = await settled(engine, flow(s=supervisor(team, [task("sign")], [task("pay", source)])))
    await run.reject("s.sign:sign", user="cfo")
    assert await outcome(run) == state


async def test_a_later_plans_write_is_approved_again_before_it_is_repeated(engine):
    pay = scripted("pay")
    team = {"sign": ask(5), "pay": {"call": pay, "compensate": call(scripted("refund"))}}
    plans = [task("sign")], [task("pay", **{"with": {"value": 5}})]
    run = await settled(engine, flow(s=supervisor(team, *plans), x=failing(after=["s"])))
    assert await approve(run, "s.sign:sign") == "FAILED"
    await run.retry()
    assert ((await outcome(run))["s.pay:pay"], len(pay.calls)) == ("approval_again", 1)


@pytest.mark.parametrize("plans", [1, 2])
@pytest.mark.parametrize("first", [ask(5), ask(5, levels=[{"approvers": ["ceo"], "when": "${5 > 1000}"}])])
async def test_an_edit_does_not_escape_an_earlier_members_approval(engine, first, plans):
    pay = scripted("pay")
    team = {"sign": first, "pay": {"call": pay, "approval": True}}
    run = await settled(engine, flow(s=supervisor(team, *in_plans(plans, task("sign"), task("pay", "sign.value")))))
    if "s.sign:sign" in await outcome(run):
        await approve(run, "s.sign:sign")
    with pytest.raises(cs.Refused, match="takes no edit of value: the approval"):
        await approve(run, "s.pay:pay.approval", value={"value": 5000})
    assert (await approve(run, "s.pay:pay.approval"), values(pay)) == ("SUCCEEDED", [5])


async def test_an_edit_does_not_escape_a_later_tools_threshold(engine):
    pay = call(scripted("pay"), "${ok.value}", approval={"when": "${input > 1000}"})
    run = await settled(engine, flow(ok=ask("${input}"), s=supervisor({"pay": pay}, [task("pay")])), 900)
    with pytest.raises(cs.Refused, match="decides whom the approval"):
        await approve(run, value=5000)
    assert await approve(run, value=800) == "SUCCEEDED"


@pytest.mark.parametrize("plans", [1, 2])
@pytest.mark.parametrize(("fails", "expected"), [(1, {"s.pay:pay.approval": "approval"}), (0, "SUCCEEDED")])
async def test_a_failed_check_is_followed_through_a_plan(engine, plans, fails, expected):
    pay = {"call": scripted("pay"), "approval": {"when": "${args.value == 'high'}"}}
    team = {"risk": failing(times=fails, on_failure="skip"), "pay": pay}
    run = await settled(engine, flow(s=supervisor(team, *in_plans(plans, task("risk"), task("pay", "risk")))))
    assert await outcome(run) == expected


async def test_a_member_that_skipped_a_half_done_part_is_not_called_again(engine):
    pay = scripted("pay")
    part = {"nodes": {"p": call(pay), "x": failing(after=["p"])}, "on_failure": "skip"}
    again = {"name": "again", "call": "job"}
    run = await settled(engine, flow(s=supervisor({"job": {"nodes": {"part": part}}}, [task("job")], [again])))
    assert ((await run.show()).error["type"], len(pay.calls)) == ("PartlyDone", 1)


def lenient(output):
    return {"nodes": {"ok": ask(5, on_reject="continue"), "seen": {"set": "${ok.approved}"}}, "output": output}


@pytest.mark.parametrize("where", ["in a later plan", "after the supervisor"])
@pytest.mark.parametrize(("output", "state"), [("${ok.value}", "FAILED"), (5, "FAILED"), ("${seen}", "SUCCEEDED")])
async def test_a_rejection_guards_all_that_follows_unless_the_decider_saw_it(engine, where, output, state):
    pay, plans = scripted("pay"), [[task("sign")], [{"name": "again", "call": "sign"}]]
    if where == "in a later plan":
        nodes = {"s": supervisor({"sign": lenient(output), "pay": {"call": pay}}, *plans, [task("pay", "sign")])}
    else:
        nodes = {"s": supervisor({"sign": lenient(output)}, *plans), "p": call(pay, "${s}")}
    run = await settled(engine, flow(**nodes))
    await run.reject("s.sign:sign.ok", user="cfo")
    await run.settled()
    assert await approve(run, "s.sign:again.ok") == state


async def test_a_rejected_value_is_followed_from_plan_to_plan(engine):
    sign = lenient({"amount": "${ok.value}", "approved": "${ok.approved}"})
    team = {"sign": sign, "copy": {"call": safe("copy", writes=False)}, "pay": {"call": scripted("pay")}}
    plans = [task("sign")], [task("copy", "sign.amount")], [task("pay", "copy")]
    run = await settled(engine, flow(s=supervisor(team, *plans)))
    await run.reject("s.sign:sign.ok", user="cfo")
    assert await outcome(run) == "FAILED"


@pytest.mark.parametrize("other", ["before the supervisor", "beside it"])
async def test_a_members_edit_does_not_escape_another_signature(engine, other):
    team, plans = {"lead": ask("${input}"), "pay": {"call": scripted("pay")}}, [[task("pay", "lead.value")]]
    if other == "beside it":
        path, nodes = "s.ok:ok", {"s": supervisor(team | {"ok": ask("${input}")}, [task("ok"), task("lead")], *plans)}
    else:
        path, nodes = "ok", {"ok": ask("${input}"), "s": supervisor(team, [task("lead")], *plans, after=["ok"])}
    run = await settled(engine, flow(**nodes), 5)
    await approve(run, path)
    with pytest.raises(cs.Refused, match="takes no edit of the value: the approval"):
        await approve(run, "s.lead:lead", value=5000)


async def test_an_edit_does_not_escape_a_later_members_threshold(engine):
    team = {"sign": ask() | {"when": "${input > 1000}"}, "pay": call(scripted("pay"), "${ok.value}")}
    plan = [task("sign"), task("pay", after=["sign"])]
    run = await settled(engine, flow(ok=ask("${input}"), s=supervisor(team, plan)), 900)
    with pytest.raises(cs.Refused, match="decides whom the approval"):
        await approve(run, value=5000)


async def test_an_edit_inside_a_tool_does_not_escape_its_threshold(engine):
    nodes = {"ok": ask("${args.value}"), "p": call(scripted("pay"), "${ok.value}")}
    team = {"job": {"nodes": nodes, "approval": {"when": "${args.value > 1000}"}}}
    run = await settled(engine, flow(s=supervisor(team, [task("job", **{"with": {"value": 900}})])))
    with pytest.raises(cs.Refused, match="takes no edit"):
        await approve(run, "s.job:job.call.ok", value=5000)


async def test_an_edit_is_refused_if_a_later_plan_could_pay_the_old_value(engine):
    team = {"sign": ask("${input}"), "pay": call(scripted("pay"), "${input}")}
    run = await settled(engine, flow(s=supervisor(team, [task("sign")], [task("pay")])), 900)
    with pytest.raises(cs.Refused, match="does not take that from the approval"):
        await approve(run, "s.sign:sign", value=5)


async def test_each_call_of_a_members_last_plan_counts_after_the_supervisor(engine):
    pay, team = scripted("pay"), {"sign": {"race": [ask(), {"wait": "${args.event}"}]}}
    plan = [{"name": name, "call": "sign", "with": {"event": name}} for name in "ab"]
    run = await settled(engine, flow(s=supervisor(team, plan), p=call(pay, after=["s"])))
    await run.signal("a", None)
    assert (await approve(run, "s.sign:b[0]"), pay.calls) == ("FAILED", [])
