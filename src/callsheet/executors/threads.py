"""Threads for sync steps.

Not ThreadPoolExecutor: it queues work behind a fixed number of threads and joins them at exit, so a step that
hangs would hold up other steps, and then the shutdown.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

log = logging.getLogger("callsheet")

T = TypeVar("T")
IDLE_SECONDS = 30.0


class Threads:
    """While jobs wait, one more thread is always on its way. So a job that blocks holds up no other, and quick ones
    share a thread rather than each waking one to queue for the GIL.
    """

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._idle: list[SimpleQueue[bool]] = []  # each idle thread's bell; pop, append and remove are atomic
        self._on_its_way = threading.Lock()
        self._closed = False

    def submit(self, *jobs: Callable[[], None]) -> None:
        self._jobs.extend(jobs)
        self._call_a_thread()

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
        while self._wake_one():
            pass

    def _call_a_thread(self) -> None:
        if self._jobs and self._on_its_way.acquire(blocking=False) and not self._wake_one(called=True):
            try:
                threading.Thread(target=self._serve, name="callsheet-step", daemon=True).start()
            except RuntimeError as error:
                self._on_its_way.release()
                log.warning("A step waits for a busy thread, since no other can be started: %s", error)

    def _wake_one(self, *, called: bool = False) -> bool:
        try:
            self._idle.pop().put(called)
        except IndexError:
            return False
        return True

    def _serve(self) -> None:
        bell: SimpleQueue[bool] = SimpleQueue()
        while True:
            self._on_its_way.release()
            self._work()
            self._idle.append(bell)
            try:
                called = bell.get(timeout=0 if self._closed else IDLE_SECONDS)
            except Empty:
                with suppress(ValueError):
                    self._idle.remove(bell)
                    return
                called = bell.get()
            if not called:
                return

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.popleft()
            except IndexError:
                return
            self._call_a_thread()
            job()
