"""The due work of one run in memory, sorted by who may start it."""

from __future__ import annotations

from collections import deque
from typing import TypeAlias

from callsheet.core.attempts import is_startable
from callsheet.core.run import Run
from callsheet.core.task import Task

Kind: TypeAlias = tuple[str, str] | None  # a queue and a step, or None for the work of a worker


class Backlog:
    """Tasks that have started are dropped only from the front, so no question walks through them all."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.is_shared = False  # executors may be writing to it too
        self.spare: deque[tuple[Task, float]] = deque()  # what this executor could start but leaves to its peers
        self.greedy_until = 0.0
        self.offered_at = 0.0
        self._due: dict[Kind, deque[Task]] = {}

    def add(self, kind: Kind, task: Task) -> None:
        self._due.setdefault(kind, deque()).append(task)
        self.is_shared |= kind is not None

    def kinds(self, now: float) -> list[Kind]:
        for tasks in self._due.values():
            while tasks and not is_startable(self.run, tasks[0], now):
                tasks.popleft()
        return [kind for kind, tasks in self._due.items() if tasks]

    def spare_since(self, now: float) -> float | None:
        spare = self.spare
        while spare and not is_startable(self.run, spare[0][0], now):
            spare.popleft()
        return spare[0][1] if spare else None
