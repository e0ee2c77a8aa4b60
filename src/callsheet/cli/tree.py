"""A run's tasks as a few rows: maps fold to counts, loops to their last round, and tokens add up the tree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from callsheet.cli.terminal import columns, counted, one_line
from callsheet.core.states import BLOCKED, CREATED, FAILED
from callsheet.engine.views import RunView, TaskView, Usage

MOST_TROUBLED_ITEMS = 5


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
        if folded and items:
            shown, attachments = items, below[len(items) :]
            if kind == "map":
                shown = [item for item in items if item.state in (FAILED, BLOCKED)][:MOST_TROUBLED_ITEMS]
                summary.insert(0, f"{counted(len(items), 'item')}: {tally(item.state for item in items)}")
            elif kind == "loop":
                shown = items[-1:]
                summary.insert(0, counted(len(items), "round"))
            elif kind == "branch" and items[0].path not in children and not _remarks(items[0]):
                shown, kind = [], f"branch: {items[0].kind}"
            below = shown + attachments
        yield Row(task, depth, kind, tokens(spent[task.path]) if task.path in spent else "", "; ".join(summary))
        for child in below:
            yield from rows(child, depth + 1)

    return [row for task in children[""] for row in rows(task, 0)]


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


def _remarks(task: TaskView) -> list[str]:
    error = task.error if task.error and task.error.get("task") == task.path and task.state != CREATED else None
    remarks = (
        task.reason,
        task.attempts > 1 and f"{task.attempts} attempts",
        task.undone and "undone",
        error and one_line(f"{error.get('type')}: {error.get('message')}", 80),
    )
    return [remark for remark in remarks if isinstance(remark, str)]
