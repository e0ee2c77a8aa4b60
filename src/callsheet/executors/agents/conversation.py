"""An agent with tools: its stored turns as a model's messages, and a model's response as the next stored turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pydantic_ai import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    UserPromptPart,
)

from callsheet.core.commands import Command, Outcome
from callsheet.executors.agents import reasoning, references
from callsheet.executors.agents.answers import asked_schema, judge
from callsheet.executors.agents.questions import ANSWER, Question, correction, opening, rounded, unfinished
from callsheet.executors.agents.references import as_text
from callsheet.executors.replies import parsed
from callsheet.flow import unset
from callsheet.flow.teams import READ_TOOL
from callsheet.flow.values import Json, JsonObject, Violation, decode, encode

_BYTES_PER_MESSAGE = 40  # roles, ids and the like
_NEVER_SENT = ("usage", "timestamp")  # and every later turn would parse them again


def next_turn(command: Command, brief: JsonObject) -> Question:
    args = decode(command.inputs)
    instructions, inputs, history = as_text(args["instructions"]), args["inputs"], args["history"]
    tools = {name: (member.get("description"), member["params"]) for name, member in brief["members"].items()}
    if limit := brief.get("max_input_tokens"):
        tools[READ_TOOL] = references.READER["description"], references.READER["params"]
        framing = _BYTES_PER_MESSAGE * sum(1 + len(turn["calls"]) for turn in history)
        references.fit(inputs, history, len(encode([instructions, tools, brief["returns"]])) + framing, limit)
    answer = ANSWER
    while answer in tools:
        answer += "_"
    params = {name: schema for name, (_, schema) in tools.items()} | {answer: asked_schema(brief["returns"])}
    return Question(
        [ModelRequest.user_text_prompt(opening(inputs), instructions=instructions), *_past(history, instructions)],
        brief["returns"],
        lambda response: _as_turn(response, brief["returns"], answer, params),
        [ToolDefinition(name=name, description=text, parameters_json_schema=p) for name, (text, p) in tools.items()],
        answer,
    )


def _past(history: list[JsonObject], instructions: str) -> Iterator[ModelMessage]:
    ids: set[str] = set()
    kept = iter(ModelMessagesTypeAdapter.validate_json(encode([t["message"] for t in history if "message" in t])))
    for number, turn in enumerate(history):
        response = next(kept) if "message" in turn else _made_up(turn)
        assert isinstance(response, ModelResponse)
        replies = turn["replies"] or [{"error": turn["problem"]}] * len(response.tool_calls)
        returns: list[ModelRequestPart] = []
        for index, (call, reply) in enumerate(zip(response.tool_calls, replies, strict=True)):
            if call.tool_call_id in ids:  # models repeat ids, and their APIs then refuse the history
                call.tool_call_id = f"t{number:03}c{index:04}"
            ids.add(call.tool_call_id)
            content = reply["result"] if list(reply) == ["result"] else reply
            returns.append(ToolReturnPart(call.tool_name, as_text(content), call.tool_call_id))
        if response.parts:
            yield reasoning.put_back(response)
        yield ModelRequest(returns or [UserPromptPart(correction(turn["problem"]))], instructions=instructions)


def _made_up(turn: JsonObject) -> ModelResponse:
    """For a turn that a person or a fallback gave."""
    calls = [ToolCallPart(call["name"], as_text(call.get("args", {})), "given") for call in turn["calls"]]
    return ModelResponse(calls) if calls else ModelResponse([TextPart(as_text(turn.get("answer")))])


def _as_turn(response: ModelResponse, returns: JsonObject, answer: str, params: dict[str, JsonObject]) -> Outcome:
    """A bad answer is a turn like any other, so that max_turns bounds the requests."""
    calls = [
        {"name": call.tool_name, "args": _arguments(call, params.get(call.tool_name, {}))}
        for call in response.tool_calls
    ]
    turn: JsonObject = {"calls": []}
    if problem := unfinished(response) or rounded(response, params):
        turn["problem"] = problem
    elif any(call["name"] != answer for call in calls):
        turn["calls"] = calls
    else:
        judged = judge(as_text(calls[0]["args"]) if calls else response.text or "", returns)
        turn |= (
            {"problem": judged.error["message"]} if judged.error else {"answer": unset.decode(judged.output or b"null")}
        )
    if "answer" not in turn:
        # The whole response is kept, since providers want their reasoning and its signatures back.
        parts = [_replayable(part) if isinstance(part, ToolCallPart) else part for part in response.parts]
        stored = ModelMessagesTypeAdapter.dump_json([replace(response, parts=parts)], exclude_none=True)
        turn["message"] = {key: value for key, value in decode(stored)[0].items() if key not in _NEVER_SENT}
        turn["text"] = response.text
    return Outcome("succeeded", unset.encode(turn, "the model's turn"))


def _arguments(call: ToolCallPart, schema: JsonObject) -> Json:
    """Text, if they are not JSON that can be stored."""
    try:
        args = parsed(as_text(call.args or {}).strip() or "{}", schema)
        encode([[[args]]])  # as deep as they will be in a later turn's history
    except (ValueError, Violation):
        return str(call.args)
    return args


def _replayable(call: ToolCallPart) -> ToolCallPart:
    """Servers refuse a history in which a call's arguments are not a JSON object."""
    args = _arguments(call, {})
    return call if isinstance(args, dict) else replace(call, args={"invalid_arguments": as_text(args)})
