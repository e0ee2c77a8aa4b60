"""A graph whose node is the first to import the OpenAI Agents SDK."""

import asyncio
import sys
from typing import TypedDict

from langgraph.graph import START, StateGraph

import callsheet as cs

paid = []


class State(TypedDict):
    prompt: str


def pay(amount: int) -> str:
    paid.append(amount)
    raise TimeoutError


async def bill(state):
    assert "agents" not in sys.modules
    import agents
    from agents.testing import ScriptedModel, assistant_message, function_call

    replies = [*([function_call("pay", {"amount": 30}, call_id=id)] for id in "ab"), [assistant_message("Done.")]]
    agent = agents.Agent("payer", model=ScriptedModel(replies), tools=[agents.function_tool(pay)])
    await agents.Runner.run(agent, state["prompt"], run_config=agents.RunConfig(tracing_disabled=True))


helper = cs.adapt(StateGraph(State).add_node(bill).add_edge(START, "bill"), name="helper")


@cs.flow
def billing():
    return helper(prompt="Pay.")


async def main():
    async with cs.Engine(sys.argv[1], flows=[billing], config=cs.Config()) as engine:
        view = await (await engine.start(billing, {})).settled()
    print([wait.reason for wait in view.waiting], paid)


if __name__ == "__main__":
    asyncio.run(main())
