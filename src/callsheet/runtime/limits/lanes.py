"""The order in which one resource's ready work starts.

Higher priorities go first and runs take turns, so a huge run holds up no small one. Retries queue apart,
so one that waits for budget holds up no first attempt.
"""

from __future__ import annotations

from collections import OrderedDict, deque

from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Work
from callsheet.runtime.limits.gate import Gate


class Turns(dict[int, OrderedDict[Run, deque[Task]]]):
    """Each priority's runs, in the order of their turns."""

    def add(self, run: Run, task: Task) -> None:
        turns = self.get(run.head.priority)
        if turns is None:
            turns = self[run.head.priority] = OrderedDict()
        if (tasks := turns.get(run)) is None:
            turns[run] = deque((task,))
        else:
            tasks.append(task)

    def take(self, run: Run | None = None) -> tuple[Run, Task]:
        priority = max(self) if run is None else run.head.priority
        turns = self[priority]
        run, tasks = turns.popitem(False) if run is None else (run, turns.pop(run))
        task = tasks.popleft()
        if tasks:
            turns[run] = tasks
        elif not turns:
            del self[priority]
        return run, task

    def remove(self, run: Run) -> None:
        turns = self.get(run.head.priority)
        if turns is not None and run in turns:
            del turns[run]
            if not turns:
                del self[run.head.priority]

    def least_at_risk(self) -> tuple[Run, Task]:
        """Of each run's next task, the one that can best afford to fail."""
        heads = ((run, tasks[0]) for turns in self.values() for run, tasks in turns.items())
        return min(heads, key=lambda head: _risk(head[1]))


class Lane:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.fresh = Turns()
        self.retries = Turns()
        self._retry_is_next = True

    def __bool__(self) -> bool:
        return bool(self.fresh or self.retries)

    def add(self, run: Run, task: Task) -> None:
        (self.retries if task.failures else self.fresh).add(run, task)

    def remove(self, run: Run) -> None:
        self.fresh.remove(run)
        self.retries.remove(run)

    def opens_here_at(self) -> float:
        return self.gate.opens_here_at(only_retries=not self.fresh)

    def opens_at(self) -> float:
        here = self.opens_here_at()
        return max(here, self.gate.switch.look_at) if self.gate.needs_row else here

    def take(self, now: float) -> tuple[Run, Task] | None:
        fresh, retries = self.fresh, self.retries
        if not retries or self.gate.budget.opens_at > now:
            return fresh.take() if fresh else None
        if fresh and (max(fresh), not self._retry_is_next) > (max(retries), self._retry_is_next):
            self._retry_is_next = True
            return fresh.take()
        self._retry_is_next = False
        return retries.take()

    def take_probe(self, now: float) -> tuple[Run, Task] | None:
        """Retries and first attempts alternate, since either kind may fail on a resource that is up."""
        turns = self.fresh or self.retries
        if self.retries and self.gate.switch.row.failed_probes % 2 == 0:
            is_last_try = _risk(self.retries.least_at_risk()[1])[0]
            if not is_last_try:
                turns = self.retries
        return turns.take(turns.least_at_risk()[0]) if turns else None

    def drain(self) -> list[tuple[Run, Task]]:
        drained = []
        for turns in (self.fresh, self.retries):
            while turns:
                drained.append(turns.take())
        return drained


def _risk(task: Task) -> tuple[bool, bool, int]:
    node = task.node
    assert isinstance(node, Work)
    return task.failures >= node.retry.max, not node.idempotent, task.failures
