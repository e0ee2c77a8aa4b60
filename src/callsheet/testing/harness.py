"""What a test holds: one worker, one scratch database and a clock that moves only when told."""

from __future__ import annotations

import asyncio
import math
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from callsheet.config import Config
from callsheet.core.commands import Command
from callsheet.errors import Refused, did_you_mean
from callsheet.flow.definition import Definition
from callsheet.flow.durations import seconds
from callsheet.flow.steps import Step
from callsheet.flow.values import Json
from callsheet.operations.entry import Operations
from callsheet.testing.runs import HarnessRun
from callsheet.testing.runtime import SteppedRuntime
from callsheet.testing.stubs import Call, Stub

T = TypeVar("T")


class Harness:
    """Use it as `with Harness() as harness`. It reads no callsheet.toml, so no real model or resource is called.

    Every command returns once all the work that it set off has finished or is waiting.
    """

    def __init__(self, *, deps: Any = None, config: Config | None = None, now: float | None = None) -> None:
        self.resolved: list[str] = []  # tasks that a crash left for a person
        self._stubbed_by_name: set[str] = set()
        self._loop = asyncio.new_event_loop()
        with ExitStack() as stack:
            stack.callback(self._loop.close)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="callsheet-"))
            began = time.time() if now is None else now
            self.runtime = SteppedRuntime(Path(folder, "test.db"), config or Config(), deps, self._loop, began)
            self.engine = Operations(self.runtime)
            # A loop of its own, so that sync and async tests use the harness alike.
            thread = threading.Thread(target=self._loop.run_forever, name="callsheet-harness", daemon=True)
            thread.start()
            stack.callback(thread.join, 5.0)
            stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            stack.callback(lambda: self.wait_for(self.runtime.close()))
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def now(self) -> float:
        return self.runtime.now

    @property
    def calls(self) -> list[Call]:
        """Of real and stubbed steps, models and resources alike, in order. Checks are left out."""
        return list(self.runtime.catalog.calls)

    @property
    def effects(self) -> Counter[str]:
        """How many calls returned, by name."""
        return Counter(call.name for call in self.calls if call.returned)

    def stub(self, step: Step[..., Any] | str, *answers: Any, check: Callable[..., Any] | None = None) -> None:
        """Each answer is a value, an exception, or a function of the step's arguments. The last one repeats.

        If the step has a check, `check` replaces it. By default it finds what the stub has returned.
        """
        if isinstance(step, str):
            self._stubbed_by_name.add(step)
        self.runtime.catalog.stubs[step if isinstance(step, str) else step.name] = Stub(answers, check)
        self._refuse_unknown_stubs()

    def stub_model(self, *answers: Any, model: str = "default") -> None:
        """Each answer is a value, an exception, or a function of the `Call`."""
        self.runtime.catalog.stubs[f"model:{model}"] = Stub(answers)

    def stub_http(self, resource: str, *answers: Any) -> None:
        """Each answer is a parsed body, an exception, or a function of the `Call`."""
        self.runtime.catalog.stubs[f"http:{resource}"] = Stub(answers)

    def start(
        self, flow: Definition, input: Json = None, *, id: str | None = None, priority: int = 0, user: str | None = None
    ) -> HarnessRun:
        if not isinstance(flow, Definition):
            raise Refused(f"{flow!r} is not a flow. Use cs.load(path) or @cs.flow.")
        self.runtime.catalog.add(flow)
        self._refuse_unknown_stubs()
        return HarnessRun(self, self.perform(self.engine.start(flow, input, id=id, priority=priority, user=user)))

    def run(self, flow: Definition, input: Json = None) -> Json:
        """Starts a run and gives its result. Raises RunFailed or RunBlocked."""
        return self.start(flow, input).result()

    def advance(self, duration: str | float) -> None:
        """Moves the clock on, stopping at each timer on the way until the work that it starts is done."""
        until = self.now + seconds(duration)
        while self.advance_to_next_timer(until):
            pass
        self.runtime.now = max(self.now, until)

    def advance_to_next_timer(self, latest: float = math.inf) -> bool:
        """False, with the clock unmoved, if there is no timer up to `latest`."""
        wake_at = self.runtime.next_wake()
        if wake_at > latest or wake_at == math.inf:
            return False
        self.runtime.now = max(self.now, wake_at)
        self._work()
        return True

    def wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def perform(self, command: Coroutine[Any, Any, T]) -> T:
        """Runs a command of `engine` or of one of its handles, and then the work that follows from it."""
        try:
            return self.wait_for(command)
        finally:
            self._work()

    def _refuse_unknown_stubs(self) -> None:
        """A misspelt name would leave the real step to run."""
        flows = self.runtime.catalog.flows.values()
        steps = {name for flow in flows for name in flow.steps}
        if flows and (unknown := self._stubbed_by_name - steps):
            name = min(unknown)
            hint = did_you_mean(name, steps) or " To stub a step of a later flow, pass the step itself."
            raise Refused(f"There is a stub for '{name}', but no flow started here has such a step.{hint}")

    def _work(self) -> None:
        self.runtime.run_until_idle()
        while self.runtime.cut_off:
            self._settle_truthfully(self.runtime.cut_off.pop())

    def _settle_truthfully(self, command: Command) -> None:
        """Lets the step's check decide. Failing that, does what a person who looked at the outside world would."""
        run = self.engine.run(command.run)
        while True:
            waits = self.wait_for(run.show()).waiting
            wait = next((wait for wait in waits if wait.task == command.task), None)
            if wait is None or wait.reason != "unknown":
                return
            if wait.until is None or not self.advance_to_next_timer(wait.until):
                break
        self.resolved.append(command.task)
        effect = self.runtime.catalog.effect(command.request_id)
        if effect is None:
            self.perform(run.resolve(command.task, "retry"))
        else:
            self.perform(run.resolve(command.task, "output", output=effect.output))
