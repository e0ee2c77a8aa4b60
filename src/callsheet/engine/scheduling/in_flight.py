"""The attempts that this process has launched, squared with what the store says is in flight."""

from __future__ import annotations

from collections.abc import Callable

from callsheet.core import inputs
from callsheet.core.decide import decide
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.engine.scheduling.batch import Batch
from callsheet.engine.scheduling.dispatcher import Dispatcher
from callsheet.executors.runner import Attempt
from callsheet.store.workers import WorkerStore


class InFlight(dict[str, dict[int, Attempt]]):
    """By run and ticket, until an outcome is committed."""

    def __init__(self, dispatcher: Dispatcher, workers: WorkerStore) -> None:
        self._dispatcher = dispatcher
        self._workers = workers
        self._maybe_committed: dict[tuple[str, int], Attempt] = {}

    def doubt(self, batch: Batch) -> None:
        """The batch's commit raised, and may have landed."""
        self._maybe_committed.update(((a.command.run, a.command.ticket), a) for a in batch.started)

    def recover(self, batch: Batch, run: Run, worker: str | None, is_idempotent: Callable[[Run, Task], bool]) -> None:
        """Accounts for every attempt that the store says is in flight."""
        for task in list(run.live.values()):
            ticket = task.probe or task.ticket or 0
            if ticket in self.get(run.id, ()):
                continue
            unlaunched = self._maybe_committed.get((run.id, ticket))
            if unlaunched is not None and task.worker == worker and unlaunched.command.task == task.path:
                if unlaunched not in batch.started:
                    self._dispatcher.admit(unlaunched, task)
                    batch.started.append(unlaunched)
                continue
            if batch.gone is None:
                batch.gone = {row.id: row.gone for row in self._workers.all()}
            if task.worker == worker or batch.gone.get(task.worker or "", True):
                decide(run, inputs.Lost(task.path, task.worker not in batch.gone, is_idempotent(run, task)), batch.now)

    def committed(self, batch: Batch) -> None:
        self._maybe_committed.clear()
        for attempt in batch.started:
            self.setdefault(attempt.command.run, {})[attempt.command.ticket] = attempt
        for request in batch.requests:
            if request.attempt is not None:
                self._forget(request.attempt)
        for run in batch.interrupting:
            self._interrupt_unwanted(batch, run)

    def _interrupt_unwanted(self, batch: Batch, run: Run) -> None:
        """Stops attempts that were cancelled or taken over, unless their result could still settle a doubt."""
        for ticket, attempt in list(self.get(run.id, {}).items()):
            task = run.live.get(attempt.command.task)
            if attempt.command.idempotent and (task is None or ticket != task.ticket):
                self.give_up(attempt)
                if attempt in batch.started:
                    batch.started.remove(attempt)
                else:
                    batch.interrupted.append(attempt)

    def give_up(self, attempt: Attempt) -> None:
        self._dispatcher.release(attempt)
        self._forget(attempt)

    def _forget(self, attempt: Attempt) -> None:
        command = attempt.command
        if (of_run := self.get(command.run)) and of_run.get(command.ticket) is attempt:
            del of_run[command.ticket]
            if not of_run:
                del self[command.run]
