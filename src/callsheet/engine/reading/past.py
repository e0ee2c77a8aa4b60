"""A run as it stood at an earlier event."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from msgspec.structs import replace

from callsheet.core.events import Entry
from callsheet.core.run import Run, RunHead
from callsheet.core.states import BLOCKED, CREATED, FAILED
from callsheet.core.task import Task
from callsheet.flow.nodes import FlowBlock
from callsheet.flow.values import JsonObject
from callsheet.store.feed import FeedStore
from callsheet.store.runs import RunStore


def history(store: RunStore, id: str) -> Iterator[Entry]:
    """Parsed as they are taken: a large run's events, all alive at once, keep the garbage collector busy."""
    return (entry for _, entry in FeedStore(store.db).mentioning([id], [], float("-inf"), float("inf")))


def replayed(store: RunStore, flow: FlowBlock, head: RunHead, at: int) -> Run:
    return _replayed(store, flow, head.id, head.span_id, at)


@lru_cache(maxsize=1)
def _replayed(store: RunStore, flow: FlowBlock, id: str, span_id: str, at: int) -> Run:
    """The past does not change, and a page asks several things of one moment. The span tells a reused id apart."""
    run, tasks = Run(replace(store.heads([id])[id], seq=0, parked=None), flow, store), dict[str, Task]()
    for event in islice(history(store, id), at):
        path = event[2]
        run.apply(event, tasks.get(path) or tasks.setdefault(path, run.at(path)))
    run.head.updated = event[1]
    return run


class PastItems:
    """Answers from a replayed run what `StatsStore` answers of the present."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def item_counts(self, run: str, path: str) -> dict[str, int]:
        return dict(sorted(Counter(item.state for item in self._items(path)).items()))

    def items(self, run: str, path: str, state: str | None, offset: int, limit: int) -> list[str]:
        return [item.path for item in self._items(path) if state in (None, item.state)][offset : offset + limit]

    def troubled_items(self, run: str, path: str, limit: int) -> list[str]:
        troubled = (item.path for item in self._items(path) if item.error or item.state in (FAILED, BLOCKED))
        return list(islice(troubled, limit))

    def usage_in_items(self, run: str, path: str) -> list[tuple[str, JsonObject]]:
        tasks = list(self._numbered(path))
        for task in tasks:
            if task.children:
                tasks += task.children.values()
        return [(task.path, task.usage) for task in tasks if task.usage]

    def _items(self, path: str) -> Iterator[Task]:
        return (item for item in self._numbered(path) if item.state != CREATED)

    def _numbered(self, path: str) -> Iterator[Task]:
        children = self._run.at(path).children
        return map(children.__getitem__, sorted([key for key in children if isinstance(key, int)]))
