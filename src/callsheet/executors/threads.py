"""Threads for sync steps, and for the engine's own calls that block.

Not ThreadPoolExecutor: it queues work behind a fixed number of threads and joins them at exit, so a step that
hangs would hold up other steps, and then the shutdown.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from callsheet.process.forking import end_forked_child, in_forked_child

log = logging.getLogger("callsheet")

T = TypeVar("T")
IDLE_SECONDS = 30.0


class Threads:
    """While jobs wait, one more thread is always on its way. So a job that blocks holds up no other, and quick ones
    share a thread rather than each waking one to queue for the GIL.
    """

    def __init__(self, name: str = "callsheet-step") -> None:
        self._name = name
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

        self.submit(partial(_fulfil, result, partial(variables.run, function)))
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
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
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
                called = take_within(bell, 0 if self._closed else IDLE_SECONDS)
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


class ThreadPool(ThreadPoolExecutor):
    """Runs at most `most` calls at once, on threads that nothing waits for. asyncio insists on the base class."""

    def __init__(self, most: int) -> None:
        super().__init__(most)
        self._most = most
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._calls: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._busy = 0
        self._changed = threading.Condition()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._pid != os.getpid():
            self._reset()
        result: Future[T] = Future()
        with self._changed:
            self._calls.append((result, partial(function, *args, **kwargs)))
            if self._busy < self._most:
                self._busy += 1
                _pooled.submit(self._work)
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (wait and self._busy))

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._calls:
                    self._busy -= 1
                    self._changed.notify_all()
                    return
                result, call = self._calls.popleft()
            if result.set_running_or_notify_cancel():
                _fulfil(result, call)


def take_within(queue: SimpleQueue[T], seconds: float) -> T:
    """Raises Empty. For a queue's only reader, in place of `get(timeout=)`, which can wait for ever before Python 3.13.

    That first takes the queue's lock if it is free, and reads a time that has run out meanwhile as no limit. A `get`
    that finds nothing leaves the lock taken.
    """
    try:
        return queue.get_nowait()
    except Empty:
        return queue.get(timeout=seconds)


def _fulfil(result: Future[T], call: Callable[[], T]) -> None:
    pid = os.getpid()
    try:
        value = call()
    except BaseException as error:
        end_forked_child(pid, error)
        result.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)
    else:
        end_forked_child(pid)
        result.set_result(value)


def _start_afresh() -> None:
    global _pooled
    _pooled = Threads("callsheet-pool")


_pooled = Threads("callsheet-pool")
in_forked_child(_start_afresh)
