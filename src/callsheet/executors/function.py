"""Runs a user's step, with its contract held both ways."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_json

from callsheet.core.commands import ALTERED, Command, Outcome
from callsheet.core.keys import KEY_BLOCKED, KEY_PENDING
from callsheet.errors import Permanent, StoreError, Transient, Unknown
from callsheet.executors.business_keys import BusinessKey
from callsheet.executors.context import Context, NotRepeatable, context
from callsheet.executors.failures import take_as_own
from callsheet.executors.threads import Threads
from callsheet.flow import unset
from callsheet.flow.contract import Contract
from callsheet.flow.steps import Step
from callsheet.flow.values import MAX_VALUE_BYTES, TooLarge, Violation, decode


@dataclass(frozen=True, slots=True)
class Unfinished:
    """What an async function gave from under a plain decorator. Only the call shows this: some decorators run it."""

    awaitable: Awaitable[Any]
    judge: Callable[[Any], Outcome]

    async def finish(self) -> Outcome:
        if context().cancelled and inspect.iscoroutine(self.awaitable):
            self.awaitable.close()
            raise asyncio.CancelledError
        return self.judge(await self.awaitable)


_NOT_REPEATABLE = {
    "circular": "has the same key, and the fallback or race that may do its job is waiting for this one",
    "done_otherwise": "has the same key, and a fallback, a race's other entrant or a person may have done its job",
    "erased": "has the same key and had its effect, but its result has been erased",
    "undid_other": "has the same key and had its effect, but perhaps before the work that this is to undo",
    "unowned": "was given its output by a person and does not hold its key, so another task may undo that effect too",
}


class FunctionExecutor:
    def __init__(self, step: Step[..., Any], threads: Threads, *, keeps_request_id: bool = False) -> None:
        """`keeps_request_id` is for a step that has gained a key since its run began, perhaps between two attempts."""
        self._keeps_request_id = keeps_request_id
        self.step = step
        self._threads = threads
        self.needs_no_loop = not step.is_async and step.check is None and step.key is None

    def execute_here(self, command: Command) -> Outcome | Unfinished:
        return (self.step.may_differ and self._hold_to_given(command)) or self._run(command)

    def _run(self, command: Command) -> Outcome | Unfinished:
        result = self.step.fn(**self._arguments(command))
        return Unfinished(result, self._outcome) if hasattr(type(result), "__await__") else self._outcome(result)

    async def execute(self, command: Command, context: Context) -> Outcome:
        step = self.step
        if step.may_differ and (held := self._hold_to_given(command)):
            return held
        if step.key is not None and (settled := await self._claim(step.key, command, context)):
            return settled
        if step.check is not None and (found := await self._check(step.check, command)) is not None:
            outcome = self._outcome(found)
            outcome.was_found = True
            return outcome
        if context.cancelled and not command.check_only:
            raise Transient("the step's check or key used up its time")
        if command.check_only:
            return Outcome("absent" if step.check else "error")
        if step.is_async:
            return self._outcome(await step.fn(**self._arguments(command)))
        ran = await self._threads.call(partial(self._run, command))
        return await ran.finish() if isinstance(ran, Unfinished) else ran

    async def close(self) -> None:
        """A step holds nothing of ours."""

    def _hold_to_given(self, command: Command) -> Outcome | None:
        """Ends the attempt before any of the step's code runs, if that would get a value which the run has not seen."""
        if command.check_only:
            return None
        if command.guarded and (field := self.step.altered_input(command.inputs)):
            message = (
                f"step '{self.step.name}' was not run: its validators would change '{field}', so it would not get the "
                "value that the approval before it went by. Pass the value through a step that returns this type "
                "before the approval, with validators that leave a value alone once it has passed. "
                "If the step has no effect, say writes=False"
            )
            return Outcome("permanent", error={"type": ALTERED, "message": message})
        if command.settled is not None:
            return None
        try:
            settled = self.step.settle_inputs(command.inputs)
        except Violation as violation:
            raise Permanent(
                f"step '{self.step.name}' was not run, since each attempt would get another default: {violation}"
            ) from None
        return Outcome("unstarted", settled or command.inputs) if settled or command.settles_only else None

    async def _claim(self, key_of: Callable[..., Any], command: Command, context: Context) -> Outcome | None:
        """None when this task holds the step's business key, and so should go on."""
        assert context.services is not None
        try:
            key = await self._call(key_of, command)
            if key is None or key == "":
                raise ValueError(f"it gave {key!r}")
            claim = partial(
                context.services.claim_key, command, BusinessKey.of(key, (*self.step.formerly, self.step.name))
            )
        except Exception as error:
            raise Permanent(f"the step's key could not be worked out, so the step was not run: {error}") from error
        try:
            answer = await self._threads.call(claim)
        except StoreError as error:
            return _put_off(KEY_PENDING, str(error))
        if not self._keeps_request_id:
            command.keyed_id = answer.request_id
        holder = f"task '{answer.task}' of run {answer.run}"
        awaited = {"run": answer.run, "holder": answer.task}
        if answer.standing == "pending":
            return _put_off(KEY_PENDING, f"{holder} has the same key and has not settled", **awaited)
        if answer.standing == "blocked":
            return _put_off(KEY_BLOCKED, f"{holder} has the same key and is blocked", **awaited)
        if answer.standing == "doubtful":
            raise Unknown(f"{holder} has the same key, and was skipped or deleted with its outcome unknown")
        if answer.standing in _NOT_REPEATABLE and not command.check_only:
            raise NotRepeatable(f"{holder} {_NOT_REPEATABLE[answer.standing]}")
        if answer.output is None:
            return None
        try:
            output = Contract(command.returns).admit(unset.decode(answer.output), "output")
        except Violation as violation:
            raise Unknown(f"{holder} has done this, but its result does not fit here: {violation}") from None
        return Outcome("succeeded", unset.encode(output), borrowed=True)

    async def _check(self, check: Callable[..., Any], command: Command) -> Any:
        try:
            return await self._call(check, command)
        except (Permanent, Transient) as error:
            take_as_own(error)
            raise
        except Exception as error:
            raise Transient(f"the step's check failed, so the step was not run: {error!r}") from error

    async def _call(self, function: Callable[..., Any], command: Command) -> Any:
        call = partial(function, **self._arguments(command))
        result = call() if inspect.iscoroutinefunction(function) else await self._threads.call(call)
        return await result if inspect.isawaitable(result) else result

    def _arguments(self, command: Command) -> dict[str, Any]:
        try:
            return self.step.parse_inputs(command.settled or command.inputs)
        except Violation as violation:
            raise Permanent(f"the input breaks the contract of step '{self.step.name}': {violation}") from None

    def _outcome(self, result: Any) -> Outcome:
        try:
            return Outcome("succeeded", self.step.dump_output(result))
        except Violation as violation:
            if isinstance(violation, TooLarge) and not context().is_write:  # a write's effect still needs settling
                return Outcome("permanent", error={"type": "Violation", "message": str(violation)})
            return Outcome("invalid", _as_far_as_possible(result), {"type": "Violation", "message": str(violation)})


def _put_off(type: str, why: str, **more: str) -> Outcome:
    return Outcome("unstarted", error={"type": type, "message": why, **more})


def _as_far_as_possible(result: Any) -> bytes | None:
    """A broken output, for the person who has to settle its task."""
    with suppress(Exception):
        data = to_json(result, fallback=repr, inf_nan_mode="strings")
        decode(data)
        return data if len(data) <= MAX_VALUE_BYTES else None
    return None
