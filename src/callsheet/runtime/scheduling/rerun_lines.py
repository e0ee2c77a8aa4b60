"""Tasks that lost a race for one memory entry run again one at a time. All at once, only one of them could win."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from heapq import heappop, heappush
from itertools import count

from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.executors.runner import Attempt
from callsheet.runtime.limits.lanes import Lane

FIRST_PAUSE, LONGEST_PAUSE = 0.005, 1.0


class RerunLines:
    """A line for each entry, oldest task first."""

    def __init__(self) -> None:
        self.due: set[str] = set()  # the lines whose next task may go
        self.heads: dict[Task | Attempt, tuple[str, Run]] = {}  # what each other line waits for
        self._lines: dict[str, list[tuple[float, int, Run, Task, Lane]]] = {}
        self._pauses: dict[str, tuple[float, float]] = {}  # how long the last was, and when it ends
        self._order = count()

    def join(self, entry: str, run: Run, task: Task, lane: Lane) -> None:
        if entry not in self._lines:
            self.due.add(entry)
        heappush(self._lines.setdefault(entry, []), (task.started or 0.0, next(self._order), run, task, lane))

    def pause(self, entry: str, now: float) -> None:
        """Its head has lost again, to another worker's or to a writer that takes no turns. So would the next."""
        if entry in self._lines:
            length = min(2 * self._pauses[entry][0], LONGEST_PAUSE) if entry in self._pauses else FIRST_PAUSE
            self._pauses[entry] = length, now + length

    def resume(self, entry: str) -> None:
        self._pauses.pop(entry, None)

    def resume_all(self) -> None:
        self._pauses.clear()

    def next_advance(self) -> float:
        return min(map(self._due_at, self.due), default=math.inf)

    def _due_at(self, entry: str) -> float:
        return self._pauses[entry][1] if entry in self._pauses else -math.inf

    def advance(self, in_memory: Container[Run], now: float) -> Iterator[tuple[Run, Task, Lane]]:
        ready = [entry for entry in self.due if self._due_at(entry) <= now]
        self.due.difference_update(ready)
        for entry in ready:  # which grows by those whose first task is no head
            if not self._lines[entry]:
                del self._lines[entry]
                self.resume(entry)
                continue
            _, _, run, task, lane = heappop(self._lines[entry])
            if run in in_memory and task not in self.heads:
                self.heads[task] = entry, run
                yield run, task, lane
            else:
                ready.append(entry)
                if run in in_memory:  # it was queued twice, and its lane sorts that out
                    yield run, task, lane

    def began(self, task: Task, attempt: Attempt) -> None:
        if task in self.heads:
            self.heads[attempt] = self.heads.pop(task)

    def pass_on(self, head: Task | Attempt) -> None:
        if head in self.heads:
            self.due.add(self.heads.pop(head)[0])

    def forget(self, run: Run) -> None:
        for head in [head for head, (_, of) in self.heads.items() if of is run and isinstance(head, Task)]:
            self.pass_on(head)
