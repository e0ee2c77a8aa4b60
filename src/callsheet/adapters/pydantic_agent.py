"""A Pydantic AI agent. A turn is one model request, or one batch of tool calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pydantic_ai
from pydantic import TypeAdapter
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelRequest,
    ModelRetry,
    RunUsage,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ModelAPIError, UsageLimitExceeded
from pydantic_ai.toolsets import WrapperToolset

from callsheet.adapters import model_calls, unstored
from callsheet.adapters.arguments import as_given, schema_misfit
from callsheet.adapters.exact_values import Unstorable
from callsheet.adapters.interface import EDIT_REFUSED, Answer, Done, Pause
from callsheet.adapters.pydantic_run import Run
from callsheet.adapters.pydantic_values import dump_messages, load_messages
from callsheet.adapters.pydantic_watch import is_correction, signed_call
from callsheet.adapters.turn import Framework, current_turn
from callsheet.errors import Permanent
from callsheet.flow.readings import with_made_up
from callsheet.flow.signatures import BadDefinition
from callsheet.flow.values import Json, JsonObject, decode

_USAGE = TypeAdapter(RunUsage)
_UNSTORABLE = (
    "The agent needs an approval, but its run has changed {}, which cannot be stored while it waits. Keep such state "
    "in a CapabilityState whose type Pydantic can store, or as plain JSON in ctx.metadata."
)
_UNTYPED = (
    "The agent needs an approval, but its messages hold a {}, which cannot be stored while it waits. Have its tools "
    "give plain data, or a model, dataclass, enum or named tuple that is defined at the top of a module."
)


class PydanticAgent(Framework):
    on_reject = "continue"
    editable_within = "arguments"

    def __init__(self, agent: object, options: Mapping[str, Any]) -> None:
        if not isinstance(agent, AbstractAgent):
            raise BadDefinition(f"adapt() takes a Pydantic AI Agent, not {type(agent).__name__}.")
        pydantic_ai.BANNER_ENABLED = False  # showing the banner is what starts the check for updates
        self._agent = agent
        self._options = options
        self.name = agent.name
        self.description = agent.description or ""
        self.returns = _annotation(agent.output_type)
        is_union = get_origin(self.returns) in (Union, UnionType)
        for member in get_args(self.returns) if is_union else [self.returns]:  # the model chooses among these by name
            model_calls.require_distinct(agent.name, member)

    async def advance(self, inputs: dict[str, Any], state: Json, answers: Sequence[Answer]) -> Done | Pause:
        unstored.require_stored(state)
        whole = Run(self._agent, self._options, state and state.get("run"))
        batch = _Batch(retries=whole.retries)
        options = {"deps": model_calls.engine_deps(), "infer_name": False, **self._options}
        options["capabilities"] = [*options.get("capabilities", ()), batch]
        if state is not None:
            options = whole.later_options(options)
            options["message_history"] = load_messages(state)
            options["usage"] = _USAGE.validate_python(state["usage"])  # or usage limits would restart from zero
        if answers:
            asked = dict(zip(state["asked"], answers, strict=True))
            verdicts = {id: _verdict(answer, state.get("filled", {}).get(id)) for id, answer in asked.items()}
            batch.edits = {
                id: verdict.override_args or {}
                for id, verdict in verdicts.items()
                if asked[id].edited and isinstance(verdict, ToolApproved)
            }
            batch.unedited = {id: answer.asked["arguments"] for id, answer in asked.items()}
            batch.signed = {id: answer.value["arguments"] for id, answer in asked.items() if answer.approved}
            current_turn().request_ids.by_key.update(state.get("ids", {}))
            options["deferred_tool_results"] = DeferredToolResults(approvals=dict(verdicts))
        try:
            async with self._agent.iter(model_calls.prompt_of(inputs), **options) as run:
                return await _one_turn(run, await whole.begin(run, is_first=state is None), batch, whole)
        except UsageLimitExceeded as error:
            raise Permanent(str(error)) from error
        except ModelAPIError as error:
            raise model_calls.model_failure(error) from error

    def objection(self, state: Json, index: int, answer: Answer) -> str | None:
        return model_calls.objection(answer)


@dataclass
class _Batch(AbstractCapability[Any]):
    """What the adapted agent's own tool calls came to in this turn."""

    retries: dict[str, int] = field(default_factory=dict)  # of earlier turns, by tool
    has_result: bool = False
    asked: list[ToolCallPart] = field(default_factory=list)
    validated: dict[str, JsonObject] = field(default_factory=dict)  # what each call's tool will get, by its id
    schemas: dict[str, JsonObject] = field(default_factory=dict)  # and what the model was told that it takes
    edits: dict[str, JsonObject] = field(default_factory=dict)  # an approver's, in place of the model's arguments
    unedited: dict[str, JsonObject] = field(default_factory=dict)
    signed: dict[str, JsonObject] = field(default_factory=dict)  # the arguments as their approvers left them
    calls: dict[str, ToolCallPart] = field(default_factory=dict)
    misfits: dict[str, str] = field(default_factory=dict)  # why the tool does not take an edit

    def start_over(self) -> None:
        """For another batch in the same turn, whose calls may have the same ids."""
        self.has_result = False
        for each in (self.validated, self.edits, self.signed, self.calls, self.misfits):
            each.clear()

    def shown(self, call: ToolCallPart) -> JsonObject:
        why = self.misfits.get(call.tool_call_id)
        return {"tool": call.tool_name, "arguments": self.arguments(call)} | ({EDIT_REFUSED: why} if why else {})

    def arguments(self, call: ToolCallPart) -> JsonObject:
        """A tool whose only parameter is a model is called with that model's fields."""
        validated = self.validated.get(call.tool_call_id, call.args_as_dict())
        declared = self.schemas.get(call.tool_call_id, {}).get("properties", validated)
        if len(validated) == 1 and not validated.keys() & declared:
            [only] = validated.values()
            return only if isinstance(only, dict) else validated
        return validated

    def made_up(self, call: ToolCallPart) -> JsonObject | None:
        """The call with what default factories made for the approver, since they would make something else next."""
        schema, shown = self.schemas.get(call.tool_call_id, {}), self.arguments(call)
        given = self.edits.get(call.tool_call_id, call.args_as_dict())
        made = {
            name
            for part in (schema, *schema.get("$defs", {}).values())
            for name, declared in part.get("properties", {}).items()
            if name not in part.get("required", ()) and isinstance(declared, dict) and "default" not in declared
        }
        whole = with_made_up(given, shown, shown, made)
        return None if whole == given and call.tool_call_id not in self.edits else whole

    async def on_tool_validate_error(self, ctx: Any, *, call: ToolCallPart, error: Exception, **_: Any) -> Any:
        """An edit that does not fit goes back to the approvers, and not to the model."""
        if (id := call.tool_call_id) not in self.edits:
            raise error
        self.misfits[id], self.edits[id] = model_calls.misfit(error), self.unedited[id]
        return self.unedited[id]

    async def after_tool_validate(self, ctx: Any, *, call: ToolCallPart, tool_def: Any, args: Any) -> Any:
        self.schemas[call.tool_call_id] = tool_def.parameters_json_schema
        self._read(call, args)
        if call.tool_call_id in self.misfits:
            raise ApprovalRequired
        return args

    async def wrap_tool_validate(self, ctx: Any, *, call: ToolCallPart, args: Any, handler: Any, **_: Any) -> Any:
        """Other hooks may change the arguments after `after_tool_validate` has seen them."""
        self._read(call, validated := await handler(args))
        return validated

    def _read(self, call: ToolCallPart, args: Any) -> None:
        self.calls[call.tool_call_id] = call
        self.validated[call.tool_call_id] = as_given(args, [call.args_as_dict(), self.edits.get(call.tool_call_id)])

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        return _AsSigned(toolset, self)

    def require_as_signed(self, id: str, args: Any) -> None:
        """A call that would get anything else is put again, as it is now read. Levels were tried on what was signed."""
        if id in self.signed and (call := self.calls.get(id)):
            self._read(call, args)
            if self.arguments(call) != self.signed[id]:
                raise ApprovalRequired
            is_as_written = self.signed[id] == self.edits.get(id, call.args_as_dict())  # as with no validator at all
            if is_as_written and (why := schema_misfit(self.schemas.get(id, {}), self.signed[id])):
                raise ModelRetry(why)

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        model = request_context.model
        chosen = {**(model.settings or {}), **(request_context.model_settings or {})}
        if current_turn().started_with and not request_context.model_request_parameters.native_tools:
            return request_context  # the turn cannot be retried, so the client's retries are all that there is
        if "max_retries" not in chosen and not model_calls.has_own_retries(getattr(model, "client", None)):
            request_context.model_settings = {**(request_context.model_settings or {}), "max_retries": 0}
        return request_context

    async def after_tool_execute(self, ctx: Any, *, result: Any, **_: Any) -> Any:
        self.has_result = True
        return result

    async def handle_deferred_tool_calls(self, ctx: Any, *, requests: DeferredToolRequests) -> DeferredToolResults:
        """Denies for now, so that the batch ends with its other results. The denials are then taken out again."""
        self.asked += requests.approvals
        self.validated = requests.validated_args | self.validated
        return DeferredToolResults(approvals={call.tool_call_id: False for call in requests.approvals})


@dataclass
class _AsSigned(WrapperToolset[Any]):
    """A toolset gets a call's arguments after every validator and hook."""

    batch: _Batch

    async def for_run_step(self, ctx: Any) -> Any:
        """The framework keeps the counts that it finds in a step's context."""
        while self.batch.retries:
            ctx.retries.setdefault(*self.batch.retries.popitem())
        return await super().for_run_step(ctx)

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        self.batch.require_as_signed(ctx.tool_call_id, tool_args)
        token = signed_call.set(as_given(tool_args) if ctx.tool_call_id in self.batch.signed else None)
        try:
            return await super().call_tool(name, tool_args, ctx, tool)
        finally:
            signed_call.reset(token)


async def _one_turn(run: Any, node: Any, batch: _Batch, whole: Run) -> Done | Pause:
    """A turn that has only corrected the model goes on, and so does one whose run holds what cannot be stored."""
    correcting = False
    while not Agent.is_end_node(node):
        whole.count_earlier_turns()
        last, node = node, await run.next(node)
        messages = run.all_messages()
        if Agent.is_model_request_node(last) and Agent.is_call_tools_node(node):
            # A hook may have put other calls in the node than the next turn would find in the messages.
            is_plain = node.model_response == messages[-1] and not (node.tool_call_results or node.user_prompt)
            may_end = is_plain and node.model_response.tool_calls and not correcting
            if may_end and (pause := _pause(run, messages, _Batch(), whole)):
                return pause
        elif Agent.is_call_tools_node(last) and Agent.is_model_request_node(node):
            correcting = any(map(is_correction, node.request.parts))
            if batch.asked:
                await whole.drain()
            if batch.asked or batch.has_result or not correcting:
                if pause := _pause(run, [*messages, *_without(node.request, batch.asked)], batch, whole):
                    return pause
                batch.start_over()
    return Done(run.result.output)


def _without(request: ModelRequest, calls: list[ToolCallPart]) -> list[ModelRequest]:
    ids = {call.tool_call_id for call in calls}
    parts = [part for part in request.parts if getattr(part, "tool_call_id", None) not in ids]
    return [replace(request, parts=parts)] if parts else []


def _pause(run: Any, messages: list[ModelMessage], batch: _Batch, whole: Run) -> Pause | None:
    """None if the turn has to go on."""
    calls = batch.asked
    if held := whole.changed() if calls else whole.held():
        return unstored.lost(_UNSTORABLE.format(held)) if calls else unstored.if_cancelled(held)
    try:
        state = dump_messages(messages)
    except Unstorable as error:
        return unstored.lost(_UNTYPED.format(error.kind)) if calls else unstored.if_cancelled(f"a {error.kind}")
    state |= {
        "usage": decode(_USAGE.dump_json(run.usage)),
        "run": whole.dump(),
        "asked": [call.tool_call_id for call in calls],
        "filled": {call.tool_call_id: made for call in calls if (made := batch.made_up(call)) is not None},
    }
    if calls:
        state["ids"] = current_turn().request_ids.by_key
    return Pause(state, list(map(batch.shown, calls)))


def _verdict(answer: Answer, whole: JsonObject | None) -> ToolApproved | ToolDenied:
    if not answer.approved:
        return ToolDenied(model_calls.refusal(answer))
    return ToolApproved(override_args=answer.value["arguments"] if answer.edited else whole)


def _annotation(output_type: Any) -> Any:
    """Output functions say too little of their type, and give Any."""
    if isinstance(output_type, list | tuple):
        return reduce(or_, (_annotation(each) for each in output_type if each is not DeferredToolRequests))
    for marker, attribute in (("ToolOutput", "output"), ("NativeOutput", "outputs"), ("PromptedOutput", "outputs")):
        if isinstance(output_type, getattr(pydantic_ai, marker)):
            return _annotation(getattr(output_type, attribute))
    if output_type is None:
        return type(None)
    return output_type if isinstance(output_type, type) or get_origin(output_type) else Any
