"""A run in a harness: the commands of `RunHandle`, without `await`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from callsheet.errors import RunBlocked, RunFailed
from callsheet.flow.values import Json
from callsheet.operations.handle import RunHandle
from callsheet.reading.views import RunView
from callsheet.states import BLOCKED, RUNNING, SUCCEEDED

if TYPE_CHECKING:
    from callsheet.testing.harness import Harness

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[RunHandle, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[HarnessRun, P], T]:
    def call(run: HarnessRun, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run.harness.perform(method(run.handle, *args, **kwargs))

    call.__doc__ = method.__doc__
    return call


class HarnessRun:
    def __init__(self, harness: Harness, handle: RunHandle) -> None:
        self.harness = harness
        self.handle = handle
        self.id = handle.id

    show = _blocking(RunHandle.show)
    task = _blocking(RunHandle.task)
    events = _blocking(RunHandle.events)
    signal = _blocking(RunHandle.signal)
    approve = _blocking(RunHandle.approve)
    reject = _blocking(RunHandle.reject)
    send_back = _blocking(RunHandle.send_back)
    jump = _blocking(RunHandle.jump)
    transfer = _blocking(RunHandle.transfer)
    delegate = _blocking(RunHandle.delegate)
    add_signer = _blocking(RunHandle.add_signer)
    nudge = _blocking(RunHandle.nudge)
    reassign = _blocking(RunHandle.reassign)
    approval = _blocking(RunHandle.approval)
    resolve = _blocking(RunHandle.resolve)
    raise_budget = _blocking(RunHandle.raise_budget)
    cancel = _blocking(RunHandle.cancel)
    pause = _blocking(RunHandle.pause)
    resume = _blocking(RunHandle.resume)
    retry = _blocking(RunHandle.retry)

    @property
    def state(self) -> str:
        return self.harness.runtime.store.heads([self.id])[self.id].state

    def settled(self) -> RunView:
        """Moves the clock through sleeps and back-offs until the run ends or is BLOCKED."""
        self._advance_while(RUNNING)
        return self.show()

    def result(self) -> Json:
        """Moves the clock, through timeouts too, until the run ends. Raises RunFailed, or RunBlocked if it cannot."""
        self._advance_while(RUNNING, BLOCKED)
        view = self.show()
        if view.state == SUCCEEDED:
            return view.output
        if view.state in (RUNNING, BLOCKED):
            raise RunBlocked(f"Run {self.id} cannot end by itself: {view.status}", run_id=self.id)
        failed = RunFailed(f"Run {self.id}: {view.status}", run_id=self.id, state=view.state)
        if view.error and (traceback := view.error.get("traceback")):
            failed.add_note(traceback)
        raise failed

    def _advance_while(self, *states: str) -> None:
        store = self.harness.runtime.store
        while (head := store.heads([self.id])[self.id]).state in states:
            # Other runs' timers are not used up on one that waits only for a person.
            is_stuck = head.state == BLOCKED and (head.wake_at is None or self._only_reminds())
            if is_stuck or not self.harness.advance_to_next_timer():
                return

    def _only_reminds(self) -> bool:
        """Reminders would go on for ever."""
        waits = self.show().waiting
        return any(wait.reason == "approval" for wait in waits) and all(wait.until is None for wait in waits)
