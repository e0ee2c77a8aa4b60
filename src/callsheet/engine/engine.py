"""The object that an application holds."""

from __future__ import annotations

import asyncio
import pkgutil
import time
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self, TypeVar

from callsheet.config import Config
from callsheet.core import inputs
from callsheet.engine import approvals, breakers, bulk, feed, keeping
from callsheet.engine.budgets import refuse_unpriced
from callsheet.engine.catalog import Catalog
from callsheet.engine.export import export
from callsheet.engine.feed import EventFilter
from callsheet.engine.fleet.joining import CONCURRENCY, Role
from callsheet.engine.handle import RunHandle
from callsheet.engine.ledger import refuse_another_start
from callsheet.engine.listing import page_of_runs
from callsheet.engine.memory import named_memory
from callsheet.engine.notifying import Notices
from callsheet.engine.people import People
from callsheet.engine.presence import LEASE, Presence
from callsheet.engine.publishing import Publications
from callsheet.engine.requests import Request
from callsheet.engine.retention import retaining
from callsheet.engine.scheduler import Scheduler
from callsheet.engine.second_starts import was_deleted
from callsheet.engine.services import StoreServices
from callsheet.engine.starts import check_name, start_request
from callsheet.engine.stats import FlowStats, flow_stats
from callsheet.engine.streams import Streams
from callsheet.engine.telemetry.wiring import Telemetry
from callsheet.engine.views import EventView, RunSummary
from callsheet.engine.watchers import Watch
from callsheet.errors import NotFound, Refused, StoreError, did_you_mean, missing_extra
from callsheet.executors.memory import Memory
from callsheet.executors.threads import Threads
from callsheet.flow.definition import Definition
from callsheet.flow.values import Json, JsonObject
from callsheet.store.connect import connect
from callsheet.store.dialect import Dialect
from callsheet.store.pool import Pool
from callsheet.store.pruning import PruneStore
from callsheet.store.runs import RunStore

if TYPE_CHECKING:
    from taskiq import AsyncBroker

    from callsheet.executors.artifacts import Artifacts

T = TypeVar("T")


class Engine:
    """Use it as `async with Engine(...) as engine`.

    A worker resumes the unfinished runs of its flows by itself; `only` narrows that to some run ids. With
    `worker=False` it starts no steps. On leaving, steps in flight get `grace` seconds to finish.

    With a `broker` (a URL or a Taskiq broker; by default the configured one) nodes with `queue:` are left to
    executors. An engine given `queues` is one: it drives no runs, and has at most `concurrency` steps in flight.
    """

    notices: Notices  # once it has been entered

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
    ) -> None:
        self.config = Config.load() if config is None else config
        self.db = self.config.database(db)
        self.clock = clock
        self._threads = Threads()
        self.catalog = Catalog(map(_require_flow, flows), self.config, self._threads)
        self.streams = Streams()
        self.telemetry = Telemetry(self.config, metrics_port)
        self.people = People(self)
        self.publications = Publications(self)
        self._deps = deps
        self._is_worker = worker
        self._only = None if only is None else frozenset(only)
        self._role = Role((broker or self.config.broker) if worker else None, queues, concurrency)
        self._grace = grace
        self._lease = lease
        self._create = create
        self._scheduler: Scheduler | None = None
        self._reader: RunStore | None = None
        self._reading = ThreadPoolExecutor(1, "callsheet-read")
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._scheduler is not None:
            raise RuntimeError("An Engine can be entered only once.")
        async with AsyncExitStack() as stack:
            deps = self._deps
            if deps is None and self._is_worker and self.config.deps:
                deps = await stack.enter_async_context(_lifespan(self.config.deps)())
            stack.push_async_callback(self.catalog.close)
            writer = await asyncio.to_thread(self._connect)
            stack.push_async_callback(asyncio.to_thread, writer.close)
            stack.push_async_callback(asyncio.to_thread, self._close_reader)
            ledger = self._role.ledger(RunStore(writer), self.catalog, deps, self._only)
            scheduler = Scheduler(ledger, asyncio.get_running_loop(), self._threads, self.clock)
            presence, on_hint = None, self.publications.and_look(scheduler.look_for_work)
            if self._is_worker:
                presence = await asyncio.to_thread(
                    lambda: Presence(
                        self._connect(), self.catalog, self._lease, on_hint, taking=self._only is None, post=ledger.post
                    )
                )
                stack.push_async_callback(asyncio.to_thread, presence.close)
            pool = self._pool = Pool(self._connect)
            stack.push_async_callback(asyncio.to_thread, pool.close)
            scheduler.runner.services = StoreServices(pool, self.catalog, self.streams, self.clock)
            stack.push_async_callback(asyncio.to_thread, self.telemetry.close)
            await asyncio.to_thread(self.telemetry.open, ledger, scheduler.runner, pool, runs_steps=self._is_worker)
            stack.push_async_callback(scheduler.runner.close)
            await stack.enter_async_context(self._role.messaging(scheduler))
            self.notices = Notices(
                self.catalog, self._connect, self._threads, deps, self.clock, is_worker=self._is_worker
            )
            stack.push_async_callback(self.notices.close, 0.0)
            ledger.observers.append(self.notices.observe)
            scheduler.on_hint = self.notices.look
            self.notices.look()
            scheduler.start(presence)
            self._scheduler, self._resources = scheduler, stack.pop_all()
        if self.catalog.flows and self._only is None:
            try:
                await self._resources.enter_async_context(self.publications.following())
                if self._is_worker and self.config.retention.ages:
                    await self._resources.enter_async_context(retaining(self))
                if self._is_worker and self.config.schedules:
                    running = pkgutil.resolve_name("callsheet.triggers.timetable:running")  # it is a layer above
                    await self._resources.enter_async_context(running(self))
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        scheduler = self.scheduler
        try:
            scheduler.stop(self._grace)
            await asyncio.shield(scheduler.stopped)
            await self.notices.close(self._grace)
        finally:
            scheduler.stop(0.0)  # a second interrupt cuts the grace period short
            await asyncio.shield(scheduler.stopped)
            await self._resources.aclose()

    @property
    def scheduler(self) -> Scheduler:
        if self._scheduler is None:
            raise RuntimeError("The engine is not running. Use it as: async with cs.Engine(...) as engine")
        return self._scheduler

    async def serve_forever(self) -> None:
        """Returns when the engine is closed, and raises if its scheduler fails."""
        if fault := await asyncio.shield(self.scheduler.stopped):
            raise fault

    async def start(
        self,
        flow: Definition | str,
        input: Json = None,
        *,
        id: str | None = None,
        priority: int = 0,
        traceparent: str | None = None,
        user: str | None = None,
    ) -> RunHandle:
        """Returns once the run is stored. The same id and input again gives the same run."""
        request = start_request(self._flow(flow), input, id, priority, traceparent, user, self.clock())
        await self.submit(request)
        return RunHandle(self, request.run)

    async def start_many(
        self, flow: Definition | str, inputs_by_id: Mapping[str, Json], *, priority: int = 0, user: str | None = None
    ) -> list[RunHandle]:
        """Starts none of the runs if any is refused."""
        definition, now, requests = self._flow(flow), self.clock(), []
        for id, input in inputs_by_id.items():
            try:
                requests.append(start_request(definition, input, id, priority, None, user, now))
            except Refused as refusal:
                raise Refused(f"Run '{id}': {refusal}") from None

        def refuse_clashes(store: RunStore) -> None:
            if deleted := PruneStore(store.db).deleted(inputs_by_id):
                raise was_deleted(min(deleted))
            stored = store.heads(inputs_by_id)
            for request in requests:
                if request.run in stored:
                    assert request.head is not None and isinstance(request.input, inputs.Start)
                    refuse_another_start(stored[request.run], request.head, request.input.input, store, {})

        await self.read(refuse_clashes)
        await asyncio.gather(*map(self.submit, requests))
        return [RunHandle(self, request.run) for request in requests]

    def run(self, id: str) -> RunHandle:
        return RunHandle(self, check_name(id, "A run id"))

    async def find(self, id: str) -> RunHandle:
        """By run id or trace id."""
        check_name(id, "A run id")
        if await self.read(lambda store: store.heads([id])):
            return self.run(id)
        heads = await self.read(lambda store: store.newest(flow=None, state=None, trace_id=id, limit=10))
        if len(heads) > 1:
            raise Refused(f"Trace {id} has several runs. Name one: {', '.join(head.id for head in heads)}.")
        if not heads:
            recent = [summary.id for summary in await self.runs(limit=500)]
            raise NotFound(f"There is no run '{id}'.{did_you_mean(id, recent)}")
        return self.run(heads[0].id)

    async def runs(self, flow: str | None = None, state: str | None = None, limit: int = 50) -> list[RunSummary]:
        """Newest first."""
        return (await page_of_runs(self, flow=flow, state=state, limit=limit)).runs

    async def stats(
        self, flow: str | None = None, *, since: float | None = None, sample: int | None = None
    ) -> list[FlowStats]:
        """Of the runs that started from `since` on. Nodes, times and totals are of each flow's newest `sample`."""
        name = None if flow is None else check_name(flow, "A flow's name")
        if sample is not None and (type(sample) is not int or not 0 < sample <= 2**31):
            raise Refused(f"`sample` is a number of runs, 1 or more, not {sample!r}.")
        return await self.read(lambda store: flow_stats(store, self.catalog, name, since or 0.0, sample))

    async def events(self, wanted: EventFilter | None = None, *, limit: int = 100) -> list[EventView]:
        """The latest that match in any run, oldest first."""
        return await self.read(lambda store: feed.latest(store, wanted or EventFilter(), limit))

    def follow(
        self, wanted: EventFilter | None = None, *, last: int = 0, after: int | None = None
    ) -> AsyncGenerator[list[EventView]]:
        """Batches of matching events: the `last` so far, or one run's `after` a seq, and then the new ones."""
        return feed.follow(self, wanted or EventFilter(), last, after)

    def add(self, flow: Definition) -> None:
        """Takes on a flow, or another version of one, while running."""
        if _require_flow(flow).hash not in self.catalog.flows:
            self.catalog.add(flow)
            self.scheduler.look_for_work(new_steps=True)

    async def blocked(
        self, *, flow: str | None = None, run: str | None = None, task: str | None = None, reason: str | None = None
    ) -> list[bulk.BlockedTask]:
        """The tasks that wait for `resolve`. A `*` in `task` stands for any text."""
        return await bulk.find_blocked(self, flow, run, task, reason)

    async def resolve_all(
        self,
        tasks: Iterable[bulk.BlockedTask],
        action: inputs.Resolution,
        *,
        output: Json = None,
        user: str | None = None,
    ) -> dict[bulk.BlockedTask, str]:
        """Resolves what `blocked` listed. Gives those that were refused, with why."""
        return await bulk.resolve_all(self, tasks, action, output, user)

    async def inbox(self, user: str | None, limit: int = 200) -> list[approvals.OpenApproval]:
        """The approvals in which it is this person's turn, oldest first. With None, everyone's."""
        name = None if user is None else check_name(user, "A user")
        return await self.read(lambda store: approvals.inbox(store, self.catalog, name, limit))

    async def audit(
        self,
        *,
        run: str | None = None,
        flow: str | None = None,
        actor: str | None = None,
        since: float = 0.0,
        until: float = 1e18,
        after: approvals.AuditRecord | None = None,
        limit: int = 1000,
    ) -> list[approvals.AuditRecord]:
        """What was done to approvals, oldest first. Pass the last record as `after` for the next page."""
        given = {"run": run, "flow": flow, "actor": actor}
        filters = {column: check_name(value, f"`{column}`") for column, value in given.items() if value is not None}
        return await self.read(lambda store: approvals.audit(store, filters, since, until, after, limit))

    async def breakers(self) -> list[breakers.BreakerView]:
        return await breakers.list_breakers(self)

    async def reset_breaker(self, resource: str | None = None, *, user: str | None = None) -> int:
        """Closes a resource's breaker, or the global one. Gives the number of runs that it had held."""
        return await breakers.reset_breaker(self, resource, user=user)

    async def prune(
        self,
        older_than: str | float,
        *,
        states: Collection[str] | None = None,
        flow: str | None = None,
        dry_run: bool = False,
    ) -> keeping.Pruned:
        """Deletes the runs that ended longer ago than `older_than`: seconds, or text such as "30d"."""
        wanted = keeping.selection(older_than, states, flow, self.clock())
        return await (keeping.count(self, wanted) if dry_run else keeping.prune(self, wanted))

    async def delete(self, run: str, *, forget: bool = False) -> keeping.Pruned:
        """Deletes a run that has ended. `forget` also erases its audit records and keys' results, and frees its id."""
        return await keeping.delete(self, check_name(run, "A run id"), forget=forget)

    async def export(self, run: str, *, data: bool = True) -> JsonObject:
        """The run's flow, events, data and logs as one JSON document, without credentials."""
        id = check_name(run, "A run id")
        await asyncio.to_thread(self.telemetry.flush_logs)
        return await self.read(lambda store: export(store, id, self.config.redact, data=data))

    def memory(self, kind: str, *parts: str | int) -> Memory:
        """`memory("user", 42)` is what a node declares as `user:${...}`. Writes are stored at once."""
        return named_memory(self.services.memory, kind, parts)

    @property
    def artifacts(self) -> Artifacts:
        from callsheet.executors.artifacts import Artifacts  # Pydantic's models are slow to import

        return Artifacts(self.services.artifacts)

    def asgi(self, *, identify: Callable[[Any], Any] | None = None, **options: Any) -> Any:
        """The API as an ASGI application, to mount under any prefix. Serve it on the loop that the engine runs on.

        `identify` takes a request, and gives a Principal, the name of a user, or None.
        """
        try:
            create_app = pkgutil.resolve_name("callsheet.server.app:create_app")  # by name: it is a layer above
        except ModuleNotFoundError as error:
            raise missing_extra("engine.asgi()", "server") from error
        return create_app(self, identify=identify, **options)

    # For handles and the layers above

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

        def in_snapshot() -> T:
            if self._reader is None:
                self._reader = RunStore(self._connect())
            with self._reader.db.transaction(write=False):
                return query(self._reader)

        if self.scheduler.stopped.done():
            raise RuntimeError("The engine has been closed.")
        return await asyncio.get_running_loop().run_in_executor(self._reading, in_snapshot)

    async def transact(self, work: Callable[[Dialect], T], *, write: bool) -> T:
        """Runs `work` in a transaction of its own, for the tables that are not a run's."""

        def in_transaction() -> T:
            with self._pool.transaction(write=write) as db:
                return work(db)

        if self.scheduler.stopped.done():
            raise StoreError("The engine has been closed.")
        return await asyncio.to_thread(in_transaction)

    def _connect(self) -> Dialect:
        return connect(self.db, create=self._create, lease=self._lease)

    def _close_reader(self) -> None:
        self._reading.shutdown()
        if self._reader is not None:
            self._reader.db.close()

    def _flow(self, flow: Definition | str) -> Definition:
        if isinstance(flow, str):
            flow = self.publications.named(flow)
        else:
            self.add(flow)
        if flow.root.has_budget:
            refuse_unpriced(flow, self.config)
        return flow


def _require_flow(flow: object) -> Definition:
    if not isinstance(flow, Definition):
        raise Refused(f"{flow!r} is not a flow. Use cs.load(path) or @cs.flow.")
    return flow


def _lifespan(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Refused(f"The configured deps '{name}' cannot be loaded: {error}") from error
