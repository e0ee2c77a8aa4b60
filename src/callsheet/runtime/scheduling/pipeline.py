"""Decides the next batch while the last is being written.

Only starts, and outcomes for runs in memory, go this way. A batch is sent once the one before it has landed, and
nothing follows from it until it has landed too. If a write fails, whatever was decided on top of it is thrown away.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Protocol

from callsheet.errors import StoreError
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.batch import Batch
from callsheet.runtime.scheduling.committer import Committer
from callsheet.runtime.scheduling.parking import Poisoned, storing
from callsheet.store.dialect import Batches, Conflict, Unstorable

MOST_REQUESTS = 1024  # per commit
STRIDE = 16  # requests decided between looks at the writer; half of a map's default concurrency
# Splitting what is waiting costs a commit, which pays only if as much work can then overlap. That is both halves'
# deciding, rows and steps: about this many times what deciding the first half has taken.
WORK_PER_DECIDING = 4


class Writes(Protocol):
    """See `store.writer.Writer`."""

    quickest: float

    def begin(self, rows: Batches) -> None: ...

    def has_ended(self) -> bool: ...

    def finish(self) -> None: ...


class Pipeline:
    """`landed` sees each committed batch, in order. `launch` follows it once the writer has been given more to do."""

    def __init__(
        self, committer: Committer, writer: Writes, landed: Callable[[Batch], None], launch: Callable[[], None]
    ) -> None:
        self.stride = STRIDE
        self._committer = committer
        self._writer = writer
        self._landed = landed
        self._launch = launch
        self._sent: Batch | None = None
        self._open: Batch | None = None
        self._opened = 0.0
        self._failed: Batch | None = None

    @property
    def is_empty(self) -> bool:
        return self._sent is None and self._open is None

    @property
    def being_written(self) -> Container[str]:
        return () if self._sent is None else self._sent.runs

    def requests(self) -> list[Request]:
        return [request for batch in (self._sent, self._open) if batch for request in batch.requests]

    def advance(self, pending: list[Request], now: float) -> None:
        """Takes the requests out of `pending`. After a StoreError, all that have not landed are in it again."""
        committer = self._committer
        try:
            self._move_on(has_more=bool(pending))
            if not (pending or committer.is_due(now)) or self._decide_ahead(pending, now):
                return
            while not self.is_empty:
                self._move_on(wait=True)
        except (Conflict, Poisoned, Unstorable):
            self.take_back(pending)
        except BaseException:
            self.take_back(pending)
            raise
        batch = committer.commit(pending, now)
        pending.clear()
        self._landed(batch)
        self._launch()

    def take_back(self, pending: list[Request]) -> None:
        """Empties the pipeline, and puts the requests that have not landed at the front of `pending`."""
        if self._sent is not None:
            with suppress(StoreError, Conflict):  # a fault that lasts comes up again on the second try
                self._land(self._sent)
        for batch in filter(None, (self._open, self._failed)):
            self._committer.discard(batch, was_sent=batch is self._failed)
            for request in batch.requests:
                request.needs_lock = True
            pending[:0] = batch.requests
        self._open = self._failed = None
        self._launch()

    def _decide_ahead(self, pending: list[Request], now: float) -> bool:
        """False if what is left needs the database to itself, or has nothing to overlap with."""
        committer, stride = self._committer, self.stride
        if self.is_empty and max(len(pending), committer.dispatcher.in_flight) <= stride:
            return False
        if len(pending) > stride and not committer.may_decide_ahead(pending[: 4 * stride], now):
            return False  # so few would not pay for a commit of their own
        while committer.may_decide_ahead(requests := pending[:stride], now):
            if self._open is None:
                self._open, self._opened = Batch(now, committer.runs.worker), time.monotonic()
            elif self._open.worker != committer.runs.worker:
                break
            del pending[:stride]
            committer.decide_ahead(self._open, requests, now)
            is_full = len(self._open.requests) >= MOST_REQUESTS
            self._move_on(has_more=bool(pending) and not is_full, wait=is_full)
            if not pending:
                return True
        return False

    def _move_on(self, *, has_more: bool = False, wait: bool = False) -> None:
        if self._sent is not None:
            if not (wait or self._writer.has_ended()):
                return
            self._land(self._sent)
        is_too_early = has_more and (time.monotonic() - self._opened) * WORK_PER_DECIDING < self._writer.quickest
        if self._open is not None and not is_too_early:
            self._send(self._open)
        self._launch()

    def _send(self, batch: Batch) -> None:
        rows = self._committer.seal_ahead(batch)
        self._sent, self._open = batch, None
        self._writer.begin(rows)
        if batch.interrupting:  # which attempts to stop is read from the runs, so they must stay as they are
            self._launch()
            self._land(batch)

    def _land(self, batch: Batch) -> None:
        self._sent, self._failed = None, batch
        with storing():
            self._writer.finish()
        self._failed = None
        self._committer.settle(batch)
        self._landed(batch)
