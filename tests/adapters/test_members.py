"""An adapted agent as a tool of Callsheet's own."""

import callsheet as cs
from callsheet.flow.define import define
from tests.adapters.frameworks import outcome, pydantic_agent
from tests.support.model_server import Answer


async def test_an_adapted_agent_is_a_tool_whose_approvals_reach_a_person(server, shop, sqlite_url):
    nodes = {"boss": {"agent": {"instructions": "Delegate.", "tools": ["helper"]}}}
    flow = define({"flow": "f", "nodes": nodes, "output": "${boss}"}, steps={"helper": cs.adapt(pydantic_agent(shop))})
    config = cs.Config.parse({"models": {"default": server.model_config()}})
    delegate, refund = ("helper", {"prompt": "Refund order 7"}), ("refund", {"amount": 30})
    server.then(Answer(tool_calls=[delegate]), Answer(tool_calls=[refund]), "Refunded.", "All done.")
    [waiting] = (await outcome(sqlite_url, flow, {}, config=config)).waiting
    async with cs.Engine(sqlite_url, flows=[flow], config=config) as engine:
        await engine.run("r").approve(waiting.task, user="ann")
        assert await engine.run("r").result() == "All done."
    assert shop.effects == [("refund", 30)]
    assert "Refunded." in server.prompt()
