"""What the adapters of agents share: prompts, usage, approvals of tool calls, and the failures of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from callsheet.adapters.interface import Answer
from callsheet.errors import Permanent, Transient
from callsheet.executors.context import Context, current

_SDK_DEFAULT_RETRIES = 2


def prompt_of(inputs: dict[str, Any]) -> str:
    """A single text as it is, and anything else as JSON."""
    values = list(inputs.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else to_json(inputs).decode()


def engine_deps() -> Any:
    context = current.get(None)
    return None if context is None else context.deps


class ModelCall(NamedTuple):
    """`model` is None where the framework does not say. `cost` is the framework's own figure."""

    model: str | None
    input_tokens: int
    output_tokens: int
    cost: float | None = None


def report(calls: Sequence[ModelCall]) -> None:
    """They have a cost only if each has one, since a budget would take a part for the whole."""
    if calls and (context := current.get(None)) is not None:
        costs = [_cost(context, call) for call in calls]
        context.report_usage(
            model_calls=len(calls),
            input_tokens=sum(call.input_tokens for call in calls),
            output_tokens=sum(call.output_tokens for call in calls),
            cost=None if None in costs else sum(filter(None, costs)),
        )


def _cost(context: Context, call: ModelCall) -> float | None:
    """A name does not say which server answered, so of several prices the dearest counts."""
    prices = context.services.prices(call.model) if context.services and call.model else []
    return max((price.of(call.input_tokens, call.output_tokens) for price in prices), default=call.cost)


def has_own_retries(client: object) -> bool:
    return bool(getattr(client, "max_retries", _SDK_DEFAULT_RETRIES) != _SDK_DEFAULT_RETRIES)


def refusal(answer: Answer) -> str:
    """What the model is told of a call that was rejected."""
    return "A person rejected this call." + (f" Their comment: {answer.comment}" if answer.comment else "")


def edited_arguments(answer: Answer) -> dict[str, Any] | None:
    """None if the edit is not the same tool with other arguments."""
    value = answer.value
    if isinstance(value, dict) and value.get("tool") == answer.asked["tool"]:
        arguments = value.get("arguments")
        return arguments if isinstance(arguments, dict) else None
    return None


def model_failure(error: Exception, status: int | None, retry_after: str | None) -> Exception:
    """For a request that failed before any tool ran in this turn, so that the turn is safe to repeat."""
    if status is not None and status < 500 and status not in (408, 409, 429):
        return Permanent(f"The model refused the request: {error}")
    wait = float(retry_after) if retry_after and retry_after.isdecimal() else None
    return Transient(f"The model request failed: {error}", wait)
