"""The object that an application holds."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from callsheet.core import inputs
from callsheet.engine.budgets import refuse_unpriced
from callsheet.engine.for_steps.memory import named_memory
from callsheet.engine.handle import RunHandle
from callsheet.engine.names import check_name
from callsheet.engine.operations import approvals, breakers, bulk, keeping
from callsheet.engine.operations.people import People
from callsheet.engine.operations.publishing import Publications
from callsheet.engine.operations.retention import retaining
from callsheet.engine.reading import feed
from callsheet.engine.reading.export import export
from callsheet.engine.reading.feed import EventFilter
from callsheet.engine.reading.listing import page_of_runs
from callsheet.engine.reading.readers import LARGEST_PAGE
from callsheet.engine.reading.stats import FlowStats, flow_stats
from callsheet.engine.runtime import Runtime
from callsheet.engine.starts import start_request
from callsheet.engine.views import EventView, RunSummary
from callsheet.errors import NotFound, Refused, did_you_mean, missing_extra
from callsheet.executors.memory import Memory
from callsheet.flow.definition import Definition
from callsheet.flow.values import Json, JsonObject
from callsheet.store.runs import RunStore

if TYPE_CHECKING:
    from callsheet.executors.artifacts import Artifacts

T = TypeVar("T")


class Engine(Runtime):
    """Use it as `async with Engine(...) as engine`.

    A worker resumes the unfinished runs of its flows by itself; `only` narrows that to some run ids. With
    `worker=False` it starts no steps. On leaving, steps in flight get `grace` seconds to finish.

    With a `broker` (a URL or a Taskiq broker; by default the configured one) nodes with `queue:` are left to
    executors. An engine given `queues` is one: it drives no runs, and has at most `concurrency` steps in flight.
    """

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        if self.catalog.flows and self._only is None:
            try:
                await self._resources.enter_async_context(self.publications.following())
                if self._is_worker and self.config.retention.ages:
                    await self._resources.enter_async_context(retaining(self))
                if self._is_worker and self.config.schedules:
                    from callsheet.triggers.timetable import running

                    await self._resources.enter_async_context(running(self))
            except BaseException:
                await self.__aexit__()
                raise
        return self

    @cached_property
    def people(self) -> People:
        return People(self)

    @cached_property
    def publications(self) -> Publications:
        return Publications(self)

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
        request = start_request(self._flow(flow), input, id, priority, traceparent, user, self.clock(), may_exist=True)
        await self.submit(request)
        return RunHandle(self, request.run)

    async def start_many(
        self, flow: Definition | str, inputs_by_id: Mapping[str, Json], *, priority: int = 0, user: str | None = None
    ) -> list[RunHandle]:
        """One commit starts all of the runs, or none if any is refused."""
        definition, now, requests = self._flow(flow), self.clock(), []
        for id, input in inputs_by_id.items():
            try:
                requests.append(start_request(definition, input, id, priority, None, user, now, may_exist=True))
            except Refused as refusal:
                raise Refused(f"Run '{id}': {refusal}") from None
        if requests:
            reply = asyncio.get_running_loop().create_future()
            for request in requests:
                request.together, request.reply, request.needs_lock = requests, reply, True
            self.scheduler.submit(requests[0])
            await reply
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
        return await self._read_list(limit, lambda store: page_of_runs(store, flow=flow, state=state, limit=limit).runs)

    async def stats(
        self, flow: str | None = None, *, since: float | None = None, sample: int | None = None
    ) -> list[FlowStats]:
        """Of the runs that started from `since` on. Nodes, times and totals are of each flow's newest `sample`."""
        name = None if flow is None else check_name(flow, "A flow's name")
        if sample is not None and (type(sample) is not int or not 0 < sample <= 2**31):
            raise Refused(f"`sample` is a number of runs, 1 or more, not {sample!r}.")
        return await self.read_at_length(lambda store: flow_stats(store, self.catalog, name, since or 0.0, sample))

    async def events(self, wanted: EventFilter | None = None, *, limit: int = 100) -> list[EventView]:
        """The latest that match in any run, oldest first."""
        return await self._read_list(
            limit, lambda store: feed.latest(store, self.catalog, wanted or EventFilter(), limit)
        )

    def follow(
        self, wanted: EventFilter | None = None, *, last: int = 0, after: int | None = None
    ) -> AsyncGenerator[list[EventView]]:
        """Batches of matching events: the `last` so far, or one run's `after` a seq, and then the new ones."""
        return feed.follow(self, wanted or EventFilter(), last, after)

    async def blocked(
        self,
        *,
        flow: str | None = None,
        run: str | None = None,
        task: str | None = None,
        reason: str | None = None,
        after: bulk.BlockedTask | None = None,
        limit: int | None = None,
    ) -> list[bulk.BlockedTask]:
        """The tasks that wait for `resolve`. A `*` in `task` stands for any text.

        With a `limit`, pass the last as `after` for the next page.
        """
        last = None if after is None else (after.run, after.task)
        return await self._read_list(
            limit, lambda store: bulk.find_blocked(store, flow, run, task, reason, last, limit)
        )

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

    async def inbox(
        self, user: str | None, limit: int = 200, *, after: approvals.OpenApproval | None = None
    ) -> list[approvals.OpenApproval]:
        """The approvals in which it is this person's turn, oldest first. With None, everyone's.

        Pass the last as `after` for the next page.
        """
        last = None if after is None else (after.started, after.run, after.task)
        name = None if user is None else check_name(user, "A user")
        return await self._read_list(
            limit, lambda store: approvals.inbox(store, self.catalog, name, limit, self.clock(), last)
        )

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
        return await self._read_list(limit, lambda store: approvals.audit(store, filters, since, until, after, limit))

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
        return await self.export_by(partial(export, data=data), run)

    async def export_by(self, write: Callable[[RunStore, str, Callable[[str], str]], T], run: str) -> T:
        """`write` is given the run's id and what hides credentials. It is cut short if the engine closes."""
        id = check_name(run, "A run id")
        await self.telemetry.flush_logs()
        redact = self.config.redactor(checkpoint=self._open_readers)
        return await self.read_at_length(lambda store: write(store, id, redact), id)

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
            from callsheet.server.app import create_app
        except ModuleNotFoundError as error:
            raise missing_extra("engine.asgi()", "server") from error
        return create_app(self, identify=identify, **options)

    async def _read_list(self, limit: int | None, query: Callable[[RunStore], T]) -> T:
        return await (self.read_at_length(query) if limit is None or limit > LARGEST_PAGE else self.read(query))

    def _on_hint(self, look_for_work: Callable[[], None]) -> Callable[[], None]:
        return self.publications.and_look(look_for_work)

    def _flow(self, flow: Definition | str) -> Definition:
        if isinstance(flow, str):
            flow = self.publications.named(flow)
        else:
            self.add(flow)
        if flow.root.has_budget:
            refuse_unpriced(flow, self.config)
        return flow
