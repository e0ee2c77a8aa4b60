"""What a directly called step says of itself is not its caller's word that nothing happened."""

import pytest
from mcp.types import Tool

import callsheet as cs
from callsheet import memory
from callsheet.adapters import Adapter, Done, model_call
from callsheet.adapters.mcp_tools import McpTool
from tests.adapters.frameworks import flow_of, outcome, pydantic_agent, with_tools
from tests.adapters.test_doubt import PAY, each_framework, one_node, reasons
from tests.adapters.test_mcp import configured
from tests.adapters.test_repeats import QUICK, order
from tests.support.flows import flow
from tests.support.scripted_server import Reply, refusing_url


@pytest.fixture
def writer(shop):
    return cs.adapt(pydantic_agent(shop), name="writer", writes=False)


def paying_before(call, shop, node=(), **settings):
    @cs.step(**settings)
    async def settle() -> str:
        shop.effects.append(30)
        return await call()

    return flow(a={"call": settle, "retry": QUICK, **dict(node)})


@pytest.mark.parametrize(
    ("settings", "waits", "tries"),
    [({}, ["unknown"], 1), ({"writes": False}, [], 2), ({"idempotent": True, "writes": True}, [], 2)],
)
async def test_only_a_safe_caller_is_retried(settings, waits, tries, writer, server, shop, sqlite_url):
    server.then(Reply(status=429), "Done.")
    view = await outcome(sqlite_url, paying_before(lambda: writer("Go."), shop, **settings), {})
    assert (reasons(view), len(shop.effects)) == (waits, tries)


@pytest.mark.parametrize("callee", ["agent", "memory"])
async def test_a_refusal_leaves_the_caller_in_doubt(callee, writer, server, shop, sqlite_url):
    server.then(Reply(status=400))
    paying = paying_before(lambda: writer("Go.") if callee == "agent" else memory.recall("notes"), shop)
    assert "called directly" in (await outcome(sqlite_url, paying, {})).error["message"]
    async with cs.Engine(sqlite_url, flows=[paying], config=cs.Config()) as engine:
        with pytest.raises(cs.WouldRepeat):
            await engine.run("r").retry()


async def test_a_read_fails_at_once_on_a_refusal(writer, server, shop, sqlite_url):
    server.default = Reply(status=400)
    view = await outcome(sqlite_url, paying_before(lambda: writer("Go."), shop, writes=False), {})
    assert (view.state, shop.effects) == ("FAILED", [30])


async def test_an_mcp_server_that_is_down(shop, sqlite_url):
    with refusing_url() as url:
        settings = configured(url=url, read_only=["stat"]).mcp["shop"]
        stat = McpTool("shop", settings, Tool(name="stat", input_schema={"type": "object"}))
        view = await outcome(sqlite_url, paying_before(stat, shop), {})
    assert (reasons(view), shop.effects) == (["unknown"], [30])


async def test_the_caller_may_say_it_too(writer, server, shop, sqlite_url):
    async def write():
        try:
            return await writer("Go.")
        except cs.Transient as error:
            raise cs.Transient("Nothing happened.") from error

    server.then(Reply(status=429), "Done.")
    assert (await outcome(sqlite_url, paying_before(write, shop), {})).state == "SUCCEEDED"


async def test_a_check_has_no_effect(writer, server, sqlite_url):
    async def find():
        return await writer("Was it paid?")

    @cs.step(check=find)
    def pay() -> str:
        raise AssertionError("the check has found it")

    server.then(Reply(status=429), "Paid.")
    assert (await outcome(sqlite_url, flow(a={"call": pay, "retry": QUICK}), {})).state == "SUCCEEDED"
    assert len(server.requests) == 2


@each_framework
async def test_a_tool_that_has_paid(framework, writer, server, shop, sqlite_url):
    async def pay(amount: int) -> str:
        shop.effects.append(amount)
        return await writer("Go.")

    server.then(PAY, Reply(status=429), PAY, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, pay)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize(("metadata", "state"), [({}, "BLOCKED"), ({"writes": False}, "SUCCEEDED")])
async def test_a_node(metadata, state, writer, server, sqlite_url):
    async def write(_):
        await writer("Go.")

    server.then(Reply(status=429), "Done.")
    assert (await outcome(sqlite_url, order(one_node(write, metadata=metadata)), {})).state == state


@pytest.mark.parametrize(("idempotent", "reason"), [(False, "unknown"), (True, "budget")])
async def test_a_budget_does_not_speak_for_an_adapters_turn(idempotent, reason, sqlite_url):
    class Spender(Adapter):
        async def advance(self, *_):
            for _ in range(3):
                async with model_call():
                    cs.context().report_usage(input_tokens=1000)
            return Done("Spent.")

    spending = order(Spender(), node={"budget": {"tokens": 500}}, idempotent=idempotent)
    assert reasons(await outcome(sqlite_url, spending, {})) == [reason]
