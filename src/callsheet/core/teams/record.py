"""What a team's rounds have asked for so far, and how those calls came out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Final, Literal

from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.teams import Member
from callsheet.flow.values import Json, JsonObject

READING: Final = "$read"
"""Added to a call or a plan by the worker that has its types: the arguments that they change, or their `problem`."""


def reading_of(written: JsonObject) -> tuple[JsonObject, list[str]]:
    """The arguments that were changed, and the problems."""
    reading = written.get(READING)
    if not isinstance(reading, dict):
        return {}, []
    changed = reading.get("with")
    return changed if isinstance(changed, dict) else {}, [str(reading["problem"])] if "problem" in reading else []


@dataclass(slots=True)
class Assignment:
    """One call of a member. `sources` maps parameters to `task.field` or a list of those; `needs` is in its round."""

    name: str
    member: Member
    round: int
    literals: JsonObject
    sources: JsonObject = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    key: str = ""
    read: JsonObject = field(default_factory=dict)  # what the member's types make of the literals, where it differs
    args: JsonObject | None = None  # once they have been worked out

    def __post_init__(self) -> None:
        self.key = self.key or f"{self.member.name}:{self.name}"

    @property
    def source_paths(self) -> list[str]:
        return [path for given in self.sources.values() for path in ([given] if isinstance(given, str) else given)]


@dataclass(slots=True)
class Verdict:
    """What the core makes of one round.

    `problems` say why it is refused, or why the team must `stop`. `replies` has an entry for each of an agent's tool
    calls: its assignment, why it was not made, or None for one that needs no task.
    """

    action: Literal["assign", "done", "refuse", "stop"]
    reason: str | None = None
    assignments: list[Assignment] = field(default_factory=list)
    value: Json = None
    problems: list[str] = field(default_factory=list)
    error_type: str = ""
    replies: list[Assignment | str | None] = field(default_factory=list)


@dataclass(slots=True)
class Record:
    run: Run
    task: Task
    verdicts: list[Verdict] = field(default_factory=list)
    by_name: dict[str, Assignment] = field(default_factory=dict)
    by_key: dict[str, Assignment] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)
    repeats: Counter[tuple[str, str]] = field(default_factory=Counter)
    partly_done: dict[str, str] = field(default_factory=dict)  # actions that failed calls left, each with its call
    phase: int = 0

    def add(self, verdict: Verdict) -> None:
        self.verdicts.append(verdict)
        for assignment in verdict.assignments:
            self.by_name[assignment.name] = self.by_key[assignment.key] = assignment
            self.calls[assignment.member.name] += 1
            self.phase = max(self.phase, assignment.member.phase or 0)

    def sources_of(self, assignment: Assignment) -> list[Assignment]:
        """The calls from which it takes its arguments, at any distance."""
        taking, seen = [assignment], set[str]()
        for each in taking:
            fresh = sorted({path.partition(".")[0] for path in each.source_paths} - seen)
            seen.update(fresh)
            taking += (self.by_name[name] for name in fresh)
        return taking[1:]

    def outputs(self, assignments: list[Assignment]) -> list[Json]:
        return self.run.outputs(self.run.children(self.task, [each.key for each in assignments]))
