"""`adapt`, and the step that it gives."""

from __future__ import annotations

import inspect
import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, Literal, Unpack

from pydantic_core import to_json

from callsheet.adapters.allowance import allowance_of
from callsheet.adapters.asking import checked_asking
from callsheet.adapters.effects import Effects
from callsheet.adapters.interface import EDIT_REFUSED, Adapter, Answer, Done, Pause
from callsheet.adapters.turn import give_up_in_caller
from callsheet.errors import Permanent, Transient, Unknown, did_you_mean
from callsheet.executors.context import current
from callsheet.flow import unset
from callsheet.flow.builder.approvals import Asking
from callsheet.flow.builder.reach import refuse_traced
from callsheet.flow.nodes import DEFAULT_TIMEOUT, StepSpec
from callsheet.flow.resumable import TURN
from callsheet.flow.signatures import BadDefinition
from callsheet.flow.steps import Step
from callsheet.flow.values import JsonObject, decode, encode

_log = logging.getLogger(__name__)
_OMITTED = object()
_OUT_OF_TURNS = {"x-out-of-turns": True}  # the state after a last turn that acted
_ASKED_AGAIN = "x-asked-again"  # in a state: the answers so far, with None for each whose edit was refused
# By the package that defines the object's class, so that no framework is imported only to be ruled out.
_FRAMEWORKS = {
    "pydantic_ai": ("pydantic_agent", "PydanticAgent"),
    "agents": ("openai_agent", "OpenAIAgent"),
    "langgraph": ("graph", "Graph"),
}


def adapt(
    target: object,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    returns: Any = _OMITTED,
    idempotent: bool | None = None,
    writes: bool | None = None,
    timeout: str | float = DEFAULT_TIMEOUT,
    max_turns: int = 200,
    approvers: Sequence[str] | None = None,
    approval_timeout: str | float | None = None,
    on_reject: Literal["continue", "fail"] | None = None,
    options: Mapping[str, Any] | None = None,
    **asking: Unpack[Asking],
) -> Step[..., Any]:
    """Makes a step of a Pydantic AI agent, an OpenAI Agents SDK agent, a LangGraph graph or an Adapter.

    `idempotent`, `writes` and `timeout` are about one turn. `options` go to the framework's own call. The other
    keywords are those of `cs.approval`, for each approval that it asks for.
    """
    for part, value in (("options", options), ("target", target), ("description", description)):
        refuse_traced(value, f"The `{part}` of cs.adapt")
    adapter = _adapter_for(target, options or {})
    name = adapter.name if name is None else name
    if not name:
        raise BadDefinition(f"This {type(target).__name__} has no name. Give the step one: adapt(..., name='helper').")
    if type(max_turns) is not int or max_turns < 1:
        raise BadDefinition(f"Step '{name}': max_turns must be a whole number, 1 or more.")
    on_reject = adapter.on_reject if on_reject is None else on_reject
    if on_reject not in ("continue", "fail"):
        raise BadDefinition(f"Step '{name}': on_reject must be 'continue' or 'fail', not {on_reject!r}.")
    if approvers is not None and (isinstance(approvers, str) or not approvers or {*map(type, approvers)} != {str}):
        raise BadDefinition(f"Step '{name}': approvers must be a list of one or more names.")
    fields, optional = (adapter.inputs, adapter.optional) if inputs is None else (inputs, frozenset())
    signature = _signature(name, fields, optional, adapter.returns if returns is _OMITTED else returns)
    for key in asking.keys() - Asking.__annotations__.keys():
        hint = did_you_mean(key, [*inspect.signature(adapt).parameters, *Asking.__annotations__])
        raise BadDefinition(f"Step '{name}': adapt() has no argument '{key}'.{hint}")
    approval, notified = checked_asking(name, {"approvers": approvers, "timeout": approval_timeout, **asking})
    approval.pop("approvers", None)
    if approval.get("editable") and adapter.editable_within:
        approval["editable_within"] = adapter.editable_within
    resumable = {"max_turns": max_turns, "approvers": approvers and list(approvers), "on_reject": on_reject}
    flags = {flag: value for flag, value in (("idempotent", idempotent), ("writes", writes)) if value is not None}
    step = Adapted(adapter, signature, resumable | approval, name=name, timeout=timeout, **flags)
    step.notified = notified
    step.description = adapter.description if description is None else description
    step.fn.__module__ = sys._getframe(1).f_globals.get("__name__", "")  # where an exported flow finds the step
    return step


def _adapter_for(target: object, options: Mapping[str, Any]) -> Adapter:
    if isinstance(target, Adapter):
        if options:
            raise BadDefinition("adapt() has nowhere to pass options for an Adapter. Give them to its constructor.")
        return target
    for kind in type(target).__mro__:
        if found := _FRAMEWORKS.get(kind.__module__.partition(".")[0]):
            adapter: Adapter = getattr(import_module(f"callsheet.adapters.{found[0]}"), found[1])(target, options)
            return adapter
    raise BadDefinition(
        "adapt() takes a Pydantic AI agent, an OpenAI Agents SDK agent, a LangGraph graph or an Adapter, "
        f"not {type(target).__name__}. For a plain function use @cs.step."
    )


def _signature(name: str, fields: Mapping[str, Any], optional: frozenset[str], returns: Any) -> inspect.Signature:
    if not isinstance(fields, Mapping):
        raise BadDefinition(f"Step '{name}': inputs must map names to types, as in inputs={{'question': str}}.")
    # A single input may be given by position, as a prompt usually is.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if len(fields) == 1 else inspect.Parameter.KEYWORD_ONLY
    defaults = dict.fromkeys(optional, _OMITTED)
    try:
        parameters = [
            inspect.Parameter(field, kind, annotation=hint, default=defaults.get(field, inspect.Parameter.empty))
            for field, hint in fields.items()
        ]
    except (TypeError, ValueError) as error:
        raise BadDefinition(f"Step '{name}' cannot take its inputs: {error}. Choose others with inputs=.") from None
    return inspect.Signature(parameters, return_annotation=returns)


class Adapted(Step[..., Any]):
    """Under a lowered call, an attempt is one turn. Called in any other way, it does all its turns at once."""

    def __init__(self, adapter: Adapter, signature: inspect.Signature, resumable: JsonObject, **options: Any) -> None:
        async def call(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            inputs = {name: value for name, value in given.items() if value is not _OMITTED}
            turn = _turn(self)
            return await (self._all_turns(inputs) if turn is None else self._one_turn(inputs, decode(turn)))

        call.__signature__ = signature  # type: ignore[attr-defined]
        super().__init__(call, **options)
        self.adapter = adapter
        self._resumable = resumable

    @cached_property
    def spec(self) -> StepSpec:
        return replace(super().spec, resumable=self._resumable)

    def parse_inputs(self, data: bytes) -> dict[str, Any]:
        return super().parse_inputs(self._own_inputs(data))

    def settle_inputs(self, data: bytes) -> bytes | None:
        settled = super().settle_inputs(self._own_inputs(data))
        if settled is None or _turn(self) is None:
            return settled
        return unset.encode(unset.decode(data) | {"inputs": unset.decode(settled)})

    def altered_input(self, data: bytes) -> str | None:
        return super().altered_input(self._own_inputs(data))

    def _own_inputs(self, data: bytes) -> bytes:
        return data if _turn(self) is None else unset.encode(unset.decode(data)["inputs"])

    def dump_output(self, result: object) -> bytes:
        if isinstance(result, Pause):
            pause = {"state": result.state, "ask": decode(to_json(list(result.ask)))}
            return encode(pause | {"leads_on": True} if result.leads_on else pause, "pause")
        output = super().dump_output(result)
        return output if _turn(self) is None else b'{"value":' + output + b"}"

    async def _one_turn(self, inputs: dict[str, Any], turn: JsonObject) -> Any:
        if turn["state"] == _OUT_OF_TURNS:
            raise self._out_of_turns()
        state, answers = _answers(turn)
        effects = self._effects()
        outcome = self._asking_again(state, answers) or await self._advance(inputs, state, answers, effects)
        if isinstance(outcome, Done):
            return outcome.value
        if not turn["is_last"]:
            return outcome
        if effects.standing():  # failing a turn later keeps a retry or a fallback off this one
            return Pause(_OUT_OF_TURNS)
        raise self._out_of_turns()

    def _asking_again(self, state: Any, answers: list[Answer]) -> Pause | None:
        whys = [
            self.adapter.objection(state, index, each) if each.approved and each.edited else None
            for index, each in enumerate(answers)
        ]
        if not any(whys):
            return None
        kept = [None if why else asdict(each) for each, why in zip(answers, whys, strict=True)]
        ask = [_with_reason(each.asked, why) for each, why in zip(answers, whys, strict=True) if why]
        _log.info("An edit was refused, and its approvers are asked again: %s", " ".join(filter(None, whys)))
        return Pause({_ASKED_AGAIN: kept, "state": state}, ask, leads_on=True)

    async def _all_turns(self, inputs: dict[str, Any]) -> Any:
        state, has_acted, effects = None, False, self._effects()
        try:
            for _ in range(self._resumable["max_turns"]):
                effects = self._effects()
                outcome = await self._advance(inputs, state, [], effects)
                if isinstance(outcome, Done):
                    return outcome.value
                has_acted |= bool(effects.standing())
                if outcome.ask:
                    raise Permanent(f"'{self.name}' needs an approval, which only a node can wait for. Call it as one.")
                state = outcome.state
            raise self._out_of_turns()
        except BaseException as error:
            # Another call would start again from the first turn.
            if (has_acted or effects.standing()) and self.spec.is_write is not False:
                give_up_in_caller(self.name)
            if has_acted and not self.idempotent and isinstance(error, Permanent | Transient):
                raise Unknown(f"{error}, after earlier turns had run") from None
            raise

    async def _advance(
        self, inputs: dict[str, Any], state: Any, answers: list[Answer], effects: Effects
    ) -> Done | Pause:
        advance = partial(self.adapter.advance, inputs, state, answers)
        async with allowance_of(None if _turn(self) is None else current.get()) as allowance:
            outcome = await self.adapter._watch(advance, effects, allowance)
        if not isinstance(outcome, Done | Pause):
            raise Permanent(f"The adapter of '{self.name}' returned {type(outcome).__name__}, not Done or Pause.")
        return outcome

    def _effects(self) -> Effects:
        attempt = None if _turn(self) is None else current.get()
        return Effects(self.idempotent, lambda: (attempt and attempt.is_write) or self.spec.is_write, attempt)

    def _out_of_turns(self) -> Permanent:
        limit = self._resumable["max_turns"]
        return Permanent(f"'{self.name}' had not finished after {limit} turns. If it needs more, raise max_turns.")


def _answers(turn: JsonObject) -> tuple[Any, list[Answer]]:
    """The adapter's own state, and an answer to each thing that it asked."""
    state = turn["state"]
    answers = [
        Answer(each["approved"], _with_reason(asked), _with_reason(each["value"]), each["by"], each["comment"])
        for asked, each in zip(turn["asked"], turn["decisions"], strict=True)
    ]
    if isinstance(state, dict) and _ASKED_AGAIN in state:
        return state["state"], [Answer(**kept) if kept else answers.pop(0) for kept in state[_ASKED_AGAIN]]
    return state, answers


def _with_reason(shown: Any, why: str | None = None) -> Any:
    if not isinstance(shown, dict):
        return shown
    return {key: value for key, value in shown.items() if key != EDIT_REFUSED} | ({EDIT_REFUSED: why} if why else {})


def _turn(step: Step[..., Any]) -> bytes | None:
    """The inputs of the running attempt, if that is a turn of `step`."""
    context = current.get(None)
    if context is None or TURN not in context.command.returns or context.command.target != step.name:
        return None
    return context.command.inputs
