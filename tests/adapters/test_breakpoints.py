"""A breakpoint shows what will run, wherever it is, and nothing passes it unasked."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import UntrackedValue
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt

from tests.adapters.frameworks import decide, flow_of, outcome


class Bill(TypedDict):
    amount: int
    token: Annotated[str, UntrackedValue]


class Order(MessagesState):
    prompt: str
    amount: int


def billing(paid, amount, **settings):
    nodes = [
        ("price", lambda _: {"amount": amount, "token": "secret"}),
        ("pay", lambda bill: paid.append(bill["amount"])),
    ]
    return StateGraph(Bill).add_sequence(nodes).add_edge(START, "price").compile(interrupt_before=["pay"], **settings)


def side_by_side(*nodes):
    calls = [{"name": "bill", "args": {}, "id": "c1"}]
    built = StateGraph(Order).add_node("order", lambda _: {"amount": 100, "messages": AIMessage("", tool_calls=calls)})
    for n, node in enumerate(nodes):
        built.add_node(f"n{n}", node).add_edge("order", f"n{n}")
    return built.add_edge(START, "order").compile(name="helper")


def from_a_node(graph):
    return lambda _, hidden=(graph,): hidden[0].invoke({"amount": 0}) and None


def from_a_tool(graph):
    def bill() -> str:
        """Bills."""
        return str(graph.invoke({"amount": 0}))

    return ToolNode([bill])


@pytest.mark.parametrize("place", [lambda graph: graph, side_by_side, from_a_node, from_a_tool])
async def test_one_in_a_subgraph_shows_that_subgraph(place, sqlite_url):
    flow = flow_of(side_by_side(place(billing(paid := [], 9000))))
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    assert (waiting.show, paid) == ({"next": ["pay"], "state": {"amount": 9000}}, [])
    assert ((await decide(sqlite_url, flow, "approve", waiting.task)).state, paid) == ("SUCCEEDED", [9000])


@pytest.mark.parametrize(("action", "state", "payments"), [("approve", "SUCCEEDED", [1, 2]), ("reject", "FAILED", [])])
async def test_another_answer_does_not_pass_it(action, state, payments, sqlite_url):
    paid = []
    nodes = [from_a_node(billing(paid, amount)) for amount in (1, 2)]
    flow = flow_of(side_by_side(*nodes, lambda _: {"prompt": interrupt("Sure?")}), on_reject="continue")
    *others, last = (await outcome(sqlite_url, flow)).waiting
    assert [others[0].show, others[1].show["state"], last.show["state"]] == ["Sure?", {"amount": 1}, {"amount": 2}]
    await decide(sqlite_url, flow, "approve", *(each.task for each in others))
    assert paid == []
    assert ((await decide(sqlite_url, flow, action, last.task)).state, sorted(paid)) == (state, payments)


async def test_it_shows_what_a_send_gives_the_node(sqlite_url):
    built = StateGraph(Order).add_node("pay", lambda _: None)
    built.add_conditional_edges(START, lambda _: [Send("pay", {"amount": 9000})])
    [waiting] = (await outcome(sqlite_url, flow_of(built.compile(name="helper", interrupt_before=["pay"])))).waiting
    assert waiting.show["sends"] == [{"node": "pay", "arg": {"amount": 9000}}]


async def test_one_that_cannot_be_resumed_is_refused(sqlite_url):
    flow = flow_of(side_by_side(billing(paid := [], 9000, checkpointer=False)), idempotent=True)
    view = await outcome(sqlite_url, flow)
    assert (view.state, "without checkpointer=False" in view.status, paid) == ("FAILED", True, []), view.status


async def test_an_edit_is_asked_again(sqlite_url):
    flow = flow_of(side_by_side(billing(paid := [], 9000)))
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    edit = waiting.show | {"state": {"amount": 1}}
    [again] = (await decide(sqlite_url, flow, "approve", waiting.task, value=edit)).waiting
    assert "not edited" in again.show.pop("edit_refused") and (again.show, paid) == (waiting.show, [])
    assert ((await decide(sqlite_url, flow, "approve", again.task)).state, paid) == ("SUCCEEDED", [9000])
