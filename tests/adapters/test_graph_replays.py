"""After an approval a graph does not do again what it had done, though it may do the like."""

import asyncio
import threading
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.channels import UntrackedValue
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt

import callsheet as cs
from tests.adapters.frameworks import decide, flow_of, outcome
from tests.adapters.test_doubt import AT_ONCE, one_node, reasons
from tests.adapters.test_finished_work import once
from tests.adapters.test_graph import State, chain


async def approving(db, graph, **settings):
    view = await outcome(db, flow := flow_of(graph, name="helper", **settings))
    for _ in range(6):
        if "approval" not in reasons(view):
            break
        view = await decide(db, flow, "approve", view.waiting[0].task)
    return view


def ask(_):
    interrupt("Go on?")


class Untracked(TypedDict):
    prompt: str
    receipt: Annotated[Any, UntrackedValue]


def forgetful(how, pay):
    """A graph in which LangGraph does not find, after the approval, what `pay` returned."""
    trouble, paid = once(cs.Transient), task(pay)
    inner = chain(("check", lambda _: trouble()), ("pay", pay), ("ask", ask))
    ids = iter("abc")

    @task
    def card(_):
        trouble()
        pay(None)

    async def node(state):
        if how == "retried task":
            await card(None)
        elif how == "replaced task":
            try:
                await card(None)
            except cs.Transient:
                await paid(None)
        elif how == "stored at exit":
            await chain(("pay", pay)).ainvoke(state, durability="exit")
        else:
            reply = AIMessage("", tool_calls=[{"id": next(ids), "name": "pay", "args": {}}])
            await ToolNode([tool("pay", description="Pays.")(lambda: pay(None))]).ainvoke([reply])
        ask(state)

    match how:
        case "retried subgraph":
            return one_node(inner, retry_policy=AT_ONCE)
        case "with_retry":
            return one_node(inner.with_retry(wait_exponential_jitter=False))
        case "no checkpointer":
            return one_node(chain(("inner", chain(("pay", pay), ("ask", ask))), checkpointer=False))
        case "untracked":
            graph = StateGraph(Untracked).add_node("pay", lambda _: {"receipt": pay(None)}).add_node(ask)
            return graph.add_edge(START, "pay").add_edge(START, "ask")
    return one_node(node, retry_policy=AT_ONCE)


@pytest.mark.parametrize(
    "how",
    [
        "retried subgraph",
        "with_retry",
        "no checkpointer",
        "untracked",
        "retried task",
        "replaced task",
        "stored at exit",
        "new call id",
    ],
)
async def test_finished_work_does_not_start_again(how, sqlite_url):
    paid = []
    view = await approving(sqlite_url, forgetful(how, lambda _: paid.append(30)))
    assert (reasons(view), paid) == (["unknown"], [30])


@pytest.mark.parametrize(("how", "state"), [("retried subgraph", "BLOCKED"), ("untracked", "SUCCEEDED")])
async def test_idempotent_work_starts_again_only_under_its_request_id(how, state, sqlite_url):
    ids = set()
    view = await approving(sqlite_url, forgetful(how, lambda _: ids.add(cs.context().request_id)), idempotent=True)
    assert (view.state, len(ids)) == (state, 1)


async def test_work_that_only_reads_may_start_again(sqlite_url):
    read = []
    view = await approving(sqlite_url, forgetful("retried subgraph", lambda _: read.append(1)), writes=False)
    assert (view.state, read) == ("SUCCEEDED", [1, 1])


async def test_nor_does_work_that_was_left_running(sqlite_url):
    paid, billing, has_begun, may_end = [], [], threading.Event(), asyncio.Event()

    @task
    async def charge():
        paid.append(30)
        has_begun.set()
        await may_end.wait()

    async def bill(_):
        await charge()

    async def node(state):
        review = chain(("review", lambda _: has_begun.wait() and ask(None)))
        billing.append(asyncio.create_task(chain(("bill", bill)).ainvoke(state)))
        await asyncio.gather(billing[-1], review.ainvoke(state))

    view = await approving(sqlite_url, one_node(node))
    may_end.set()
    await asyncio.gather(*billing, return_exceptions=True)
    assert (reasons(view), paid) == (["unknown"], [30])


@pytest.mark.parametrize("how", ["cycle", "subgraphs", "tasks", "tool node", "sends"])
async def test_the_next_round_is_no_repeat(how, sqlite_url):
    paid = []

    def pay(_):
        paid.append(30)

    inner, paying_task = chain(("pay", pay), ("ask", ask)), task(pay)
    tools = ToolNode([tool("pay", description="Pays.")(lambda: pay(None))])

    async def node(state):
        for id in "abc":
            if how == "subgraphs":
                await inner.ainvoke(state)
                continue
            reply = AIMessage("", tool_calls=[{"id": id, "name": "pay", "args": {}}])
            await (paying_task(None) if how == "tasks" else tools.ainvoke([reply]))
            ask(state)

    cycle = StateGraph(State).add_sequence([pay, ask]).add_edge(START, "pay")
    cycle.add_conditional_edges("ask", lambda _: "pay" if len(paid) < 3 else END)
    sends = StateGraph(State).add_node("each", chain(("ask", ask), ("pay", pay), ("again", ask)))
    sends.add_conditional_edges(START, lambda _: [Send("each", {})] * 3)
    graph = {"cycle": one_node(cycle.compile()), "sends": sends}.get(how) or one_node(node)
    assert ((await approving(sqlite_url, graph)).state, paid) == ("SUCCEEDED", [30] * 3)


@pytest.mark.parametrize("asker", ["handler", "another node"])
async def test_an_error_handler_runs_once_and_may_ask(asker, sqlite_url):
    paid = []

    def card(_):
        raise cs.Permanent("declined")

    def transfer(state):
        if asker == "handler":
            ask(state)
        paid.append(30)
        return {"log": ["transferred"]}

    graph = StateGraph(State).add_node(card, error_handler=transfer).add_edge(START, "card")
    if asker != "handler":
        graph.add_node(ask).add_edge(START, "ask")
    view = await approving(sqlite_url, graph)
    assert (view.state, view.output["log"], paid) == ("SUCCEEDED", ["transferred"], [30])
