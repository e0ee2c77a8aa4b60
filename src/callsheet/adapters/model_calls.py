"""What the adapters of agents share: prompts, usage, approvals of tool calls, and the failures of a model."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from pydantic_core import ValidationError, to_json

from callsheet.adapters.effects import describe
from callsheet.adapters.interface import Answer
from callsheet.config import Config
from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.agents.provider_words import ENDINGS, asked_wait
from callsheet.executors.context import Context, current
from callsheet.executors.failures import outcome_of, take_as_own
from callsheet.executors.replies import error_status
from callsheet.flow.signatures import BadDefinition
from callsheet.flow.types import TypeSpellingError, schema_of
from callsheet.flow.values import CLASS_KEY, Json

REPLACED = "a guardrail, hook or middleware put something else in place of its result"
NO_REPLY = "the agent that called it ended without a reply from its model"

_TELLING_WORDS = 20
_ESCAPE = re.compile(r"\\+(?:u([0-9a-f]{4})|[nrt])")
# What LangChain's PIIMiddleware puts in place of one value.
_PLACEHOLDER = re.compile(r"\[(?:REDACTED|MASKED)_\w+\]|<\w+_hash:[0-9a-f]{8}>|\*{4,}\w{4}\b")
_SDK_DEFAULT_RETRIES = 2
_GOING_ON = ("pause_turn", "compaction")  # which a framework goes on from
_GOOD = [*_GOING_ON, *(word for word, ending in ENDINGS.items() if ending in ("stop", "tool_call"))]
_WHOLE = re.compile(f"({'|'.join(_GOOD)})*")  # LangChain joins those that came in several chunks of a stream
_reporting = threading.Lock()  # a graph's sync nodes report from threads
# For a thread that a tool or node has started, and that has no `cs.context()`.
starters_context: ContextVar[Context | None] = ContextVar("callsheet.starters_context", default=None)


def prompt_of(inputs: dict[str, Any]) -> str:
    """A single text as it is, and anything else as JSON."""
    values = list(inputs.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else to_json(inputs).decode()


def require_distinct(agent: str | None, output_type: Any) -> None:
    """A model has only JSON to say which class it means, and the framework takes the first that fits."""
    with suppress(TypeSpellingError):  # which is reported when the step is checked
        if names := sorted(set(_twins(schema_of(output_type, "validation")))):
            raise BadDefinition(
                f"The model of agent '{agent}' cannot say which of {' and '.join(names)} it means, since they have the "
                "same fields. Give each a field of its own, such as kind: Literal['accept']."
            )


def _twins(schema: Json) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(required := schema.get("required"), list) and CLASS_KEY in required:
        yield schema["properties"][CLASS_KEY]["const"]
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _twins(part)


def attempt() -> Context | None:
    return current.get(None) or starters_context.get()


def engine_deps() -> Any:
    context = current.get(None)
    return None if context is None else context.deps


class ModelCall(NamedTuple):
    """`model` is None where the framework does not say. `cost` is the framework's own figure."""

    model: str | None
    input_tokens: int
    output_tokens: int
    cost: float | None = None
    cached: tuple[int, int] = (0, 0)  # of the input tokens, those read from the provider's cache and written to it


def report(call: ModelCall) -> None:
    """A turn has a cost only if each of its calls has one, since a budget would take a part for the whole."""
    if (context := attempt()) is None:
        return
    cost = _cost(context, call)
    with _reporting:
        before = context.usage or {}
        is_costed = cost is not None and ("cost" in before or not before.get("model_calls"))
        context.report_usage(model_calls=1, input_tokens=call.input_tokens, output_tokens=call.output_tokens, cost=cost)
        if not is_costed and context.usage:
            context.usage.pop("cost", None)


def _cost(context: Context, call: ModelCall) -> float | None:
    """A name does not say which server answered, so of several prices the dearest counts."""
    prices = context.services.prices(call.model) if context.services and call.model else []
    return max((price.of(call.input_tokens, call.output_tokens, *call.cached) for price in prices), default=call.cost)


class BrokenReply(Exception):
    """Not Permanent, which would say that the tool or node that asked had done nothing."""


class LostReply(BrokenReply):
    """It met neither a limit nor a filter, so another request may well get a whole one."""


def require_whole(*reasons: object, otherwise: str = "") -> None:
    """Each reason that is given must be a good one. Many of a framework's models give none."""
    bad = [reason for reason in reasons if isinstance(reason, str) and not _WHOLE.fullmatch(reason.lower())]
    if bad:
        endings = {ending for word, ending in ENDINGS.items() for each in bad if not each.lower().replace(word, "")}
        fix = " Raise the model's limit of tokens, or ask for less." if "length" in endings else ""
        raise (BrokenReply if endings else LostReply)(f"The model's reply broke off ({bad[0]}).{fix}{otherwise}")


def redact(text: str) -> str:
    """For error text that a model is about to be given."""
    context = attempt()
    return ((context and context.services) or Config()).redact(text)


def conveys(told: object, result: object) -> bool:
    """Whether a model is told its tool's result, though wrapped, escaped, redacted or cut short, and not other news."""
    if told is result or str(told) == str(result):
        return True
    rest, placeholders = _PLACEHOLDER.subn(" ", str(told))
    said, begins = _words(rest), _words(_PLACEHOLDER.sub(" ", str(result)))[:_TELLING_WORDS]
    if placeholders and not said:
        return True
    heard = set(said)
    return 2 * sum(word in heard for word in begins) > min(len(begins), len(said)) or not begins


def _words(value: object) -> list[str]:
    unescaped = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", str(value))
    return re.findall(r"\w+", unescaped.casefold())


def has_own_retries(client: object) -> bool:
    return bool(getattr(client, "max_retries", _SDK_DEFAULT_RETRIES) != _SDK_DEFAULT_RETRIES)


def refusal(answer: Answer) -> str:
    """What the model is told of a call that was rejected."""
    return "A person rejected this call." + (f" Their comment: {answer.comment}" if answer.comment else "")


def objection(answer: Answer) -> str | None:
    value, tool = answer.value, answer.asked["tool"]
    if isinstance(value, dict) and value.get("tool") == tool and isinstance(value.get("arguments"), dict):
        return None
    return f"An edit must keep the 'tool' as '{tool}', and give its 'arguments' as a mapping."


def misfit(error: Exception) -> str:
    """Why a tool does not take an approver's arguments."""
    faults = error.errors() if isinstance(error, ValidationError) else []
    said = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in faults) or str(error)
    return redact(f"The arguments do not fit the tool. {said}")


def model_failure(error: Exception) -> Exception:
    """For a model request that failed. It has no effect, so the turn is as safe to repeat as it was before."""
    status = getattr(error, "status_code", None)
    is_spent = getattr(error, "code", None) == "insufficient_quota" or "QuotaExceeded" in type(error).__name__
    if is_spent or (isinstance(status, int) and status < 500 and status not in (408, 409, 429)):
        return Permanent(f"The model refused the request: {error}")
    return Transient(f"The model request failed: {error}", error_status(429, "", asked_wait(error)).retry_after)


def definite(error: Exception) -> Exception:
    """The error of a turn in which nothing had an effect, as one that says so."""
    take_as_own(error)
    status = outcome_of(error, str).status
    if status != "error" and (status != "unknown" or isinstance(error, Unknown)):
        return error
    has_status = isinstance(getattr(error, "status_code", None), int)
    is_of_a_request = status == "unknown" or has_status or isinstance(error, LostReply)
    meant = model_failure(error) if is_of_a_request else Permanent(describe(error))
    meant.__cause__ = error
    return meant
