"""Tells the running turn of the tools and model calls of every OpenAI Agents SDK agent in it."""

from __future__ import annotations

import copy
import json
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import agents.tool
from agents import Agent, FunctionTool, Handoff, ModelBehaviorError, RunContextWrapper, RunHooks, ToolCallOutputItem
from agents.function_schema import FuncSchema
from agents.mcp.server import _MCPServerWithClientSession
from agents.models import get_default_model
from agents.models.chatcmpl_stream_handler import StreamingState
from agents.models.openai_chatcompletions import OpenAIChatCompletionsModel
from agents.run import AgentRunner
from agents.run_internal import tool_actions, tool_execution, turn_resolution

from callsheet.adapters import model_calls
from callsheet.adapters.arguments import as_read, schema_misfit
from callsheet.adapters.effects import Work, raised_in
from callsheet.adapters.hook_errors import is_of_a_hook
from callsheet.adapters.mcp_tools import McpToolError
from callsheet.adapters.turn import ModelRequest, Turn, intercepts
from callsheet.flow.values import Json

_running: ContextVar[_Watch | None] = ContextVar("callsheet.openai_run", default=None)
_results: ContextVar[list[tuple[Work, Any]] | None] = ContextVar("callsheet.openai_results", default=None)  # of a call
_approved_call: ContextVar[tuple[str, str, Json] | None] = ContextVar("callsheet.openai_call", default=None)


class Relay(RunHooks[Any]):
    """Passes on to other hooks what a subclass does not handle."""

    def __init__(self, inner: RunHooks[Any] | None) -> None:
        self.inner = inner or RunHooks()
        for name in (name for name in dir(RunHooks) if name.startswith("on_") and name not in vars(type(self))):
            setattr(self, name, getattr(self.inner, name))


class _Watch(Relay):
    """Of one run, which makes one request at a time."""

    def __init__(self, turn: Turn, options: dict[str, Any]) -> None:
        super().__init__(options.get("hooks"))
        self._turn, self._parent = turn, turn.work
        self._override = getattr(options.get("run_config"), "model", None)  # replaces each agent's model
        self._request: ModelRequest | None = None
        self._handoff: Work | None = None
        self.has_asked = False
        self.finish_reason: str | None = None
        self.positions: dict[str, int] = {}  # of the calls that are being made, by id
        self.calls: list[Work] = []

    def give_up(self) -> None:
        """The run ends with no reply of its model, so whatever ran it does not hear what its tools have done."""
        for work in self.calls if self._parent else ():
            self._turn.effects.discard(work, model_calls.NO_REPLY)

    def end(self, result: Any) -> None:
        """Only an agent that is itself a tool goes on after it has asked a person."""
        is_resumed = self._parent is None or not self._parent.is_effect
        if not is_resumed if result.interruptions else result.final_output is None:
            self.give_up()

    def watching(self, options: dict[str, Any]) -> dict[str, Any]:
        def handle(handler: Callable[[Any], Any], failure: Any) -> Any:
            self.give_up()
            return handler(failure)

        handlers = {
            kind: each and partial(handle, each) for kind, each in (options.get("error_handlers") or {}).items()
        }
        return options | {"hooks": self, "error_handlers": handlers or None}

    async def on_llm_start(self, context: RunContextWrapper[Any], agent: Agent[Any], *rest: Any) -> None:
        await self.inner.on_llm_start(context, agent, *rest)
        self.end_request(None)
        self.has_asked = True
        has_others = not all(isinstance(tool, FunctionTool) for tool in agent.tools)
        self._request = await self._turn.request(has_hosted_tools=has_others)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: Any) -> None:
        if self._request is not None:  # else an earlier turn has stored this reply
            self.take(agent, response)
        # The SDK runs a handoff's own callback before it calls any hook.
        with_code = {each.tool_name for each in agent.handoffs if isinstance(each, Handoff)}
        if called := with_code.intersection(getattr(item, "name", None) for item in response.output):
            self._handoff = self._turn.begin(f"handoff '{min(called)}'", self._parent)
        await self.inner.on_llm_end(context, agent, response)

    def take(self, agent: Agent[Any], response: Any) -> None:
        model, usage = _model_name(self._override or agent.model or get_default_model()), response.usage
        cached = usage.input_tokens_details.cached_tokens or 0, usage.input_tokens_details.cache_write_tokens or 0
        model_calls.report(model_calls.ModelCall(model, usage.input_tokens, usage.output_tokens, cached=cached))
        self.end_request(None)
        reason, self.finish_reason = self.finish_reason, None
        model_calls.require_whole(reason)

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        if self._handoff is not None:
            self._turn.effects.end(self._handoff)
        await self.inner.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Any) -> None:
        if not isinstance(tool, FunctionTool):
            self.calls.append(self._turn.begin(f"tool '{tool.name}'", self._parent))
        await self.inner.on_tool_start(context, agent, tool)

    def end_request(self, error: BaseException | None) -> None:
        request, self._request = self._request, None
        if request is not None:
            request.end(error)


def running() -> _Watch | None:
    return _running.get()


@intercepts(AgentRunner, "run")
async def _run(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    token = _running.set(watch := _Watch(turn, options))
    try:
        watch.end(result := await original(*args, **watch.watching(options)))
        return result
    except BaseException as error:
        watch.end_request(error)
        watch.give_up()
        raise
    finally:
        _running.reset(token)


@intercepts(AgentRunner, "run_streamed")
def _run_streamed(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    context = copy_context()
    context.run(_running.set, watch := _Watch(turn, options))
    result = context.run(original, *args, **watch.watching(options))
    result.run_loop_task.add_done_callback(lambda _: watch.end_request(ConnectionError("the stream ended early")))
    result.run_loop_task.add_done_callback(lambda _: watch.end(result))
    return result


@intercepts(turn_resolution, "execute_handoffs")
async def _hand_off(turn: Turn, original: Callable[..., Any], **given: Any) -> Any:
    """An input filter may drop the result of a call that came in the same reply, and that no model has read."""
    called = {getattr(item, "call_id", None) for item in given["new_response"].output}
    before = (item for item in given["pre_step_items"] if getattr(item, "call_id", None) in called)  # an approval
    outputs = [item for item in (*before, *given["new_step_items"]) if isinstance(item, ToolCallOutputItem)]
    step = await original(**given)
    if outputs and (watch := _running.get()):
        passed = [item.to_input_item() for item in (*step.pre_step_items, *step.new_step_items)]
        history = repr([step.original_input, passed])  # in which a nested history is text
        if not all(item.call_id in history for item in outputs if item.call_id):
            for work in watch.calls:
                turn.effects.discard(work, "a handoff's input filter dropped a result of its reply")
            if turn.has_unread_writes and not watch.has_asked:
                turn.effects.halt("a handoff's input filter dropped the result of a call that ran before the approval")
                turn.require_going_on()
    return step


@intercepts(OpenAIChatCompletionsModel, "_fetch_response")
async def _fetch_response(_: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The SDK refuses an incomplete reply of the Responses API, but drops this one's finish reason."""
    reply = await original(*args, **options)
    _note_finish(reply)
    return reply


@intercepts(StreamingState, "track_response_model")
async def _chunks(_: Turn, original: Callable[..., Any], *args: Any) -> AsyncIterator[Any]:
    async for chunk in original(*args):
        _note_finish(chunk)
        yield chunk


def _note_finish(reply: object) -> None:
    if (watch := _running.get()) and (choices := getattr(reply, "choices", None)):
        watch.finish_reason = choices[0].finish_reason or watch.finish_reason


@intercepts(tool_execution._FunctionToolBatchExecutor, "__init__")
def _batch(_: Turn, original: Callable[..., None], *args: Any, tool_runs: list[Any], **options: Any) -> None:
    if watch := _running.get():
        watch.positions = {each.tool_call.call_id: n for n, each in enumerate(tool_runs)}
    original(*args, tool_runs=tool_runs, **options)


@intercepts(tool_execution._FunctionToolBatchExecutor, "_execute_single_tool_body")
async def _answer_call(turn: Turn, original: Callable[..., Any], *args: Any, **given: Any) -> Any:
    """What this returns is what the model is told, after every guardrail."""
    results: list[tuple[Work, Any]] = []
    token = _results.set(results)
    try:
        told = await original(*args, **given)
    finally:
        _results.reset(token)
    if not results:
        turn.effects.pass_over(f"tool '{given['func_tool'].name}'")
    for work, result in results:
        if told is not result:
            turn.effects.discard(work, model_calls.REPLACED)
    return told


@intercepts(tool_execution, "_invoke_function_tool_with_metadata")
async def _call_tool(turn: Turn, original: Callable[..., Any], *, function_tool: FunctionTool, **rest: Any) -> Any:
    hints = function_tool.mcp_annotations
    is_effect = not function_tool._is_agent_tool and not (hints and hints.read_only_hint)
    id, watch, outer = rest["context"].tool_call_id, _running.get(), turn.work
    # Only the call of an agent can stop for a person half way, and go on in a later turn.
    key = f"{outer and outer.key} {id} {function_tool.name}" if function_tool._is_agent_tool else None
    is_refusal = partial(_is_refusal, tool=function_tool)
    with turn.doing(f"tool '{function_tool.name}'", is_refusal, is_effect=is_effect, key=key) as work:
        work.position = watch.positions.get(id, 0) if watch else 0
        if watch:
            watch.calls.append(work)
        call = function_tool.name, rest["arguments"]
        if (shown := turn.approved.get((id, *call))) is not None:
            rest["context"]._function_tool_arguments = None  # or it may use an earlier reading
            if not hasattr(function_tool, "__wrapped__"):
                function_tool = _refusing_a_misfit(function_tool, shown, turn, work)
        token = _approved_call.set(None if shown is None else (*call, shown))
        try:
            result = await original(function_tool=_telling_of_timeouts(function_tool, turn, work), **rest)
        except Exception as error:
            _blame_a_hook(turn, work, function_tool, error)
            raise
        finally:
            _approved_call.reset(token)
        if (results := _results.get()) is not None:
            results.append((work, result.output))
        return result


def _blame_a_hook(turn: Turn, call: Work, tool: FunctionTool, error: Exception) -> None:
    """The call of an agent has no effect of its own, but that agent's hooks and its output extractor may."""
    if tool._is_agent_tool and turn.effects.is_write() and not turn.effects.is_halted and is_of_a_hook(error):
        turn.fail(turn.effects.begin(f"a hook of {call.name}", call), error)


@intercepts(FuncSchema, "to_call_args")
def _require_as_shown(_: Turn, original: Callable[..., Any], schema: FuncSchema, read: Any) -> Any:
    """The SDK reads a call's arguments anew after its approval. If they differ, the model must make a new call."""
    if call := _approved_call.get():
        name, said, shown = call
        _approved_call.set(None)
        if as_read(read, json.loads(said or "{}")) != shown:
            raise ModelBehaviorError(f"Invalid JSON input for tool {name}: it no longer means what was approved.")
    return original(schema, read)


def _refusing_a_misfit(tool: FunctionTool, arguments: Json, turn: Turn, work: Work) -> FunctionTool:
    if (why := schema_misfit(tool.params_json_schema, arguments)) is None:
        return tool

    async def refuse(*_: Any) -> str:
        turn.fail(work, ModelBehaviorError(why), is_refusal=True)
        return why

    refusing = copy.copy(tool)
    refusing.on_invoke_tool = refuse
    return refusing


def _telling_of_timeouts(tool: FunctionTool, turn: Turn, work: Work) -> FunctionTool:
    if tool.timeout_seconds is None:
        return tool

    def on_timeout(context: RunContextWrapper[Any], error: Exception) -> Any:
        turn.fail(work, error)
        return tool.timeout_error_function(context, error) if tool.timeout_error_function else str(error)

    telling = copy.copy(tool)
    telling.on_invoke_tool, telling.timeout_error_function = tool.on_invoke_tool, on_timeout
    return telling


@intercepts(agents.tool, "maybe_invoke_function_tool_failure_error_function")
async def _handle_error(turn: Turn, original: Callable[..., Any], **given: Any) -> Any:
    if (work := turn.work) is not None:
        _blame_a_hook(turn, work, given["function_tool"], given["error"])
        turn.fail(work, given["error"], is_refusal=_is_refusal(given["error"], given["function_tool"]))
    text = await original(**given)
    return model_calls.redact(text) if isinstance(text, str) else text


@intercepts(tool_actions, "format_shell_error")
def _handle_other_error(turn: Turn, original: Callable[..., str], error: BaseException) -> str:
    """For shell, computer, patch and custom tools."""
    if not turn.effects.is_halted:
        turn.fail(turn.effects.begin("a tool", turn.work), error)
    return model_calls.redact(original(error))


@intercepts(_MCPServerWithClientSession, "_call_tool_with_session")
async def _call_mcp_tool(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Each of the server's own retries comes through here. The SDK takes a result that is an error for any other."""
    turn.require_going_on()
    work = turn.work
    try:
        result = await original(*args, **options)
    except Exception as error:
        if work is not None:
            turn.fail(work, error)
        raise
    if result.is_error and work is not None:
        texts = [block for block in result.content if block.type == "text"]
        for block in texts:
            block.text = model_calls.redact(block.text)
        turn.fail(work, McpToolError("\n".join(block.text for block in texts)))
    return result


def _is_refusal(error: BaseException, tool: FunctionTool) -> bool:
    """Whether the SDK refused the call's arguments."""
    if isinstance(error, ModelBehaviorError):
        return error.message.partition(":")[0] == f"Invalid JSON input for tool {tool.name}"
    return "agents.mcp.server:_validate_required_parameters" in raised_in(error)


def _model_name(model: object) -> str | None:
    name = getattr(model, "model", model)
    return name.removeprefix("openai/") if isinstance(name, str) else None
