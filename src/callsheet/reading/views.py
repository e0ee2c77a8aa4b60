"""What callers are told about runs. Times are seconds since the epoch, and ISO 8601 in UTC in JSON."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import cache, lru_cache

from callsheet.core.run import RunHead
from callsheet.flow.values import Json, JsonObject

TIMES = frozenset({"time", "created", "updated", "started", "ended", "until"})
_PLAIN = frozenset({str, bool, type(None)})
JSON_NAMES = {"source": "from", "target": "to"}


@dataclass(frozen=True, slots=True)
class View:
    def to_json(self) -> JsonObject:
        view: type = type(self)
        return {
            key: value if type(value := getattr(self, name)) in _PLAIN else _to_json(name, value)
            for name, key in _names(view)
        }


@cache
def _names(view: type) -> list[tuple[str, str]]:
    return [(field.name, JSON_NAMES.get(field.name, field.name)) for field in fields(view)]


@lru_cache(64)  # the events of a commit share their time
def _in_utc(time: float) -> str:
    return datetime.fromtimestamp(min(time, 2.5e11), UTC).isoformat(timespec="milliseconds")


def _to_json(name: str, value: object) -> Json:
    if name in TIMES and isinstance(value, float | int):
        return _in_utc(value)
    if isinstance(value, View):
        return value.to_json()
    if isinstance(value, list) and value and isinstance(value[0], View):
        return [item.to_json() for item in value]
    return value


def as_json(result: object) -> Json:
    """Of a view, or of a mapping that may hold views."""
    return {key: _to_json("", it) for key, it in result.items()} if isinstance(result, dict) else _to_json("", result)


@dataclass(frozen=True, slots=True)
class Usage(View):
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


@dataclass(frozen=True, slots=True)
class RunSummary(View):
    id: str
    flow: str
    state: str
    trace_id: str
    created: float
    updated: float

    @staticmethod
    def of(head: RunHead) -> RunSummary:
        return RunSummary(head.id, head.flow, head.state, head.trace_id, head.created, head.updated)


@dataclass(frozen=True, slots=True)
class TaskView(View):
    """`error` has `task`, `type`, `message` and perhaps `traceback`. `output` is filled only by `show(at=...)`."""

    path: str
    parent: str
    kind: str
    label: str | None
    state: str
    round: int
    attempts: int
    reason: str | None
    undone: bool
    started: float | None
    ended: float | None
    usage: Usage | None
    error: JsonObject | None
    output: Json
    decision: JsonObject | None = None  # on a round of an agent, supervisor or planner
    items: dict[str, int] | None = None  # by state, where folded; `usage` then includes the items that are left out


@dataclass(frozen=True, slots=True)
class AttemptView(View):
    """`outcome` is running, succeeded, failed, unknown, lost, cancelled or interrupted.

    A `check` only looked for the effect of the attempt with the same number.
    """

    attempt: int
    round: int
    check: bool
    outcome: str
    started: float
    ended: float | None
    worker: str | None
    usage: Usage | None
    error: JsonObject | None


@dataclass(frozen=True, slots=True)
class LogView(View):
    time: float
    level: str
    logger: str
    message: str
    attempt: int
    round: int
    span_id: str


@dataclass(frozen=True, slots=True)
class TaskDetail(View):
    """`rejected_output` is one that broke the contract."""

    task: TaskView
    inputs: Json
    output: Json
    artifacts: list[JsonObject]
    rejected_output: Json
    request_id: str | None
    model: str | None
    attempts: list[AttemptView]
    logs: list[LogView]
    waiting: list[Waiting]


@dataclass(frozen=True, slots=True)
class Waiting(View):
    """`text` says why in words, and `command` moves it on. `show` is what an approver is asked about."""

    task: str
    reason: str
    text: str
    command: str | None = None
    until: float | None = None
    round: int = 1
    show: Json = None
    approvers: list[str] | None = None


@dataclass(frozen=True, slots=True)
class Note(View):
    task: str
    text: str


@dataclass(frozen=True, slots=True)
class ForkPlan(View):
    """`again` says why each task runs again. `repeats` are the writes whose effect could double."""

    parent: str
    kept: list[str]
    again: list[Note]
    repeats: list[str]
    why_repeated: dict[str, str]


@dataclass(frozen=True, slots=True)
class RunView(RunSummary):
    """`status` is one sentence on how the run ended, or why it has not. `tasks` are in tree order.

    `standing` has the writes that a failed or cancelled run has left in place.
    """

    version: str
    seq: int
    priority: int
    forked_from: str | None
    status: str
    input: Json
    output: Json
    error: JsonObject | None
    notes: list[Note]
    standing: list[Note]
    waiting: list[Waiting]
    usage: Usage
    tasks: list[TaskView]
    more_waiting: int = 0  # those that a folded view leaves out of `waiting`
    more_standing: bool = False  # whether it leaves any out of `standing`


@dataclass(frozen=True, slots=True)
class EventView(View):
    """`source` and `target` are the states, and `from` and `to` in JSON."""

    run: str
    flow: str
    seq: int
    time: float
    trace_id: str
    span_id: str
    parent_span_id: str | None
    task: str
    round: int
    kind: str
    type: str
    source: str | None
    target: str | None
    duration_ms: float | None
    actor: str | None
    payload: JsonObject
