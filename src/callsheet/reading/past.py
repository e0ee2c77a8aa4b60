"""A run as it stood at an earlier event."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache, reduce
from itertools import islice

from msgspec.structs import replace

from callsheet.core.attempts import add_usage
from callsheet.core.events import Event
from callsheet.core.run import Run, RunHead
from callsheet.core.task import Task
from callsheet.flow.nodes import FlowBlock
from callsheet.flow.values import JsonObject
from callsheet.process.giving_way import paced
from callsheet.states import BLOCKED, CREATED, FAILED
from callsheet.store.dialect import Dialect
from callsheet.store.feed import FeedStore
from callsheet.store.runs import RunStore


def history(store: RunStore, id: str) -> Iterator[Event]:
    """Parsed as they are taken: a large run's events, all alive at once, keep the garbage collector busy."""
    return paced(FeedStore(store.db).forwards(id))


def replayed(store: RunStore, flow: FlowBlock, head: RunHead, at: int) -> Run:
    return _replayed(store.db, flow, head.id, head.span_id, (head.version, head.updated), at)


@lru_cache(maxsize=1)
def _replayed(db: Dialect, flow: FlowBlock, id: str, span_id: str, commit: tuple[int, float], at: int) -> Run:
    """A page asks several things of one moment. The span tells a reused id apart, and the commit a restored run.

    The run goes on reading through `db`, so it is kept only for whoever holds that.
    """
    store = RunStore(db)
    run, tasks = Run(replace(store.heads([id])[id], seq=0, parked=None), flow, store), dict[str, Task]()
    for event in islice(history(store, id), at):
        path = event.task
        run.apply(event, tasks.get(path) or tasks.setdefault(path, run.at(path)))
    run.head.updated = event.time
    return run


class PastItems:
    """Answers from a replayed run what `ItemStore` answers of the present."""

    def counts(self, parent: Task) -> dict[str, int]:
        return dict(sorted(Counter(item.state for item in _items(parent).values()).items()))

    def page(self, parent: Task, state: str | None, offset: int, limit: int) -> list[int]:
        return [key for key, item in _items(parent).items() if state in (None, item.state)][offset : offset + limit]

    def troubled(self, parent: Task, limit: int) -> list[int]:
        return [key for key, item in _items(parent).items() if item.error or item.state in (FAILED, BLOCKED)][:limit]

    def usage(self, parent: Task, but: Collection[int]) -> JsonObject:
        tasks = [item for key, item in parent.children.items() if isinstance(key, int) and key not in but]
        for task in tasks:
            if task.children:
                tasks += task.children.values()
        return reduce(add_usage, (task.usage for task in tasks if task.usage), {})


def _items(parent: Task) -> dict[int, Task]:
    children = parent.children
    keys = sorted([key for key in children if isinstance(key, int)])
    return {key: item for key in keys if (item := children[key]).state != CREATED}
