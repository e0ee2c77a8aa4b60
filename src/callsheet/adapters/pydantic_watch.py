"""Tells the running turn of the tools and model calls of every Pydantic AI agent in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from pydantic_ai import Agent, DeferredToolRequests, RunContext, ToolReturn, _agent_graph, _fallback, _output
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.in_flight import InFlightRegistry
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, WrapperToolset

from callsheet.adapters import model_calls
from callsheet.adapters.arguments import as_given
from callsheet.adapters.effects import Work, raised_in
from callsheet.adapters.turn import Turn, intercepts
from callsheet.errors import Permanent
from callsheet.flow.values import Json

# These give the model a tool's timeout, or an MCP call's error or lost connection, as if the tool had asked for it.
_DISGUISES = ("pydantic_ai.toolsets.function:call_tool", "pydantic_ai.mcp:")
_SENT_BACK = "the model was told to try again"
_DEFERRED = object()  # in place of a result that a handler gives later

_asking: ContextVar[_Watch | None] = ContextVar("callsheet.pydantic_request", default=None)
signed_call: ContextVar[Json] = ContextVar("callsheet.pydantic_signed", default=None)  # on its way to its tool
_dispatching: ContextVar[Any] = ContextVar("callsheet.pydantic_call", default=None)  # a call's context, until its tool
_hand_on: ContextVar[Callable[[Work], None]] = ContextVar("callsheet.pydantic_hooks", default=lambda _: None)
_watched_toolsets: WeakSet[type] = WeakSet()


@intercepts(Agent, "iter")
def _iter(turn: Turn, original: Callable[..., Any], *args: Any, capabilities: Any = None, **options: Any) -> Any:
    return original(*args, capabilities=[*(capabilities or ()), _Watch(turn, turn.work)], **options)


@intercepts(_output, "execute_output_function")
async def _output_function(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Output validators run after it, inside the same hook."""
    output = await original(*args, **options)
    if (work := turn.work) and not options["run_context"].partial_output:
        turn.effects.returned(work)
    return output


@intercepts(InFlightRegistry, "start")
def _start(turn: Turn, original: Callable[..., Any], registry: Any, job: Callable[[], Any], /, **options: Any) -> Any:
    """The framework cancels what is still in flight when its run ends."""

    async def watched() -> Any:
        is_effect = turn.work is None or turn.work.is_effect
        with turn.doing(f"the background work '{options['name']}'", lambda _: False, is_effect=is_effect):
            return await job()

    return original(registry, watched, **options)


@intercepts(ToolManager, "_run_execute_hooks")
async def _execute(turn: Turn, original: Callable[..., Any], manager: Any, validated: Any, **options: Any) -> Any:
    name, is_read = f"tool '{validated.call.tool_name}'", _only_reads(validated.tool)
    with turn.effects.answering(name, turn.work, is_effect=not is_read) as hand_on:
        token = _hand_on.set(hand_on)
        try:
            return await original(manager, validated, **options)
        finally:
            _hand_on.reset(token)


@intercepts(ToolManager, "resolve_deferred_tool_calls")
async def _resolve(turn: Turn, original: Callable[..., Any], manager: Any, requests: Any, **options: Any) -> Any:
    with turn.effects.answering("a deferred call", turn.work, is_effect=bool(requests.calls)) as hand_on:
        if not ((results := await original(manager, requests, **options)) and results.calls):
            hand_on(None)
        return results


@intercepts(_fallback.AttemptLog, "record")
def _try_again(
    turn: Turn, original: Callable[..., None], log: Any, model: Any, failure: Any, *rest: Any, **options: Any
) -> None:
    """Every fallback and retry within one request comes through here."""
    original(log, model, failure, *rest, **options)
    turn.set_reply_aside(failure if isinstance(failure, Exception) else model_calls.BrokenReply("it was rejected"))


@intercepts(_agent_graph.ModelRequestNode, "_recover_model_request_error")
async def _answer_for_the_model(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """It returns only if a hook has made up a reply."""
    response = await original(*args, **options)
    turn.set_reply_aside(next(each for each in (*args, *options.values()) if isinstance(each, Exception)))
    if watch := _asking.get():
        watch.has_failed = True
    return response


async def call_beneath_wrappers(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A toolset that wraps another may catch its error, call it again, or change its arguments."""
    if (call := turn.work) is None:
        return await original(*args, **options)
    with _layer(turn, call, args, options):
        signed, dispatching = signed_call.set(None), _dispatching.set(None)
        try:
            return await original(*args, **options)
        finally:
            _dispatching.reset(dispatching)
            signed_call.reset(signed)


async def _call_own_toolset(turn: Turn, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """One of the user's own may run the tool, or hand the call on."""
    runs = (each.run_id for each in (*args, *options.values()) if isinstance(each, RunContext))
    if (call := turn.work) is None or (ctx := _dispatching.get()) is None or ctx.run_id not in runs:
        return await original(*args, **options)
    with _layer(turn, call, args, options):
        return await original(*args, **options)


def _watch_own_toolsets() -> None:
    """By class, since a toolset may be made during the run, or held by one that does not tell of it."""
    kinds: list[type] = [AbstractToolset]
    for kind in kinds:
        kinds += kind.__subclasses__()
        owner = next(each for each in kind.__mro__ if "call_tool" in vars(each))
        if not owner.__module__.startswith(("pydantic_ai.", "callsheet.")) and owner not in _watched_toolsets:
            _watched_toolsets.add(owner)
            intercepts(owner, "call_tool")(_call_own_toolset)


@contextmanager
def _layer(turn: Turn, call: Work, args: tuple[Any, ...], options: dict[str, Any]) -> Iterator[None]:
    given = args[2] if len(args) > 2 else options.get("tool_args", options.get("args"))
    if (signed := signed_call.get()) is not None and as_given(given) != signed:
        raise Permanent(f"The {call.name} did not run, since a toolset changed its arguments after they were approved.")
    with _calling(turn, call.name, is_effect=call.is_effect, key=call.key and f"{call.key} {args[1:3]}") as work:
        work.is_layer = _dispatching.get() is not None  # or else a tool's own code has called it
        yield


@contextmanager
def _calling(turn: Turn, name: str, *, is_effect: bool, key: str | None) -> Iterator[Work]:
    with turn.doing(name, _is_refusal, is_effect=is_effect, key=key) as work:
        try:
            yield work
        except CallDeferred:  # it has started its job, whose result comes later
            turn.effects.end(work)
            raise


intercepts(FunctionToolset, "call_tool")(call_beneath_wrappers)


@dataclass
class _Watch(AbstractCapability[Any]):
    turn: Turn
    caller: Work | None
    calls: list[Work] = field(default_factory=list)
    has_reply: bool = False  # from the model itself, to the last request
    has_failed: bool = False  # that request, though a hook may have answered in its place
    failed: set[str | None] = field(default_factory=set)  # the ids of calls, whose results are then error text
    finished: dict[str | None, tuple[Work, Any]] = field(default_factory=dict)  # this batch's results, by call id
    output: Work | None = None  # once it has been processed, after which the run should end

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        return _WatchedTools(toolset, self)

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        if self.output:
            self.turn.effects.discard(self.output, _SENT_BACK)
        request = await self.turn.request(has_hosted_tools=bool(request_context.model_request_parameters.native_tools))
        token, self.has_failed = _asking.set(self), False
        try:
            response = await handler(request_context)
        except BaseException as error:
            self.has_failed = True
            request.end(error)
            raise
        finally:
            _asking.reset(token)
        request.end()
        self.has_reply = not self.has_failed
        return response

    async def on_run_error(self, ctx: Any, *, error: BaseException) -> Any:
        self._give_up()
        raise error

    async def after_run(self, ctx: Any, *, result: Any) -> Any:
        if self.has_failed or isinstance(result.output, DeferredToolRequests):
            self._give_up()
        return result

    def _give_up(self) -> None:
        """Whatever ran this agent does not hear what its tools have done."""
        for work in self.calls if self.caller else ():
            self.turn.effects.discard(work, model_calls.NO_REPLY)

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        usage = response.usage
        cost = None if usage.cost is None else float(usage.cost)
        model = request_context.model.model_name  # the response may name a dated version of it
        cached = usage.cache_read_tokens, usage.cache_write_tokens
        model_calls.report(model_calls.ModelCall(model, usage.input_tokens, usage.output_tokens, cost, cached))
        return response

    async def wrap_output_process(self, ctx: Any, *, output_context: Any, output: Any, handler: Any) -> Any:
        with self.turn.doing("the output function", _is_refusal, is_effect=output_context.has_function) as work:
            work.position = _position(ctx)
            processed = await handler(output)
        if output_context.has_function and not ctx.partial_output:
            self.output = work
        return processed

    async def after_node_run(self, ctx: Any, *, node: Any, result: Any) -> Any:
        if Agent.is_call_tools_node(result):
            if not self.has_reply:
                self._give_up()
            response, self.has_reply = result.model_response, False
            given = (response.provider_details or {}).get("finish_reason")
            if given != "schema_enforcement_failed":  # which the agent asks again for
                state = None if response.state == "suspended" else response.state  # which the agent goes on from
                is_ended = response.finish_reason in ("stop", "tool_call")
                model_calls.require_whole(None if is_ended else given, response.finish_reason, state)
        parts: Any = result.request.parts if Agent.is_model_request_node(result) else ()
        for part in parts:
            if getattr(part, "tool_name", None) and Agent.is_call_tools_node(node):
                self._account_for(part)
            is_error = is_correction(part) or getattr(part, "tool_call_id", "") in self.failed
            if is_error and isinstance(content := getattr(part, "content", None), str):
                part.content = model_calls.redact(content)
        return result

    def _account_for(self, part: Any) -> None:
        effects, outcome = self.turn.effects, getattr(part, "outcome", None)
        work, result = self.finished.pop(part.tool_call_id, (None, None))
        if work is None:
            if outcome != "denied":
                effects.pass_over(f"tool '{part.tool_name}'")
        elif is_correction(part) or outcome == "failed":
            effects.discard(work, _SENT_BACK)
        elif not (part.files or result is _DEFERRED or model_calls.conveys(part.content, result)):
            effects.discard(work, model_calls.REPLACED)


@dataclass
class _WatchedTools(WrapperToolset[Any]):
    """A toolset sees a tool's error before any hook can turn it into a result."""

    watch: _Watch

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        # The adapted agent's own call may go on after an approval, in a later turn.
        place = ctx.run_id if self.watch.caller else _position(ctx)
        key = f"{place} {ctx.run_step} {ctx.tool_call_id} {name}"
        if self.watch.caller and signed_call.get() is not None:  # it is that of the tool that runs this agent
            signed_call.set(None)
        _watch_own_toolsets()
        dispatching = _dispatching.set(ctx)
        try:
            with _calling(self.watch.turn, f"tool '{name}'", is_effect=not _only_reads(tool), key=key) as work:
                _hand_on.get()(work)
                work.position = _position(ctx)
                self.watch.calls.append(work)
                result = await super().call_tool(name, tool_args, ctx, tool)
        except CallDeferred:
            self.watch.finished[ctx.tool_call_id] = work, _DEFERRED
            raise
        except Exception:
            self.watch.failed.add(ctx.tool_call_id)
            raise
        finally:
            _dispatching.reset(dispatching)
        self.watch.finished[ctx.tool_call_id] = work, result.return_value if isinstance(result, ToolReturn) else result
        return result


def _only_reads(tool: Any) -> bool:
    metadata = tool.tool_def.metadata or {}
    hints = metadata.get("annotations", metadata)  # an MCP tool's are there
    return isinstance(hints, dict) and hints.get("readOnlyHint") is True


def _position(ctx: Any) -> int:
    reply = next((each for each in reversed(ctx.messages) if each.kind == "response"), None)
    calls = reply.tool_calls if reply else ()
    return next((n for n, call in enumerate(calls) if call.tool_call_id == ctx.tool_call_id), 0)


def _is_refusal(error: BaseException) -> bool:
    is_signal = isinstance(error, ModelRetry | ToolFailed | ApprovalRequired)
    return is_signal and not raised_in(error)[-1].startswith(_DISGUISES)


def is_correction(part: Any) -> bool:
    return part.part_kind.startswith("retry") or getattr(part, "outcome", None) == "retried"
