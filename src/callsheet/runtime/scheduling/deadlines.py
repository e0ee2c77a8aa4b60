"""A thread that holds attempts to their timeouts, since the scheduler's may be waiting for the database."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from callsheet.executors.runner import Attempt, Runner


class Deadlines:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._changed = threading.Condition(threading.Lock())
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, name="callsheet-deadlines", daemon=True)

    def launch(self, attempts: list[Attempt]) -> None:
        if self._thread.ident is None:
            self._thread.start()
        with self._changed:
            before = self._runner.next_deadline
            self._runner.launch(attempts)
            if self._runner.next_deadline < before:
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _serve(self) -> None:
        with self._changed, suppress(RuntimeError):  # the loop has closed
            while not self._is_closed:
                self._changed.wait(min(self._runner.next_deadline - time.monotonic(), 3600.0))
                if time.monotonic() >= self._runner.next_deadline:
                    self._runner.enforce_deadlines()
