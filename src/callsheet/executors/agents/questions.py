"""What one request asks of a model, and how its response becomes an outcome."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic_ai import ModelMessage, ModelRequest, ModelResponse, ToolDefinition

from callsheet.core.commands import Command, Outcome
from callsheet.executors.agents.answers import asked_schema, judge
from callsheet.executors.agents.references import as_text
from callsheet.executors.replies import invalid, parsed
from callsheet.flow.values import Json, JsonObject, decode

ANSWER = "answer"
_CUT_OFF = "The answer was cut off at the token limit (max_output_tokens). It must be shorter."


@dataclass(frozen=True, slots=True)
class Question:
    """`answer` names the tool through which a model in that output mode gives its answer."""

    messages: list[ModelMessage]
    returns: JsonObject
    outcome: Callable[[ModelResponse], Outcome]
    tools: list[ToolDefinition] = field(default_factory=list)
    answer: str = ANSWER


def single_answer(command: Command) -> Question:
    def outcome(response: ModelResponse) -> Outcome:
        text = answer_text(response)
        problem = unfinished(response) or rounded(response, {ANSWER: asked_schema(command.returns)})
        return invalid(text, problem) if problem else judge(text, command.returns)

    args = decode(command.inputs)
    prompt = opening(args.get("inputs", {}))
    if command.violation:
        prompt += f"\n\n{correction(command.violation)}"
    request = ModelRequest.user_text_prompt(prompt, instructions=as_text(args["instructions"]))
    return Question([request], command.returns, outcome)


def opening(inputs: JsonObject) -> str:
    """Inputs go as JSON in the user message, so that no text of theirs can pass for another input or an instruction."""
    return as_text(inputs) if inputs else "Follow the instructions."


def correction(problem: str) -> str:
    return f"Your last answer was refused: {problem}\nAnswer again, and correct that."


def unfinished(response: ModelResponse) -> str | None:
    return _CUT_OFF if response.finish_reason == "length" else None


def rounded(response: ModelResponse, params: dict[str, JsonObject]) -> str | None:
    """Arguments that an SDK gives as an object, as Gemini's does, have passed through floats.

    Even a short one may have been rounded, as 1.000000000000000001 is to 1.0.
    """
    for call in response.tool_calls:
        if isinstance(call.args, dict):
            with suppress(ValueError):  # which is reported as for any other arguments
                for number in _for_decimals(call.args, parsed(as_text(call.args), params.get(call.tool_name, {}))):
                    return f"The number {number} may have lost digits on its way. Give it as a string."
    return None


def _for_decimals(given: Json, read: Json) -> Iterator[float]:
    if isinstance(given, float) and isinstance(read, str):
        yield given
    elif isinstance(given, dict | list):
        for key in given if isinstance(given, dict) else range(len(given)):
            yield from _for_decimals(given[key], read[key])


def answer_text(response: ModelResponse) -> str:
    calls = (call.args for call in response.tool_calls if call.tool_name == ANSWER)
    return as_text(next(calls, response.text or ""))
