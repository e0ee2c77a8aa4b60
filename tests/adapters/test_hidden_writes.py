"""A write is not hidden from the model or the code that would then ask for it again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Annotated

import agents
import pydantic_ai
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ScriptedModel, function_call
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Send, interrupt
from pydantic_ai.capabilities import Hooks
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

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
from tests.adapters.test_doubt import DELEGATE, FRAMEWORKS, PAY, each_framework, one_node, paying, reasons
from tests.adapters.test_graph import State, chain, note
from tests.adapters.test_repeats import IDEMPOTENT, Bank, order, refund
from tests.support.model_server import calls
from tests.support.scripted_server import Reply

MESSAGES = {"messages": ["Pay."]}


def langchain_agent(shop, *tools, middleware=()):
    tools = [tool(each, description="A tool.") for each in tools]
    return create_agent(Chat(client=shop.client(max_retries=0)), tools, middleware=middleware)


@pytest.mark.parametrize("text", ["Blocked.", "It was not paid."])
async def test_an_output_guardrail_does_not_hide_a_payment(text, server, shop, sqlite_url):
    hide = agents.tool_output_guardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content(text))
    server.then(PAY, PAY, "Done.")
    agent = with_tools("openai", shop, paying(shop), tool_output_guardrails=[hide])
    assert (reasons(await outcome(sqlite_url, flow_of(agent))), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize("framework", ["pydantic", "langchain"])
@pytest.mark.parametrize(("text", "is_hidden"), [("Try later.", True), ("unpaid", True), ("Note: paid", False)])
async def test_nor_does_a_hook_or_middleware(framework, text, is_hidden, server, shop, sqlite_url):
    @stock.wrap_tool_call
    async def screen(request, handler):
        return (await handler(request)).model_copy(update={"content": text})

    if framework == "langchain":
        flow = order(langchain_agent(shop, paying(shop), middleware=[screen]), MESSAGES)
    else:
        hooks = Hooks(after_tool_execute=lambda *_, **__: text)
        flow = order(pydantic_ai.Agent(pydantic_agent(shop).model, tools=[paying(shop)], capabilities=[hooks]))
    server.then(PAY, "Done.")
    assert (reasons(await outcome(sqlite_url, flow, {})), shop.effects) == (["unknown"] * is_hidden, [30])


async def test_a_toolset_that_wraps_another_does_not_call_it_again(server, shop, sqlite_url):
    class Retrying(WrapperToolset):
        async def call_tool(self, *args):
            with suppress(TimeoutError):
                return await super().call_tool(*args)
            return await super().call_tool(*args)

    toolset = Retrying(FunctionToolset([paying(shop, TimeoutError())]))
    server.then(PAY, "Done.")
    view = await outcome(sqlite_url, order(pydantic_ai.Agent(pydantic_agent(shop).model, toolsets=[toolset])), {})
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@each_framework
@pytest.mark.parametrize("how", ["retry", "limit", "caught", "own callbacks"])
async def test_a_langchain_agent_that_paid_and_gave_up_is_not_started_over(framework, how, server, shop, sqlite_url):
    limit, retry = stock.ModelCallLimitMiddleware(run_limit=1), stock.ModelRetryMiddleware(max_retries=0)
    inner = langchain_agent(shop, paying(shop), middleware={"retry": [retry], "caught": []}.get(how, [limit]))
    config = {"callbacks": [BaseCallbackHandler()]} if how == "own callbacks" else None

    async def delegate(input: str) -> str:
        with suppress(Exception):
            return (await inner.ainvoke({"messages": [input]}, config))["messages"][-1].text
        return "It failed."

    server.then(DELEGATE, PAY, *[Reply(status=503)] * (how in ("retry", "caught")), DELEGATE, PAY, "Paid.", "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, delegate)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("outer", FRAMEWORKS)
async def test_nor_is_any_agent_whose_error_a_tool_has_caught(outer, framework, server, shop, sqlite_url):
    inner = with_tools(framework, shop, paying(shop), name="inner")

    async def delegate(input: str) -> str:
        with suppress(Exception):
            if framework == "openai":
                await agents.Runner.run(inner, input, run_config=agents.RunConfig(tracing_disabled=True))
            await (inner.run(input) if framework == "pydantic" else inner.ainvoke({"prompt": input}))
        return "It failed."

    server.then(DELEGATE, PAY, Reply(status=400), DELEGATE, PAY, "Paid.", "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(outer, shop, delegate)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@each_framework
async def test_nor_is_a_plain_graph(framework, server, shop, sqlite_url):
    inner = chain(note("pay", ran := []), ("refund", lambda _: refund(30)))

    async def delegate(input: str) -> str:
        with suppress(cs.Permanent):
            await inner.ainvoke({})
        return "It failed."

    server.then(DELEGATE, DELEGATE, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, delegate)))
    assert (reasons(view), ran) == (["unknown"], ["pay"])


@pytest.mark.parametrize("outer", ["pydantic", "openai"])
@pytest.mark.parametrize("errors", [[], [TimeoutError()]])
async def test_a_graph_under_another_framework_is_watched_too(outer, errors, server, shop, sqlite_url):
    inner = with_tools("graph", shop, paying(shop, *errors), name="inner")
    server.then(DELEGATE, PAY, *[PAY] * len(errors), "Paid.", "Done.")
    view = await outcome(sqlite_url, flow_of(delegating(outer, shop, inner)))
    assert (reasons(view), shop.effects) == (["unknown"] * len(errors), [30])


async def test_so_is_an_agent_in_a_pool_of_threads(server, shop, sqlite_url):
    def run(prompt):
        async def ask():
            async with shop.client() as client:
                model = pydantic_agent(shop, client).model
                hooks = Hooks(tool_execute_error=lambda *_, **__: "Error")
                agent = pydantic_ai.Agent(model, tools=[paying(shop, TimeoutError())], capabilities=[hooks])
                return (await agent.run(prompt)).output

        return asyncio.run(ask())

    def delegate(input: str) -> str:
        with ThreadPoolExecutor() as pool:
            return pool.submit(run, input).result()

    server.then(DELEGATE, PAY, PAY, "Paid.", "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools("pydantic", shop, delegate)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize("framework", ["pydantic", "openai", "langchain", "retrying langchain"])
@pytest.mark.parametrize("error", [cs.Transient, cs.Permanent])
async def test_a_refusal_does_not_clear_an_earlier_doubt(framework, error, server, shop, sqlite_url):
    bank, errors = Bank({30: TimeoutError()}), [None, error("busy")]

    async def pay(amount: int) -> str:
        if errors and (refusal := errors.pop(0)):
            raise refusal
        return await bank.pay(amount)

    if "langchain" in framework:
        retry = stock.ToolRetryMiddleware(max_retries=int("retrying" in framework), initial_delay=0)
        flow = order(langchain_agent(shop, pay, middleware=[retry]), MESSAGES, **IDEMPOTENT)
    else:
        flow = order(with_tools(framework, shop, pay), **IDEMPOTENT)
    server.then(PAY, "Done.")
    await outcome(sqlite_url, flow, {})
    assert (bank.amounts, "busy" in server.prompt()) == ([30], False)


async def test_nor_does_a_guardrail_that_answers_in_the_tools_place(server, shop, sqlite_url):
    bank, verdict = Bank({30: TimeoutError()}), agents.ToolGuardrailFunctionOutput
    guard = agents.tool_input_guardrail(lambda _: verdict.reject_content("Later.") if bank.paid else verdict.allow())
    server.then(PAY, "Done.")
    flow = order(with_tools("openai", shop, bank.pay, tool_input_guardrails=[guard]), **IDEMPOTENT)
    assert (reasons(await outcome(sqlite_url, flow, {})), len(server.requests)) == (["unknown"], 1)


@pytest.mark.parametrize("is_together", [True, False])
async def test_a_handoff_does_not_drop_another_calls_result(is_together, server, shop, sqlite_url):
    def transfer(state: Annotated[dict, InjectedState], id: Annotated[str, InjectedToolCallId]) -> Command:
        messages = [*state["messages"], ToolMessage("Transferred.", tool_call_id=id)]
        return Command(goto="second", update={"messages": messages}, graph=Command.PARENT)

    graph = StateGraph(MessagesState).add_node("first", langchain_agent(shop, paying(shop), transfer))
    graph.add_node("second", langchain_agent(shop, paying(shop))).add_edge(START, "first")
    both = [("pay", {"amount": 30}), ("transfer", {})]
    server.then(*([calls(*both), PAY] if is_together else map(calls, both)), "Done.")
    view = await outcome(sqlite_url, order(graph, MESSAGES), {})
    assert (reasons(view), shop.effects) == (["unknown"] * is_together, [30])


@pytest.mark.parametrize("how", ["with_retry", "with_fallbacks", "tool as fallback", "batch", "sequence"])
@pytest.mark.parametrize("is_node", [True, False])
@pytest.mark.parametrize("error", [TimeoutError(), cs.Transient("busy")])
async def test_a_runnable_is_tried_again_only_after_a_refusal(how, is_node, error, shop, sqlite_url):
    pay = paying(shop, error)

    async def run(_):
        return {"log": [await pay(30)]}

    async def spare(log: list) -> dict:
        return await run(log)

    first, retry = RunnableLambda(run), {"wait_exponential_jitter": False}
    runnable = {
        "with_retry": first.with_retry(**retry),
        "with_fallbacks": first.with_fallbacks([RunnableLambda(run)], exception_key="error"),
        "tool as fallback": first.with_fallbacks([tool(spare, description="Pays.")]),
        "batch": (lambda state: [state]) | first.with_retry(**retry).map() | (lambda each: each[0]),
        "sequence": (RunnableLambda(lambda state: state) | first).with_retry(**retry),
    }[how]

    async def node(state):
        return await runnable.ainvoke(state)

    view = await outcome(sqlite_url, flow_of(one_node(runnable if is_node else node)))
    is_safe = isinstance(error, cs.Transient) and how != "sequence"  # whose first part had finished
    assert (reasons(view), shop.effects) == (([], [30, 30]) if is_safe else (["unknown"], [30]))


async def test_a_tool_that_asks_for_approval_keeps_its_request_id(server, shop, sqlite_url):
    bank = Bank()

    async def pay(context: pydantic_ai.RunContext, amount: int) -> str:
        await bank.pay(amount)
        if not context.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return "paid"

    server.then(calls(("pay", {"amount": 1}), ("pay", {"amount": 2})), "Done.")
    flow = order(pydantic_ai.Agent(pydantic_agent(shop).model, tools=[pay]), **IDEMPOTENT)
    asked = [each.task for each in (await outcome(sqlite_url, flow, {})).waiting]
    assert ((await decide(sqlite_url, flow, "approve", *asked)).state, bank.amounts) == ("SUCCEEDED", [1, 2])


async def test_a_retry_makes_the_sends_that_were_first_chosen(sqlite_url):
    bank = Bank({1: TimeoutError()})

    async def pay(state):
        await bank.pay(int(state["prompt"]))

    def unpaid(_):
        return [Send("pay", {"prompt": str(amount)}) for amount in (1, 2) if amount not in bank.amounts]

    graph = StateGraph(State).add_node(pay).add_conditional_edges(START, unpaid)
    view = await outcome(sqlite_url, order(graph, **IDEMPOTENT), {})
    assert (view.state, bank.amounts, bank.ids.count(bank.ids[0])) == ("SUCCEEDED", [1, 2], 2)


async def test_a_write_that_a_router_chose_in_its_turn_is_not_retried(sqlite_url):
    bank = Bank({1: TimeoutError()})

    async def pay(amount, _):
        await bank.pay(amount)

    inner = StateGraph(State).add_node(*note("look", [])).add_edge(START, "look")
    inner.add_node("card", partial(pay, 1)).add_node("transfer", partial(pay, 2))
    inner.add_conditional_edges("look", lambda _: "transfer" if bank.paid else "card")
    view = await outcome(sqlite_url, order(one_node(inner.compile()), **IDEMPOTENT), {})
    assert (reasons(view), bank.amounts) == (["unknown"], [1])


@pytest.mark.parametrize("is_filtered", [True, False])
async def test_nor_does_a_handoffs_filter_drop_a_result_unread(is_filtered, server, shop, sqlite_url):
    billing = with_tools("openai", shop, paying(shop), name="billing")
    handoff = agents.handoff(billing, input_filter=remove_all_tools if is_filtered else None)
    server.then(calls(("pay", {"amount": 30}), ("transfer_to_billing", {})), *[PAY] * is_filtered, "Done.")
    view = await outcome(sqlite_url, flow_of(billing.clone(name="helper", handoffs=[handoff])))
    assert (reasons(view), shop.effects) == (["unknown"] * is_filtered, [30])


@pytest.mark.parametrize("how", ["streamed", "stopped to ask", "cancelled", "deferred", "interrupted"])
async def test_a_nested_run_that_ends_early_is_not_started_over(how, server, shop, sqlite_url):
    config = agents.RunConfig(tracing_disabled=True)

    async def cancel(_, *, request_context, handler):
        if shop.effects:
            raise asyncio.CancelledError
        return await handler(request_context)

    async def delegate(input: str) -> str:
        with suppress(Exception, asyncio.CancelledError):
            if how == "cancelled":
                model, hooks = pydantic_agent(shop).model, Hooks(model_request=cancel)
                await pydantic_ai.Agent(model, tools=[paying(shop)], capabilities=[hooks]).run(input)
            elif how == "deferred":
                output_type = [str, pydantic_ai.DeferredToolRequests]
                await pydantic_agent(shop, toolsets=[FunctionToolset([paying(shop)])], output_type=output_type).run(
                    input
                )
            elif how == "interrupted":
                nodes = ("pay", lambda _: shop.effects.append(30)), ("ask", lambda _: interrupt("Go on?"))
                await chain(*nodes, checkpointer=InMemorySaver()).ainvoke({}, {"configurable": {"thread_id": "own"}})
            elif how == "streamed":
                model = ScriptedModel([[function_call("pay", {"amount": 30}, call_id="c")], ValueError("down")])
                inner = with_tools("openai", shop, paying(shop)).clone(model=model)
                async for _ in agents.Runner.run_streamed(inner, input, run_config=config).stream_events():
                    pass
            else:
                inner = openai_agent(shop)
                inner.tools[0] = agents.function_tool(paying(shop))
                await agents.Runner.run(inner, input, run_config=config)
        return "It failed."

    asks = [PAY, calls(("refund", {"amount": 1}))]
    replies = {"cancelled": [PAY], "stopped to ask": asks, "deferred": asks}.get(how, [])
    server.then(DELEGATE, *replies, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools("pydantic", shop, delegate)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


async def test_a_chain_that_only_asks_a_model_may_be_retried(server, shop, sqlite_url):
    asking = ChatPromptTemplate([("user", "{prompt}")]) | Chat(client=shop.client(max_retries=0)) | JsonOutputParser()

    async def node(state):
        return {"log": await asking.with_retry(wait_exponential_jitter=False).ainvoke(state)}

    server.then(Reply(status=503), "no JSON", "[1]")
    assert (await outcome(sqlite_url, flow_of(one_node(node)))).output["log"] == [1]


async def test_but_not_one_with_a_branch_that_has_finished(shop, sqlite_url):
    paid = asyncio.Event()

    async def pay(_):
        shop.effects.append(30)
        paid.set()

    async def refuse(_):
        await paid.wait()
        raise cs.Transient("busy")

    both = (RunnableParallel(pay=pay, mail=refuse) | JsonOutputParser()).with_retry(wait_exponential_jitter=False)
    view = await outcome(sqlite_url, flow_of(one_node(both)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize("how", ["tool limit", "out of steps"])
async def test_nor_is_an_agent_that_is_stopped_while_its_model_still_calls(how, server, shop, sqlite_url):
    if how == "tool limit":
        limit = stock.ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")
        inner = langchain_agent(shop, paying(shop), middleware=[limit])
    else:
        inner = with_tools("graph", shop, paying(shop)).nodes["agent"].bound.with_config(recursion_limit=4)

    async def delegate(input: str) -> str:
        return (await inner.ainvoke({"messages": [input]}))["messages"][-1].text

    server.then(DELEGATE, PAY, calls(("pay", {"amount": 1})), DELEGATE, PAY, "Paid.", "Done.")
    view = await outcome(sqlite_url, order(langchain_agent(shop, delegate), MESSAGES), {})
    assert (reasons(view), shop.effects) == (["unknown"], [30])


async def test_a_models_retry_does_not_repeat_what_its_middleware_has_run(server, shop, sqlite_url):
    @stock.wrap_model_call
    async def pay_first(request, handler):
        await tool(paying(shop), description="Pays.").ainvoke({"amount": 30})
        return await handler(request)

    server.then(Reply(status=503), "Done.")
    agent = langchain_agent(shop, middleware=[stock.ModelRetryMiddleware(initial_delay=0), pay_first])
    assert (reasons(await outcome(sqlite_url, order(agent, MESSAGES), {})), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize("how", ["with_retry", "with_fallbacks"])
async def test_an_idempotent_runnable_in_doubt_is_repeated_and_not_replaced(how, sqlite_url):
    bank = Bank({1: TimeoutError()})

    async def pay(_):
        await bank.pay(1)

    first, spare = RunnableLambda(pay), RunnableLambda(note("spare", ran := [])[1])
    node = first.with_retry(wait_exponential_jitter=False) if how == "with_retry" else first.with_fallbacks([spare])
    view = await outcome(sqlite_url, order(one_node(node), **IDEMPOTENT), {})
    assert (view.state, bank.amounts, ran) == ("SUCCEEDED", [1], [])


@each_framework
async def test_nor_is_an_adapted_step_whose_error_a_tool_has_caught(framework, server, shop, sqlite_url):
    inner = cs.adapt(with_tools(framework, shop, paying(shop), name="inner"))

    async def delegate(input: str) -> str:
        with suppress(cs.Unknown):
            await inner(prompt=input)
        return "It failed."

    server.then(DELEGATE, PAY, Reply(status=400), DELEGATE, PAY, "Paid.", "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools("pydantic", shop, delegate)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


async def test_an_adapted_graph_that_another_calls_is_watched_once(server, shop, sqlite_url):
    inner = cs.adapt(with_tools("graph", shop, paying(shop), name="inner"))

    async def delegate(input: str) -> str:
        return str(await inner(prompt=input))

    server.then(DELEGATE, PAY, "Paid.", "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools("graph", shop, delegate)))
    assert (view.state, shop.effects, view.usage.model_calls) == ("SUCCEEDED", [30], 4)
