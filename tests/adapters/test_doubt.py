"""A tool or node that may have had its effect is never followed by a model, a retry or a handler."""

import asyncio
import sys

import agents
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy
from openai.types.responses import ResponseCustomToolCall
from pydantic import TypeAdapter

import callsheet as cs
from tests.adapters.frameworks import Chat, delegating, flow_of, openai_agent, outcome, pydantic_agent, with_tools
from tests.adapters.test_graph import State
from tests.adapters.test_mcp import SERVER
from tests.support.model_server import calls
from tests.support.scripted_server import Reply

FRAMEWORKS = ["pydantic", "openai", "graph"]
PAY, DELEGATE = calls(("pay", {"amount": 30})), calls(("delegate", {"input": "Pay."}))
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def paying(shop, *errors):
    """Pays, and raises the next of `errors`, if there is one."""
    errors = list(errors)

    async def pay(amount: int) -> str:
        shop.effects.append(amount)
        if not errors:
            return "paid"
        if (error := errors.pop(0)) == "hang":
            await asyncio.Event().wait()
        if error == "bad reply":
            TypeAdapter(int).validate_python("receipt")
        raise error

    return pay


def reasons(view):
    return [wait.reason for wait in view.waiting]


def one_node(node, **settings):
    return StateGraph(State).add_node("pay", node, **settings).add_edge(START, "pay").compile(name="helper")


@each_framework
@pytest.mark.parametrize("error", [cs.Unknown("lost"), KeyError("id"), TimeoutError(), ConnectionError(), "bad reply"])
async def test_the_model_is_not_told_of_doubt(framework, error, server, shop, sqlite_url):
    server.then(PAY, PAY, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, paying(shop, error))))
    assert (reasons(view), shop.effects, len(server.requests)) == (["unknown"], [30], 1)


@each_framework
async def test_a_person_may_repeat_the_turn(framework, server, shop, db):
    server.then(PAY, *[PAY] * (framework != "pydantic"), "Done.")
    flow = flow_of(with_tools(framework, shop, paying(shop, KeyError("receipt"))))
    [waiting] = (await outcome(db, flow)).waiting
    assert "tool 'pay' raised KeyError: 'receipt'" in waiting.text
    async with cs.Engine(db, flows=[flow], config=cs.Config()) as engine:
        await engine.run("r").resolve(waiting.task, "retry")
        assert ((await engine.run("r").settled()).state, shop.effects) == ("SUCCEEDED", [30, 30])


@pytest.mark.parametrize("framework", ["pydantic", "openai"])
async def test_the_frameworks_own_timeout_is_doubt(framework, server, shop, sqlite_url):
    server.then(PAY, PAY, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, paying(shop, "hang"), timeout=0.05)))
    assert (reasons(view), shop.effects, len(server.requests)) == (["unknown"], [30], 1)


@each_framework
async def test_a_definite_error_goes_to_the_model_without_its_secrets(framework, server, shop, sqlite_url):
    server.then(calls(("pay", {"amount": "much"})), PAY, "Done.")
    pay = paying(shop, cs.Permanent("https://ann:hunter2hunter2@bank.example said no"))
    telling = {"failure_error_function": lambda _, error: str(error)} if framework == "openai" else {}
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, pay, **telling)))
    assert (view.state, shop.effects) == ("SUCCEEDED", [30])
    assert "said no" in server.prompt() and "hunter2" not in server.prompt()


@pytest.mark.parametrize(("framework", "kind"), [("pydantic", pydantic_ai.ModelRetry), ("graph", ToolException)])
async def test_a_tool_may_ask_the_model_again(framework, kind, server, shop, sqlite_url):
    server.then(PAY, PAY, "Done.")
    pay = paying(shop, kind("https://ann:hunter2hunter2@bank.example said no"))
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, pay)))
    assert (view.state, shop.effects) == ("SUCCEEDED", [30, 30])
    assert "said no" in server.prompt() and "hunter2" not in server.prompt()


async def test_a_plain_bug_still_just_fails_with_its_traceback(server, shop, sqlite_url):
    agent = pydantic_agent(shop)
    agent.tool_plain(paying(shop, KeyError("receipt")))
    server.then(PAY)
    view = await outcome(sqlite_url, flow_of(agent))
    assert (view.state, view.error["type"], "in pay" in view.error["traceback"]) == ("FAILED", "KeyError", True)
    async with cs.Engine(sqlite_url, worker=False, config=cs.Config()) as engine:
        with pytest.raises(cs.Refused, match="repeat"):
            await engine.run("r").retry()


@pytest.mark.parametrize(
    ("outer", "inner"), [*zip(FRAMEWORKS, FRAMEWORKS, strict=True), ("graph", "pydantic"), ("pydantic", "openai")]
)
async def test_doubt_in_a_nested_agent_stops_both(outer, inner, server, shop, sqlite_url):
    server.then(DELEGATE, PAY, PAY, "Done.", "Done.")
    agent = delegating(outer, shop, with_tools(inner, shop, paying(shop, KeyError("id")), name="inner"))
    view = await outcome(sqlite_url, flow_of(agent))
    assert (reasons(view), shop.effects, view.usage.model_calls) == (["unknown"], [30], 2)


@each_framework
async def test_a_nested_agent_that_fails_after_paying_is_not_called_again(framework, server, shop, sqlite_url):
    server.then(DELEGATE, PAY, Reply(status=400), DELEGATE, PAY, "Done.", "Done.")
    agent = delegating(framework, shop, with_tools(framework, shop, paying(shop), name="inner"))
    assert (reasons(await outcome(sqlite_url, flow_of(agent))), shop.effects) == (["unknown"], [30])


async def test_an_agent_tool_that_fails_before_any_tool_is_no_doubt(server, shop, sqlite_url):
    server.then(DELEGATE, Reply(status=400), "Sorry.")
    agent = delegating("openai", shop, with_tools("openai", shop, paying(shop), name="inner"))
    assert (await outcome(sqlite_url, flow_of(agent))).output == "Sorry."


async def test_doubt_after_a_handoff(server, shop, sqlite_url):
    billing = with_tools("openai", shop, paying(shop, KeyError("id")), name="billing")
    server.then(calls(("transfer_to_billing", {})), PAY, PAY, "Done.")
    view = await outcome(sqlite_url, flow_of(openai_agent(shop, handoffs=[billing])))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize("framework", ["pydantic", "openai"])
async def test_an_output_function_or_a_handoffs_callback_is_work(framework, server, shop, sqlite_url):
    pay = paying(shop, ConnectionError())
    if framework == "pydantic":
        agent = pydantic_agent(shop, output_type=pydantic_ai.ToolOutput(pay, name="pay"))
    else:
        billing = openai_agent(shop, name="billing")
        agent = openai_agent(shop, handoffs=[agents.handoff(billing, "pay", on_handoff=lambda _: pay(30))])
    server.default = PAY
    assert (reasons(await outcome(sqlite_url, flow_of(agent))), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize(
    ("call", "expected"),
    [(("pay", {"fail": True}), ["unknown"]), (("pay", {"crash": True}), ["unknown"]), (("pid", {"fail": True}), [])],
)
async def test_an_agents_own_mcp_server(call, expected, server, shop, sqlite_url, tmp_path):
    (ledger := tmp_path / "ledger").touch()
    server.then(*[calls((call[0], call[1] | {"ledger": str(ledger)}))] * 2, "Done.")
    command = {"command": sys.executable, "args": [SERVER]}
    retrying = {"max_retry_attempts": 2, "retry_backoff_seconds_base": 0, "client_session_timeout_seconds": 60}
    async with MCPServerStdio(command, **retrying) as tools:
        view = await outcome(sqlite_url, flow_of(openai_agent(shop, mcp_servers=[tools])))
    assert (reasons(view), ledger.read_text().count("paid")) == (expected, len(expected))


@pytest.mark.parametrize("error", [ConnectionError(), "hang"])
@pytest.mark.parametrize("policy", [{"retry_policy": AT_ONCE}, {"error_handler": lambda _: {"log": ["by cheque"]}}])
async def test_a_nodes_retry_or_handler_does_not_follow_doubt(policy, error, shop, sqlite_url):
    pay = paying(shop, error)

    async def node(_):
        return {"log": [await pay(30)]}

    view = await outcome(sqlite_url, flow_of(one_node(node, timeout=0.2, **policy)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize(
    ("error", "settings", "adapting"),
    [
        (cs.Transient(), {}, {}),
        (ConnectionError(), {"metadata": {"writes": False}}, {}),
        (ConnectionError(), {}, {"idempotent": True}),
        (ConnectionError(), {}, {"idempotent": True, "writes": True}),
    ],
)
async def test_a_node_that_is_safe_to_repeat_keeps_its_retry_policy(error, settings, adapting, shop, sqlite_url):
    pay = paying(shop, error)

    async def node(_):
        return {"log": [await pay(30)]}

    view = await outcome(sqlite_url, flow_of(one_node(node, retry_policy=AT_ONCE, **settings), **adapting))
    assert (view.output["log"], [task.attempts for task in view.tasks if task.kind == "call"]) == (["paid"], [1])


async def test_a_node_is_not_retried_over_a_tool_that_finished(shop, sqlite_url):
    async def node(_):
        await tool(paying(shop), description="Pays.").ainvoke({"amount": 30})
        raise cs.Transient("busy")

    view = await outcome(sqlite_url, flow_of(one_node(node, retry_policy=AT_ONCE)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


@pytest.mark.parametrize(("amount", "expected"), [(30, ["unknown"]), ("much", [])])
async def test_a_tool_that_handles_its_own_validation_errors(amount, expected, shop, sqlite_url):
    pay = tool(paying(shop, "bad reply"), description="Pays.")
    pay.handle_validation_error = True

    async def node(_):
        return {"log": [await pay.ainvoke({"amount": amount})]}

    assert reasons(await outcome(sqlite_url, flow_of(one_node(node)))) == expected


@each_framework
@pytest.mark.parametrize("adapting", [{"idempotent": True}, {"writes": False}])
async def test_an_agent_that_only_reads_tells_its_model(framework, adapting, server, shop, sqlite_url):
    server.then(PAY, "Sorry.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, paying(shop, KeyError("id"))), **adapting))
    assert (view.state, len(server.requests)) == ("SUCCEEDED", 2)


@pytest.mark.parametrize("framework", ["pydantic", "openai"])
@pytest.mark.parametrize("writes", [True, None])
async def test_an_idempotent_write_is_repeated_under_the_same_request_id(framework, writes, server, shop, sqlite_url):
    async def pay(amount: int) -> str:
        shop.effects.append(cs.context().request_id)
        if len(shop.effects) == 1:
            raise TimeoutError
        return "paid"

    server.then(PAY, "Done.")
    view = await outcome(sqlite_url, flow_of(with_tools(framework, shop, pay), idempotent=True, writes=writes))
    assert (view.state, len(shop.effects), len(set(shop.effects))) == ("SUCCEEDED", 2, 1)
    assert "rror" not in server.prompt() and view.usage.model_calls == len(server.requests) == 2


@each_framework
@pytest.mark.parametrize("status", [400, 429, 503])
async def test_a_models_failure_is_no_doubt(framework, status, server, shop, sqlite_url):
    server.then(Reply(status=status), "Done.")
    flow = flow_of(with_tools(framework, shop))
    if (view := await outcome(sqlite_url, flow)).state == "FAILED":
        async with cs.Engine(sqlite_url, flows=[flow], config=cs.Config()) as engine:
            await engine.run("r").retry()
            assert (status, (await engine.run("r").settled()).state) == (400, "SUCCEEDED")
    else:
        assert (status != 400, view.state) == (True, "SUCCEEDED")


async def test_a_bug_before_any_tool_is_permanent(shop, sqlite_url):
    view = await outcome(sqlite_url, flow_of(pydantic_agent(shop, instructions=lambda: {}["tone"])))
    assert (view.error["type"], view.error["message"]) == ("Permanent", "KeyError: 'tone'")
    assert "<lambda>" in view.error["traceback"]


async def test_a_node_that_catches_doubt_cannot_ask_a_model(server, shop, sqlite_url):
    async def node(_):
        try:
            await tool(paying(shop, KeyError("id")), description="Pays.").ainvoke({"amount": 30})
        except KeyError as error:
            await Chat(client=shop.client()).ainvoke(f"What now? {error}")

    assert (reasons(await outcome(sqlite_url, flow_of(one_node(node)))), server.requests) == (["unknown"], [])


async def test_outside_a_turn_a_framework_is_as_it_was(server, shop):
    server.then(PAY, "Sorry.")
    agent = with_tools("openai", shop, paying(shop, KeyError("id")))
    cs.adapt(agent)
    result = await agents.Runner.run(agent, "Pay.", run_config=agents.RunConfig(tracing_disabled=True))
    assert result.final_output == "Sorry."


class Scripted(agents.Model):
    """For the tools that only the Responses API can call."""

    def __init__(self, *outputs):
        self.outputs = list(outputs)

    async def get_response(self, *_, **__):
        return agents.ModelResponse([self.outputs.pop(0)], agents.Usage(requests=1), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


async def test_a_custom_tools_error_is_doubt(shop, sqlite_url):
    pay = paying(shop, ConnectionError())
    made = [ResponseCustomToolCall(type="custom_tool_call", call_id=id, name="pay", input="30") for id in "ab"]
    tools = [agents.CustomTool(name="pay", description="Pays.", on_invoke_tool=lambda _, text: pay(int(text)))]
    view = await outcome(sqlite_url, flow_of(agents.Agent(name="helper", model=Scripted(*made), tools=tools)))
    assert (reasons(view), shop.effects) == (["unknown"], [30])


async def test_doubt_in_a_streamed_agent_tool(server, shop, sqlite_url):
    server.then(DELEGATE, PAY, PAY, "Done.", "Done.")
    inner = with_tools("openai", shop, paying(shop, KeyError("id")), name="inner")
    agent = openai_agent(shop).clone(tools=[inner.as_tool("delegate", "Delegates.", on_stream=lambda _: None)])
    assert (reasons(await outcome(sqlite_url, flow_of(agent))), shop.effects) == (["unknown"], [30])
