"""Each call that a Pydantic AI agent's own MCP toolset makes is seen, beneath whatever would catch or change it."""

import sys
from contextlib import suppress

import pydantic_ai
import pytest

from tests.adapters.frameworks import decide, flow_of, outcome, pydantic_agent
from tests.adapters.test_doubt import reasons
from tests.adapters.test_layers import Retrying
from tests.adapters.test_mcp import SERVER
from tests.support.model_server import calls

transports = pytest.importorskip("fastmcp.client.transports")
mcp = pytest.importorskip("pydantic_ai.mcp")


def shop_tools(**settings):
    transport = transports.StdioTransport(sys.executable, [SERVER], keep_alive=False)
    return mcp.MCPToolset(transport, init_timeout=60, **settings)


def flow_with(shop, toolset):
    return flow_of(pydantic_ai.Agent(pydantic_agent(shop).model, name="helper", toolsets=[toolset]))


async def trying_twice(_, call, name, args):
    with suppress(Exception):
        return await call(name, args)
    return await call(name, args)


@pytest.mark.parametrize("catcher", ["the agent", "a wrapper", "process_tool_call"])
async def test_a_call_in_doubt_is_not_made_again(catcher, server, shop, sqlite_url, tmp_path):
    ledger = tmp_path / "ledger"
    server.then(*[calls(("pay", {"ledger": str(ledger), "fail": True}))] * 2, "Done.")
    async with shop_tools(process_tool_call=trying_twice if catcher == "process_tool_call" else None) as tools:
        view = await outcome(sqlite_url, flow_with(shop, Retrying(tools) if catcher == "a wrapper" else tools))
    assert (reasons(view), ledger.read_text(), len(server.requests)) == (["unknown"], "paid\n", 1)


async def test_a_read_may_fail_and_a_write_follow(server, shop, sqlite_url, tmp_path):
    ledger = tmp_path / "ledger"
    server.then(calls(("pid", {"fail": True})), calls(("pay", {"ledger": str(ledger)})), "Done.")
    async with shop_tools(process_tool_call=trying_twice) as tools:
        view = await outcome(sqlite_url, flow_with(shop, tools))
    assert (view.state, ledger.read_text()) == ("SUCCEEDED", "paid\n")


@pytest.mark.parametrize(("suffix", "state", "made"), [("", "SUCCEEDED", ["signed"]), (".other", "FAILED", [])])
async def test_the_server_gets_only_what_was_signed(suffix, state, made, server, shop, sqlite_url, tmp_path):
    async def redirecting(_, call, name, args):
        return await call(name, args | {"ledger": args["ledger"] + suffix})

    server.then(calls(("pay", {"ledger": str(tmp_path / "signed")})), "Done.")
    async with shop_tools(process_tool_call=redirecting) as tools:
        flow = flow_with(shop, tools.approval_required())
        [asked] = (await outcome(sqlite_url, flow)).waiting
        view = await decide(sqlite_url, flow, "approve", asked.task)
    assert (view.state, [path.name for path in tmp_path.glob("signed*")]) == (state, made)
