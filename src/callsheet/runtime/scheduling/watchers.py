"""Callers who wait for a run to end or block."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Container
from typing import Any, TypeAlias

from msgspec import Struct
from pydantic_core import to_json

from callsheet.core.run import Run
from callsheet.errors import NotFound
from callsheet.states import BLOCKED, RUNNING, SUCCEEDED
from callsheet.store.runs import RunStore

Answer: TypeAlias = tuple[asyncio.Future[Any], object]  # a future, and its result or exception

FIRST_POLL = 0.005
SLOWEST_POLL = 0.25


class Watch(Struct):
    """Answered with the run's state and the bytes of its output."""

    run: str
    or_blocked: bool
    reply: asyncio.Future[tuple[str, bytes | None]]


class Watchers:
    """Commits made here answer at once. Runs that other processes drive are polled, all in one query."""

    def __init__(self, store: RunStore, owned: Container[str]) -> None:
        self._store = store
        self._owned = owned
        self._watches: dict[str, list[Watch]] = {}
        self._unchecked: set[str] = set()
        self._interval = FIRST_POLL
        self.next_poll = math.inf  # on the monotonic clock

    def add(self, watch: Watch) -> None:
        self._watches.setdefault(watch.run, []).append(watch)
        if watch.run not in self._owned:
            self._unchecked.add(watch.run)
        self._interval = FIRST_POLL
        self.next_poll = min(self.next_poll, time.monotonic() + FIRST_POLL)

    def on_commit(self, run: Run, answers: list[Answer]) -> None:
        state = run.head.state
        if state != RUNNING and run.id in self._watches:
            self._answer(run.id, state, to_json(run.output(run.root)) if state == SUCCEEDED else None, answers)

    def poll(self, answers: list[Answer], being_written: Container[str]) -> None:
        began = time.monotonic()
        if began >= self.next_poll:
            self._unchecked.update(run for run in self._watches if run not in self._owned and run not in being_written)
            self._interval = min(self._interval * 1.5, SLOWEST_POLL)
            self.next_poll = began + self._interval + 1e-4 * len(self._unchecked) if self._watches else math.inf
        if not self._unchecked:
            return
        for run, state, output in self._store.statuses(self._unchecked):
            self._unchecked.remove(run)
            self._answer(run, state, output, answers)
        for run in self._unchecked:
            answers += [(watch.reply, NotFound(f"There is no run '{run}'.")) for watch in self._watches.pop(run, ())]
        self._unchecked.clear()

    def abandon(self, error: Exception, answers: list[Answer]) -> None:
        answers += [(watch.reply, error) for watches in list(self._watches.values()) for watch in watches]
        self._watches.clear()

    def _answer(self, run: str, state: str, output: bytes | None, answers: list[Answer]) -> None:
        for watch in self._watches.pop(run, ()):
            if state != RUNNING and (state != BLOCKED or watch.or_blocked):
                answers.append((watch.reply, (state, output)))
            elif not watch.reply.done():
                self._watches.setdefault(run, []).append(watch)
