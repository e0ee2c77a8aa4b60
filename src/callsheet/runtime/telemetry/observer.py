"""Takes each commit's events off the scheduler's thread, and folds them for spans and metrics."""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue

from callsheet.core.events import Event
from callsheet.core.run import Changes, RunHead
from callsheet.flow.nodes import Node
from callsheet.flow.values import Json, decode
from callsheet.reading.intervals import Ended, Fold, Spent, Stretch
from callsheet.states import FINISHED
from callsheet.store.pool import Pool
from callsheet.store.runs import RunStore

log = logging.getLogger("callsheet")

MOST_WAITING = 100_000  # commits; further ones go unobserved
MOST_FOLDS = 20_000


@dataclass(slots=True)
class Commit:
    """`earlier` is what other processes committed since this one last saw the run, which they have reported."""

    head: RunHead
    root: Node
    found: list[Stretch | Ended | Spent]
    earlier: list[Stretch | Ended | Spent]
    read: Callable[[str], Json]


class Observer:
    def __init__(self, pool: Pool) -> None:
        self.consumers: list[Callable[[Commit], None]] = []
        self._pool = pool
        self._folds: OrderedDict[str, Fold] = OrderedDict()
        self._inbox: SimpleQueue[Changes | threading.Event | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="callsheet-telemetry", daemon=True)
        self._thread.start()

    def __call__(self, changes: Changes) -> None:
        if changes.events and self._inbox.qsize() < MOST_WAITING:
            self._inbox.put(changes)

    def catch_up(self, timeout: float) -> None:
        """Waits until what has been committed so far is seen."""
        reached = threading.Event()
        self._inbox.put(reached)
        reached.wait(timeout)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while (message := self._inbox.get()) is not None:
            if isinstance(message, threading.Event):
                message.set()
                continue
            try:
                self._observe(message.head, message.flow, message.events, message.payloads)
            except Exception as error:
                log.warning("Telemetry of run %s is incomplete: %s", message.head.id, type(error).__name__)

    def _observe(self, head: RunHead, root: Node, events: list[Event], payloads: dict[str, bytes]) -> None:
        key = head.span_id + head.id  # a deleted run's id may be used again
        fold = self._folds.pop(key, None) or Fold()
        if fold.seq < events[0].seq - 1:
            with self._pool.transaction(write=False) as db:
                for missed in RunStore(db).events(head.id, fold.seq, events[0].seq - 1):
                    fold.add(missed)
        earlier, fold.found = fold.found, []
        for event in events:
            fold.add(event)
        found, fold.found = fold.found, []
        if events[-1].task or events[-1].target not in FINISHED:
            self._folds[key] = fold
            if len(self._folds) > MOST_FOLDS:
                self._folds.popitem(last=False)

        def read(ref: str) -> Json:
            if ref in payloads:
                return decode(payloads[ref])
            with self._pool.transaction(write=False) as db:
                return decode(RunStore(db).payloads(head.id, [ref])[ref])

        commit = Commit(head, root, found, earlier, read)
        for consume in self.consumers:
            consume(commit)
