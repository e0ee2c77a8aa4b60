"""An adapted agent's approval shows and tests the arguments that its tool will get."""

from uuid import UUID, uuid4

import agents
import pydantic_ai
import pytest
from pydantic import BaseModel, Field

import callsheet as cs
from tests.adapters.frameworks import decide, flow_of, openai_agent, outcome, pydantic_agent
from tests.support.model_server import calls


class Wipe(BaseModel):
    account: int
    ref: UUID = Field(default_factory=uuid4)


def with_pydantic(shop, tool):
    tools = [pydantic_ai.Tool(tool, requires_approval=True)]
    return pydantic_ai.Agent(pydantic_agent(shop).model, name="helper", tools=tools)


def with_openai(shop, tool):
    return openai_agent(shop).clone(tools=[agents.function_tool(tool, needs_approval=True)])


async def shown_to_cfo(db, agent, when):
    flow = flow_of(agent, levels=[{"approvers": ["cfo"], "when": lambda call: when(call["arguments"])}])
    async with cs.Engine(db, flows=[flow], config=cs.Config()) as engine:
        run = await engine.start(flow, {"question": "Wipe"})
        [waiting] = (await run.settled()).waiting
        shown = (await run.approval(waiting.task)).show
        await run.approve(waiting.task, user="cfo")
        assert await run.result() == "Done."
    return shown["arguments"]


@pytest.mark.parametrize("agent", [with_pydantic, with_openai])
async def test_arguments_are_coerced_before_a_level_is_tried(agent, server, shop, sqlite_url):
    def wipe(account: int, permanent: bool = True) -> str:
        shop.effects.append({"account": account, "permanent": permanent})
        return "wiped"

    server.then(calls(("wipe", {"account": "42"})), "Done.")
    shown = await shown_to_cfo(sqlite_url, agent(shop, wipe), lambda given: given["account"] == 42)
    assert [shown] == shop.effects == [{"account": 42, "permanent": True}]


@pytest.mark.parametrize("agent", [with_pydantic, with_openai])
async def test_no_made_up_value_is_shown_that_the_tool_does_not_get(agent, server, shop, sqlite_url):
    def wipe(what: Wipe) -> str:
        shop.effects.append(what.model_dump(mode="json"))
        return "wiped"

    is_flat = agent is with_pydantic
    server.then(calls(("wipe", {"account": "42"} if is_flat else {"what": {"account": "42"}})), "Done.")
    shown = await shown_to_cfo(
        sqlite_url, agent(shop, wipe), lambda given: (given if is_flat else given["what"])["account"] == 42
    )
    [got] = shop.effects
    assert shown == (got if is_flat else {"what": {"account": 42}})


@pytest.mark.parametrize("edit", [{"account": "42", "permanent": True}, {"account": 42}])
async def test_an_edit_is_read_as_the_tool_reads_it_before_levels_are_tried(edit, server, shop, sqlite_url):
    def wipe(account: int, permanent: bool = True) -> str:
        shop.effects.append({"account": account, "permanent": permanent})
        return "wiped"

    server.then(calls(("wipe", {"account": 7})), "Done.")
    meant = {"account": 42, "permanent": True}
    levels = [{"approvers": ["clerk"]}, {"approvers": ["cfo"], "when": lambda call: call["arguments"] == meant}]
    flow = flow_of(with_pydantic(shop, wipe), levels=levels)
    async with cs.Engine(sqlite_url, flows=[flow], config=cs.Config()) as engine:
        run = await engine.start(flow, {"question": "Wipe"})
        [waiting] = (await run.settled()).waiting
        await run.approve(waiting.task, user="clerk", value={"tool": "wipe", "arguments": edit})
        for user in ("clerk", "cfo"):
            [waiting] = (await run.settled()).waiting
            asked = await run.approval(waiting.task, user)
            assert (asked.show["arguments"], shop.effects) == (meant, [])
            await run.approve(waiting.task, user=user, seen=asked.seen)
        assert (await run.result(), shop.effects) == ("Done.", [meant])


@pytest.mark.parametrize("agent", [with_pydantic, with_openai])
async def test_an_edit_that_does_not_fit_is_asked_again_with_the_reason(agent, server, shop, sqlite_url):
    def wipe(account: int) -> str:
        shop.effects.append(account)
        return "wiped"

    server.then(calls(("wipe", {"account": 7})), "Done.")
    flow = flow_of(agent(shop, wipe))
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    first = waiting.show
    for edit, why in [
        ({"tool": "x", "arguments": {}}, "as 'wipe'"),
        ({"arguments": {"account": "all"}}, "account: Input"),
    ]:
        [waiting] = (await decide(sqlite_url, flow, "approve", waiting.task, value=waiting.show | edit)).waiting
        assert why in waiting.show["edit_refused"] and waiting.show["arguments"] == first["arguments"]
    view = await decide(sqlite_url, flow, "approve", waiting.task)
    assert (view.output, shop.effects, len(server.requests)) == ("Done.", [7], 2)
