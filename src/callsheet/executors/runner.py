"""Runs attempts on the event loop or in threads, and holds them to their deadlines."""

from __future__ import annotations

import asyncio
import contextvars
import math
import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

from callsheet.core.commands import Command, Outcome
from callsheet.executors import validating
from callsheet.executors.cache import execute_or_reuse
from callsheet.executors.context import Context, current
from callsheet.executors.event_loop import cancel_or_forsake
from callsheet.executors.failures import outcome_of, without_credentials
from callsheet.executors.function import FunctionExecutor, Unfinished
from callsheet.executors.logs import shield_own_logging, tag_log_records
from callsheet.executors.memory_reads import Reads
from callsheet.executors.own_tasks import shared_loops
from callsheet.executors.services import Services
from callsheet.executors.threads import Threads
from callsheet.process.forking import end_forked_child


class Executor(Protocol):
    """May raise instead of returning a failure. It keeps no deadline and makes no retries of its own."""

    async def execute(self, command: Command, context: Context) -> Outcome: ...

    async def close(self) -> None: ...


class Attempt:
    __slots__ = ("began", "command", "context", "executor", "has_ended", "reads", "resource", "task", "validate")

    def __init__(
        self,
        command: Command,
        executor: Executor,
        resource: str,
        deps: Any,
        validate: validating.Validate | None = None,
    ) -> None:
        self.validate = validate
        self.command = command
        self.executor = executor
        self.resource = resource
        self.context = Context(command, deps)
        self.began: float | None = None
        self.has_ended = False
        self.reads: Reads | None = None  # of memory, if its result comes with writes that rest on them
        self.task: asyncio.Task[None] | None = None

    @property
    def is_running(self) -> bool:
        """If so, it has a report still to make, even if it has been given up on."""
        return self.began is not None and not self.has_ended


class Runner:
    """`report` is called from any thread: once per attempt, and again if one that was given up on comes back."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        threads: Threads,
        report: Callable[[Attempt, Outcome], None],
        redact: Callable[[str], str],
    ) -> None:
        self._loop = loop
        self._threads = threads
        self._report = report
        self._redact = redact
        self._running: dict[Attempt, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly
        self.services: Services | None = None
        self.on_begin: Callable[[Command], None] | None = None  # called in each attempt's own context
        self.next_deadline = math.inf  # on the monotonic clock
        self.is_draining = False
        self.is_signalled: Callable[[], bool] = lambda: False  # whether the process has had Ctrl-C or SIGTERM
        self._pid = os.getpid()
        tag_log_records()
        shield_own_logging()
        shared_loops.add(loop)

    def launch(self, attempts: Iterable[Attempt]) -> None:
        on_loop, in_threads, shortest = [], [], math.inf
        for attempt in attempts:
            self._running[attempt] = None
            shortest = min(shortest, attempt.command.timeout)
            executor = attempt.executor
            if type(executor) is FunctionExecutor and executor.needs_no_loop and attempt.command.cache is None:
                in_threads.append(partial(contextvars.Context().run, self._run_in_thread, attempt, executor))
            else:
                on_loop.append(attempt)
        self.next_deadline = min(self.next_deadline, time.monotonic() + shortest)
        if in_threads:
            self._threads.submit(*in_threads)
        if on_loop:
            self._loop.call_soon_threadsafe(self._spawn, on_loop)

    def enforce_deadlines(self) -> None:
        """One scan in place of a timer per attempt. Off the loop, so that a step that blocks it is timed too."""
        now, earliest = time.monotonic(), math.inf
        running = list(self._running)
        for attempt in running:
            timeout = attempt.command.timeout
            deadline = (attempt.began or now) + timeout
            if deadline > now:
                earliest = min(earliest, deadline)
            elif self.is_draining and _awaits_its_check(attempt):  # see `cut_short`
                attempt.context.give_up()
            else:
                self.abandon(attempt, "Timeout", f"no result within {timeout:g} s")
        self.next_deadline = max(earliest, now + 5e-6 * len(running))

    def abandon(self, attempt: Attempt, type: str, message: str) -> None:
        """Stops waiting for an attempt. What it did is unknown until it comes back."""
        if self.interrupt(attempt):
            error = {"type": type, "message": message}
            self._report(attempt, Outcome("unknown", error=error, over=False, read_id=attempt.context.read_id))

    def withdraw(self, attempt: Attempt) -> None:
        """Stops an idempotent attempt, which is no failure of its own or of its resource."""
        if attempt in self._running:
            attempt.context.give_up()
            # Reported first, so that the interruption is not taken for a failure.
            self._report(attempt, Outcome("unstarted", over=attempt.began is None, read_id=attempt.context.read_id))
            self.interrupt(attempt)

    def cut_short(self, attempt: Attempt) -> bool:
        """For a worker that is leaving. False if the attempt is left with no outcome, as a kill would leave it.

        A check's "not there" counts only once the attempt is over, and nothing but this process's death proves that.
        """
        command = attempt.command
        if not (command.idempotent or command.check_only):
            attempt.context.give_up()  # first, so that one that has not begun never will
            if attempt.began is not None:
                if _awaits_its_check(attempt):
                    return False
                self.abandon(attempt, "Shutdown", "the worker was shut down while this step was running")
                return True
            if self.interrupt(attempt):
                self._report(attempt, Outcome("unstarted"))
        self.withdraw(attempt)
        return True

    def interrupt(self, attempt: Attempt) -> bool:
        """False if the attempt has already ended."""
        if self._running.pop(attempt, False) is False:
            return False
        attempt.context.give_up()
        if (task := attempt.task) is not None and not _awaits_its_check(attempt):
            self._loop.call_soon_threadsafe(task.cancel)
        return True

    async def close(self) -> None:
        self._threads.close()
        await cancel_or_forsake(list(self._tasks))

    def _spawn(self, attempts: list[Attempt], begun: Unfinished | None = None) -> None:
        for attempt in attempts:
            attempt.task = self._loop.create_task(self._run_on_loop(attempt, begun))
            self._tasks.add(attempt.task)

    async def _run_on_loop(self, attempt: Attempt, begun: Unfinished | None) -> None:
        try:
            executor = attempt.executor
            execute = executor.execute if attempt.command.cache is None else partial(execute_or_reuse, executor)
            if begun is None:
                outcome = self._begin(attempt) or await execute(attempt.command, attempt.context)
            else:
                outcome = await begun.finish()
        except (KeyboardInterrupt, GeneratorExit) as error:
            if isinstance(error, KeyboardInterrupt) and self.is_signalled():  # a process pool passes on its child's
                self._end(attempt, self._failure(attempt, error))
            raise
        except BaseException as error:  # a step's sys.exit() or stray cancel must not take the worker down
            outcome = self._failure(attempt, error)
        if attempt.task is not None:
            self._tasks.discard(attempt.task)
            attempt.task = None
        self._end(attempt, outcome)

    def _run_in_thread(self, attempt: Attempt, executor: FunctionExecutor) -> None:
        try:
            outcome = self._begin(attempt) or executor.execute_here(attempt.command)
            if isinstance(outcome, Unfinished):
                self._loop.call_soon_threadsafe(self._spawn, [attempt], outcome)  # with this thread's context
                return
        except BaseException as error:
            outcome = self._failure(attempt, error)
        self._end(attempt, outcome)

    def _begin(self, attempt: Attempt) -> Outcome | None:
        attempt.began = time.monotonic()  # first, so that whoever cancels it and then finds it not running is right
        if attempt.context.cancelled:
            return Outcome("unstarted")
        attempt.context.services = self.services
        current.set(attempt.context)
        if self.on_begin is not None:
            self.on_begin(attempt.command)
        return None

    def _failure(self, attempt: Attempt, error: BaseException) -> Outcome:
        end_forked_child(self._pid, error)
        outcome = outcome_of(error, self._redact, is_write=attempt.context.is_write)
        if isinstance(error, asyncio.CancelledError) and attempt.context.cancelled and outcome.error:
            outcome.error |= {"type": "Timeout", "message": f"no result within {attempt.command.timeout:g} s"}
        return outcome

    def _end(self, attempt: Attempt, outcome: Outcome) -> None:
        end_forked_child(self._pid)
        if attempt.validate is not None and outcome.status == "succeeded":
            validating.apply(attempt.validate, outcome)
        if self._running.pop(attempt, False) is not False and _has_raised(attempt, outcome) and self.is_signalled():
            outcome = _as_if_cut_short(attempt.command, outcome)
        attempt.has_ended = True
        outcome.writes, outcome.read_id = attempt.context.writes, attempt.context.read_id
        if outcome.writes and outcome.status == "succeeded":
            attempt.reads = attempt.context.reads_behind_writes()
        if outcome.usage is None:
            outcome.usage = attempt.context.usage
        self._report(attempt, without_credentials(outcome, self._redact))


def _has_raised(attempt: Attempt, outcome: Outcome) -> bool:
    """`Permanent` and `Transient` are the step's own word on what happened, and stand."""
    return outcome.status in ("error", "unknown") and isinstance(attempt.executor, FunctionExecutor)


def _as_if_cut_short(command: Command, outcome: Outcome) -> Outcome:
    """A terminal or a supervisor signals a step's children too, so an exception during a stop may be the stop's doing.

    It then costs no more than a kill would: no retry is spent, and no run fails.
    """
    if command.idempotent or command.check_only:
        return Outcome("unstarted", usage=outcome.usage, over=False)
    raised = outcome.error or {}
    cause = ": ".join(filter(None, (raised.get("type"), raised.get("message"))))
    message = f"the worker was being shut down when this step raised {cause}"
    outcome.status, outcome.error = "unknown", raised | {"type": "Shutdown", "message": message}
    return outcome


def _awaits_its_check(attempt: Attempt) -> bool:
    """Such a step is left to finish. Cancelled, it would seem to be over while a thread or request of its own went
    on, and its check's "not there" would then allow a second attempt.
    """
    executor, command = attempt.executor, attempt.command
    has_check = isinstance(executor, FunctionExecutor) and executor.step.check is not None
    return has_check and not command.idempotent and not command.check_only
