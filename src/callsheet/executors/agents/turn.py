"""One attempt of an agent is one model request. Retries belong to the engine, which counts and spaces them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic_ai import ModelRequest, ModelResponse, ModelSettings, ToolDefinition

# Unlike `Agent.run`, a direct request prints no banner and starts no check for updates.
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError, UserError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from callsheet.config import ModelConfig
from callsheet.core.commands import Command, Outcome
from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.agents.answers import asked_schema, is_text, judge
from callsheet.executors.agents.models import cost
from callsheet.executors.replies import error_status, invalid
from callsheet.flow.values import Json, decode, encode

if TYPE_CHECKING:
    from callsheet.executors.context import Context

_ANSWER = "answer"
_UNFINISHED = {
    "length": "The answer was cut off at the token limit (max_output_tokens). It must be shorter.",
    "content_filter": "The provider's content filter stopped the answer.",
}


@dataclass(frozen=True)
class Respondent:
    name: str
    model: Model
    settings: ModelConfig
    redact: Callable[[str], str]

    async def answer(self, command: Command, context: Context) -> Outcome:
        subject = f"Model '{self.name}'"
        try:
            response = await model_request(
                self.model,
                [_prompt(command)],
                model_settings=self._settings(command),
                model_request_parameters=self._output(command),
            )
        except ModelHTTPError as error:
            message = self.redact(f"{subject} answered {error.status_code}: {error.body}")
            return error_status(error.status_code, message, (error.headers or {}).get("retry-after"))
        except ModelConnectionError as error:
            if _never_connected(error):
                raise Transient(f"{subject} could not be reached. Check that it is up, and its base_url.") from None
            raise Unknown(f"{subject} gave no complete reply: {error}") from None
        except UserError as error:
            raise Permanent(f"{subject} cannot take this request: {error}") from None
        context.report_usage(
            model_calls=1,
            input_tokens=response.usage.input_tokens,
            output_tokens=response.usage.output_tokens,
            cost=cost(response, self.settings),
        )
        text = _answer_text(response)
        if problem := _UNFINISHED.get(response.finish_reason or ""):
            return invalid(text, problem)
        return judge(text, command.returns)

    def _settings(self, command: Command) -> ModelSettings:
        settings = ModelSettings(max_retries=0, timeout=command.timeout)
        if limit := (command.options or {}).get("max_output_tokens"):
            settings["max_tokens"] = limit
        if self.settings.temperature is not None:
            settings["temperature"] = self.settings.temperature
        return settings

    def _output(self, command: Command) -> ModelRequestParameters:
        if is_text(command.returns):
            return ModelRequestParameters()
        schema = asked_schema(command.returns)
        # Both forms are offered, and the model keeps the one that its mode uses.
        return ModelRequestParameters(
            output_mode=self.settings.output,
            output_object=OutputObjectDefinition(schema, name=_ANSWER),
            output_tools=[
                ToolDefinition(
                    name=_ANSWER, description="Give the answer.", parameters_json_schema=schema, kind="output"
                )
            ],
            allow_text_output=self.settings.output != "tool",
        )


def _prompt(command: Command) -> ModelRequest:
    """Inputs go as JSON in the user message, so that no text of theirs can pass for another input or an instruction."""
    args = decode(command.inputs)
    instructions = _text(args["instructions"])
    prompt = _text(args["inputs"]) if args.get("inputs") else "Follow the instructions."
    if command.violation:
        prompt += f"\n\nYour last answer was refused: {command.violation}\nAnswer again, and correct that."
    return ModelRequest.user_text_prompt(prompt, instructions=instructions)


def _text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _answer_text(response: ModelResponse) -> str:
    calls = (call.args for call in response.tool_calls if call.tool_name == _ANSWER)
    return _text(next(calls, response.text or ""))


def _never_connected(error: BaseException | None) -> bool:
    """By name, since providers' SDKs use either httpx or httpx2."""
    while error is not None:
        if type(error).__name__ in ("ConnectError", "ConnectTimeout"):
            return True
        error = error.__cause__
    return False
