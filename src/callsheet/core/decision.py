"""What the core's rules and kinds can do to a run while one input is decided."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from callsheet.core.events import Event
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.core.transitions import TRANSITIONS, IllegalTransition
from callsheet.flow.values import Json, JsonObject
from callsheet.states import CREATED


class Decision(ABC):
    """Consequences wait on an agenda, not on the call stack, so a long chain of rule nodes cannot overflow it."""

    __slots__ = ("actor", "agenda", "now", "run", "would_undo")

    def __init__(self, run: Run, now: float) -> None:
        self.run = run
        self.now = now
        self.actor: str | None = None
        self.would_undo: bool | None = None  # see doubt.must_be_heard
        self.agenda: deque[tuple[Callable[[Any, Task], None], Task]] = deque()

    def move(self, task: Task, trigger: str, /, **facts: Any) -> None:
        self.move_with(task, trigger, facts)

    def move_with(self, task: Task, trigger: str, facts: JsonObject) -> None:
        """For the moves that every step makes: keywords would be copied into another dict."""
        run, source = self.run, task.state
        try:
            target = TRANSITIONS[source][trigger]
        except KeyError:
            raise IllegalTransition(task.path, source, trigger) from None
        seq, round = run.head.seq + 1, facts["round"] if target == CREATED else task.round
        event = Event(seq, self.now, task.path, round, task.node.kind, trigger, source, target, self.actor, facts)
        run.events.append(event)
        run.apply(event, task)

    def note(self, task: Task, type: str, /, **facts: Any) -> None:
        """Changes a task's facts but not its state."""
        run = self.run
        seq = run.head.seq + 1
        event = Event(seq, self.now, task.path, task.round, task.node.kind, type, None, None, self.actor, facts)
        run.events.append(event)
        run.apply(event, task)

    def keep(self, value: Json, name: str = "value") -> str:
        return self.run.keep(self.run.encode(value, name))

    def later(self, action: Callable[[Decision, Task], None], task: Task) -> None:
        self.agenda.append((action, task))

    # These lead on to other kinds and rules, which is why they are given from above, by `Lifecycle`.

    @abstractmethod
    def offer(self, task: Task) -> None:
        """All that `task` needs has finished."""

    @abstractmethod
    def begin(self, task: Task) -> None:
        """Starts a task that needs no executor, which any process may do."""

    @abstractmethod
    def enter(self, task: Task) -> None:
        """Starts what is inside a running task, or the attachment that runs in its place."""

    @abstractmethod
    def complete(self, task: Task, value: Json, data: bytes | None = None, /, **facts: Any) -> None:
        """The task's own work is done. `data` is `value` as it is stored, if the caller has that already."""

    @abstractmethod
    def finished(self, task: Task) -> None:
        """Its parent is to be told."""

    @abstractmethod
    def withdraw_approvals(self) -> None:
        """Those that were asked again for writes which no longer wait for them."""


def begin(d: Decision, task: Task) -> None:
    """For `later`."""
    d.begin(task)
