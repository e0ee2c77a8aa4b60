"""An OpenAI Agents SDK agent. A turn is one model request, with the tool calls or the handoff that it asks for.

An idempotent turn is repeated unasked, and must then make the same calls. So its reply is stored before those run.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

from agents import (
    Agent,
    AgentHooks,
    AgentOutputSchemaBase,
    ComputerTool,
    FunctionTool,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    ModelRetrySettings,
    ModelSettings,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    RunInputQueue,
    Runner,
    RunState,
    ToolApprovalItem,
    ToolCallOutputItem,
)
from agents._run_state_agent_identity import _iter_agent_graph
from agents.function_schema import function_schema
from agents.run import DEFAULT_MAX_TURNS
from agents.run_internal import run_loop
from agents.run_internal.model_retry import record_model_usage
from agents.run_state import _deserialize_model_responses
from agents.tool import _get_computer_initializer
from agents.tracing import get_trace_provider
from agents.tracing.processors import default_processor
from openai import APIConnectionError, APIStatusError
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from callsheet.adapters import model_calls, unstored
from callsheet.adapters.arguments import as_read
from callsheet.adapters.interface import Answer, Done, Pause
from callsheet.adapters.openai_watch import Relay, running
from callsheet.adapters.turn import Framework, Turn, current_turn, intercepts
from callsheet.errors import Permanent
from callsheet.flow.signatures import BadDefinition
from callsheet.flow.values import Json

_OPTIONS = ("context", "max_turns", "run_config", "hooks", "error_handlers")
_ENVELOPE = ("id", "call_id", "type", "status")  # of a call
# In a state, beside the SDK's own keys.
_REPLY, _BEGUN, _UNREAD, _STARTED = "x-reply", "x-begun", "x-unread", "x-started"
_UNSTORABLE = (
    "The agent has to wait, but its run holds {}, which is not stored. Keep state in the context object itself, list "
    "each agent in `handoffs`, and give a `tool_use_behavior` function only results that are plain JSON."
)
_SET_BY_THE_SDK = ("_session_", "_agent_tool_state_scope_id")
_WRAPPERS_OWN = frozenset(each.name for each in fields(RunContextWrapper))


class OpenAIAgent(Framework):
    on_reject = "continue"
    editable_within = "arguments"
    reports_cost = False

    def __init__(self, agent: object, options: Mapping[str, Any]) -> None:
        if not isinstance(agent, Agent):
            raise BadDefinition(f"adapt() takes an OpenAI Agents SDK Agent, not {type(agent).__name__}.")
        if unknown := options.keys() - _OPTIONS:
            raise BadDefinition(f"Agent '{agent.name}' has no option '{min(unknown)}'. Use: {', '.join(_OPTIONS)}.")
        if getattr(options.get("run_config"), "input_queue", None) is not None:
            raise BadDefinition(f"Agent '{agent.name}' cannot keep an input_queue across turns. Take it out.")
        self._agent = agent
        self._options = options
        self.name = agent.name
        self.description = agent.handoff_description or ""
        for member in _team(agent, set()):
            if member.output_type and not isinstance(member.output_type, AgentOutputSchemaBase):
                model_calls.require_distinct(member.name, member.output_type)
        if not agent.handoffs and not isinstance(agent.output_type, AgentOutputSchemaBase):
            self.returns = agent.output_type or str

    async def advance(self, inputs: dict[str, Any], state: Json, answers: Sequence[Answer]) -> Done | Pause:
        unstored.require_stored(state)
        state = state and dict(state)
        has_started = bool(state and state.pop(_STARTED, False))
        reply = state and state.pop(_REPLY, None)
        current_turn().effects.resume(state.pop(_BEGUN, ()) if state else ())
        current_turn().has_unread_writes = bool(state and state.pop(_UNREAD, False))
        context = self._options.get("context", model_calls.engine_deps())
        progress = await self._restore(inputs, state, context)
        for item, answer in zip(progress.get_interruptions(), answers, strict=True):
            _decide(progress, item, answer)
        hooks, handlers = (
            _OneRequest(self._options.get("hooks"), progress, reply, context),
            self._options.get("error_handlers"),
        )
        config, hooks.has_started = self._config(), has_started
        hooks.kept = "its sandbox" if config.sandbox else None
        try:
            result = await Runner.run(self._agent, progress, hooks=hooks, run_config=config, error_handlers=handlers)
        except _TurnOver:
            return hooks.ending or hooks.pause(progress)
        except MaxTurnsExceeded as error:
            if hooks.has_acted():  # stored first, so that it is the next turn that fails
                return hooks.pause(progress)
            raise Permanent(str(error)) from error
        except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered) as error:
            raise Permanent(str(error)) from error
        except (APIStatusError, APIConnectionError) as error:
            raise model_calls.model_failure(error) from error
        if result.interruptions or result.checkpoint_reason:
            if changed := hooks.changed() or _result_to_judge(result):
                return unstored.lost(_UNSTORABLE.format(changed))
            return hooks.pause(result.to_state())
        return Done(result.final_output)

    def objection(self, state: Json, index: int, answer: Answer) -> str | None:
        if why := model_calls.objection(answer):
            return why
        name = answer.asked["tool"]
        tools = [
            tool for member in _team(self._agent, set(), as_tools=True) for tool in member.tools if tool.name == name
        ]
        whys = [_misfit(tool, answer.value["arguments"]) for tool in tools]
        return whys[0] if whys and all(whys) else None

    async def _restore(self, inputs: dict[str, Any], state: Json, context: Any) -> RunState[Any]:
        if state is None:
            limit = self._options.get("max_turns", DEFAULT_MAX_TURNS)
            prompt, wrapper = model_calls.prompt_of(inputs), RunContextWrapper(context)
            await self._guard(prompt, wrapper)
            return RunState(wrapper, prompt, self._agent, limit)
        return await RunState.from_json(self._agent, state, context_override=RunContextWrapper(context))

    async def _guard(self, prompt: str, context: RunContextWrapper[Any]) -> None:
        """The SDK takes any run from a RunState for a resumed one, and skips its input guardrails."""
        for guardrail in (*self._agent.input_guardrails, *(self._config().input_guardrails or ())):
            verdict = await guardrail.run(self._agent, prompt, context)
            current_turn().note_start("its input guardrails")
            if verdict.output.tripwire_triggered:
                error = InputGuardrailTripwireTriggered(verdict)
                raise Permanent(str(error)) from error

    def _config(self) -> RunConfig:
        config: RunConfig = self._options.get("run_config") or RunConfig(tracing_disabled=_uploads_traces())
        # Only a run that has an input queue writes each finished turn to its RunState.
        config = replace(config, input_queue=RunInputQueue())
        settings = config.model_settings or ModelSettings()
        if settings.retry or any(map(_has_own_retries, _team(self._agent, set()))):
            return config
        return replace(config, model_settings=replace(settings, retry=ModelRetrySettings(max_retries=0)))


class _TurnOver(Exception):
    pass


class _OneRequest(Relay):
    """Stops the run before a model request that follows other work, unless it holds what cannot be stored."""

    def __init__(self, users: RunHooks[Any] | None, progress: RunState[Any], reply: Json, context: Any) -> None:
        super().__init__(users)
        self.ending: Pause | None = None
        self.has_started = False  # the current agent, whose start hooks have run
        self.kept: str | None = None  # by the SDK, until the run ends
        self._progress, self._reply, self._context = progress, reply, context
        self._has_asked = self._has_called = False
        self._first: Any = progress._starting_agent
        self._agent: Agent[Any] | None = None  # that of the last request

    def has_acted(self) -> bool:
        return self._has_called or bool(current_turn().effects.standing())

    def changed(self) -> str | None:
        """Each turn has a new wrapper around the same context, and finds its agent among the declared handoffs."""
        given = vars(self._progress._context)
        names = [name for name in given if name not in _WRAPPERS_OWN and not name.startswith(_SET_BY_THE_SDK)]
        names += ["context"] if given["context"] is not self._context else []
        if names:
            return f"RunContextWrapper.{names[0]}"
        if self._agent and not any(self._agent is each for each in _iter_agent_graph(self._first)):
            return f"the agent '{self._agent.name}' that a handoff's own code chose"  # another may have its name
        return None

    def pause(self, progress: RunState[Any]) -> Pause:
        pause = _pause(progress)
        return replace(pause, state=pause.state | {_STARTED: self.has_started})

    async def response(self, ask: Callable[[], Any], take: Callable[[Any], None], context: Any) -> Any:
        """The stored reply, or else a new one. One that calls anything ends an idempotent turn."""
        if self._reply is not None:
            [response], self._reply, self._has_asked = _deserialize_model_responses([self._reply]), None, True
            record_model_usage(context.usage, response.usage)
            return response
        effects = current_turn().effects
        if not effects.idempotent or effects.is_write() is False or self.kept or self.changed():
            return await ask()
        before = self.pause(self._progress).state
        response = await ask()
        if all(getattr(item, "type", None) in ("message", "reasoning") for item in response.output):
            return response
        take(response)
        self._progress._model_responses = [response]
        self.ending = Pause(before | {_REPLY: self._progress._serialize_model_responses()[0]})
        raise _TurnOver

    def before_request(self, agent: Agent[Any]) -> None:
        """Before the request's instructions, filter and hooks, which the next turn would run again."""
        self._agent = agent
        if any(isinstance(tool, ComputerTool) and _get_computer_initializer(tool) for tool in agent.tools):
            self.kept = "its computer"
        if self._has_asked or self.has_acted() or current_turn().started_with:
            if (held := self.kept or self.changed()) is not None:
                self.ending = unstored.if_cancelled(held)
            if held is None or self.ending:
                raise _TurnOver

    async def on_llm_start(self, context: RunContextWrapper[Any], agent: Agent[Any], *rest: Any) -> None:
        self._has_asked = True
        await self.inner.on_llm_start(context, agent, *rest)

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        self.has_started = False
        await self.inner.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Any) -> None:
        self._has_called = True
        await self.inner.on_tool_start(context, agent, tool)


@intercepts(run_loop, "get_new_response")
async def _get_new_response(_: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    ask, watch = partial(original, *args, **options), running()
    if watch is None or not isinstance(watch.inner, _OneRequest):
        return await ask()
    given = inspect.signature(original).bind(*args, **options).arguments
    take = partial(watch.take, given["bindings"].public_agent)
    return await watch.inner.response(ask, take, given["context_wrapper"])


@intercepts(run_loop, "_prepare_turn_tools")
async def _start_agent(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The SDK runs the start hooks whenever a run resumes."""
    if not ((watch := running()) and isinstance(hooks := watch.inner, _OneRequest)):
        return await original(*args, **options)
    agent = inspect.signature(original).bind(*args, **options).arguments["bindings"].public_agent
    options["should_run_agent_start_hooks"] &= not hooks.has_started
    hooks.has_started = True
    tools = await original(*args, **options)
    starts = (agent.hooks or AgentHooks()).on_start, hooks.inner.on_agent_start
    if options["should_run_agent_start_hooks"] and any(each.__module__ != "agents.lifecycle" for each in starts):
        turn.note_start("its start hooks")
    hooks.before_request(agent)
    return tools


def _result_to_judge(result: Any) -> str | None:
    """A `tool_use_behavior` function gets a reply's results once all are there, and the stored ones as JSON."""
    if not callable(result.last_agent.tool_use_behavior) or not result.raw_responses:
        return None
    ids = {getattr(each, "call_id", None) for each in result.raw_responses[-1].output}
    for item in result.new_items:
        output = item.output if isinstance(item, ToolCallOutputItem) and item.call_id in ids else None
        if repr(output) != repr(to_jsonable_python(output, fallback=lambda _: None, bytes_mode="hex")):
            return f"a tool's result of type {type(output).__name__}"
    return None


def _pause(progress: RunState[Any]) -> Pause:
    state = progress.to_json(context_serializer=lambda _: {})
    state["context"]["context"] = {}  # clients and secrets live there; a mapping would be stored as it is
    asks = [{"tool": item.name, "arguments": _arguments(item)} for item in progress.get_interruptions()]
    if asks:
        turn = current_turn()
        has_written = bool(turn.effects.is_write() and turn.effects.standing())
        state |= {_BEGUN: turn.effects.begun(), _UNREAD: turn.has_unread_writes or has_written}
    return Pause(state, asks)


def _arguments(item: ToolApprovalItem) -> Json:
    """As its function will get them. The SDK validates them only after the approval, and refuses what does not fit."""
    if item.arguments is None:  # a shell's commands or a patch, which have fields of their own
        whole = to_jsonable_python(item.raw_item, exclude_none=True)
        return {key: value for key, value in whole.items() if key not in _ENVELOPE and value is not None}
    given = _parsed(item.arguments)
    tools = (tool for tool in item.agent.tools if isinstance(tool, FunctionTool) and tool.name == item.name)
    tool = next((tool for tool in tools if tool.qualified_name == item.qualified_name), None)
    if not isinstance(given, dict) or (model := _parameters(tool)) is None:
        return given
    with suppress(ValueError):
        return as_read(model.model_validate(given), given)
    return given


def _parameters(tool: object) -> type[BaseModel] | None:
    if (function := getattr(tool, "__wrapped__", None)) is None:
        return None
    routine = function if inspect.isroutine(function) else function.__call__
    return function_schema(routine, use_docstring_info=False, strict_json_schema=False).params_pydantic_model


def _misfit(tool: object, arguments: Json) -> str | None:
    try:
        if model := _parameters(tool):
            model.model_validate_json(json.dumps(arguments), strict=False)
    except ValueError as error:
        return model_calls.misfit(error)
    return None


def _parsed(arguments: str | None) -> Json:
    with suppress(ValueError):
        return json.loads(arguments or "{}")
    return arguments


def _decide(progress: RunState[Any], item: ToolApprovalItem, answer: Answer) -> None:
    """The SDK cannot change a call's arguments, so an edit goes back to the model, and the old call never runs."""
    if answer.approved and not answer.edited:
        progress.approve(item)
        current_turn().approved[item.call_id, item.name, item.arguments] = answer.asked["arguments"]
    elif answer.approved:
        arguments = answer.value["arguments"]
        message = f"A person changed this call. Make it again with these arguments: {json.dumps(arguments)}"
        progress.reject(item, rejection_message=message)
    else:
        progress.reject(item, rejection_message=model_calls.refusal(answer))


def _team(agent: Agent[Any], seen: set[int], *, as_tools: bool = False) -> Iterator[Agent[Any]]:
    seen.add(id(agent))
    yield agent
    for other in (*agent.handoffs, *(getattr(tool, "_agent_instance", None) for tool in agent.tools if as_tools)):
        if isinstance(other, Agent) and id(other) not in seen:
            yield from _team(other, seen, as_tools=as_tools)


def _has_own_retries(agent: Agent[Any]) -> bool:
    return agent.model_settings.retry is not None or model_calls.has_own_retries(getattr(agent.model, "_client", None))


def _uploads_traces() -> bool:
    """Whether the SDK's own exporter is in place. It is not once the user has set their own processors."""
    processors = getattr(getattr(get_trace_provider(), "_multi_processor", None), "_processors", ())
    return default_processor() in processors
