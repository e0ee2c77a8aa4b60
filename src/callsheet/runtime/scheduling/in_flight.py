"""The attempts that this process has launched, squared with what the store says is in flight."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from callsheet.core import inputs, late_results
from callsheet.core.cancelling import is_called_off
from callsheet.core.decide import decide
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.executors.runner import Attempt
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.dispatcher import Dispatcher
from callsheet.store.workers import WorkerStore

AttemptId: TypeAlias = tuple[str, int]  # its run's span and its ticket: a deleted run's id may be given to another


class InFlight(dict[str, dict[AttemptId, Attempt]]):
    """By run, until an outcome is committed."""

    def __init__(self, dispatcher: Dispatcher, workers: WorkerStore) -> None:
        self._dispatcher = dispatcher
        self._workers = workers
        self._maybe_committed: dict[AttemptId, Attempt] = {}

    def doubt(self, batch: Batch) -> None:
        """The batch's commit raised, and may have landed."""
        self._maybe_committed.update((_id(attempt), attempt) for attempt in batch.started)

    def recover(self, batch: Batch, run: Run, worker: str | None, is_idempotent: Callable[[Run, Task], bool]) -> None:
        """Accounts for every attempt that the store says is in flight."""
        for task in list(run.live.values()):
            id = run.head.span_id, task.probe or task.ticket or 0
            if id in self.get(run.id, ()):
                continue
            unlaunched = self._maybe_committed.get(id)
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
            self.setdefault(attempt.command.run, {})[_id(attempt)] = attempt
        for request in batch.requests:
            if request.attempt is not None:
                self._forget(request.attempt)
        for run in batch.interrupting:
            self._interrupt_unwanted(batch, run.id, run)
        for id in batch.vanished:
            self._interrupt_unwanted(batch, id, None)

    def _interrupt_unwanted(self, batch: Batch, id: str, run: Run | None) -> None:
        """Stops attempts that were cancelled or taken over, unless their result could still settle a doubt."""
        for (span, ticket), attempt in list(self.get(id, {}).items()):
            its_run = run if run and span == run.head.span_id else None
            if its_run and late_results.is_expected(its_run, attempt.command.task, ticket):
                continue
            task = its_run.live.get(attempt.command.task) if its_run else None
            is_unwanted = attempt.command.idempotent and (task is None or ticket != task.ticket)
            if is_unwanted or (task is not None and is_called_off(task)):
                attempt.context.cancel_requested = True
            if is_unwanted:
                attempt.context.cancelled = True  # before its slot is freed, or it could still begin
                self.give_up(attempt)
                if attempt in batch.started:
                    batch.started.remove(attempt)
                else:
                    batch.interrupted.append(attempt)
            elif task is not None and task.interrupted:  # it stays in flight, since its outcome is awaited
                attempt.context.cancelled = True
                batch.interrupted.append(attempt)

    def give_up(self, attempt: Attempt) -> None:
        self._dispatcher.release(attempt)
        self._forget(attempt)

    def _forget(self, attempt: Attempt) -> None:
        run, id = attempt.command.run, _id(attempt)
        if (of_run := self.get(run)) and of_run.get(id) is attempt:
            del of_run[id]
            if not of_run:
                del self[run]


def _id(attempt: Attempt) -> AttemptId:
    return attempt.command.run_span, attempt.command.ticket
