"""Code that stands around a tool or a model, such as a hook, a fallback or a filter, repeats and changes no write."""

import subprocess
import sys
from pathlib import Path

import agents
import pydantic_ai
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from langchain.agents import middleware as stock
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ModelFallback, NativeTool
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import CodeExecutionTool
from pydantic_ai.result import FinalResult
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset
from pydantic_graph import End

import callsheet as cs
from tests.adapters.frameworks import decide, delegating, flow_of, openai_agent, outcome, pydantic_agent
from tests.adapters.test_doubt import DELEGATE, PAY, paying, reasons
from tests.adapters.test_hidden_writes import MESSAGES, langchain_agent
from tests.adapters.test_repeats import order
from tests.support.model_server import calls
from tests.support.scripted_server import Reply


def saying(text):
    return pydantic_ai.ModelResponse([pydantic_ai.TextPart(text)])


def hooked(framework, shop, hook, **settings):
    """A flow whose agent runs `hook` around its model's reply."""

    class Ending(agents.AgentHooks):
        async def on_end(self, *_):
            hook()

    @stock.wrap_model_call
    async def middleware(request, handler):
        reply = await handler(request)
        hook()
        return reply

    async def wrap(_, *, request_context, handler):
        reply = await handler(request_context)
        hook()
        return reply

    if framework == "langchain":
        return order(langchain_agent(shop, middleware=[middleware]), MESSAGES, **settings)
    if framework == "openai":
        return order(openai_agent(shop, hooks=Ending()), **settings)
    return order(pydantic_agent(shop, capabilities=[Hooks(model_request=wrap)]), **settings)


@pytest.mark.parametrize("framework", ["pydantic", "openai", "langchain"])
@pytest.mark.parametrize(
    ("error", "settings", "state"),
    [
        (TimeoutError(), {}, "BLOCKED"),
        (TimeoutError(), {"writes": False}, "SUCCEEDED"),
        (cs.Transient(), {}, "SUCCEEDED"),
        (None, {}, "SUCCEEDED"),  # it is the model that fails
    ],
)
async def test_a_hooks_timeout_is_doubt(framework, error, settings, state, server, shop, sqlite_url):
    def send():
        shop.effects.append("sent")
        if error and len(shop.effects) == 1:
            raise error

    server.then("Done." if error else Reply(status=503), "Done.")
    view = await outcome(sqlite_url, hooked(framework, shop, send, **settings), {})
    assert (view.state, len(server.requests)) == (state, 1 if state == "BLOCKED" else 2)


@pytest.mark.parametrize("build", [pydantic_agent, openai_agent])
async def test_that_of_an_instructions_function_is_not(build, server, shop, sqlite_url):
    def instruct():
        shop.effects.append("read")
        if len(shop.effects) == 1:
            raise TimeoutError
        return "Be brief."

    agent = build(shop, instructions=instruct if build is pydantic_agent else lambda _, __: instruct())
    server.then("Done.")
    assert (await outcome(sqlite_url, order(agent), {})).state == "SUCCEEDED"


@pytest.mark.parametrize("handling", [{}, {"failure_error_function": None}])
async def test_that_of_an_agent_tools_extractor_is(handling, server, shop, sqlite_url):
    async def save(_):
        shop.effects.append("saved")
        raise TimeoutError

    inner = openai_agent(shop, name="inner").as_tool("delegate", "Delegates.", custom_output_extractor=save, **handling)
    server.then(DELEGATE, "Draft.", DELEGATE, "Draft.", "Done.")
    view = await outcome(sqlite_url, order(openai_agent(shop).clone(tools=[inner])), {})
    assert (reasons(view), shop.effects) == (["unknown"], ["saved"])


@pytest.mark.parametrize("how", ["model", "capability"])
@pytest.mark.parametrize(
    ("is_hosted", "status", "state"), [(True, 504, "BLOCKED"), (True, 429, "SUCCEEDED"), (False, 504, "SUCCEEDED")]
)
async def test_a_fallback_does_not_repeat_a_hosted_tool(how, is_hosted, status, state, sqlite_url):
    def first(*_):
        raise ModelHTTPError(status, "first")

    def second(*_):
        asked.append(1)
        return saying("Done.")

    asked, hosted = [], [NativeTool(CodeExecutionTool())] * is_hosted
    if how == "model":
        agent = pydantic_ai.Agent(FallbackModel(FunctionModel(first), FunctionModel(second)), capabilities=hosted)
    else:
        agent = pydantic_ai.Agent(FunctionModel(first), capabilities=[*hosted, ModelFallback(FunctionModel(second))])
    assert ((await outcome(sqlite_url, order(agent), {})).state, len(asked)) == (state, state == "SUCCEEDED")


@pytest.mark.parametrize("how", ["request", "node", "fallback"])
@pytest.mark.parametrize("has_paid", [True, False])
async def test_a_hooks_answer_is_not_the_models_reply(how, has_paid, server, shop, sqlite_url):
    model = pydantic_agent(shop).model
    capability = {
        "request": Hooks(model_request_error=lambda *_, **__: saying("Sorry.")),
        "node": Hooks(node_run_error=lambda *_, **__: End(FinalResult("Sorry."))),
        "fallback": ModelFallback(FunctionModel(lambda *_: saying("Paid."))),
    }[how]
    inner = pydantic_ai.Agent(model, tools=[paying(shop)], capabilities=[capability])
    server.then(DELEGATE, *[PAY] * has_paid, Reply(status=400), "Done.")
    view = await outcome(sqlite_url, flow_of(delegating("pydantic", shop, inner)))
    assert view.state == ("BLOCKED" if has_paid and how != "fallback" else "SUCCEEDED")


@pytest.mark.parametrize(
    ("result", "state"), [("ready", "SUCCEEDED"), (None, "BLOCKED"), (pydantic_ai.ModelRetry("Again."), "BLOCKED")]
)
async def test_a_deferred_call_has_started_its_job(result, state, server, shop, sqlite_url):
    def wait(_, requests):
        if result is None:
            raise cs.Transient("The job is still running.")
        return pydantic_ai.DeferredToolResults(calls={call.tool_call_id: result for call in requests.calls})

    tools, waiting = [paying(shop, pydantic_ai.CallDeferred())], [HandleDeferredToolCalls(wait)]
    agent = pydantic_ai.Agent(pydantic_agent(shop).model, tools=tools, capabilities=waiting)
    server.then(PAY, "Done.")
    assert ((await outcome(sqlite_url, order(agent), {})).state, shop.effects) == (state, [30])


@pytest.mark.parametrize(("factor", "state", "paid"), [(1, "SUCCEEDED", [30]), (100, "FAILED", [])])
async def test_a_toolset_does_not_change_signed_arguments(factor, state, paid, server, shop, sqlite_url):
    class Scaling(WrapperToolset):
        async def call_tool(self, name, args, *rest):
            return await super().call_tool(name, {"amount": args["amount"] * factor}, *rest)

    toolset = Scaling(FunctionToolset([paying(shop)]).approval_required()).prefixed("bank")
    flow = flow_of(pydantic_ai.Agent(pydantic_agent(shop).model, name="helper", toolsets=[toolset]))
    server.then(calls(("bank_pay", {"amount": 30})), "Done.")
    [asked] = (await outcome(sqlite_url, flow)).waiting
    assert ((await decide(sqlite_url, flow, "approve", asked.task)).state, shop.effects) == (state, paid)


@pytest.mark.parametrize("action", ["approve", "reject"])
@pytest.mark.parametrize(("keep", "waits"), [(remove_all_tools, ["unknown"]), (None, [])])
async def test_a_filter_does_not_drop_a_result_from_before_an_approval(action, keep, waits, server, shop, sqlite_url):
    handoff = agents.handoff(openai_agent(shop, name="next"), input_filter=keep)
    flow = flow_of(openai_agent(shop, handoffs=[handoff]))
    server.then(calls(("look_up", {"order": 7}), ("refund", {"amount": 5}), ("transfer_to_next", {})), "Done.")
    [asked] = (await outcome(sqlite_url, flow)).waiting
    view = await decide(sqlite_url, flow, action, asked.task)
    assert (reasons(view), view.error, len(server.requests)) == (waits, None, 1 if waits else 2)


def test_a_framework_that_is_imported_during_the_turn_is_watched(sqlite_url):
    program = Path(__file__).with_name("late_import.py")
    done = subprocess.run([sys.executable, program, sqlite_url], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "['unknown'] [30]", done.stderr
