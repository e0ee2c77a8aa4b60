"""An agent's run keeps its own state across turns and restarts, or its turn goes on, or it fails and says why."""

import asyncio
from dataclasses import dataclass, fields, replace
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from typing import Any, ClassVar

import agents
import pydantic_ai
import pytest
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic import BaseModel, Field
from pydantic_ai import Agent, BinaryImage, FunctionToolset, ModelRetry, RunContext, Tool, ToolReturn, WrapperToolset
from pydantic_ai._agent_graph import GraphAgentDeps, GraphAgentState
from pydantic_ai._enqueue import PendingMessageQueue
from pydantic_ai.capabilities import AbstractCapability, CapabilityState, Hooks
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tool_manager import ToolManager

import callsheet as cs
from callsheet.flow.signatures import BadDefinition
from tests.adapters.frameworks import decide, flow_of, openai_agent, outcome, turn_by_turn
from tests.support.model_server import Answer

# Stored in a turn's state, or read again from the stored messages.
CARRIED = """
    messages message_history usage prompt run_step run_id conversation_id metadata deadline retries retry failed_tools
    succeeded_tools output_retries_used pending_messages _capability_loads _run_state run_state loaded_capability_ids
    discovered_tool_names _anchored_evidence workspace carried_workspace_ref new_message_index
    tool_input _approvals _tool_invocations _allow_legacy_approval_binding_reconstruction
    _restored_unbound_approval_call_ids _current_turn _current_agent _original_input _model_responses _context
    _generated_items _session_items _pending_input _nested_history_owned_session_item_refs _max_turns _conversation_id
    _previous_response_id _auto_previous_response_id _generated_prompt_cache_key _reasoning_item_id_policy
    _input_guardrail_results _output_guardrail_results _tool_input_guardrail_results _tool_output_guardrail_results
    _current_step _last_processed_response _generated_items_last_processed_marker _current_turn_persisted_item_count
    _tool_use_tracker_snapshot _trace_state _schema_version _pending_session_write _requires_handoff_input_guardrails
    _handoff_guardrails_pending _terminal_unrecoverable
"""
# While one is in use, the turn goes on.
HELD = """
    in_flight _in_flight compaction_requests _compaction_requests run_submission _output_submitter _unload_tool_defs
    model_selector model_selected_for_step root_capability capabilities toolset activated_capabilities
    _activated_capabilities step_context_values context _sandbox
"""
# From the agent and the options, and so the same in each turn.
GIVEN = """
    deps user_deps agent model model_id _model_id usage_limits user_id validation_context tracer trace_include_content
    instrumentation_version instrumentation_settings max_retries default_max_retries max_output_retries end_strategy
    evaluate_model_selector enter_model get_model_settings get_instructions output_schema output_validators native_tools
    warn_near_request_limit display_banner cancellation _cancellation durable_operations _durable_operations
    run_capabilities_by_id _run_capabilities_by_id capability_resolutions _capability_resolutions _run_held_toolsets
    enclosing_runs _enclosing_runs realtime_session compaction_only _tool_concurrency_limiter _starting_agent
"""
# Of one request or call, a cache or a hint that is worked out again, or only for a result that the step does not give.
PASSING = """
    tool_call_id tool_name tool_call_approved tool_call_metadata partial_output model_settings model_request_parameters
    tool_manager ctx tools capability_active _capability _dispatched_capability _dispatched_tool_name _tool_call
    _run_error _answered_by _run_span _tool_call_span _tool_refusal _permission_layers _tool_name_path
    event_stream_buffer _event_stream_buffer pending_immediate_dispatches _pending_immediate_dispatches
    event_stream_replacements _event_stream_replacements mcp_tool_defs_cache _mcp_tool_defs_cache _code_unloaded_cache
    appended_messages _appended_messages compactions resumed_request resumed_request_index
    conversation_revision conversation_unsaved conversation_deferred_tool_requests conversation_unchecked
    conversation_saved conversation_merged_tail last_max_tokens last_model_request_parameters default_output_modes
    unforced_tool_choice_models established_tool_names offered_tool_names may_add_deferred_tools adopted_response
    accepted_pending output_submissions final_result_reached added_compaction_request prepared_output_tool_defs
    failed_tool_nodes availability_refused resolved_capability_ids _deferred_inner_args _withdrawn_tool_names
    _closed _lock _on_append _spliced_request _last_delivered_for_call _last_delivered_before_prompt _call_order
    _delivered_requests _held_at_start turn_input _agent_tool_state_scope_id _session_write_in_progress
"""


def test_every_field_of_a_run_is_accounted_for():
    kinds = (RunContext, GraphAgentState, GraphAgentDeps, ToolManager, agents.RunContextWrapper, agents.RunState)
    found = {each.name for kind in kinds for each in fields(kind)} | vars(PendingMessageQueue()).keys()
    assert sorted(f"{CARRIED}{HELD}{GIVEN}{PASSING}".split()) == sorted(found)


def calling(*names, heard=None):
    """Calls one tool in each reply, always with the same id."""

    def reply(messages, _):
        if heard is not None:
            heard.append([(part.part_kind, getattr(part, "content", None)) for m in messages for part in m.parts])
        n = sum(each.kind == "response" for each in messages)
        return ModelResponse([ToolCallPart(names[n], {}, "c") if n < len(names) else TextPart("Done.")])

    return FunctionModel(reply)


@dataclass
class Count:
    n: int = 0


@dataclass
class Counting(AbstractCapability[Any]):
    count: ClassVar[CapabilityState[Count]] = CapabilityState(Count)

    async def before_tool_execute(self, ctx, *, args, **_):
        self.count(ctx).n += 1
        return args


@pytest.mark.parametrize("is_gated", [False, True])
async def test_each_turn_sees_what_the_run_sees_alone(is_gated):
    async def run(how, is_gated=False):
        seen, heard, ids, counting, late = [], [], set(), Counting(), Counting(id="late", defer_loading=True)

        def look(ctx):
            ids.add((ctx.run_id, ctx.conversation_id))
            counts = counting.count(ctx).n, late.count(ctx).n
            seen.append((ctx.run_step, ctx.prompt, dict(ctx.metadata), counts, set(ctx.loaded_capability_ids)))

        async def work(ctx: RunContext) -> str:
            look(ctx)
            if len(seen) < 3:
                ctx.metadata["tainted"] = True
                ctx.load_capability("late")
                ctx.enqueue("Soon.", BinaryImage(b"\xff", media_type="image/png"))
                ctx.enqueue("Later.", priority="when_idle")
            return "worked"

        agent = Agent(
            calling("work", "work", "work", heard=heard),
            tools=[Tool(work, requires_approval=is_gated)],
            metadata=lambda _: {"tainted": False},
            model_settings=lambda ctx: look(ctx) or {},
            capabilities=[counting, late],
        )
        agent.system_prompt(dynamic=True)(lambda: f"Asked after {len(heard)} replies.")
        return await how(agent), seen, heard, len(ids)

    (_, states), *adapted = await run(lambda agent: turn_by_turn(agent, {"prompt": "Go"}), is_gated)
    _, *alone = await run(lambda agent: agent.run("Go"))
    assert (adapted, len(states)) == (alone, 10 if is_gated else 7)


async def test_a_tools_retries_count_across_turns():
    tries = []

    def flaky(ctx: RunContext) -> str:
        tries.append(ctx.retry)
        raise ModelRetry("Again.")

    agent = Agent(calling("flaky", "fine", "flaky", "fine", "flaky"), tools=[flaky, Tool(lambda: "ok", name="fine")])
    with pytest.raises(pydantic_ai.UnexpectedModelBehavior, match="max retries"):
        await turn_by_turn(agent, {"prompt": "Go"})
    assert tries == [0, 1]


async def test_options_for_the_start_of_a_run_apply_once():
    seen = []

    def work(ctx: RunContext) -> None:
        seen.append((ctx.run_id, ctx.conversation_id, ctx.remaining_time()))

    options = {"run_id": "mine", "conversation_id": "new", "timeout": 60}
    await turn_by_turn(Agent(calling("work", "work"), tools=[work]), {"prompt": "Go"}, options=options)
    assert (seen[0][:2], seen[0][0], 0 < seen[1][2] < seen[0][2]) == (seen[1][:2], "mine", True)


@dataclass
class Tally(WrapperToolset):
    calls: int = 0

    async def for_run(self, ctx):
        return replace(self, calls=0)

    async def call_tool(self, *args):
        self.calls += 1
        await super().call_tool(*args)
        return self.calls


class Unstorable(AbstractCapability[Any]):
    count: ClassVar[CapabilityState[Count]] = CapabilityState(lambda: Count())

    async def before_tool_execute(self, ctx, *, args, **_):
        self.count(ctx).n += 1
        return {"n": self.count(ctx).n}


def keeping(kind, *tools):
    """Settings for an agent whose `work` gives the number of its call, from state that cannot be stored."""

    def made(_):
        count = iter(range(1, 9))
        return FunctionToolset([Tool(lambda: next(count), name="work"), *tools])

    def work(ctx: RunContext) -> int:
        ctx.metadata.setdefault("count", Count()).n += 1
        return ctx.metadata["count"].n

    plain = [Tool(lambda n=0: n, name="work"), *tools]
    return {
        "Tally.calls": {"toolsets": [Tally(FunctionToolset(plain))]},
        "Unstorable.count": {"tools": plain, "capabilities": [Unstorable()]},
        "ctx.metadata": {"tools": [work, *tools], "metadata": lambda _: {}},
        "factory": {"capabilities": [lambda ctx: pydantic_ai.capabilities.Toolset(made(ctx))]},
    }[kind]


@pytest.mark.parametrize("kind", ["Tally.calls", "Unstorable.count", "ctx.metadata", "factory"])
async def test_the_turn_goes_on_while_state_cannot_be_stored(kind, sqlite_url):
    heard = []
    view = await outcome(sqlite_url, flow_of(Agent(calling("work", "work", heard=heard), **keeping(kind)), name="a"))
    assert (view.output, [content for part, content in heard[-1] if part == "tool-return"]) == ("Done.", [1, 2])


@pytest.mark.parametrize("kind", ["Tally.calls", "Unstorable.count", "ctx.metadata"])
async def test_such_state_fails_the_run_at_an_approval(kind, sqlite_url):
    pay = Tool(lambda: "paid", name="pay", requires_approval=True)
    view = await outcome(sqlite_url, flow_of(Agent(calling("work", "pay"), **keeping(kind, pay)), name="a"))
    assert (view.state, f"has changed {kind}, which" in view.error["message"]) == ("FAILED", True)


class Receipt(BaseModel):
    total: Decimal
    day: date
    lines: tuple[Count, ...] = ()
    note: str = Field("", exclude=True)


class Opaque:
    pass


def giving(value, seen):
    """`look` and the gated `pay` note what they find of the result of `work`."""

    def look(ctx: RunContext) -> None:
        seen.append(next((part.content, part.metadata) for part in ctx.messages[2].parts))

    def work():
        return ToolReturn("worked", metadata=value) if isinstance(value, Opaque) else ToolReturn(value, metadata=value)

    tools = [work, look, Tool(look, name="pay", requires_approval=True)]
    return Agent(calling("work", "look", "pay"), tools=tools, name="a")


RECEIPT = Receipt(total=Decimal("1.10"), day=date(2027, 1, 5), lines=(Count(1),), note="kept")


@pytest.mark.parametrize(
    "value", [RECEIPT, {"all": [RECEIPT]}, Count(2), (1, 2), {7: "a"}, {"a"}, b"\xff", float("inf"), HTTPStatus.OK]
)
async def test_a_tools_result_keeps_its_class(value):
    _, states = await turn_by_turn(giving(value, seen := []), {"prompt": "Go"})
    assert (repr(seen), len(states)) == (repr([(value, value)] * 2), 7)


async def test_one_that_cannot_is_held_and_fails_the_run_at_an_approval(sqlite_url):
    view = await outcome(sqlite_url, flow_of(giving(value := Opaque(), seen := [])))
    assert (seen, view.state) == ([("worked", value)], "FAILED")
    assert "test_run_state.Opaque, which cannot be stored" in view.error["message"]


@dataclass
class Budget:
    def __post_init__(self):
        self.left = 2


class PrivateBudget(BaseModel):
    left: int = Field(2, exclude=True)


@pytest.mark.parametrize("kind", [Budget, PrivateBudget])
async def test_state_that_pydantic_would_not_give_back_is_held(kind):
    class Spending(AbstractCapability[Any]):
        budget: ClassVar[CapabilityState[Any]] = CapabilityState(kind)

        async def before_tool_execute(self, ctx, *, args, **_):
            self.budget(ctx).left -= 1
            left.append(self.budget(ctx).left)
            return args

    left, tools = [], [Tool(lambda: "worked", name="work")]
    await turn_by_turn(Agent(calling("work", "work"), tools=tools, capabilities=[Spending()]), {"prompt": "Go"})
    assert left == [1, 0]


async def test_node_hooks_see_and_choose_what_they_do_alone():
    async def run(how):
        def swap(_, *, node, result):
            seen.append(type(node).__name__)
            if Agent.is_call_tools_node(result) and any(c.tool_name == "pay" for c in result.model_response.tool_calls):
                return replace(result, model_response=ModelResponse([ToolCallPart("work", {}, "c")]))
            return result

        seen = []
        tools = [Tool(lambda name=name: seen.append(name), name=name) for name in ("work", "pay")]
        await how(Agent(calling("work", "pay"), tools=tools, capabilities=[Hooks(after_node_run=swap)]))
        return seen

    seen = await run(lambda agent: turn_by_turn(agent, {"prompt": "Go"}))
    assert (seen, "pay" in seen) == (await run(lambda agent: agent.run("Go")), False)


async def test_a_cancel_stops_a_turn_that_goes_on(sqlite_url):
    calls = []

    async def work() -> None:
        calls.append("work")
        await engine.run("r").cancel()
        while not cs.context().cancel_requested:
            await asyncio.sleep(0.01)

    flow = flow_of(Agent(calling("work", "work"), toolsets=[Tally(FunctionToolset([work]))]), name="a")
    async with cs.Engine(sqlite_url, flows=[flow], config=cs.Config()) as engine:
        view = await (await engine.start(flow, {"question": "Go"}, id="r")).settled()
    assert (view.state, calls) == ("CANCELLED", ["work"])


async def test_hooks_around_a_run_fire_once():
    fired = []

    async def around(_, *, handler):
        try:
            return await handler()
        finally:
            fired.append("finally")

    hooks = Hooks(before_run=lambda _: fired.append("before"), run=around)
    agent = Agent(calling("work"), tools=[Tool(lambda: fired.append("work"), name="work")], capabilities=[hooks])
    await turn_by_turn(agent, {"prompt": "Go"})
    assert fired == ["before", "work", "finally"]


async def test_a_runs_new_messages_are_those_of_all_its_turns():
    def end(_, *, result):
        counts.append(len(result.new_messages()))
        return result

    counts = []
    agent = Agent(calling("work"), tools=[Tool(lambda: "worked", name="work")], capabilities=[Hooks(after_run=end)])
    await turn_by_turn(agent, {"prompt": "Go"})
    await agent.run("Go")
    assert counts == [4, 4]


def in_background(*calls, heard, on_end="drain"):
    async def pay(ctx: RunContext) -> str:
        async def job():
            await asyncio.sleep(0.1 if on_end == "drain" else 60)
            ctx.enqueue("A receipt.")

        ctx.in_flight.start(job, kind="payment", name="pay", id="1", on_end=on_end)
        return "started"

    tools = [pay, Tool(lambda: "sent", name="mail", requires_approval=True)]
    return flow_of(Agent(calling(*calls, heard=heard), tools=tools), name="a")


@pytest.mark.parametrize("calls", [["pay"], ["pay", "mail"]])
async def test_work_in_flight_is_awaited(calls, sqlite_url):
    heard = []
    view = await outcome(sqlite_url, flow := in_background(*calls, heard=heard))
    if "mail" in calls:
        view = await decide(sqlite_url, flow, "approve", view.waiting[0].task)
    assert (view.output, heard[-1].count(("user-prompt", "A receipt."))) == ("Done.", 1)


@pytest.mark.parametrize("calls", [["pay"], ["pay", "mail"]])
async def test_work_in_flight_that_is_cut_short_is_doubt(calls, sqlite_url):
    view = await outcome(sqlite_url, in_background(*calls, heard=[], on_end="cancel"))
    assert [each.reason for each in view.waiting] == ["unknown"]


LOOK_UP = Answer(tool_calls=[("look_up", {"order": 7})])


@pytest.mark.parametrize("idempotent", [False, True])
async def test_an_openai_agent_starts_once(idempotent, server, shop, sqlite_url):
    started = []

    class Starts(agents.AgentHooks):
        async def on_start(self, context, agent):
            started.append(agent.name)

    second = openai_agent(shop, name="second", hooks=Starts())
    server.then(LOOK_UP, Answer(tool_calls=[("transfer_to_second", {})]), LOOK_UP, "Done.")
    flow = flow_of(openai_agent(shop, handoffs=[second], hooks=Starts()), idempotent=idempotent)
    assert ((await outcome(sqlite_url, flow)).output, started) == ("Done.", ["helper", "second"])


@pytest.mark.parametrize(("name", "is_gated"), [("replies", False), ("replies", True), ("_replies", True)])
async def test_what_is_set_on_an_openai_wrapper_is_not_lost(name, is_gated, server, shop, sqlite_url):
    counts = []

    class Counts(agents.AgentHooks):
        async def on_llm_end(self, context, agent, response):
            counts.append(getattr(context, name, 0) + 1)
            setattr(context, name, counts[-1])

    server.then(LOOK_UP, Answer(tool_calls=[("refund", {"amount": 30})]) if is_gated else "Done.")
    view = await outcome(sqlite_url, flow_of(openai_agent(shop, hooks=Counts())))
    assert (counts, view.state) == ([1, 2], "FAILED" if is_gated else "SUCCEEDED")
    assert not is_gated or f"RunContextWrapper.{name}" in view.error["message"]


async def test_a_handoffs_own_agent_is_not_swapped_for_its_namesake(server, shop, sqlite_url):
    strict = openai_agent(shop, name="second")
    lax = strict.clone(tools=[agents.function_tool(shop.tools()[1])])

    async def choose(*_):
        return strict

    server.then(Answer(tool_calls=[("transfer_to_second", {})]), Answer(tool_calls=[("refund", {"amount": 30})]), "Ok.")
    first = openai_agent(shop, handoffs=[replace(agents.handoff(lax), on_invoke_handoff=choose)])
    first.handoffs.append(agents.handoff(lax, tool_name_override="other"))
    view = await outcome(sqlite_url, flow_of(first))
    assert (shop.effects, view.state, "the agent 'second'" in view.error["message"]) == ([], "FAILED", True)


@pytest.mark.parametrize(("result", "state"), [(Count(), "FAILED"), ({"n": [0]}, "BLOCKED")])
async def test_a_result_that_is_yet_to_be_judged_keeps_its_class(result, state, server, shop, sqlite_url):
    agent = openai_agent(shop, tool_use_behavior=lambda *_: agents.ToolsToFinalOutputResult(False))
    agent.tools[0] = agents.function_tool(lambda: result, name_override="work")
    server.then(Answer(tool_calls=[("work", {}), ("refund", {"amount": 30})]))
    assert (await outcome(sqlite_url, flow_of(agent))).state == state


async def test_an_openai_run_has_one_computer(shop):
    made = []
    screen = type("Screen", (agents.Computer,), dict.fromkeys(agents.Computer.__abstractmethods__))

    class Scripted(agents.Model):
        stream_response = None

        async def get_response(self, system_instructions, input, *_, **__):
            call = ResponseFunctionToolCall(type="function_call", call_id="c", name="look_up", arguments='{"order":7}')
            text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
            said = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=[text])
            return agents.ModelResponse([said if shop.effects else call], agents.Usage(), None)

    computer = agents.ComputerTool(agents.ComputerProvider(lambda run_context: made.append(1) or screen()))
    agent = agents.Agent("a", model=Scripted(), tools=[computer, agents.function_tool(shop.tools()[0])])
    assert ((await turn_by_turn(agent, {"prompt": "Go"}))[0], made) == ("Done.", [1])


def test_an_openai_input_queue_is_refused(shop):
    with pytest.raises(BadDefinition, match="input_queue"):
        cs.adapt(openai_agent(shop), options={"run_config": agents.RunConfig(input_queue=agents.RunInputQueue())})
