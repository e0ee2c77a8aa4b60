"""What the two agent SDKs do beyond the contract."""

import agents
import pydantic_ai
import pytest
from pydantic import BaseModel

import callsheet as cs
from tests.adapters.frameworks import decide, flow_of, openai_agent, outcome, pydantic_agent
from tests.support.model_server import Answer
from tests.support.scripted_server import Reply

LOOK_UP = ("look_up", {"order": 7})
both = pytest.mark.parametrize("agent", [pydantic_agent, openai_agent])


class Verdict(BaseModel):
    refund: bool


def attempts(view):
    return [task.attempts for task in view.tasks if task.kind == "call"]


@both
async def test_a_failed_request_is_retried_by_the_engine_and_not_the_sdk(agent, server, shop, sqlite_url):
    server.then(Answer(tool_calls=[LOOK_UP]), Reply(status=503), "Done.")
    view = await outcome(sqlite_url, flow_of(agent(shop)))
    assert (view.output, attempts(view)[-1], shop.effects) == ("Done.", 2, [("look_up", 7)])


@both
async def test_retries_that_the_user_chose_are_kept(agent, server, shop, sqlite_url):
    server.then(Reply(status=429, headers={"retry-after-ms": "1"}), "Done.")
    view = await outcome(sqlite_url, flow_of(agent(shop, shop.client(max_retries=5))))
    assert (view.output, attempts(view)) == ("Done.", [1])


@both
@pytest.mark.parametrize(("headers", "wait"), [({"retry-after-ms": "1500"}, 1.5), ({"retry-after": "2.5"}, 2.5)])
async def test_the_wait_that_a_provider_asks_for(agent, headers, wait, server, shop):
    server.then(Reply(status=429, headers=headers))
    with pytest.raises(cs.Transient) as raised:
        await cs.adapt(agent(shop))("Hello")
    assert raised.value.retry_after == wait


@both
@pytest.mark.parametrize("status", [401, 429])
async def test_a_refused_request_is_not_retried(agent, status, server, shop, sqlite_url):
    spent = {"message": "You exceeded your current quota.", "type": "insufficient_quota", "code": "insufficient_quota"}
    server.then(Reply({"error": spent} if status == 429 else None, status=status))
    view = await outcome(sqlite_url, flow_of(agent(shop), idempotent=True))
    assert (view.state, len(server.requests)) == ("FAILED", 1)


@both
@pytest.mark.parametrize("gated_first", [True, False])
async def test_an_ordinary_call_beside_a_gated_one_runs_once(agent, gated_first, server, shop, sqlite_url):
    calls = [LOOK_UP, ("refund", {"amount": 30})]
    server.then(Answer(tool_calls=calls[::-1] if gated_first else calls), "Done.")
    [waiting] = (await outcome(sqlite_url, flow_of(agent(shop)))).waiting
    view = await decide(sqlite_url, flow_of(agent(shop)), "approve", waiting.task)
    assert (view.output, sorted(shop.effects)) == ("Done.", [("look_up", 7), ("refund", 30)])
    assert "cost 30" in server.prompt() and "paid 30" in server.prompt()


@both
async def test_the_output_type_is_the_contract(agent, server, shop, sqlite_url):
    typed = agent(shop, output_type=pydantic_ai.NativeOutput(Verdict) if agent is pydantic_agent else Verdict)
    assert cs.adapt(typed).spec.returns["required"] == ["refund"]
    server.then({"refund": True})
    assert (await outcome(sqlite_url, flow_of(typed))).output == {"refund": True}


@pytest.mark.parametrize(
    ("agent", "options"),
    [(pydantic_agent, {"usage_limits": pydantic_ai.UsageLimits(request_limit=3)}), (openai_agent, {"max_turns": 3})],
)
async def test_the_sdks_own_limit_counts_across_turns(agent, options, server, shop, sqlite_url):
    server.default = Answer(tool_calls=[LOOK_UP])
    view = await outcome(sqlite_url, flow_of(agent(shop), options=options, idempotent=True))
    assert (view.state, len(server.requests)) == ("FAILED", 3)


async def test_pydantic_ai_keeps_its_limit_on_corrections(server, shop, sqlite_url):
    server.default = Answer(tool_calls=[("look_up", {"order": "seven"})])
    view = await outcome(sqlite_url, flow_of(pydantic_agent(shop, retries=2)))
    assert (view.state, len(server.requests)) == ("FAILED", 3)
    assert not pydantic_ai.BANNER_ENABLED


async def test_a_handoff_survives_and_guardrails_run_once(server, shop, sqlite_url):
    checked = []

    @agents.input_guardrail
    def guard(context, agent, text):
        checked.append(text)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    billing = openai_agent(shop, name="billing", instructions="You do billing.")
    triage = openai_agent(shop, handoffs=[billing], input_guardrails=[guard])
    server.then(Answer(tool_calls=[("transfer_to_billing", {})]), Answer(tool_calls=[LOOK_UP]), "Done.")
    view = await outcome(sqlite_url, flow_of(triage))
    assert (view.output, attempts(view), checked) == ("Done.", [1, 1, 1, 1], ["Refund order 7"])
    assert "You do billing." in server.prompt()


async def test_a_tripped_guardrail_fails_the_node(server, shop, sqlite_url):
    guard = agents.input_guardrail(lambda *_: agents.GuardrailFunctionOutput(None, tripwire_triggered=True))
    server.default = Answer(tool_calls=[LOOK_UP])
    view = await outcome(sqlite_url, flow_of(openai_agent(shop, input_guardrails=[guard])))
    assert view.state == "FAILED" and "tripwire" in view.error["message"]


async def test_deps_reach_tools_and_are_never_stored(server, shop, sqlite_url, tmp_path):
    @agents.function_tool
    def key_length(context: agents.RunContextWrapper) -> int:
        return len(context.context["key"])

    agent = openai_agent(shop).clone(tools=[key_length])
    server.then(*[Answer(tool_calls=[("key_length", {})])] * 2, "Done.")
    await outcome(sqlite_url, flow_of(agent), deps={"key": "very-secret-key"})
    assert server.prompt().count("15") == 2
    assert not any(b"very-secret-key" in file.read_bytes() for file in tmp_path.glob("callsheet.db*") if file.is_file())


async def test_traces_go_only_to_processors_that_the_user_set(server, shop, sqlite_url, monkeypatch):
    started, default = [], agents.tracing.processors.default_processor()
    monkeypatch.setattr(default, "on_trace_end", started.append)
    for name in ("on_trace_start", "on_span_end"):
        monkeypatch.setattr(default, name, started.append)
    server.default = "Done."
    await cs.adapt(openai_agent(shop))("Hello")
    assert started == []

    class Own(agents.TracingProcessor):
        on_trace_start = staticmethod(started.append)
        on_trace_end = on_span_start = on_span_end = shutdown = force_flush = lambda *_, **__: None

    agents.set_trace_processors([Own()])
    try:
        await cs.adapt(openai_agent(shop))("Hello")
    finally:
        agents.set_trace_processors([default])
    assert len(started) == 1
