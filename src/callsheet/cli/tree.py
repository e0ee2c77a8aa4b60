"""A run's tasks as a few rows: maps fold to counts, loops to their last round, and tokens add up the tree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from callsheet.cli.terminal import columns, counted, one_line
from callsheet.flow.teams import ROSTERS
from callsheet.flow.values import JsonObject
from callsheet.paths import is_below
from callsheet.reading.views import RunView, TaskView, Usage
from callsheet.runtime.for_steps.streams import Token
from callsheet.states import BLOCKED, CREATED, FAILED, RUNNING

MOST_TROUBLED_ITEMS = 5
MOST_CALLS = 10
MOST_TAILS = 3
TAIL_LENGTH = 400


@dataclass(frozen=True, slots=True)
class Row:
    task: TaskView
    depth: int
    kind: str
    tokens: str
    remarks: str

    def cells(self, *, nested: bool = True) -> tuple[str, ...]:
        task = self.task
        name = "  " * self.depth * nested + one_line(task.path + (f" ({task.label})" if task.label else ""))
        took = "" if task.started is None or task.ended is None else duration(task.ended - task.started)
        return name, self.kind, task.state, took, self.tokens, self.remarks


class Tails:
    """The end of what models are writing, for the few tasks that began last."""

    def __init__(self) -> None:
        self._texts: dict[str, tuple[int, str]] = {}

    def add(self, token: Token) -> None:
        attempt, text = self._texts.get(token.task, (0, ""))
        self._texts[token.task] = token.attempt, (text * (attempt == token.attempt) + token.text)[-TAIL_LENGTH:]
        if len(self._texts) > MOST_TAILS:
            del self._texts[next(iter(self._texts))]

    def lines(self, rows: Iterable[Row]) -> list[str]:
        """`rows` may be older than the tokens, so only a task that they show as ended is dropped."""
        tasks = [row.task for row in rows]
        ended = [task.path for task in tasks if task.ended is not None]
        if tasks and not any(task.state == RUNNING for task in tasks):
            return []
        return [
            one_line(f"{path}: {text}", 2 * TAIL_LENGTH)
            for path, (_, text) in self._texts.items()
            if not any(path == other or is_below(path, other) for other in ended)
        ]


def tree_lines(rows: Iterable[Row]) -> list[str]:
    return columns(row.cells() for row in rows)


def tree_rows(view: RunView, *, folded: bool = True) -> list[Row]:
    children: dict[str, list[TaskView]] = defaultdict(list)
    for task in view.tasks:
        children[task.parent].append(task)
    spent: dict[str, Usage] = {}
    for task in reversed(view.tasks):
        parts = [task.usage, *(spent.get(child.path) for child in children.get(task.path, ()))]
        if used := [part for part in parts if part]:
            spent[task.path] = _total(used)

    def rows(task: TaskView, depth: int) -> Iterator[Row]:
        below, kind, summary = children.get(task.path, []), task.kind, _remarks(task)
        items = [child for child in below if child.path.endswith("]")]
        if folded and (items or task.items):
            shown, attachments = items, below[len(items) :]
            states = Counter(task.items or (item.state for item in items))
            if kind == "map":
                shown = [item for item in items if item.state in (FAILED, BLOCKED)][:MOST_TROUBLED_ITEMS]
                summary.insert(0, f"{counted(states.total(), 'item')}: {tally(states)}")
            elif kind == "loop":
                shown = items[-1:]
                summary.insert(0, counted(states.total(), "round"))
            elif kind in ROSTERS and (calls := [child.state for child in below if not child.path.endswith("]")]):
                summary.insert(0, f"{counted(len(calls), 'call')}: {tally(calls)}")
            elif kind == "branch" and items[0].path not in children and not _remarks(items[0]):
                shown, kind = [], f"branch: {items[0].kind}"
            below = shown + attachments if kind not in ROSTERS else _by_round(below)
        yield Row(task, depth, kind, tokens(spent[task.path]) if task.path in spent else "", "; ".join(summary))
        for child in below:
            yield from rows(child, depth + 1)

    return [row for task in children[""] for row in rows(task, 0)]


def _by_round(below: list[TaskView]) -> list[TaskView]:
    """Every round of a team, and of its calls the last few and those in trouble."""
    calls = [task for task in below if not task.path.endswith("]")]
    troubled = [task for task in calls if task.state in (FAILED, BLOCKED)][:MOST_TROUBLED_ITEMS]
    hidden = {task.path for task in calls[:-MOST_CALLS]} - {task.path for task in troubled}
    return [task for task in below if task.path not in hidden]


def tally(states: Iterable[str]) -> str:
    return ", ".join(f"{number:,} {state.lower()}" for state, number in Counter(states).most_common())


def tokens(usage: Usage) -> str:
    cost = "" if usage.cost is None else f", cost {usage.cost:.4g}"
    return f"{usage.input_tokens:,} in / {usage.output_tokens:,} out tokens{cost}"


def duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def _total(parts: list[Usage]) -> Usage:
    costs = [part.cost for part in parts if part.cost is not None]
    return Usage(
        model_calls=sum(part.model_calls for part in parts),
        input_tokens=sum(part.input_tokens for part in parts),
        output_tokens=sum(part.output_tokens for part in parts),
        cost=sum(costs) if costs else None,
    )


def _decision(decision: JsonObject) -> str:
    action = f"assign {decision['count']:,}" if decision["action"] == "assign" else decision["action"]
    why = "; ".join(filter(None, (decision["reason"], *decision["problems"])))
    return one_line(f"{action}: {why}" if why else action, 120)


def _remarks(task: TaskView) -> list[str]:
    error = task.error if task.error and task.error.get("task") == task.path and task.state != CREATED else None
    remarks = (
        task.reason,
        task.decision and _decision(task.decision),
        task.attempts > 1 and f"{task.attempts} attempts",
        task.undone and "undone",
        error and one_line(f"{error.get('type')}: {error.get('message')}", 80),
    )
    return [remark for remark in remarks if isinstance(remark, str)]
