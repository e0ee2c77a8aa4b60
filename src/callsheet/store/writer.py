"""A thread that makes one write at a time, so that its caller can go on meanwhile."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from callsheet.store.dialect import Batches
from callsheet.store.runs import RunStore

FORGETTING = 1.05  # per write, so that `quickest` follows a disk that has become slower


class Writer:
    """It shares the caller's connection, on which anything else waits for the write, and so sees it."""

    def __init__(self, store: RunStore, on_done: Callable[[], None]) -> None:
        self.quickest = 0.0  # seconds, of the recent writes
        self._store = store
        self._on_done = on_done
        self._writes: SimpleQueue[Batches | None] = SimpleQueue()
        self._begun: SimpleQueue[None] = SimpleQueue()
        self._ended: SimpleQueue[BaseException | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="callsheet-writer", daemon=True)

    def begin(self, rows: Batches) -> None:
        """Returns once the thread has the connection. Waiting for that also hands it the GIL."""
        if self._thread.ident is None:
            self._thread.start()
        self._writes.put(rows)
        self._begun.get()

    def has_ended(self) -> bool:
        return not self._ended.empty()

    def finish(self) -> None:
        """Waits for the write, and raises what it raised."""
        if (error := self._ended.get()) is not None:
            raise error

    def close(self) -> None:
        self._writes.put(None)

    def _serve(self) -> None:
        while (rows := self._writes.get()) is not None:
            began, fault = time.monotonic(), None
            with self._store.db.lock:
                self._begun.put(None)
                try:
                    self._store.write_if_unchanged(rows)
                except BaseException as error:
                    fault = error
                self.quickest = min(time.monotonic() - began, self.quickest * FORGETTING or math.inf)
                self._ended.put(fault)
            del rows
            self._on_done()
