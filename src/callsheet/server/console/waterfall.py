"""A run's tasks as rows of bars on one time axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from callsheet import paths
from callsheet.flow.teams import ROSTERS
from callsheet.operations.entry import Operations
from callsheet.operations.handle import RunHandle
from callsheet.operations.overview import Overview
from callsheet.reading.intervals import PEOPLE, WAIT
from callsheet.reading.timeline import Interval, Timeline, intervals_of
from callsheet.reading.views import RunView, TaskView

MOST_ROWS = 200
MOST_BARS = 60  # in one row
MOST_MAPS_OPENED = 10
MOST_SHORTENED = 10
FIRST_ITEMS = 5
THINNEST = 0.5  # percent


@dataclass(frozen=True, slots=True)
class Bar:
    """`left` and `width` are percentages."""

    kind: str
    left: float
    width: float
    seconds: float
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Row:
    """`hidden` counts the items of a map or loop that have no row. `round` numbers a decider's round."""

    task: TaskView
    name: str
    depth: int
    bars: list[Bar]
    seconds: float | None
    critical: bool
    hidden: int
    round: int | None


@dataclass(frozen=True, slots=True)
class Waterfall:
    """`split` is the critical path, as one bar for each kind of time."""

    timeline: Timeline
    seconds: float
    split: list[Bar]
    rows: list[Row]
    left_out: int
    is_shortened: bool


@dataclass(frozen=True, slots=True)
class Axis:
    """Each of `waits` is drawn only `longest` seconds wide, or a day's wait for a person would hide all the work."""

    start: float
    end: float
    waits: Sequence[Interval] = ()
    longest: float = 0.0

    def bar(self, kind: str, started: float, ended: float, failed: bool = False) -> Bar:
        ended = min(ended, self.end)
        left, right = (100 * self._drawn(time) / self._drawn(self.end) for time in (started, ended))
        left, width = min(max(left, 0.0), 100 - THINNEST), max(right - left, THINNEST)
        return Bar(kind, round(left, 2), round(width, 2), max(ended - started, 0.0), failed)

    def _drawn(self, time: float) -> float:
        cuts = (
            min(max(time - wait.started, 0.0), took) * (1 - self.longest / took)
            for wait in self.waits
            for took in [wait.ended - wait.started]
        )
        return time - self.start - sum(cuts)


async def waterfall(engine: Operations, run: RunView, at: int | None) -> Waterfall:
    handle, is_past = engine.run(run.id), at is not None
    timeline, stretches = await Overview(engine).stretches(run.id)
    seconds = max(run.updated - run.created if is_past else timeline.seconds, 0.001)
    axis = _axis(timeline, seconds)
    critical = {interval.task for interval in timeline.critical_path}
    family: dict[str, list[TaskView]] = defaultdict(list)
    for task in {task.path: task for task in (*run.tasks, *await _some_items(handle, run, critical, at))}.values():
        family[task.parent].append(task)
    outline = list(_outline(family, family[""], 0))
    intervals: dict[str, list[Interval]] = {task.path: [] for task, _, _ in outline[:MOST_ROWS]}
    for interval in intervals_of(stretch for stretch in stretches if stretch.task in intervals):
        if interval.started <= run.created + seconds:
            intervals[interval.task].append(interval)
    rows, teams = [], {task.path for task, _, _ in outline if task.kind in ROSTERS}
    for task, depth, hidden in outline[:MOST_ROWS]:
        spans = [(it.kind, it.started, it.ended, it.detail == "failed") for it in intervals[task.path][-MOST_BARS:]]
        ended = task.ended or run.created + seconds
        if not spans and task.started is not None:
            spans = [("span", task.started, ended, False)]
        bars = [axis.bar(*span) for span in spans]
        took = None if task.started is None else max(ended - task.started, 0.0)
        rows.append(Row(task, _name(task), depth, bars, took, task.path in critical, hidden, _round(task, teams)))
    split = [] if is_past else _split(timeline)
    return Waterfall(timeline, seconds, split, rows, len(outline) - len(rows), bool(axis.waits))


async def _some_items(handle: RunHandle, run: RunView, critical: set[str], at: int | None) -> list[TaskView]:
    """A folded run has only its troubled items. The first few, and the last on the critical path, join them."""
    found = []
    for folded in [task for task in run.tasks if task.items][:MOST_MAPS_OPENED]:
        found += await handle.items(folded.path, limit=FIRST_ITEMS, at=at)
        keys = (
            paths.split(path.removeprefix(folded.path))[0] for path in critical if paths.is_below(path, folded.path)
        )
        if indexes := [key for key in keys if isinstance(key, int)]:
            found += await handle.items(folded.path, offset=max(indexes), limit=1, at=at)
    return found


def _outline(
    family: dict[str, list[TaskView]], tasks: list[TaskView], depth: int
) -> Iterator[tuple[TaskView, int, int]]:
    """Each task with its depth, and the number of its items that are left out."""
    for task in tasks:
        children, hidden = family.get(task.path, []), 0
        if task.kind in ("map", "loop"):
            items = sorted(filter(_is_item, children), key=lambda item: (len(item.path), item.path))
            hidden = sum((task.items or {}).values()) - len(items)
            children = items + [child for child in children if not _is_item(child)]
        yield task, depth, hidden
        yield from _outline(family, children, depth + 1)


def _is_item(task: TaskView) -> bool:
    return task.path.endswith("]")


def _name(task: TaskView) -> str:
    key = task.path.removeprefix(task.parent).lstrip("./")
    return f"{task.label} {key}" if task.label and _is_item(task) else task.label or key


def _round(task: TaskView, teams: set[str]) -> int | None:
    return int(paths.split(task.path)[-1]) + 1 if task.parent in teams and _is_item(task) else None


def _axis(timeline: Timeline, seconds: float) -> Axis:
    busy = max(sum(took for kind, took in timeline.split.items() if kind not in (PEOPLE, WAIT)), 0.001)
    idle = (it for it in timeline.critical_path if it.kind in (PEOPLE, WAIT) and it.ended - it.started > 2 * busy)
    waits = sorted(idle, key=lambda it: it.started - it.ended)[:MOST_SHORTENED]
    return Axis(timeline.started, timeline.started + seconds, waits, busy / 2)


def _split(timeline: Timeline) -> list[Bar]:
    bars, at, axis = [], 0.0, Axis(0.0, timeline.seconds)
    for kind, seconds in timeline.split.items():
        if seconds > 0:
            bars.append(axis.bar(kind, at, at + seconds))
            at += seconds
    return bars
