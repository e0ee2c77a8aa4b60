"""One attempt of an agent is one model request. Retries belong to the engine, which counts and spaces them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic_ai import (
    ModelResponse,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolDefinition,
)

# Unlike `Agent.run`, a direct request prints no banner and starts no check for updates.
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError, UserError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from callsheet.config import ModelConfig
from callsheet.core.commands import Command, Outcome
from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.agents.answers import asked_schema, is_text
from callsheet.executors.agents.conversation import next_turn
from callsheet.executors.agents.models import cost, is_cut_off
from callsheet.executors.agents.planning import next_plan
from callsheet.executors.agents.questions import Question, single_answer
from callsheet.executors.replies import error_status

if TYPE_CHECKING:
    from callsheet.executors.context import Context


@dataclass(frozen=True)
class Respondent:
    name: str
    model: Model
    settings: ModelConfig
    redact: Callable[[str], str]

    async def answer(self, command: Command, context: Context) -> Outcome:
        subject, question = f"Model '{self.name}'", _question(command)
        await asyncio.sleep(0)  # a task that the run's starter has just made may be about to listen
        try:
            response = await self._request(question, self._settings(command), context.stream)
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
        if _met_budgets_cap(response, command):
            return Outcome("unstarted")  # the budget cut it short, which is no failure for a policy to absorb
        return question.outcome(response)

    async def _request(
        self, question: Question, settings: ModelSettings, stream: Callable[[str], None] | None
    ) -> ModelResponse:
        model, messages, parameters = self.model, question.messages, self._parameters(question)
        if stream is None:
            return await model_request(model, messages, model_settings=settings, model_request_parameters=parameters)
        request = model_request_stream(model, messages, model_settings=settings, model_request_parameters=parameters)
        async with request as events:
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart) and event.part.content:
                    stream(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    stream(event.delta.content_delta)
            response = events.get()
        if is_cut_off(response, model):
            raise Unknown(f"Model '{self.name}' gave no complete reply: its stream ended with no finish reason.")
        return response

    def _settings(self, command: Command) -> ModelSettings:
        settings = ModelSettings(max_retries=0, timeout=command.timeout)
        if limit := (command.options or {}).get("max_output_tokens"):
            settings["max_tokens"] = limit
        if self.settings.temperature is not None:
            settings["temperature"] = self.settings.temperature
        return settings

    def _parameters(self, question: Question) -> ModelRequestParameters:
        if is_text(question.returns):
            return ModelRequestParameters(function_tools=question.tools)
        schema, name = asked_schema(question.returns), question.answer
        # Both forms are offered, and the model keeps the one that its mode uses.
        return ModelRequestParameters(
            function_tools=question.tools,
            output_mode=self.settings.output,
            output_object=OutputObjectDefinition(schema, name=name),
            output_tools=[
                ToolDefinition(name=name, description="Give the answer.", parameters_json_schema=schema, kind="output")
            ],
            allow_text_output=self.settings.output != "tool",
        )


def _question(command: Command) -> Question:
    brief = command.options or {}
    if "role" not in brief:
        return single_answer(command)
    return next_turn(command, brief) if brief["role"] == "agent" else next_plan(command, brief)


def _met_budgets_cap(response: ModelResponse, command: Command) -> bool:
    """A server has limits of its own. A reply that reports no tokens is charged as if it had met the cap."""
    options, usage = command.options or {}, response.usage
    if response.finish_reason != "length" or not options.get("is_squeezed"):
        return False
    return bool(usage.output_tokens >= options["max_output_tokens"] or not usage.total_tokens)


def _never_connected(error: BaseException | None) -> bool:
    """By name, since providers' SDKs use either httpx or httpx2."""
    while error is not None:
        if type(error).__name__ in ("ConnectError", "ConnectTimeout"):
            return True
        error = error.__cause__
    return False
