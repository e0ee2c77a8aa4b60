"""Stand-ins for steps, models and HTTP resources, and the record of every call."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

from callsheet.catalog.versions import Binding, Catalog, Unbound
from callsheet.config import Config
from callsheet.core.commands import Command, Outcome
from callsheet.core.run import RunHead
from callsheet.errors import Refused
from callsheet.executors.context import Context, context
from callsheet.executors.function import FunctionExecutor
from callsheet.executors.replies import admitted
from callsheet.executors.runner import Executor
from callsheet.executors.threads import Threads
from callsheet.flow.nodes import Agent, Work
from callsheet.flow.steps import Step
from callsheet.flow.values import Json, decode


@dataclass(slots=True)
class Call:
    """One call of a step, model or resource. `name` is a step's name, `model:NAME` or `http:NAME`.

    `violation` is what was wrong with the last attempt's output. A call that `returned` counts as an effect.
    """

    name: str
    run: str
    task: str
    request_id: str
    idempotent: bool
    inputs: Json
    violation: str | None
    returned: bool = False
    output: Any = None


class Stub:
    """Gives its answers in turn, and then the last one for good."""

    def __init__(self, answers: Sequence[Any], check: Callable[..., Any] | None = None) -> None:
        if not answers:
            raise Refused("A stub needs at least one answer: a value, an exception or a function.")
        self._answers = chain(answers, repeat(answers[-1]))
        self.check = check

    async def answer(self, threads: Threads, /, *args: Any, **kwargs: Any) -> Any:
        answer = next(self._answers)
        if isinstance(answer, BaseException) or (isinstance(answer, type) and issubclass(answer, BaseException)):
            raise answer
        if not callable(answer):
            return answer
        result = await threads.call(lambda: answer(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result


class StubbedCatalog(Catalog):
    """Swaps only the innermost call, so that the real executors still hold contracts and run checks."""

    def __init__(self, config: Config, threads: Threads) -> None:
        super().__init__((), config, threads)
        self.stubs: dict[str, Stub] = {}
        self.calls: list[Call] = []

    def bind(self, head: RunHead, node: Work) -> Binding | Unbound:
        binding = super().bind(head, node)
        if isinstance(binding, Unbound):
            return binding
        if isinstance(binding.executor, FunctionExecutor):
            return replace(binding, executor=FunctionExecutor(self._recorded(binding.executor.step), self._threads))
        name = f"model:{node.model}" if isinstance(node, Agent) else f"{node.kind}:{node.resource}"
        return replace(binding, executor=_Service(self, name, binding.executor, self._threads))

    def effect(self, request_id: str) -> Call | None:
        return next((call for call in reversed(self.calls) if call.request_id == request_id and call.returned), None)

    def record(self, name: str, given: Context) -> Call:
        command = given.command
        inputs = decode(command.inputs)
        call = Call(name, command.run, command.task, command.request_id, command.idempotent, inputs, command.violation)
        self.calls.append(call)
        return call

    def _recorded(self, real: Step[..., Any]) -> Step[..., Any]:
        stub = self.stubs.get(real.name)

        def call_here(**arguments: Any) -> Any:
            call = self.record(real.name, context())
            if inspect.isawaitable(answer := real.fn(**arguments)):
                return finish(call, answer)
            call.output, call.returned = answer, True
            return answer

        async def call_on_loop(**arguments: Any) -> Any:
            call = self.record(real.name, context())
            return await finish(call, stub.answer(self._threads, **arguments) if stub else real.fn(**arguments))

        async def finish(call: Call, answer: Any) -> Any:
            call.output, call.returned = await answer, True
            return call.output

        def look_in_record(**_: Any) -> Any:
            call = self.effect(context().command.request_id)
            return call and call.output

        step = copy.copy(real)
        step.is_async = real.is_async or stub is not None
        step.fn = call_on_loop if step.is_async else call_here
        if stub is not None and real.check is not None:  # the real check would look for an effect that the stub fakes
            step.check = stub.check or look_in_record
        return step


@dataclass(frozen=True, slots=True)
class _Service:
    catalog: StubbedCatalog
    name: str
    real: Executor
    threads: Threads

    async def execute(self, command: Command, context: Context) -> Outcome:
        call = self.catalog.record(self.name, context)
        if (stub := self.catalog.stubs.get(self.name)) is None:
            outcome = await self.real.execute(command, context)
        else:
            answer = await stub.answer(self.threads, call)
            outcome = answer if isinstance(answer, Outcome) else admitted(answer, command.returns)
        call.returned = outcome.status in ("succeeded", "invalid")
        call.output = outcome.output and decode(outcome.output)
        return outcome

    async def close(self) -> None:
        """The catalog closes the real executor."""
