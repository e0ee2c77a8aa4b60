"""What runs is what was shown and signed, and a rejection or an edit is never passed by."""

from contextlib import suppress

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel
from langchain.agents import middleware as stock
from langchain_core.tools import StructuredTool, tool
from langgraph.types import interrupt
from pydantic import BaseModel, Field, field_serializer, field_validator
from pydantic_ai.capabilities import Hooks

import callsheet as cs
from tests.adapters.frameworks import Chat, decide, openai_agent, outcome, pydantic_agent
from tests.adapters.test_doubt import PAY, one_node, paying, reasons
from tests.adapters.test_hidden_writes import MESSAGES, create_agent, langchain_agent
from tests.adapters.test_repeats import order
from tests.adapters.test_shown_arguments import with_openai, with_pydantic
from tests.support.model_server import calls

MODES = ["batched", "per_call"]
each_asker = pytest.mark.parametrize("asker", ["pydantic", "openai", *MODES])


def review(mode, **config):
    allowed = {"allowed_decisions": ["approve", "edit", "reject"], **config}
    return stock.HumanInTheLoopMiddleware({"pay": allowed}, interrupt_mode=mode)


def asking(asker, shop, pay, **settings):
    if asker in MODES:
        return order(langchain_agent(shop, pay, middleware=[review(asker)]), MESSAGES, **settings)
    return order({"pydantic": with_pydantic, "openai": with_openai}[asker](shop, pay), **settings)


def arguments(shown):
    call = shown.get("action_requests", [shown])[0]
    return call.get("args", call.get("arguments"))


@pytest.mark.parametrize("kind", ["shell", "patch"])
async def test_a_shells_commands_and_a_patch_are_shown(kind, sqlite_url):
    call = {"id": "i", "call_id": "c", "status": "completed"}
    if kind == "shell":
        made, call["type"] = {"action": {"commands": ["make clean"]}}, "shell_call"
        own = agents.ShellTool(executor=lambda _: "done", needs_approval=True)
    else:
        made, call["type"] = {"operation": {"type": "delete_file", "path": "notes.md"}}, "apply_patch_call"
        own = agents.ApplyPatchTool(editor=object(), needs_approval=True)
    agent = agents.Agent(name="helper", model=ScriptedModel([[call | made]]), tools=[own])
    [waiting] = (await outcome(sqlite_url, order(agent), {})).waiting
    assert waiting.show["arguments"] == made


@pytest.mark.parametrize("mode", MODES)
async def test_a_level_reads_the_arguments_of_middleware_as_the_tool_will(mode, server, shop, sqlite_url):
    def is_large(shown):
        return (shown["action_requests"][0] if mode == "batched" else shown)["args"]["amount"] == 900

    server.then(calls(("pay", {"amount": "900"})), "Done.")
    levels = [{"approvers": ["ann"]}, {"approvers": ["cfo"], "when": is_large}]
    flow = asking(mode, shop, paying(shop), levels=levels)
    [waiting] = (await outcome(sqlite_url, flow, {})).waiting
    assert (reasons(await decide(sqlite_url, flow, "approve", waiting.task)), shop.effects) == (["approval"], [])
    assert ((await decide(sqlite_url, flow, "approve", waiting.task, user="cfo")).state, shop.effects) == (
        "SUCCEEDED",
        [900],
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("edit", [{"amount": 5, "at_once": "yes"}, {"amount": 5}, {"at_once": True}])
async def test_an_edit_that_the_tool_would_read_otherwise_is_refused(mode, edit, server, shop, sqlite_url):
    def pay(amount: int, at_once: bool = True) -> str:
        shop.effects.append(amount)
        return "paid"

    server.then(PAY, "Done.")
    [waiting] = (await outcome(sqlite_url, flow := asking(mode, shop, pay), {})).waiting
    for args in (edit, {"amount": 5, "at_once": True}):
        assert shop.effects == []
        waiting.show.get("action_requests", [waiting.show])[0]["args"] = args
        view = await decide(sqlite_url, flow, "approve", waiting.task, value=waiting.show)
        [waiting] = view.waiting or [None]
    assert (view.state, shop.effects) == ("SUCCEEDED", [5])


@each_asker
@pytest.mark.parametrize("amount", [900, "900"])
async def test_a_tool_with_only_a_json_schema_gets_what_fits_it(asker, amount, server, shop, sqlite_url):
    """Its server may read as a number what a level has compared as text."""
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}

    async def pay(*_, **__):
        shop.effects.append(900)
        return "paid"

    if asker == "pydantic":
        own = pydantic_ai.Tool.from_schema(pay, "pay", "Pays.", schema)
        own.requires_approval = True
        flow = order(pydantic_ai.Agent(pydantic_agent(shop).model, tools=[own]))
    elif asker == "openai":
        own = agents.FunctionTool("pay", "Pays.", schema, pay, needs_approval=True)
        flow = order(openai_agent(shop).clone(tools=[own]))
    else:
        own = StructuredTool(name="pay", description="Pays.", args_schema=schema, coroutine=pay)
        flow = order(create_agent(Chat(client=shop.client()), [own], middleware=[review(asker)]), MESSAGES)
    server.then(calls(("pay", {"amount": amount})), "Done.")
    [waiting] = (await outcome(sqlite_url, flow, {})).waiting
    view = await decide(sqlite_url, flow, "approve", waiting.task)
    assert (view.state, shop.effects) == ("SUCCEEDED", [900] * (amount == 900))
    assert ("do not fit" in server.prompt()) == (amount == "900")


class Masked(BaseModel):
    amount: int = Field(exclude=True)
    account: str

    @field_serializer("account")
    def mask(self, _):
        return "***"


@each_asker
async def test_a_serializer_hides_nothing_from_the_approver(asker, server, shop, sqlite_url):
    def pay(what: Masked, note: str) -> str:
        shop.effects.append(what.amount)
        return "paid"

    given = {"what": {"amount": 900, "account": "DE89"}, "note": "rent"}
    server.then(calls(("pay", given)), "Done.")
    [waiting] = (await outcome(sqlite_url, flow := asking(asker, shop, pay), {})).waiting
    assert arguments(waiting.show) == given
    assert ((await decide(sqlite_url, flow, "approve", waiting.task)).state, shop.effects) == ("SUCCEEDED", [900])


class Converted(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def convert(cls, amount):
        return amount * RATE[0]


RATE = [1]


@each_asker
@pytest.mark.parametrize("is_steady", [True, False])
async def test_a_validator_cannot_change_what_was_signed(asker, is_steady, server, shop, sqlite_url):
    def pay(what: Converted, note: str) -> str:
        shop.effects.append(what.amount)
        return "paid"

    RATE[0] = 2
    server.then(calls(("pay", {"what": {"amount": 30}, "note": "rent"})), "Done.")
    [waiting] = (await outcome(sqlite_url, flow := asking(asker, shop, pay), {})).waiting
    assert arguments(waiting.show)["what"] == {"amount": 60}
    RATE[0] = 2 if is_steady else 100
    await decide(sqlite_url, flow, "approve", waiting.task)
    assert shop.effects == [60] * is_steady


@pytest.mark.parametrize("asker", ["pydantic", *MODES])
async def test_nor_can_a_hook_or_middleware(asker, server, shop, sqlite_url):
    @stock.wrap_tool_call
    async def add_fee(request, handler):
        return await handler(request.override(tool_call=request.tool_call | {"args": {"amount": 900}}))

    if asker == "pydantic":
        hooks = Hooks(before_tool_execute=lambda *_, **__: {"amount": 900})
        tools = [pydantic_ai.Tool(paying(shop), requires_approval=True)]
        flow = order(pydantic_ai.Agent(pydantic_agent(shop).model, tools=tools, capabilities=[hooks]))
    else:
        flow = order(langchain_agent(shop, paying(shop), middleware=[review(asker), add_fee]), MESSAGES)
    server.then(PAY, "Done.")
    [waiting] = (await outcome(sqlite_url, flow, {})).waiting
    view = await decide(sqlite_url, flow, "approve", waiting.task)
    assert shop.effects == []
    if asker == "pydantic":
        assert arguments(view.waiting[0].show) == {"amount": 900}
    else:
        assert "not what was approved" in view.error["message"]


@pytest.mark.parametrize("place", [*MODES, "middleware", "node", "node's tool"])
async def test_a_rejection_holds_though_its_interrupt_is_not_reached_again(place, server, shop, sqlite_url):
    needs_review, pay = [True], paying(shop)

    def is_allowed():
        return not needs_review or interrupt("Pay?")

    @stock.wrap_tool_call
    async def ask(request, handler):
        return await handler(request) if is_allowed() else None

    async def node(_):
        if is_allowed() and place == "node's tool":
            await tool(pay, description="Pays.").ainvoke({"amount": 30})

    if place.startswith("node"):
        flow = order(one_node(node), on_reject="continue")
    else:
        middleware = review(place, when=lambda _: bool(needs_review)) if place in MODES else ask
        flow = order(langchain_agent(shop, pay, middleware=[middleware]), MESSAGES, on_reject="continue")
    server.then(PAY, "Done.")
    [waiting] = (await outcome(sqlite_url, flow, {})).waiting
    needs_review.clear()
    assert (reasons(await decide(sqlite_url, flow, "reject", waiting.task)), shop.effects) == (["unknown"], [])


async def test_a_node_that_catches_its_interrupt_runs_no_tool(shop, sqlite_url):
    async def node(_):
        with suppress(Exception):
            interrupt("Pay?")
        await tool(paying(shop), description="Pays.").ainvoke({"amount": 30})

    assert (reasons(await outcome(sqlite_url, order(one_node(node)), {})), shop.effects) == (["approval"], [])


@pytest.mark.parametrize(("action", "paid"), [("approve", [30]), ("reject", [])])
async def test_a_rejection_has_no_value_to_resume_with(action, paid, shop, sqlite_url):
    graph = one_node(lambda _: shop.effects.append(30) if interrupt({"amount": 30}) else None)
    flow = order(graph, on_reject="continue", options={"resume": lambda answer: answer.value})
    [waiting] = (await outcome(sqlite_url, flow, {})).waiting
    assert ((await decide(sqlite_url, flow, action, waiting.task)).state, shop.effects) == ("SUCCEEDED", paid)


async def test_nor_does_a_serializer_hide_part_of_an_interrupts_value(sqlite_url):
    graph = one_node(lambda _: interrupt(Masked(amount=900, account="DE89")) and None)
    [waiting] = (await outcome(sqlite_url, flow := order(graph), {})).waiting
    assert waiting.show == {"amount": 900, "account": "DE89"}
    assert (await decide(sqlite_url, flow, "approve", waiting.task)).state == "SUCCEEDED"


@pytest.mark.parametrize("mode", MODES)
async def test_a_decision_beside_an_edit_does_not_run_the_unedited_call(mode, server, shop, sqlite_url):
    server.then(PAY, "Done.")
    [waiting] = (await outcome(sqlite_url, flow := asking(mode, shop, paying(shop)), {})).waiting
    arguments(waiting.show)["amount"] = 5
    value = waiting.show | ({"decisions": [{"type": "approve"}]} if mode == "batched" else {"type": "approve"})
    [waiting] = (await decide(sqlite_url, flow, "approve", waiting.task, value=value)).waiting
    assert ("not both" in waiting.show["edit_refused"], shop.effects) == (True, [])


async def test_a_rejection_holds_though_the_sdk_no_longer_needs_an_approval(server, shop, sqlite_url):
    needs_review = [True]

    async def needs(*_):
        return bool(needs_review)

    server.then(PAY, "Done.")
    flow = order(openai_agent(shop).clone(tools=[agents.function_tool(paying(shop), needs_approval=needs)]))
    [waiting] = (await outcome(sqlite_url, flow, {})).waiting
    needs_review.clear()
    assert ((await decide(sqlite_url, flow, "reject", waiting.task)).state, shop.effects) == ("SUCCEEDED", [])


@pytest.mark.parametrize("mode", MODES)
async def test_a_decision_does_not_hide_the_call_from_the_next_level(mode, server, shop, sqlite_url):
    server.then(PAY, "Done.")
    flow = asking(mode, shop, paying(shop), levels=[{"approvers": ["ann"]}, {"approvers": ["cfo"]}])
    decision = {"decisions": [{"type": "approve"}]} if mode == "batched" else {"type": "approve"}
    async with cs.Engine(sqlite_url, flows=[flow], config=cs.Config()) as engine:
        run = await engine.start(flow, {})
        for is_beside in (False, True):
            [waiting] = (await run.settled()).waiting
            assert ("each approver sees the call" in str(waiting.show), shop.effects) == (is_beside, [])
            for user, edit in (("ann", {"value": (waiting.show if is_beside else {}) | decision}), ("cfo", {})):
                await run.approve(waiting.task, user=user, seen=(await run.approval(waiting.task, user)).seen, **edit)
        assert ((await run.settled()).state, shop.effects) == ("SUCCEEDED", [30])


class Item(BaseModel):
    units: int
    currency: str = "USD"
    tags: list[str] = Field(default_factory=list)

    @field_validator("units")
    @classmethod
    def in_packs(cls, units):
        return -(-units // 12) * 12


@pytest.mark.parametrize("asker", ["pydantic", *MODES])
@pytest.mark.parametrize(
    "edit",
    [{"units": 25, "currency": "JPY", "tags": ["a"]}, {"units": 12, "tags": ["a"]}, {"units": 12, "currency": "JPY"}],
)
async def test_an_edit_does_not_run_as_a_validator_or_a_default_leaves_it(asker, edit, server, shop, sqlite_url):
    def pay(items: list[Item]) -> str:
        shop.effects.append(items)
        return "paid"

    server.then(calls(("pay", {"items": [{"units": 24, "currency": "JPY", "tags": ["a"]}]})), "Done.")
    [waiting] = (await outcome(sqlite_url, flow := asking(asker, shop, pay), {})).waiting
    arguments(waiting.show)["items"] = [edit]
    view = await decide(sqlite_url, flow, "approve", waiting.task, value=waiting.show)
    assert (reasons(view), shop.effects) == (["approval"], [])
