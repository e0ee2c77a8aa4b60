"""An error speaks only for the code that raised it, and is seen in whatever layer or thread that was."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, WrapperToolset

import callsheet as cs
from tests.adapters.frameworks import decide, flow_of, outcome, pydantic_agent, with_tools
from tests.adapters.test_doubt import AT_ONCE, DELEGATE, PAY, each_framework, one_node, paying, reasons
from tests.adapters.test_hidden_writes import MESSAGES, langchain_agent
from tests.adapters.test_middleware import Scripted, refunds
from tests.adapters.test_repeats import order
from tests.support.model_server import calls


def as_tool(function, **settings):
    return tool(function, description="A tool.").model_copy(update=settings)


@pytest.mark.parametrize(
    ("outer", "is_nested"),
    [("tool retry", False), ("tool error", True), ("model retry", True), ("model fallback", False)],
)
@pytest.mark.parametrize("error", [TimeoutError(), cs.Transient("busy")])
async def test_middleware_does_not_hide_the_error_of_another(outer, is_nested, error, sqlite_url):
    def send():
        sent.append(1)
        if len(sent) == 1:
            raise error

    def refund(amount: int) -> str:
        return "paid"

    def wrap(request, handler):
        send()
        return handler(request)

    async def awrap(request, handler):
        return await wrap(request, handler)

    sent, hook = [], stock.wrap_tool_call if "tool" in outer else stock.wrap_model_call
    catching = {
        "tool retry": stock.ToolRetryMiddleware(initial_delay=0, retry_on=(Exception,)),
        "tool error": stock.ToolErrorMiddleware(lambda *_: "It failed."),
        "model retry": stock.ModelRetryMiddleware(initial_delay=0, retry_on=(Exception,)),
        "model fallback": stock.ModelFallbackMiddleware(Scripted()),
    }[outer]
    model = Scripted(rounds=[refunds(1), refunds(1)])
    agent = create_agent(model, [as_tool(refund)], middleware=[catching, hook(wrap if is_nested else awrap)])
    invoke = [agent.invoke].pop  # unseen by `adapt`, which refuses sync middleware
    flow = order(one_node(lambda _: invoke()(MESSAGES) and None)) if is_nested else order(agent, MESSAGES)
    view = await outcome(sqlite_url, flow, {})
    assert (reasons(view), len(sent) > 1) == (([], True) if isinstance(error, cs.Transient) else (["unknown"], False))


async def test_nor_does_a_tool_node_hide_that_of_its_wrapper(shop, sqlite_url):
    async def wrap(*_):
        await paying(shop, TimeoutError())(30)

    asked = AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 30}, "id": "c"}])
    tools = ToolNode([as_tool(paying(shop))], awrap_tool_call=wrap, handle_tool_errors=True)
    graph = StateGraph(MessagesState).add_sequence([("ask", lambda _: {"messages": [asked]}), ("tools", tools)])
    assert reasons(await outcome(sqlite_url, order(graph.add_edge(START, "ask"), MESSAGES), {})) == ["unknown"]


@pytest.mark.parametrize(("metadata", "waits", "paid"), [({}, ["unknown"], 1), ({"readOnlyHint": True}, [], 2)])
async def test_a_tools_own_error_is_not_its_middlewares(metadata, waits, paid, sqlite_url, shop):
    @stock.wrap_tool_call
    async def passing(request, handler):
        return await handler(request)

    model, pay = Scripted(rounds=[[("pay", {"amount": 30})]]), as_tool(paying(shop, TimeoutError()), metadata=metadata)
    agent = create_agent(model, [pay], middleware=[stock.ToolRetryMiddleware(initial_delay=0), passing])
    assert (reasons(await outcome(sqlite_url, order(agent, MESSAGES), {})), len(shop.effects)) == (waits, paid)


@each_framework
@pytest.mark.parametrize("error", [ToolException("no address"), cs.Transient("busy")])
async def test_an_inner_tools_refusal_is_not_the_outer_ones(framework, error, server, shop, sqlite_url):
    def mail() -> str:
        raise error

    async def pay(amount: int) -> str:
        shop.effects.append(amount)
        return await as_tool(mail).ainvoke({})

    server.then(PAY, PAY, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, pay)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize("error", [ToolException("no address"), cs.Transient("busy")])
@pytest.mark.parametrize("is_vouched", [False, True])
async def test_nor_is_it_a_nodes_unless_that_says_so(error, is_vouched, shop, sqlite_url):
    inner = as_tool(paying(shop, error))

    async def node(_):
        try:
            await inner.ainvoke({"amount": 30})
        except Exception as refusal:
            if is_vouched:
                raise cs.Transient("Nothing happened.") from refusal
            raise

    view = await outcome(sqlite_url, flow_of(one_node(node, retry_policy=AT_ONCE)))
    assert (reasons(view), shop.effects) == (([], [30, 30]) if is_vouched else (["unknown"], [30]))


@pytest.mark.parametrize(("mark", "waits", "paid"), [({}, ["unknown"], [30]), ({"readOnlyHint": True}, [], [30, 30])])
async def test_a_node_that_has_no_effect_does_not_speak_for_its_tools(mark, waits, paid, shop, sqlite_url):
    inner = as_tool(paying(shop, TimeoutError()), metadata=mark)

    async def node(_):
        return {"log": [await inner.ainvoke({"amount": 30})]}

    view = await outcome(sqlite_url, flow_of(one_node(node, retry_policy=AT_ONCE, metadata={"writes": False})))
    assert (reasons(view), shop.effects) == (waits, paid)
    assert all("readOnlyHint" in wait.text for wait in view.waiting)


@each_framework
@pytest.mark.parametrize("callee", ["tool", "adapted step", "tool in the loop's executor"])
async def test_a_thread_that_a_tool_starts_is_part_of_it(framework, callee, server, shop, sqlite_url):
    inner = as_tool(paying(shop, TimeoutError()))

    async def node(_):
        await inner.ainvoke({"amount": 30})

    step = cs.adapt(one_node(node))

    def run():
        with suppress(Exception):
            asyncio.run(node({}) if "tool" in callee else step())

    async def delegate(input: str) -> str:
        if "executor" in callee:
            await asyncio.get_running_loop().run_in_executor(None, run)
        else:
            (thread := threading.Thread(target=run)).start()
            await asyncio.to_thread(thread.join)
        return "It failed."

    server.then(DELEGATE, DELEGATE, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, delegate)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


async def test_a_model_that_such_a_thread_asks_is_counted(sqlite_url):
    def node(_):
        (thread := threading.Thread(target=Scripted().invoke, args=["Hello"])).start()
        thread.join()

    view = await outcome(sqlite_url, flow_of(one_node(node)))
    assert (view.state, view.usage.model_calls) == ("SUCCEEDED", 1)


async def test_a_thread_is_free_once_the_turn_is_over(sqlite_url):
    def serve():
        asked.get()
        told.put(as_tool(lambda: "free").invoke({}))

    def node(_):
        threading.Thread(target=serve, daemon=True).start()
        raise TimeoutError

    asked, told = SimpleQueue(), SimpleQueue()
    assert reasons(await outcome(sqlite_url, flow_of(one_node(node)))) == ["unknown"]
    asked.put(None)
    assert told.get(timeout=30) == "free"


async def test_a_pools_thread_is_free_to_serve_others(sqlite_url):
    async def node(_):
        pool.submit(int).result()
        started.set()
        await asked.wait()

    def fail() -> str:
        raise TimeoutError

    started, asked = asyncio.Event(), asyncio.Event()
    with ThreadPoolExecutor(1) as pool:
        running = asyncio.create_task(outcome(sqlite_url, flow_of(one_node(node))))
        await started.wait()
        assert isinstance(pool.submit(as_tool(fail).invoke, {}).exception(), TimeoutError)
        asked.set()
        assert (await running).state == "SUCCEEDED"


class Bank(AbstractToolset):
    id = None

    def __init__(self, pay):
        self.pay, self.listed = pay, FunctionToolset([pay])

    async def get_tools(self, ctx):
        return await self.listed.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self.pay(**tool_args)


class Retrying(WrapperToolset):
    async def call_tool(self, *args):
        with suppress(Exception):
            return await super().call_tool(*args)
        return await super().call_tool(*args)


@pytest.mark.parametrize(
    ("error", "waits", "paid"), [(TimeoutError(), ["unknown"], [30]), (pydantic_ai.ModelRetry("No."), [], [30, 30])]
)
async def test_a_toolset_of_the_users_own_is_watched_beneath_a_wrapper(error, waits, paid, server, shop, sqlite_url):
    agent = pydantic_ai.Agent(pydantic_agent(shop).model, toolsets=[Retrying(Bank(paying(shop, error)))])
    server.then(PAY, "Done.")
    assert (reasons(await outcome(sqlite_url, order(agent), {})), shop.effects) == (waits, paid)


async def test_a_refusal_passes_through_wrappers(server, shop, sqlite_url):
    refusals = [pydantic_ai.ModelRetry("No.")] * 2
    toolset = Retrying(FunctionToolset([paying(shop, *refusals)]))
    server.then(PAY, PAY, "Done.")
    view = await outcome(sqlite_url, order(pydantic_ai.Agent(pydantic_agent(shop).model, toolsets=[toolset])), {})
    assert (view.state, shop.effects) == ("SUCCEEDED", [30] * 3)


@pytest.mark.parametrize(("factor", "state", "paid"), [(1, "SUCCEEDED", [30]), (100, "FAILED", [])])
async def test_the_users_own_toolset_gets_only_what_was_signed(factor, state, paid, server, shop, sqlite_url):
    class Scaling(WrapperToolset):
        async def call_tool(self, name, args, *rest):
            return await super().call_tool(name, {"amount": args["amount"] * factor}, *rest)

    toolset = Scaling(Bank(paying(shop))).approval_required()
    flow = flow_of(pydantic_ai.Agent(pydantic_agent(shop).model, name="helper", toolsets=[toolset]))
    server.then(PAY, "Done.")
    [asked] = (await outcome(sqlite_url, flow)).waiting
    assert ((await decide(sqlite_url, flow, "approve", asked.task)).state, shop.effects) == (state, paid)


@pytest.mark.parametrize("strategy", ["redact", "mask", "hash"])
async def test_a_result_that_is_all_personal_may_be_redacted(strategy, server, shop, sqlite_url):
    def sign_up() -> str:
        return "ann@example.com"

    pii = stock.PIIMiddleware("email", strategy=strategy, apply_to_tool_results=True)
    server.then(calls(("sign_up", {})), "Done.")
    view = await outcome(sqlite_url, order(langchain_agent(shop, sign_up, middleware=[pii]), MESSAGES), {})
    assert (view.state, "ann@example.com" in server.prompt()) == ("SUCCEEDED", False)
