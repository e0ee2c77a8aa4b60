"""An engine's threads and connections: starting them, reaching them and stopping them."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import pkgutil
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from callsheet.catalog.resources import refuse_missing_resources
from callsheet.catalog.versions import Catalog
from callsheet.config import Config
from callsheet.errors import Refused, StoreError
from callsheet.executors.blocking import off_loop
from callsheet.executors.threads import ThreadPool, Threads
from callsheet.flow.definition import Definition
from callsheet.process.forking import refuse_in_forked_child
from callsheet.process.garbage import fewer_full_collections
from callsheet.reading.readers import Readers
from callsheet.reading.restores import warning_of
from callsheet.runtime.fleet.joining import CONCURRENCY, Role
from callsheet.runtime.for_steps.services import StoreServices
from callsheet.runtime.for_steps.streams import Streams
from callsheet.runtime.notifying import Notices
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.committer import Committer
from callsheet.runtime.scheduling.presence import Presence
from callsheet.runtime.scheduling.scheduler import RECORDING_SECONDS, Scheduler
from callsheet.runtime.scheduling.watchers import Watch
from callsheet.runtime.telemetry.wiring import Telemetry
from callsheet.store.address import pinned
from callsheet.store.connect import connect
from callsheet.store.dialect import Dialect, Unavailable
from callsheet.store.pool import SIZE, Pool
from callsheet.store.restoring import hold_if_restored
from callsheet.store.runs import RunStore
from callsheet.store.workers import LEASE

if TYPE_CHECKING:
    from taskiq import AsyncBroker

log = logging.getLogger("callsheet")
T = TypeVar("T")

CLOSING_SECONDS = 5.0  # after the grace period, by when an engine has left, whatever its database does


class Runtime:
    """It takes `Engine`'s arguments."""

    notices: Notices  # once it has been entered
    starts_held = False  # if so, no step starts until `scheduler.release()`

    def __init__(
        self,
        db: str | None = None,
        *,
        flows: Iterable[Definition] = (),
        deps: Any = None,
        worker: bool = True,
        config: Config | None = None,
        only: Collection[str] | None = None,
        broker: str | AsyncBroker | None = None,
        queues: Sequence[str] = (),
        concurrency: int = CONCURRENCY,
        grace: float = 10.0,
        lease: float = LEASE,
        create: bool = True,
        clock: Callable[[], float] = time.time,
        metrics_port: int | None = None,
        metrics_host: str | None = None,
    ) -> None:
        self.config = Config.load() if config is None else config
        self.db = self.config.database(db)
        self.address = self.db  # what to connect to, pinned once it has been entered
        self.clock = clock
        self._threads = Threads()
        self.catalog = Catalog(map(_require_flow, flows), self.config, self._threads)
        self.streams = Streams()
        self.telemetry = Telemetry(self.config, metrics_port, metrics_host)
        self._deps = deps
        self.is_worker = worker
        self.only = None if only is None else frozenset(only)
        for flow in self.catalog.flows.values() if only is not None else ():
            refuse_missing_resources(flow, self.config)
        self._role = Role((broker or self.config.broker) if worker else None, queues, concurrency)
        self.grace = grace
        self._grace_ends = math.inf  # on the monotonic clock
        self._pid = os.getpid()
        self._lease = lease
        self._create = create
        self._scheduler: Scheduler | None = None
        self._readers = Readers(self._connect)
        self._transacting = ThreadPool(SIZE)
        self.resources = AsyncExitStack()  # closed on leaving, once the scheduler has stopped
        self.around_hints: Callable[[Callable[[], None]], Callable[[], None]] = lambda look_for_work: look_for_work

    async def __aenter__(self) -> Self:
        if self._scheduler is not None:
            refuse_in_forked_child(self._pid)
            raise RuntimeError("An Engine can be entered only once.")
        self._pid, self.address = os.getpid(), pinned(self.db)
        async with AsyncExitStack() as stack:
            deps = self._deps
            if deps is None and self.is_worker and self.config.deps:
                deps = await stack.enter_async_context(_lifespan(self.config.deps)())
            stack.push_async_callback(self._aclose, self.catalog.close)
            writer = await off_loop(self._connect)
            stack.push_async_callback(self._close, writer.close)
            stack.push_async_callback(self._close, self._readers.close)
            await off_loop(hold_if_restored, RunStore(writer), self.clock())
            if self.is_worker and self.only is None and (warning := await off_loop(warning_of, writer)):
                log.warning("%s", warning)
            committer = Committer(self._role.placement(RunStore(writer), self.catalog, self.only), deps)
            scheduler = Scheduler(committer, asyncio.get_running_loop(), self._threads, self.clock)
            pool = self._pool = Pool(self._connect)
            stack.push_async_callback(self._close, pool.close)
            scheduler.runner.services = StoreServices(pool, self.catalog, self.streams, self.clock)
            stack.push_async_callback(self._close, self.telemetry.close)  # after the hand-back, since it may be slow
            presence, on_hint = None, self.around_hints(scheduler.look_for_work)
            if self.is_worker:
                stack.enter_context(fewer_full_collections())
                await off_loop(self.catalog.prepare)
                presence = await off_loop(
                    lambda: Presence(
                        self._connect(),
                        self.catalog,
                        self._lease,
                        on_hint,
                        taking=self.only is None,
                        post=committer.placement.post,
                        clock=self.clock,
                    )
                )
                stack.push_async_callback(self._close, lambda: presence.close(scheduler.unsettled_runs()))
            await off_loop(self.telemetry.open, committer, scheduler.runner, pool, runs_steps=self.is_worker)
            stack.push_async_callback(scheduler.runner.close)
            await stack.enter_async_context(self._role.messaging(scheduler))
            self.notices = Notices(
                self.catalog, self._connect, self._threads, deps, self.clock, is_worker=self.is_worker
            )
            stack.push_async_callback(self._close_notices, 0.0)
            committer.observers.append(self.notices.observe)
            scheduler.on_hint = self.notices.look
            self.notices.look()
            scheduler.start(presence, is_held=self.starts_held)
            self._scheduler, self.resources = scheduler, stack.pop_all()
        return self

    async def __aexit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        if self._pid != os.getpid():  # a forked child on its way out: the engine is its parent's to stop
            return
        scheduler, task = self.scheduler, asyncio.current_task()
        if kind in (asyncio.CancelledError, KeyboardInterrupt):  # how Ctrl-C reaches an application's engine
            scheduler.runner.is_signalled = lambda: True
        try:
            # Two interrupts in quick succession reach the task as one.
            await self._stop(scheduler, 0.0 if task and task.cancelling() > 1 else self.grace)
            await self._close_notices(max(self._grace_ends - time.monotonic(), min(self.grace, 0.5)))
        except BaseException:
            await self._stop(scheduler, 0.0)  # a second interrupt cuts the grace period short
            raise
        finally:
            await self.resources.aclose()

    def drain(self, grace: float) -> None:
        """Begins the grace period ahead of leaving, or shortens it. From any thread."""
        self._grace_ends = min(self._grace_ends, time.monotonic() + grace)
        if self._scheduler is not None:
            self._scheduler.drain(self._grace_ends)

    async def _stop(self, scheduler: Scheduler, grace: float) -> None:
        self.drain(grace)
        self._grace_ends = max(self._grace_ends, time.monotonic())  # a drain may have ended long ago
        scheduler.stop(self._grace_ends)
        patience = self._grace_ends - time.monotonic() + RECORDING_SECONDS + 1.0
        await asyncio.wait([scheduler.stopped], timeout=patience)
        if not scheduler.stopped.done():
            log.warning("The database is not answering, so the engine stops without it, as if it had crashed.")
            scheduler.abandon()

    async def _close_notices(self, grace: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(grace + 1.0):
                await self.notices.close(grace)

    async def _close(self, close: Callable[[], None]) -> None:
        await self._aclose(lambda: asyncio.wrap_future(ThreadPool(1).submit(close)))

    async def _aclose(self, close: Callable[[], Awaitable[None]]) -> None:
        """A close that is stuck, in the database or another server, is left to end by itself."""
        self._grace_ends = min(self._grace_ends, time.monotonic() + self.grace)  # if entering failed
        closed = asyncio.ensure_future(close())
        await asyncio.wait([closed], timeout=max(self._grace_ends + CLOSING_SECONDS - time.monotonic(), 0.05))
        if closed.done():
            closed.result()

    @property
    def scheduler(self) -> Scheduler:
        if self._scheduler is None:
            raise RuntimeError("The engine is not running. Use it as: async with cs.Engine(...) as engine")
        refuse_in_forked_child(self._pid)
        return self._scheduler

    @property
    def has_stopped(self) -> bool:
        return self._scheduler is not None and self._scheduler.stopped.done()

    def add(self, flow: Definition) -> None:
        if _require_flow(flow).hash not in self.catalog.flows:
            self.catalog.add(flow)
            self.scheduler.look_for_work(new_steps=True)

    @property
    def services(self) -> StoreServices:
        services = self.scheduler.runner.services
        assert isinstance(services, StoreServices)
        return services

    def submit(self, request: Request) -> asyncio.Future[None]:
        request.reply = reply = asyncio.get_running_loop().create_future()
        self.scheduler.submit(request)
        return reply

    def watch(self, run: str, *, or_blocked: bool) -> asyncio.Future[tuple[str, bytes | None]]:
        watch = Watch(run, or_blocked, asyncio.get_running_loop().create_future())
        self.scheduler.submit(watch)
        return watch.reply

    async def read(self, query: Callable[[RunStore], T]) -> T:
        """Runs `query` on one snapshot, on a connection and thread apart from the scheduler's."""
        return await self.open_readers().read(query)

    async def read_at_length(self, query: Callable[[RunStore], T], run: str | None = None) -> T:
        """For a query that may take seconds, or whose work grows with `run`. It holds up no `read`."""
        return await self.open_readers().read_at_length(query, run)

    async def transact(self, work: Callable[[Dialect], T], *, write: bool) -> T:
        """Runs `work` in a transaction of its own, for the tables that are not a run's."""

        def in_transaction() -> T:
            with self._pool.transaction(write=write) as db:
                return work(db)

        if self.scheduler.stopped.done():
            raise StoreError("The engine has been closed.")
        return await asyncio.get_running_loop().run_in_executor(self._transacting, in_transaction)

    async def reach_database(self) -> None:
        await self.transact(lambda db: db.query("select max(version) from migrations"), write=False)

    def _connect(self) -> Dialect:
        db = connect(self.address, create=self._create, lease=self._lease)
        if self.is_worker:
            db.after_reconnecting(self._hold_if_replaced)
        return db

    def _hold_if_replaced(self) -> None:
        try:
            db = connect(self.address, create=False, lease=self._lease)
        except Refused as refusal:  # such as a database that is yet to be filled
            raise Unavailable(str(refusal)) from None
        with closing(db):
            if not db.is_writable():  # a recovery could end, unseen, on the connection that is being checked
                raise Unavailable("The database is read-only, as it is during a recovery or a failover.")
            if hold_if_restored(RunStore(db), self.clock()):
                log.warning("%s", warning_of(db))

    def open_readers(self) -> Readers:
        if self.scheduler.stopped.done():
            raise RuntimeError("The engine has been closed.")
        return self._readers


def _require_flow(flow: object) -> Definition:
    if not isinstance(flow, Definition):
        raise Refused(f"{flow!r} is not a flow. Use cs.load(path) or @cs.flow.")
    return flow


def _lifespan(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Refused(f"The configured deps '{name}' cannot be loaded: {error}") from error
