"""Threads for sync steps.

Not ThreadPoolExecutor: it queues work behind a fixed number of threads and joins them at exit, so a step that
hangs would hold up other steps, and then the shutdown.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")
IDLE_SECONDS = 30.0


class Threads:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle: list[None] = []  # one entry per thread that no job has been promised to; pop and append are atomic
        self._closed = False

    def submit(self, job: Callable[[], None]) -> None:
        try:
            self._idle.pop()
        except IndexError:
            threading.Thread(target=self._serve, name="callsheet-step", daemon=True).start()
        self._jobs.put(job)

    async def call(self, function: Callable[[], T]) -> T:
        """Outlasts a cancel, since the thread would: what it returns is then the attempt's late result."""
        result: Future[T] = Future()
        variables = contextvars.copy_context()

        def job() -> None:
            try:
                result.set_result(variables.run(function))
            except BaseException as error:
                result.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)

        self.submit(job)
        waiting = asyncio.wrap_future(result)
        while not waiting.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([waiting])
            if self._closed and not waiting.done():
                raise asyncio.CancelledError
        return waiting.result()

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=IDLE_SECONDS)
            except Empty:
                with suppress(IndexError):
                    self._idle.pop()
                    return
                continue
            if job is None:
                self._jobs.put(None)
                return
            job()
            del job
            self._idle.append(None)
