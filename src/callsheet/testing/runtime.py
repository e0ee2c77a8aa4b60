"""The real committer, store and runner, driven by the test's thread in place of the scheduler's."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from callsheet.config import Config
from callsheet.core import inputs
from callsheet.core.commands import Command, Outcome
from callsheet.executors.runner import Attempt, Runner
from callsheet.executors.threads import ThreadPool, take_within
from callsheet.runtime.for_steps.services import StoreServices
from callsheet.runtime.requests import Request
from callsheet.runtime.runtime import Runtime
from callsheet.store.connect import connect
from callsheet.store.pool import Pool
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore
from callsheet.testing.stepped import SteppedProcess
from callsheet.testing.stubs import StubbedCatalog

T = TypeVar("T")

LATE_RESULT_SECONDS = 1.0  # how long a step that timed out or was cancelled gets to come back


class SteppedRuntime(Runtime):
    """`crash` is the number of a commit, and whether it lands before the worker dies."""

    catalog: StubbedCatalog

    def __init__(self, file: Path, config: Config, deps: Any, loop: asyncio.AbstractEventLoop, now: float) -> None:
        super().__init__(str(file), config=config, deps=deps, clock=lambda: self.now)
        self.catalog = StubbedCatalog(config, self._threads)
        self.now = now
        self.commits = 0
        self.crash: tuple[int, bool] | None = None
        self.cut_off: list[Command] = []  # unsafe attempts that the crash left without an outcome
        self.store = RunStore(connect(self.db))
        self.store.db.query("pragma synchronous = off")
        self._reports: SimpleQueue[tuple[Attempt, Outcome]] = SimpleQueue()
        self._runner = Runner(loop, self._threads, lambda *report: self._reports.put(report), config.redact)
        self._pool = Pool(self._connect)
        self._runner.services = StoreServices(self._pool, self.catalog, self.streams)
        self._applying = ThreadPool(1)
        self._unfinished: set[Attempt] = set()
        self._process = self._start_worker()

    def submit(self, request: Request) -> asyncio.Future[None]:
        # Off the loop, since a crash waits for the steps that are on it.
        return asyncio.get_running_loop().run_in_executor(self._applying, self._apply, request)

    async def read(self, query: Callable[[RunStore], T]) -> T:
        return query(self.store)

    async def read_at_length(self, query: Callable[[RunStore], T], run: str | None = None) -> T:
        return query(self.store)

    async def close(self) -> None:
        await self._runner.close()
        await self.catalog.close()
        self._applying.shutdown()
        self._pool.close()
        self.store.db.close()

    def next_wake(self) -> float:
        return self._process.next_wake()

    def run_until_idle(self) -> None:
        """Does all that can be done without the clock moving. Each outcome has a commit of its own."""
        while True:
            self._process.sweep(self.now)
            if self._process.has_work(self.now):
                self._commit([])
            elif report := self._next_report():
                attempt, outcome = report
                command = attempt.command
                given = inputs.Report(command.task, command.ticket, outcome)
                self._commit([Request(command.run, given, attempt=attempt)])
            else:
                return

    def _apply(self, request: Request) -> None:
        if not self._commit([request]):
            self._commit([request])  # a caller whose worker died sends the same request again
        if request.refusal is not None:
            raise request.refusal

    def _next_report(self) -> tuple[Attempt, Outcome] | None:
        """None once no step is running. Steps keep real time, and so do their timeouts."""
        while self._unfinished:
            awaited = any(not attempt.context.cancelled for attempt in self._unfinished)
            wait = min(self._runner.next_deadline - time.monotonic(), 60.0) if awaited else LATE_RESULT_SECONDS
            with suppress(Empty):
                attempt, outcome = take_within(self._reports, max(wait, 0.0))
                if outcome.over:
                    self._unfinished.discard(attempt)
                return attempt, outcome
            if awaited:
                self._runner.enforce_deadlines()
            else:
                self._unfinished.clear()
        return None if self._reports.empty() else self._reports.get()

    def _commit(self, requests: list[Request]) -> bool:
        """False if the worker died first."""
        self.commits += 1
        if self.crash == (self.commits, False):
            self._die()
            return False
        self._process.pending += requests
        batch = self._process.commit(self.now)
        if self.crash == (self.commits, True):
            self._die()
            return True
        for attempt in batch.interrupted:
            self._runner.interrupt(attempt)
        self._unfinished.update(batch.started)
        self._runner.launch(batch.started)
        return True

    def _die(self) -> None:
        """The worst case for unsafe steps in flight: they have their effect, and nobody hears of it."""
        runs = self._process.runs
        in_flight = [attempt for of_run in runs.attempts.values() for attempt in of_run.values()]
        self.cut_off += [attempt.command for attempt in in_flight if not attempt.command.idempotent]
        for attempt in in_flight:
            if attempt.command.idempotent:
                self._runner.interrupt(attempt)
        while self._next_report():
            pass
        WorkerStore(self.store.db).retire(dead=[runs.worker or ""], lease=1e9, now=self.now)
        self._process = self._start_worker()

    def _start_worker(self) -> SteppedProcess:
        process = SteppedProcess(self.store, self.catalog, self._deps)
        process.register(f"test-{self.commits}")
        return process
