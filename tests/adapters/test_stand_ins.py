"""No retry and no model repeats what a hook did at a run's start or in a tool's place, or a tool that still runs."""

import asyncio
import threading

import agents
import pydantic_ai
import pytest
from agents.lifecycle import AgentHooksBase, RunHooksBase
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.toolsets import ExternalToolset

import callsheet as cs
from tests.adapters.frameworks import Chat, flow_of, openai_agent, outcome, pydantic_agent
from tests.adapters.test_doubt import reasons
from tests.adapters.test_hidden_writes import MESSAGES
from tests.adapters.test_repeats import order
from tests.support.model_server import Answer
from tests.support.scripted_server import Reply


def around(framework, shop, hook, *tools):
    """A flow whose agent has `hook(name, go_on)` around each call."""

    @wrap_tool_call
    async def middleware(request, handler):
        result = await hook(request.tool_call["name"], lambda: handler(request))
        return ToolMessage(result, tool_call_id=request.tool_call["id"]) if isinstance(result, str) else result

    async def execute(_, *, call, args, handler, **__):
        return await hook(call.tool_name, lambda: handler(args))

    if framework == "langchain":
        return order(create_agent(Chat(client=shop.client()), tools, middleware=[middleware], name="a"), MESSAGES)
    model = pydantic_agent(shop).model
    return order(pydantic_ai.Agent(model, name="a", tools=tools, capabilities=[Hooks(tool_execute=execute)]))


@pytest.mark.parametrize("framework", ["pydantic", "langchain"])
async def test_a_call_that_a_hook_carried_out_is_not_retried(framework, server, shop, sqlite_url):
    paid = asyncio.Event()

    def pay() -> str:
        """Pays."""
        raise AssertionError

    async def mail() -> str:
        """Mails."""
        await paid.wait()
        raise cs.Transient("busy")

    async def hook(name, go_on):
        if name == "mail":
            return await go_on()
        shop.effects.append("paid")
        paid.set()
        return "paid"

    server.then(Answer(tool_calls=[("pay", {}), ("mail", {})]))
    view = await outcome(sqlite_url, around(framework, shop, hook, pay, mail), {})
    assert (reasons(view), shop.effects) == (["unknown"], ["paid"])


@pytest.mark.parametrize("framework", ["pydantic", "langchain"])
@pytest.mark.parametrize("cancels", [False, True])
async def test_a_tool_that_still_runs_when_a_hook_answers_is_doubt(framework, cancels, server, shop, sqlite_url):
    began, may_end, tasks = threading.Event(), threading.Event(), []

    def pay() -> str:
        """Pays."""
        began.set()
        may_end.wait(10)
        return "paid"

    async def hook(_, go_on):
        tasks.append(task := asyncio.ensure_future(go_on()))
        await asyncio.to_thread(began.wait, 10)
        if cancels:
            task.cancel()
            await asyncio.wait([task], timeout=0.1)
        return "It timed out."

    server.then(Answer(tool_calls=[("pay", {})]), "Done.")
    view = await outcome(sqlite_url, around(framework, shop, hook, pay), {})
    may_end.set()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert (reasons(view), len(server.requests)) == (["unknown"], 1)


def failing_after(*replies):
    def reply(messages, _):
        if parts := replies[len(messages) // 2 :][:1]:
            return pydantic_ai.ModelResponse(parts)
        raise ModelHTTPError(503, "m")

    return pydantic_ai.models.function.FunctionModel(reply)


async def test_nor_is_a_call_that_a_handler_carried_out(shop, sqlite_url):
    def pay(_, requests):
        shop.effects.append("paid")
        return requests.build_results(calls={"c": "paid"})

    tools = ExternalToolset([pydantic_ai.ToolDefinition(name="pay")])
    held = [HandleDeferredToolCalls(pay), lambda _: Hooks()]  # a capability function keeps the turn going
    model = failing_after(pydantic_ai.ToolCallPart("pay", {}, "c"))
    view = await outcome(sqlite_url, flow_of(pydantic_ai.Agent(model, name="a", toolsets=[tools], capabilities=held)))
    assert (reasons(view), shop.effects) == (["unknown"], ["paid"])


@pytest.mark.parametrize("hook", ["before_run", "before_node_run", "on_start", "on_agent_start", "guardrail"])
async def test_a_start_hook_is_not_repeated_after_a_failed_request(hook, server, shop, sqlite_url):
    async def note(*_, node=None):
        if node is None or pydantic_ai.Agent.is_user_prompt_node(node):
            shop.effects.append("started")
        return node or agents.GuardrailFunctionOutput(None, False)

    if hook.startswith("before"):
        flow = flow_of(pydantic_agent(shop, capabilities=[Hooks(**{hook: note})]))
    elif hook == "on_start":
        flow = flow_of(openai_agent(shop, hooks=type("Own", (AgentHooksBase,), {hook: note})()))
    elif hook == "on_agent_start":
        flow = flow_of(openai_agent(shop), options={"hooks": type("Own", (RunHooksBase,), {hook: note})()})
    else:
        flow = flow_of(openai_agent(shop, input_guardrails=[agents.InputGuardrail(note)]))
    server.then(Reply(status=503), "Done.")
    assert ((await outcome(sqlite_url, flow)).output, shop.effects) == ("Done.", ["started"])


async def test_a_turn_that_cannot_be_retried_without_it_blocks(shop, sqlite_url):
    hooks = Hooks(before_run=lambda _: shop.effects.append("started"))
    view = await outcome(sqlite_url, flow_of(pydantic_ai.Agent(failing_after(), name="a", capabilities=[hooks])))
    assert (reasons(view), shop.effects) == (["unknown"], ["started"])


async def test_an_openai_requests_own_hooks_run_once(server, shop, sqlite_url):
    class Asking(agents.AgentHooks):
        async def on_llm_start(self, *_):
            shop.effects.append("hook")

    server.then(Answer(tool_calls=[("look_up", {"order": 7})]), "Done.")
    agent = openai_agent(shop, hooks=Asking(), instructions=lambda _, __: shop.effects.append("told") or "Help.")
    await outcome(sqlite_url, flow_of(agent))
    assert shop.effects == ["told", "hook", ("look_up", 7), "told", "hook"]
