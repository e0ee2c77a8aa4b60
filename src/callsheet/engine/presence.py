"""A worker's proof of life, and its watch on the others. It has a thread and a connection of its own."""

from __future__ import annotations

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from callsheet.engine.catalog import Catalog
from callsheet.errors import StoreError
from callsheet.store.dialect import Conflict, Dialect
from callsheet.store.workers import WorkerStore

log = logging.getLogger("callsheet")

LEASE = 10.0
BEATS_PER_LEASE = 3.3
BEATS_PER_ORPHAN_SEARCH = 20
LOCK_CHECK_SECONDS = 0.25


class Presence:
    def __init__(self, db: Dialect, catalog: Catalog, lease: float, on_work: Callable[[], None]) -> None:
        self._db = db
        self._workers = WorkerStore(db)
        self._catalog = catalog
        self._lease = lease
        self._on_work = on_work
        self._folder = db.lock_folder()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._address = db.listen(on_work)
        self._locks = ExitStack()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_alive, name="callsheet-presence", daemon=True)
        self._judge_from = 0.0
        self._beats = 0
        self.id = ""
        self._renewed = 0.0
        self._register()
        self._bury_the_dead()
        self._retire()
        self._thread.start()

    def holds_lease(self) -> bool:
        """False a little before any other worker could take this one for gone."""
        return time.monotonic() - self._renewed < 0.9 * self._lease

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        try:
            self._retire(left=[self.id])
        finally:
            self._locks.close()
            self._db.close()

    def _register(self) -> None:
        id = secrets.token_hex(6)
        lock = FileLock(self._folder / id, thread_local=False)
        lock.acquire()
        self._locks.callback(lock.release)
        self._locks.callback(_remove, self._folder / id)
        began = time.monotonic()
        self._workers.register(id, socket.gethostname(), os.getpid(), self._address, self._flows())
        self.id, self._renewed = id, began

    def _flows(self) -> dict[str, str]:
        return {flow.hash: flow.name for flow in self._catalog.flows.values()}

    def _keep_alive(self) -> None:
        beat = self._lease / BEATS_PER_LEASE
        while not self._stop.wait(min(LOCK_CHECK_SECONDS, beat / 2)):
            try:
                if time.monotonic() - self._renewed >= beat:
                    self._beat()
                self._bury_the_dead()
            except (StoreError, Conflict, OSError) as error:
                log.warning("The worker's heartbeat failed: %s", self._catalog.config.redact(str(error)))

    def _beat(self) -> None:
        began, lapsed = time.monotonic(), not self.holds_lease()
        if lapsed:
            # What cut this worker off may have cut off the others, so they get time to come back.
            self._judge_from = began + self._lease / 2
        renewed = self._workers.renew_if_present(self.id, self._flows())
        if renewed:
            self._renewed = began
        else:
            log.warning("Worker %s was taken for gone, and goes on under a new id", self.id)
            self._register()
        self._beats += 1
        silent = any(not worker.gone and worker.silence > self._patience() for worker in self._workers.all())
        if silent or not renewed or self._beats % BEATS_PER_ORPHAN_SEARCH == 0:
            self._retire()
        elif lapsed:
            self._on_work()

    def _patience(self) -> float:
        return self._lease if time.monotonic() >= self._judge_from else 1e9

    def _bury_the_dead(self) -> None:
        """The operating system frees a process's lock when it dies, so a lock that can be taken is proof."""
        for file in self._folder.iterdir():
            if file.name != self.id:
                with suppress(Timeout), FileLock(file, timeout=0):
                    self._retire(dead=[file.name])
                    _remove(file)

    def _retire(self, *, dead: list[str] | None = None, left: list[str] | None = None) -> None:
        if self._workers.retire(dead=dead or (), left=left or (), lease=self._patience(), now=time.time()):
            self._db.hint(but=self.id)
        self._on_work()


def _remove(lock_file: Path) -> None:
    with suppress(OSError):  # Windows refuses while it is held, and filelock removes it there
        lock_file.unlink()
