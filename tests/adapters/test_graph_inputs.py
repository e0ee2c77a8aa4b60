"""After an approval, a subgraph or task is taken for an earlier call only if it is given the same."""

from dataclasses import dataclass
from uuid import UUID, uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.content import create_text_block
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import get_runtime
from langgraph.types import Send
from pydantic import BaseModel, Field

from tests.adapters.frameworks import alone, decide, flow_of, outcome, turn_by_turn
from tests.adapters.test_doubt import reasons
from tests.adapters.test_graph_alone import State, asks, chain, says


class Ticket(BaseModel):
    order: str
    id: UUID = Field(default_factory=uuid4)


@dataclass
class Line:
    order: str


class Record:
    def __init__(self, order):
        self.order, self._opened = order, uuid4()


def calling(*names, id="c"):
    return [AIMessage("", tool_calls=[{"id": f"{id}{n}", "name": name, "args": {}} for n, name in enumerate(names)])]


FORMS = {
    "message": lambda order: HumanMessage([create_text_block(order)], id=uuid4().hex),
    "plain message": lambda order: {"role": "user", "content": order, "id": uuid4().hex},
    "tool call": lambda order: calling(order, id=uuid4().hex),
    "model": lambda order: Ticket(order=order),
    "dataclass": Line,
    "object": Record,
    "record": lambda order: {"id": order},
    "surroundings": lambda order: [order, get_config(), get_runtime(), lambda: None],
}


async def after_approval(db, node, queue, then):
    flow = flow_of(chain(lambda _: {"scratch": "held"}, node), name="helper")
    [waiting] = (await outcome(db, flow)).waiting
    queue[:] = then
    return await decide(db, flow, "approve", waiting.task)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("order", ["A", "B"])
async def test_only_what_is_made_anew_may_differ(form, order, sqlite_url):
    queue, paid = ["A"], []

    @task
    def charge(*_):
        paid.append(queue[0])

    def node(state):
        charge(FORMS[form](queue[0]), state).result()
        asks(state)

    view = await after_approval(sqlite_url, node, queue, [order])
    assert (reasons(view), view.state == "SUCCEEDED", paid) == (["unknown"] * (order == "B"), order == "A", ["A"])


@pytest.mark.parametrize("how", ["subgraph", "subgraph in a task", "task", "another subgraph"])
@pytest.mark.parametrize(("then", "paid_for"), [(["A"], ["A"]), (["B", "A"], [])])
async def test_a_signature_is_for_the_call_that_asked(how, then, paid_for, sqlite_url):
    queue, paid, review = ["A"], [], chain(asks).compile()
    reviews = {"A": review, "B": chain(asks, says("B")).compile()}

    def node(state):
        for order in queue:
            given = state | {"value": order}
            if how == "subgraph":
                review.invoke(given)
            elif how == "another subgraph":
                reviews[order].invoke(state)
            elif how == "task":
                task(asks)(given).result()
            else:
                task(lambda given=given: review.invoke(given))().result()
            paid.append(order)

    view = await after_approval(sqlite_url, node, queue, then)
    assert (reasons(view), paid) == ([] if paid_for else ["unknown"], paid_for)
    assert paid_for or "other input than before the approval" in str(view.waiting)


def remembering(asking):
    """Calls a tool three times, which runs a graph that keeps its state."""
    expert = chain(says("asked"), *[asks] * asking).compile(checkpointer=True)
    tools = [tool("expert", description="Asks.")(lambda: len(expert.invoke({"prompt": "hi"})["log"]))]

    def node(state):
        turn = state.get("value", 0)
        told = ToolNode(tools).invoke(calling("expert", id=f"r{turn}"))
        return {"log": [each.text for each in told], "value": turn + 1}

    return chain(node).add_conditional_edges("n0", lambda state: "n0" if state["value"] < 3 else "__end__")


@pytest.mark.parametrize("asking", [False, True])
async def test_a_graph_that_a_tool_runs_keeps_its_history(asking):
    graph = remembering(asking)
    expected = await alone(graph, {"prompt": "hi"})
    assert expected["log"] == (["2", "4", "6"] if asking else ["1", "2", "3"])
    assert (await turn_by_turn(graph, {"prompt": "hi"}))[0] == expected


async def test_a_kept_call_does_not_shift_the_graphs_that_follow():
    tools = ToolNode([tool("first", description="Asks.")(lambda: chain(says("tool")).compile().invoke({})["log"][0])])

    def node(_):
        [told] = tools.invoke(calling("first"))
        return {"log": [told.text, *chain(says("node"), asks).compile().invoke({"prompt": "hi"})["log"]]}

    assert (await turn_by_turn(chain(node), {"prompt": "hi"}))[0]["log"] == ["tool", "node", True]


async def test_calls_at_once_of_a_graph_that_keeps_its_state_are_not_mixed_up(sqlite_url):
    paid = []
    expert = chain(asks, lambda state: paid.append(state["value"])).compile(checkpointer=True)
    graph = StateGraph(State).add_node("each", lambda state: expert.invoke(state) and None)
    graph.add_conditional_edges(START, lambda _: [Send("each", {"value": order}) for order in "AB"])
    view = await outcome(sqlite_url, flow := flow_of(graph, name="helper"))
    view = await decide(sqlite_url, flow, "approve", *(each.task for each in view.waiting))
    assert (reasons(view), paid) == (["unknown"], [])
