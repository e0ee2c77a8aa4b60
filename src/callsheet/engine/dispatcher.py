"""Chooses which ready work starts next.

Each resource has a lane of its own, so a slow one holds up no other. Within a lane, higher priorities go first
and runs take turns, so a huge run holds up no small one.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterator

from callsheet.core.attempts import MAX_CRASHES, is_startable
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.engine.catalog import Binding, Catalog
from callsheet.engine.gates import Gate
from callsheet.executors.runner import Attempt
from callsheet.flow.nodes import Work

MOST_STARTS = 512  # per lane and commit


class Lane:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.turns: dict[int, OrderedDict[Run, deque[Task]]] = {}  # by priority

    def add(self, run: Run, task: Task) -> None:
        turns = self.turns.get(run.head.priority)
        if turns is None:
            turns = self.turns[run.head.priority] = OrderedDict()
        if (tasks := turns.get(run)) is None:
            turns[run] = deque((task,))
        else:
            tasks.append(task)

    def take(self) -> tuple[Run, Task]:
        priority = max(self.turns)
        turns = self.turns[priority]
        run, tasks = turns.popitem(last=False)
        task = tasks.popleft()
        if tasks:
            turns[run] = tasks
        elif not turns:
            del self.turns[priority]
        return run, task

    def remove(self, run: Run) -> None:
        turns = self.turns.get(run.head.priority)
        if turns is not None and run in turns:
            del turns[run]
            if not turns:
                del self.turns[run.head.priority]


class Dispatcher:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lanes: dict[str, Lane] = {}
        self._waiting: dict[str, Lane] = {}  # the lanes that may have work
        self._queued: dict[Run, int] = {}
        self._in_flight: dict[tuple[str, int], Attempt] = {}
        # Work that one more crash would block runs one at a time, so that the blame falls on the step that crashes.
        self._suspect: Attempt | None = None
        self._suspects: list[tuple[Run, Task, Lane]] = []

    def enqueue(self, run: Run, task: Task, node: Work, binding: Binding) -> None:
        lane = self._lanes.get(node.resource)
        if lane is None:
            gate = Gate(self._catalog.config.limits(node.resource), in_threads=binding.in_thread)
            lane = self._lanes[node.resource] = Lane(gate)
        lane.add(run, task)
        self._waiting[node.resource] = lane
        self._queued[run] = self._queued.get(run, 0) + 1

    def has_queued(self, run: Run) -> bool:
        return self._queued.get(run, 0) > 0

    def forget(self, run: Run) -> None:
        if self._queued.pop(run, 0):
            for lane in self._waiting.values():
                lane.remove(run)
            self._suspects = [entry for entry in self._suspects if entry[0] is not run]

    def has_work(self) -> bool:
        return any(lane.turns and lane.gate.room() > 0 for lane in self._waiting.values())

    def choose(self, now: float) -> Iterator[tuple[Run, Task | None]]:
        """The caller starts each task and calls `admit`. None stands for one that no longer needs starting."""
        for resource, lane in list(self._waiting.items()):
            for _ in range(min(lane.gate.room(), MOST_STARTS)):
                if not lane.turns:
                    break
                run, task = lane.take()
                if self._suspect is not None and task.crashes >= MAX_CRASHES - 1:
                    self._suspects.append((run, task, lane))
                    continue
                self._queued[run] -= 1
                yield run, task if is_startable(run, task, now) else None
            if not lane.turns:
                del self._waiting[resource]

    def admit(self, attempt: Attempt, task: Task) -> None:
        self._in_flight[attempt.command.run, attempt.command.ticket] = attempt
        self._lanes[attempt.resource].gate.in_flight += 1
        if task.crashes >= MAX_CRASHES - 1:
            self._suspect = attempt

    def release(self, attempt: Attempt) -> None:
        """Frees the attempt's slot. Harmless if it is free already."""
        key = attempt.command.run, attempt.command.ticket
        if self._in_flight.get(key) is not attempt:
            return
        del self._in_flight[key]
        self._lanes[attempt.resource].gate.in_flight -= 1
        if attempt is self._suspect:
            self._suspect = None
            for run, task, lane in self._suspects:
                assert isinstance(task.node, Work)
                lane.add(run, task)
                self._waiting[task.node.resource] = lane
            self._suspects = []
