"""A turn that is run again makes the same calls under the same ids, or else waits for a person."""

import asyncio
from contextlib import suppress
from functools import partial

import agents
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt
from pydantic_ai.capabilities import Hooks

import callsheet as cs
from tests.adapters.frameworks import (
    Chat,
    decide,
    delegating,
    flow_of,
    openai_agent,
    outcome,
    pydantic_agent,
    with_tools,
)
from tests.adapters.test_doubt import AT_ONCE, DELEGATE, FRAMEWORKS, PAY, one_node, paying, reasons
from tests.adapters.test_graph import State, chain, note
from tests.adapters.test_graph_alone import Log
from tests.adapters.test_shown_arguments import with_openai, with_pydantic
from tests.support.flows import QUICK, flow
from tests.support.model_server import calls
from tests.support.scripted_server import Reply

IDEMPOTENT = {"idempotent": True, "writes": True}


class Bank:
    """Drops repeats by request id. A payment of an amount in `trouble` lands, and then meets that."""

    def __init__(self, trouble=()):
        self.paid, self.ids, self.trouble = {}, [], dict(trouble)
        self.is_hanging = asyncio.Event()

        async def pay(amount: int) -> str:
            """Pays."""
            self.ids.append(cs.context().request_id)
            self.paid.setdefault(self.ids[-1], amount)
            if (error := self.trouble.pop(amount, None)) == "hang":
                self.is_hanging.set()
                await asyncio.Event().wait()
            if error:
                raise error
            return "paid"

        self.pay = pay

    @property
    def amounts(self):
        return sorted(self.paid.values())


def order(target, given=None, node=(), **settings):
    helper = cs.adapt(target, name="helper", **settings)
    return flow(a={"call": helper, "with": given or {"prompt": "Pay."}, "retry": QUICK, **dict(node)})


async def resolved(db, flow, task):
    async with cs.Engine(db, flows=[flow], config=cs.Config()) as engine:
        await engine.run("r").resolve(task, "retry")
        return await engine.run("r").settled()


@pytest.mark.parametrize("framework", ["pydantic", "openai", "langchain", "tool node"])
async def test_each_call_has_its_own_request_id_on_every_attempt(framework, server, shop, sqlite_url):
    bank, given = Bank({2: TimeoutError()}), None
    server.then(calls(*(("pay", {"amount": amount}) for amount in (1, 2, 3))), "Done.")
    if framework == "langchain":
        agent, given = create_agent(Chat(client=shop.client()), [bank.pay]), {"messages": ["Pay."]}
    elif framework == "tool node":
        made = [{"name": "pay", "args": {"amount": n}, "id": f"c{n}", "type": "tool_call"} for n in (1, 2, 3)]
        agent = StateGraph(State).add_node("tools", ToolNode([bank.pay]))
        agent.add_conditional_edges(START, lambda _: [Send("tools", made)])
    else:
        agent = with_tools(framework, shop, bank.pay)
    view = await outcome(sqlite_url, order(agent, given, **IDEMPOTENT), {})
    assert (view.state, bank.amounts) == ("SUCCEEDED", [1, 2, 3])


@pytest.mark.parametrize("policy", [None, AT_ONCE])
async def test_so_does_each_node_of_subgraphs_side_by_side(policy, sqlite_url):
    bank = Bank({12: TimeoutError()})

    async def pay(more, state):
        await bank.pay(int(state["prompt"]) + more)

    inner = StateGraph(State, output_schema=Log).add_sequence([("a", partial(pay, 1)), ("b", partial(pay, 2))])
    graph = StateGraph(State).add_node("inner", inner.add_edge(START, "a").compile(), retry_policy=policy)
    graph.add_conditional_edges(START, lambda _: [Send("inner", {"prompt": n}) for n in ("10", "20")])
    view = await outcome(sqlite_url, order(graph, **IDEMPOTENT), {})
    assert (view.state, bank.amounts) == ("SUCCEEDED", [11, 12, 21, 22])


async def test_a_node_keeps_its_id_when_a_retry_skips_the_one_before(sqlite_url):
    bank = Bank({2: TimeoutError()})

    async def pay(amount, _):
        await bank.pay(amount)

    inner = StateGraph(State).add_sequence([("a", partial(pay, 1)), ("b", partial(pay, 2))])
    inner.add_conditional_edges(START, lambda _: "b" if bank.paid else "a")
    assert (await outcome(sqlite_url, order(one_node(inner.compile()), **IDEMPOTENT), {})).state == "SUCCEEDED"
    assert bank.ids[0] != bank.ids[1] == bank.ids[2]


async def test_and_when_it_is_run_again_after_an_interrupt(sqlite_url):
    bank = Bank()

    async def node(_):
        await bank.pay(30)
        interrupt("Go on?")

    [waiting] = (await outcome(sqlite_url, paying := order(one_node(node), **IDEMPOTENT), {})).waiting
    assert ((await decide(sqlite_url, paying, "approve", waiting.task)).state, bank.amounts) == ("SUCCEEDED", [30])


@pytest.mark.parametrize(("framework", "is_stopped"), [*((each, False) for each in FRAMEWORKS), ("graph", True)])
async def test_a_write_that_a_nested_model_chose_is_not_retried(framework, is_stopped, server, shop, sqlite_url):
    bank = Bank({30: "hang" if is_stopped else TimeoutError()})
    agent = with_tools(framework, shop, bank.pay, name="inner")
    start = [] if framework == "graph" else [DELEGATE]
    server.then(*start, PAY, "Paid by hand.", "Done.")
    paying = order(delegating(framework, shop, agent) if start else agent, idempotent=True)
    if is_stopped:
        async with cs.Engine(sqlite_url, flows=[paying], config=cs.Config(), grace=0) as engine:
            await engine.start(paying, {}, id="r")
            await bank.is_hanging.wait()
    [waiting] = (await outcome(sqlite_url, paying, {})).waiting
    assert (waiting.reason, len(server.requests)) == ("unknown", len(start) + 1)
    assert "other request ids" in waiting.text
    assert ((await resolved(sqlite_url, paying, waiting.task)).state, bank.amounts) == ("SUCCEEDED", [30])


async def test_a_subgraphs_failed_request_is_still_retried(server, shop, sqlite_url):
    server.then(Reply(status=503), "Done.")
    assert (await outcome(sqlite_url, order(with_tools("graph", shop), **IDEMPOTENT), {})).state == "SUCCEEDED"


@pytest.mark.parametrize("error", [cs.Permanent, cs.Transient])
async def test_no_fallback_follows_an_idempotent_turn_that_is_partly_done(error, sqlite_url):
    @cs.step
    def spare() -> str:
        return "spare"

    def refuse(_):
        raise error("no")

    graph = one_node(chain(note("pay", []), ("refuse", refuse)))
    view = await outcome(sqlite_url, order(graph, node={"fallback": {"call": spare}}, **IDEMPOTENT), {})
    assert reasons(view) == ["unknown"]


@pytest.mark.parametrize("agent", [with_pydantic, with_openai])
async def test_a_turn_that_a_person_repeats_is_approved_again(agent, server, shop, db):
    pay = paying(shop, ConnectionError())
    server.then(calls(("pay", {"amount": 1}), ("pay", {"amount": 2})), "Done.")
    flow = flow_of(agent(shop, pay))
    asks = [each.task for each in (await outcome(db, flow)).waiting]
    [unknown] = (await decide(db, flow, "approve", *asks)).waiting
    paid, view = list(shop.effects), await resolved(db, flow, unknown.task)
    assert ([each.task for each in view.waiting if each.reason == "approval"], shop.effects) == (asks, paid)
    assert (await decide(db, flow, "approve", *asks, round=2)).state == "SUCCEEDED"
    assert sorted(shop.effects[len(paid) :]) == [1, 2]


@pytest.mark.parametrize("way_round", ["fail", "cancel"])
async def test_and_no_retry_of_the_run_gets_round_that(way_round, shop, sqlite_url):
    async def node(_):
        interrupt("Pay?")
        await paying(shop, ConnectionError())(30)

    async with cs.Engine(sqlite_url, flows=[flow := flow_of(one_node(node))], config=cs.Config()) as engine:
        run = await engine.start(flow, {"question": "Pay."})
        [asked] = (await run.settled()).waiting
        await run.approve(asked.task, user="ann")
        [turn] = (await run.settled()).waiting
        await run.resolve(turn.task, "fail" if way_round == "fail" else "retry")
        if way_round == "cancel":
            await run.cancel()
        await run.settled()
        await run.retry()
        assert reasons(await run.settled()) == ["human"]
        await run.resolve(turn.task, "retry")
        assert (reasons(await run.settled()), shop.effects) == (["approval", "approval_again"], [30])


async def test_so_is_a_graphs_that_was_approved_in_an_earlier_node(shop, sqlite_url):
    pay = paying(shop, ConnectionError())

    async def node(_):
        await pay(30)

    flow = flow_of(chain(("ask", lambda _: interrupt("Pay?") and None), note("book", []), ("pay", node)))
    [asked] = (await outcome(sqlite_url, flow)).waiting
    [unknown] = (await decide(sqlite_url, flow, "approve", asked.task)).waiting
    assert (
        asked.task in [each.task for each in (await resolved(sqlite_url, flow, unknown.task)).waiting],
        shop.effects,
    ) == (True, [30])
    assert ((await decide(sqlite_url, flow, "reject", asked.task, round=2)).state, shop.effects) == ("FAILED", [30])


@pytest.mark.parametrize("framework", ["graph", "openai"])
async def test_a_call_that_acted_before_it_asked_is_not_made_again(framework, server, shop, sqlite_url):
    look_up = ("look_up", {"order": 7})
    if framework == "openai":
        inner = openai_agent(shop, name="inner")
        inner.tools[1] = agents.function_tool(refund, needs_approval=True, failure_error_function=None)
        agent = delegating("openai", shop, inner)
        server.then(DELEGATE, calls(look_up), calls(("refund", {"amount": 30})))
    else:
        inner = chain(note("look_up", shop.effects), ("ask", lambda _: interrupt("Refund?") and refund(30)))

        async def delegate(input: str) -> str:
            return str(await inner.ainvoke({}))

        agent = with_tools("graph", shop, delegate)
        server.then(DELEGATE)
    flow = flow_of(agent)
    [waiting] = (await outcome(sqlite_url, flow)).waiting
    asked = len(server.requests)
    view = await decide(sqlite_url, flow, "approve", waiting.task)
    assert ("declined" in view.error["message"], len(server.requests), len(shop.effects)) == (True, asked, 1)


def refund(amount: int) -> str:
    raise cs.Permanent("declined")


@pytest.mark.parametrize("place", ["tool", "adapted step", "no checkpoints", "own thread", "subgraph"])
async def test_an_interrupt_does_not_repeat_what_its_node_has_run(place, shop, sqlite_url):
    saver = {"no checkpoints": False, "own thread": InMemorySaver()}.get(place)
    inner = chain(("pay", lambda _: shop.effects.append(30)), checkpointer=saver)

    async def node(_):
        if place == "tool":
            await tool(paying(shop), description="Pays.").ainvoke({"amount": 30})
        elif place == "adapted step":
            await cs.adapt(inner, name="inner")(prompt="Pay.")
        else:
            await inner.ainvoke({}, {"configurable": {"thread_id": "own"}} if saver else None)
        interrupt("Go on?")

    [waiting] = (await outcome(sqlite_url, flow := flow_of(one_node(node)))).waiting
    if place == "subgraph":
        assert (await decide(sqlite_url, flow, "approve", waiting.task)).state == "SUCCEEDED"
    assert (waiting.reason, shop.effects) == ("approval" if place == "subgraph" else "unknown", [30])


async def test_a_hook_does_not_run_a_finished_call_again(server, shop, sqlite_url):
    async def twice(_, *, args, handler, **__):
        await handler(args)
        return await handler(args)

    server.then(calls(("look_up", {"order": 7})), "Done.")
    view = await outcome(sqlite_url, flow_of(pydantic_agent(shop, capabilities=[Hooks(tool_execute=twice)])))
    assert (reasons(view), shop.effects) == (["unknown"], [("look_up", 7)])


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize("how", ["with_retry", "with_fallbacks", "another order"])
async def test_a_failed_subgraph_that_had_acted_is_not_started_over(how, asks, sqlite_url):
    def pay(state):
        if state["prompt"] != "another":
            refund(asks and interrupt("Pay?"))

    inner = chain(note("book", ran := []), ("pay", pay))

    async def node(state):
        if how == "with_retry":
            return await inner.with_retry(wait_exponential_jitter=False).ainvoke(state)
        if how == "with_fallbacks":
            return await inner.with_fallbacks([chain(note("book", ran))]).ainvoke(state)
        with suppress(cs.Permanent):  # and not the interrupt
            await inner.ainvoke(state)
        return await inner.ainvoke({"prompt": "another"})

    view = await outcome(sqlite_url, flow := flow_of(one_node(node)))
    if asks and how == "another order":  # LangChain takes an interrupt for a failure
        view = await decide(sqlite_url, flow, "approve", view.waiting[0].task)
    assert (reasons(view), ran) == (([], ["book"] * 2) if how == "another order" else (["unknown"], ["book"]))


async def test_a_halt_is_not_logged_as_a_fault_of_a_callback(sqlite_url, caplog):
    def refuse(_):
        raise cs.Permanent("no")

    graph = one_node(chain(note("pay", ran := []), ("refuse", refuse)), retry_policy=AT_ONCE)
    assert (reasons(await outcome(sqlite_url, flow_of(graph))), ran) == (["unknown"], ["pay"])
    assert "callback" not in caplog.text
