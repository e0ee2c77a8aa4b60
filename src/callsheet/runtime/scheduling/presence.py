"""A worker's proof of life, and its watch on the others. It has a thread and a connection of its own."""

from __future__ import annotations

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack

from callsheet.catalog.versions import Catalog
from callsheet.errors import StoreError
from callsheet.process.forking import keep_until_death
from callsheet.store.dialect import Conflict, Dialect
from callsheet.store.worker_locks import WorkerLocks
from callsheet.store.workers import Post, WorkerStore

log = logging.getLogger("callsheet")

BEATS_PER_LEASE = 3.3
LOCK_CHECK_SECONDS = 0.25


class Presence:
    def __init__(
        self,
        db: Dialect,
        catalog: Catalog,
        lease: float,
        on_work: Callable[[], None],
        *,
        taking: bool = True,
        post: Callable[[], Post | None] = lambda: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.id = ""
        self.taking = taking  # whether the others should count on this worker for its flows' runs
        self._post = post
        self._clock = clock
        self._db = db
        self._workers = WorkerStore(db)
        self._catalog = catalog
        self._lease = lease
        self._on_work = on_work
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_alive, name="callsheet-presence", daemon=True)
        self._renewed = 0.0
        self._judge_from = 0.0
        self._next_look = 0.0
        self._held = ExitStack()
        with ExitStack() as undo:
            undo.callback(db.close)
            undo.push(self._held)
            self._locks = WorkerLocks(db.lock_folder())
            self._address = db.listen(on_work)
            self._register()
            self._watch_the_others()
            undo.pop_all()
        self._thread.start()

    def holds_lease(self) -> bool:
        """False a little before any other worker could take this one for gone."""
        return time.monotonic() - self._renewed < 0.9 * self._lease

    def close(self, unsettled: Collection[str] | None = ()) -> None:
        """The `unsettled` runs, or all if None, stay its own. Its lock then proves its death, as it would a kill."""
        self._stop.set()
        self._thread.join()
        has_left = False
        try:
            if unsettled:
                self._beat()  # to say that it takes no more
                self._workers.hand_back(self.id, but=unsettled, now=self._clock())
                self._db.hint(but=self.id)
            elif unsettled is not None:
                self._retire(left=[self.id])
                has_left = True
        except (StoreError, Conflict) as error:
            log.warning("The worker could not hand back its runs, so they are taken over as after a crash: %s", error)
        finally:
            if has_left:
                self._held.close()
            else:
                keep_until_death(self._held)
            self._db.close()

    def _register(self) -> None:
        id = secrets.token_hex(6)
        flows, taking, post = self._offered = self._offer()
        with ExitStack() as lock:
            lock.enter_context(self._locks.holding(id))
            began = time.monotonic()
            self._workers.register(
                id, socket.gethostname(), os.getpid(), self._address, flows, taking=taking, post=post
            )
            self._held.push(lock.pop_all())
        self.id, self._renewed = id, began

    def _offer(self) -> tuple[dict[str, str], bool, Post | None]:
        return {flow.hash: flow.name for flow in self._catalog.flows.values()}, self.taking, self._post()

    def _keep_alive(self) -> None:
        beat, failing = self._lease / BEATS_PER_LEASE, False
        while not self._stop.wait(min(LOCK_CHECK_SECONDS, beat / 2)):
            try:
                if time.monotonic() - self._renewed >= beat or self._offer() != self._offered:
                    self._beat()
                    failing = False
                self._watch_the_others()
            except (StoreError, Conflict, OSError) as error:
                if not failing:
                    log.warning("The worker's heartbeat failed: %s", self._catalog.config.redact(str(error)))
                failing = True
                self._give_the_others_time()

    def _beat(self) -> None:
        began = time.monotonic()
        flows, taking, post = offer = self._offer()
        renewed = self._workers.renew_if_present(self.id, flows, taking=taking, post=post)
        lapsed = not self.holds_lease()
        if lapsed:
            self._give_the_others_time()
        if renewed:
            self._renewed = began
        else:
            log.warning("Worker %s was taken for gone, and goes on under a new id", self.id)
            self._register()
        if offer != self._offered:
            self._offered = offer
            self._db.hint(but=self.id)
        if lapsed or not renewed:
            self._on_work()

    def _give_the_others_time(self) -> None:
        """What cut this worker off may have cut off the others."""
        self._judge_from = time.monotonic() + self._lease / 2

    def _patience(self) -> float:
        return self._lease if time.monotonic() >= self._judge_from else 1e9

    def _watch_the_others(self) -> None:
        dead = [worker for worker in self._locks.marked() if worker != self.id and self._locks.has_died(worker)]
        if not dead and time.monotonic() < self._next_look:
            return
        longest = max((worker.silence for worker in self._workers.present()), default=0.0)
        # The next look is when a lease could run out, or at once while a frozen worker's locks keep runs from us.
        wait = self._lease - max(longest, 0.0)
        if dead or longest > self._patience() or self._workers.has_orphans():
            self._retire(dead=dead)
            wait = 0.0
        for worker in dead:
            self._locks.forget(worker)
        self._next_look = time.monotonic() + wait

    def _retire(self, *, dead: Collection[str] = (), left: Collection[str] = ()) -> None:
        self._workers.retire(dead=dead, left=left, lease=self._patience(), now=self._clock())
        self._db.hint(but=self.id)  # even with no run freed: runs of its versions may have been left for it
        self._on_work()
