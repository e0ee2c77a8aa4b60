"""`review_if` with an approval's keys, and how `editable` and `on_edit` are checked and written."""

import pytest
from jsonschema_rs import validator_for
from pydantic import BaseModel
from ruamel.yaml import YAML

import callsheet as cs
from callsheet.flow.define import define
from callsheet.flow.json_schema import flow_schema
from tests.approvals.desk import ask, notices, refused, sign, turn, waiting
from tests.support.flows import call, flow, safe, scripted, values


class Quote(BaseModel):
    owner: str
    amount: int


@cs.step(idempotent=True)
def quote(amount: int) -> Quote:
    return Quote(owner="ann", amount=amount)


REVIEW = {
    "when": "${result.amount > 10}",
    "editable": ["amount"],
    "levels": [
        {"approvers": ["${result.owner}", "clerk"]},
        {"approvers": ["cfo"], "when": "${result.amount > 1000}", "on_edit": "keep"},
    ],
    "allow_starter": False,
    "notify": ["chat"],
    "timeout": "1h",
}


def reviewed(review):
    node = {"call": quote, "with": {"amount": "${input.amount}"}, "review_if": review}
    return flow("${quote.amount}", name="traced", top={"input": {"amount": "int"}}, quote=node)


async def test_a_review_takes_an_approvals_keys(engine):
    assert await (await engine.start(reviewed(REVIEW), {"amount": 5})).result() == 5
    run = await waiting(engine, reviewed(REVIEW), {"amount": 50}, user="clerk")
    assert await turn(run, "quote") == ["ann"] and await notices(engine) == [("asked", "ann")]
    await refused(run.approve("quote", user="clerk"), "started the run")
    await refused(run.approve("quote", user="eve"), "not asked")
    await refused(run.approve("quote", user="ann", value={"owner": "eve", "amount": 50}), "only to amount")
    await run.approve("quote", user="ann", value={"owner": "ann", "amount": 5000})
    await sign(run, "cfo", task="quote")
    assert await run.result() == 5000


@pytest.mark.parametrize("ending", ["Rejected", "Expired"])
async def test_a_review_that_is_not_granted_fails_the_run_past_any_skip(engine, clock, ending):
    pay = scripted("pay")
    draft = call(safe("draft"), 1, review_if={"approvers": ["ann"], "timeout": "1h"}, on_failure="skip")
    run = await waiting(engine, flow(draft=draft, pay=call(pay, "${draft}")))
    if ending == "Rejected":
        await run.reject("draft", user="ann")
    else:
        clock.skip(7200, engine)
    with pytest.raises(cs.RunFailed):
        await run.result()
    assert (await run.show()).error["type"] == ending and values(pay) == []


async def test_a_review_cannot_rewrite_an_approvals_outcome(engine):
    run = await waiting(engine, flow("${ok}", ok=ask() | {"review_if": True}))
    await run.approve("ok", user="ann")
    await run.wait()
    forged = (await run.approval("ok")).show | {"value": "other"}
    await refused(run.approve("ok", user="bob", value=forged), "takes no edit")


def test_a_review_that_has_only_a_condition_is_the_short_form():
    condition = REVIEW["when"]
    assert reviewed({"when": condition}).hash == reviewed(condition).hash


def test_the_builder_writes_the_same_review():
    review = REVIEW | {
        "when": lambda r: r.amount > 10,
        "levels": [
            {"approvers": lambda r: [r.owner, "clerk"]},
            {"approvers": ["cfo"], "when": lambda r: r.amount > 1000, "on_edit": "keep"},
        ],
    }

    @cs.flow
    def traced(amount: int) -> int:
        return quote.options(review_if=review)(amount).amount

    assert traced.spec["nodes"] == reviewed(REVIEW).spec["nodes"]


def test_the_builder_takes_editable_for_approvals_and_tools():
    @cs.agent(tools=[cs.tool(quote, editable=["amount"])])
    def seller(offer: Quote) -> str:
        """Quote."""

    @cs.flow
    def traced(amount: int) -> str:
        checked = cs.approval(quote(amount), editable=[])
        return seller(checked.value)

    nodes = traced.spec["nodes"]
    assert nodes["review"]["approval"]["editable"] == []
    assert nodes["seller"]["agent"]["tools"]["quote"]["approval"] == {"editable": ["amount"]}


@pytest.mark.parametrize("definition", [reviewed(REVIEW), flow("${ok}", ok=ask({"n": 1}, editable=[]))])
def test_the_keys_survive_export_and_fit_the_schema(definition):
    document = YAML(typ="safe").load(definition.to_yaml(modules=[]))
    validator_for(flow_schema()).validate(document)
    assert define(document, steps={"quote": quote}).hash == definition.hash


def tool(**keys):
    return {"agent": {"instructions": "Quote.", "tools": [{"call": quote, **keys}]}}


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (ask({"amount": 1}, editable=["amont"]), "no field 'amont'. Did you mean 'amount'"),
        (ask("text", editable=["body"]), "is str, which has no field 'body'"),
        (ask(editable=True), "expected a name or a list of names"),
        (ask(levels=[{"on_edit": "keep"}]), "always due"),
        (ask(levels=[{"when": False, "on_edit": "never"}]), "ask.*keep"),
        (tool(approval={"editable": ["price"]}), "no field 'price'"),
        (tool(approval={"editable": ["amount"]}, **{"with": {"amount": 1}}), "fixed by 'with'"),
        ({"set": {"n": 1}, "review_if": {"editable": ["m"]}}, "no field 'm'"),
        ({"set": 1, "review_if": {"on_reject": "continue"}}, "rejected fails the run"),
        ({"set": 1, "review_if": {"show": 2}}, "shows the node's result"),
        ({"set": 1, "review_if": {"jump_to": "x"}}, "cannot jump"),
        ({"set": 1, "review_if": {"approvers": "${result}"}}, "does not fit approvers"),
        ({"set": 1, "review_if": {"when": "${reslt}", "approvers": "a"}}, "reslt"),
    ],
)
def test_the_checker_refuses(node, words):
    with pytest.raises(cs.FlowError, match=words):
        flow(node=node)
