"""Which runs an executor looks at next: those that messages point to, and the table's when it has had to drop some."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence

from callsheet.catalog.versions import Catalog
from callsheet.runtime.fleet.worker import LOOK_GAP, Publish
from callsheet.store.fleet import FleetStore, Pointer

SWEEP_SECONDS = 5.0  # the backstop for a broker that is down
HIDE_SECONDS = 1.0
MOST_HOPS = 3
MOST_MESSAGES = 1000


class Intake:
    def __init__(self, store: FleetStore, catalog: Catalog, queues: Sequence[str], publish: Publish) -> None:
        self.queues = tuple(queues)
        self.lacks: tuple[str, ...] = ()  # replaced, never changed in place, because the heartbeat reads it
        self.messages: deque[tuple[Sequence[str], int]] = deque(maxlen=MOST_MESSAGES)  # added to by another thread
        self._store = store
        self._catalog = catalog
        self._publish = publish
        self._next_sweep = 0.0
        self._turn = 0

    def due_at(self, room: int) -> float:
        return 0.0 if self.messages else self._next_sweep if room > 0 else math.inf

    def fall_behind(self) -> None:
        self._next_sweep = 0.0

    def take(self, room: int, clogged: Collection[str], is_in_hand: Callable[[Pointer], bool], now: float) -> list[str]:
        """At most `room` runs. `clogged` has the needs of which enough work already waits here for a limit."""
        runs: dict[str, None] = {}
        hops = {}
        while self.messages:
            ids, hop = self.messages.popleft()
            hops.update(dict.fromkeys(ids, hop))
        passed: dict[int, list[Pointer]] = {}
        for pointer in self._store.find(hops) if hops else ():
            if self._can_run(pointer) and not is_in_hand(pointer):
                if len(runs) < room and pointer.need not in clogged:
                    runs[pointer.run] = None
                    continue
                self.fall_behind()
            if hops[pointer.id] < MOST_HOPS:
                passed.setdefault(hops[pointer.id] + 1, []).append(pointer)
        for hop, pointers in passed.items():
            self._publish(pointers, hop)
        if now >= self._next_sweep and len(runs) < room:
            self._sweep(runs, room, clogged, now)
        return list(runs)

    def _sweep(self, runs: dict[str, None], room: int, clogged: Collection[str], now: float) -> None:
        self._turn = first = (self._turn + 1) % len(self.queues)
        for queue in self.queues[first:] + self.queues[:first]:
            limit = room - len(runs)
            taken = self._store.take(queue, self._catalog.names, [*self.lacks, *clogged], HIDE_SECONDS, limit)
            runs.update(dict.fromkeys(pointer.run for pointer in taken))
            if len(taken) == limit:
                return  # and still behind
        self._next_sweep = now + (LOOK_GAP if clogged else SWEEP_SECONDS)

    def _can_run(self, pointer: Pointer) -> bool:
        return pointer.queue in self.queues and pointer.flow in self._catalog.names and pointer.need not in self.lacks
