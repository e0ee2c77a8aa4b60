"""Bringing a run in memory up to date with what other processes wrote, at a cost that follows only their changes."""

from __future__ import annotations

from callsheet import paths
from callsheet.core.run import Run, RunHead
from callsheet.core.scope import BlockMemo
from callsheet.states import CREATED
from callsheet.store.runs import RunStore


def catch_up(run: Run, head: RunHead, store: RunStore) -> bool:
    """Under the run's lock. False, with nothing changed, if it must be loaded afresh."""
    changed: set[str] = set()
    for event in store.events(run.id, after=run.head.seq) if head.seq != run.head.seq else ():
        if event.target == CREATED or event.type == "resume":  # these reach tasks that no event names
            return False
        path = event.task
        while path not in changed:
            changed.add(path)
            path = paths.parent(path) if path else path
    run.head = head
    for task in run.refill(store.tasks(run.id, changed)) if changed else ():
        # A block's input and a map's items are fixed for their round, and may be large.
        if isinstance(task.memo, BlockMemo):
            task.memo.unfinished = None
        elif task.node.kind != "map":
            task.memo = None
    return True
