"""The part of a large run that a page shows: numbered children become counts, and only a few of them are loaded."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from callsheet import paths
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Block, Loop, Map
from callsheet.flow.values import JsonObject
from callsheet.paths import COMPENSATE, FALLBACK, REVIEW, Key
from callsheet.reading.past import PastItems
from callsheet.states import CREATED
from callsheet.store.items import LEAVES, ItemStore

MOST_TROUBLED = 5


@dataclass(slots=True)
class Folding:
    """By the path of each map and loop: the items that are shown, all items by state, and what the others spent."""

    shown: dict[str, list[Task]] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    hidden_usage: dict[str, JsonObject] = field(default_factory=dict)

    def load(self, run: Run, store: ItemStore | PastItems, task: Task) -> None:
        """Brings into `run` what is shown below `task`: a map's first troubled items, and a loop's last round."""
        node = task.node
        if task.state == CREATED and task.round == 1 and not task.reentered:
            return
        keys: list[Key] = list(node.nodes) if isinstance(node, Block) else []
        if isinstance(node, Map | Loop):
            keys += self._fold(run, store, task)
        elif not isinstance(node, (Block, *LEAVES)):
            run.below(task)
            keys += [key for key in task.children if key not in paths.ATTACHMENTS]
        attached = {FALLBACK: node.fallback, REVIEW: node.review_if, COMPENSATE: node.compensate}
        for child in run.children(task, [*keys, *(key for key, there in attached.items() if there)]):
            self.load(run, store, child)

    def _fold(self, run: Run, store: ItemStore | PastItems, task: Task) -> Collection[Key]:
        counts = self.counts[task.path] = store.counts(task)
        if isinstance(task.node, Map):
            keys = store.troubled(task, MOST_TROUBLED)
        else:
            keys = store.page(task, None, max(sum(counts.values()) - 1, 0), 1)
        self.shown[task.path] = run.children(task, keys)
        self.hidden_usage[task.path] = store.usage(task, but=keys)
        return keys
