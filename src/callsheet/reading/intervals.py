"""Folds events into the stretches of time that tasks spent. Timelines, spans and metrics all come from this."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Final

from callsheet import paths
from callsheet.core.events import Event
from callsheet.flow.values import JsonObject
from callsheet.states import BLOCKED, CREATED, FINISHED, READY

WORK: Final = "work"
QUEUE: Final = "queue"
BACKOFF: Final = "backoff"
PEOPLE: Final = "people"
WAIT: Final = "wait"
KINDS: Final = (WORK, QUEUE, BACKOFF, PEOPLE, WAIT)

_NOT_FOR_PEOPLE = {"timer": WAIT, "event": WAIT}


@dataclass(slots=True)
class Stretch:
    """`opened` and `closed` are seqs, so `opened` is an attempt's ticket. `ending` is the closing event's type."""

    task: str
    round: int
    kind: str
    started: float
    opened: int
    attempt: int = 0
    reason: str | None = None
    due: float | None = None
    worker: str | None = None
    asked: dict[str | None, float] | None = None  # whose turn it is at an approval, and since when; None is anyone
    answers: tuple[tuple[str, float], ...] = ()  # who answered, and how many seconds into their turn
    usage: JsonObject | None = None
    lost: bool = False
    ended: float = 0.0
    closed: int = 0
    ending: str | None = None
    error: str | None = None
    output: str | None = None

    @property
    def outcome(self) -> str:
        """Of an attempt."""
        if self.ending is None:
            return "running"
        if self.lost:
            return "lost"
        if self.ending == "cancel":
            return "cancelled"
        if self.output is not None:
            return "succeeded"
        if self.reason == "unknown":
            return "unknown"
        return "interrupted" if self.error is None else "failed"


@dataclass(frozen=True, slots=True)
class Ended:
    """One round of a task."""

    task: str
    round: int
    parent_round: int
    state: str
    started: float
    ended: float
    error: str | None
    decided_by: str | None


@dataclass(frozen=True, slots=True)
class Spent:
    task: str
    usage: JsonObject


@dataclass(slots=True)
class _Open:
    started: float
    parent_round: int
    attempts: int = 0
    decided_by: str | None = None


class Fold:
    """What it finds is appended to `found`, for the caller to take. Without `endings`, only the root's is."""

    def __init__(self, *, endings: bool = True) -> None:
        self.seq = 0
        self._endings = endings
        self.found: list[Stretch | Ended | Spent] = []
        self._tasks: dict[str, _Open] = {}
        self._stretches: dict[str, Stretch] = {}
        self._rounds: dict[str, int] = {}
        self._usage: dict[str, JsonObject] = {}
        self._pauses: list[tuple[float, float]] = []

    def add(self, event: Event) -> None:
        self.seq, time, path, target, facts = event.seq, event.time, event.task, event.target, event.facts
        stretch = self._stretches.get(path)
        if target is None:
            self._note(event, stretch)
            return
        if stretch is not None:
            if event.actor is not None or event.type == "cancel":  # those who had not answered held nothing up
                stretch.asked = None
            self._close(stretch, time, event.type, facts)
        if target == CREATED:
            self._rounds[path] = event.round
            self._usage[path] = facts.get("usage") or {}
            return
        task = self._tasks.get(path)
        if task is None:
            parent_round = self._rounds.get(paths.parent(path), 1) if self._rounds else 1
            task = self._tasks[path] = _Open(time, parent_round)
        task.decided_by = facts.get("decided_by", task.decided_by)
        if target in FINISHED:
            del self._tasks[path]
            if self._endings or not path:
                how = (target, task.started, time, facts.get("error"), task.decided_by)
                self.found.append(Ended(path, event.round, task.parent_round, *how))
        elif target == READY:
            self._open(event, QUEUE, task.attempts + 1).due = facts.get("wake_at")
        elif target == BLOCKED:
            reason = facts.get("reason")
            will_be_checked = reason == "unknown" and facts.get("wake_at") is not None
            stretch = self._open(event, BACKOFF if will_be_checked else _NOT_FOR_PEOPLE.get(reason or "", PEOPLE), 0)
            stretch.reason = reason
            if reason == "approval":
                stretch.asked = dict.fromkeys(facts.get("approvers") or [None], time)
        elif facts.get("ticket") or facts.get("probe"):
            task.attempts = facts.get("attempts", task.attempts)
            stretch = self._open(event, WORK, task.attempts)
            stretch.worker, stretch.reason = facts.get("worker"), "check" if facts.get("probe") else None

    def unfinished(self, now: float) -> list[Stretch]:
        """The stretches that are still going, up to `now`."""
        going = (replace(it, ended=max(now, it.started), closed=self.seq + 1) for it in self._stretches.values())
        return [part for stretch in going for part in self._parts(stretch)]

    def _note(self, event: Event, stretch: Stretch | None) -> None:
        time, path, type, actor, facts = event.time, event.task, event.type, event.actor, event.facts
        if type in ("pause", "restore") and not (self._pauses and self._pauses[-1][1] == float("inf")):
            self._pauses.append((time, float("inf")))
        elif type == "resume" and self._pauses:
            self._pauses[-1] = (self._pauses[-1][0], time)
        elif type == "usage":
            before, self._usage[path] = self._usage.get(path, {}), facts["usage"]
            more = {name: total - before.get(name, 0) for name, total in facts["usage"].items()}
            self.found.append(Spent(path, more))
            if stretch is not None and stretch.opened == facts["billed"][-1]:
                stretch.usage = more
        elif stretch is not None and (asked := stretch.asked) is not None:
            if "approvers" in facts:
                stretch.asked = {name: asked.get(name, time) for name in facts["approvers"] or [None]}
            elif "act" in facts and actor is not None and type not in ("ask", "nudge", "reassign"):
                stretch.answers += ((actor, time - asked.pop(actor, asked.get(None, time))),)
        elif stretch is not None and stretch.kind == WORK:
            if type == "crash":
                stretch.lost = True
            elif facts.get("phase") or facts.get("stop"):  # the attempt is over, though the task goes on
                self._close(stretch, time, type, facts)

    def _open(self, event: Event, kind: str, attempt: int) -> Stretch:
        stretch = self._stretches[event.task] = Stretch(event.task, event.round, kind, event.time, event.seq, attempt)
        return stretch

    def _close(self, stretch: Stretch, time: float, ending: str, facts: JsonObject) -> None:
        del self._stretches[stretch.task]
        # Another machine's clock may be behind.
        stretch.ended, stretch.closed, stretch.ending = max(time, stretch.started), self.seq, ending
        if stretch.kind == WORK:
            stretch.error, stretch.output = facts.get("error"), facts.get("output")
            stretch.reason = stretch.reason or facts.get("reason")
        self.found += self._parts(stretch)

    def _parts(self, stretch: Stretch) -> list[Stretch]:
        """A READY task is in the queue only after its back-off, and while its run is not paused."""
        if stretch.kind != QUEUE or (stretch.due is None and not self._pauses):
            return [stretch]
        others = [(stretch.started, stretch.due or 0.0, BACKOFF, None)]
        parts, at = [], stretch.started
        for begin, end, kind, reason in (*others, *((*pause, PEOPLE, "paused") for pause in self._pauses)):
            begin, end = max(begin, at), min(end, stretch.ended)
            if begin < end:
                if at < begin:
                    parts.append(replace(stretch, started=at, ended=begin))
                parts.append(replace(stretch, started=begin, ended=end, kind=kind, reason=reason))
                at = end
        return [*parts, replace(stretch, started=at)]
