"""What can be asked of an engine, by its own program or for a caller."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from callsheet.catalog.budgets import refuse_unpriced
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.executors.memory import Memory
from callsheet.flow.definition import Definition
from callsheet.flow.names import check_name
from callsheet.flow.values import Json, JsonObject
from callsheet.operations import breakers, keeping
from callsheet.operations.access import Caller, sees_every_run
from callsheet.operations.definition import operation
from callsheet.operations.following import Feeds, follow
from callsheet.operations.handle import RunHandle
from callsheet.operations.people import People
from callsheet.operations.publishing import Publications
from callsheet.operations.restored import Restored
from callsheet.reading import approvals, feed
from callsheet.reading.blocked import BlockedTask, find_blocked
from callsheet.reading.export import export
from callsheet.reading.feed import EventFilter
from callsheet.reading.listing import page_of_runs
from callsheet.reading.readers import LARGEST_PAGE
from callsheet.reading.stats import FlowStats, flow_stats
from callsheet.reading.views import EventView, RunSummary
from callsheet.reading.workers import WorkerView, describe_workers
from callsheet.runtime.for_steps.memory import named_memory
from callsheet.runtime.notifying import Notices
from callsheet.runtime.runtime import Runtime
from callsheet.runtime.starts import start_request
from callsheet.states import Resolution
from callsheet.store.runs import RunStore

if TYPE_CHECKING:
    from callsheet.executors.artifacts import Artifacts

T = TypeVar("T")


class Operations:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.caller: Caller | None = None
        self.config, self.db = runtime.config, runtime.db
        self.publications = Publications(runtime)
        self.feeds = Feeds(runtime)
        self._people = People(runtime)
        runtime.around_hints = self.publications.and_look

    def acting_for(self, caller: Caller) -> Operations:
        """The same operations, each of which is refused unless the caller may use it."""
        acting = Operations.__new__(Operations)
        vars(acting).update(vars(self), caller=caller)
        return acting

    @property
    def clock(self) -> Callable[[], float]:
        return self.runtime.clock

    @property
    def people(self) -> People:
        return self._people if self.caller is None else self._people.acting_for(self.caller)

    @property
    def notices(self) -> Notices:
        return self.runtime.notices

    @property
    def restored(self) -> Restored:
        return Restored(self.runtime)

    def add(self, flow: Definition) -> None:
        """Takes on a flow, or another version of one, while running."""
        self.runtime.add(flow)

    @operation("operator")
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
        await self.runtime.submit(request)
        return RunHandle(self.runtime, request.run, self.caller)

    @operation("operator")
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
            self.runtime.scheduler.submit(requests[0])
            await reply
        return [RunHandle(self.runtime, request.run, self.caller) for request in requests]

    def run(self, id: str) -> RunHandle:
        return RunHandle(self.runtime, check_name(id, "A run id"), self.caller)

    @operation("user")
    async def find(self, id: str) -> RunHandle:
        """By run id or trace id. One who may not see every run is not told whether it exists."""
        check_name(id, "A run id")
        if not sees_every_run(self.caller) or await self.runtime.read(lambda store: id in store.heads([id])):
            return self.run(id)
        heads = await self.runtime.read(lambda store: store.newest(flow=None, state=None, trace_id=id, limit=10))
        if len(heads) > 1:
            raise Refused(f"Trace {id} has several runs. Name one: {', '.join(head.id for head in heads)}.")
        if not heads:
            recent = [summary.id for summary in await self.runs(limit=500)]
            raise NotFound(f"There is no run '{id}'.{did_you_mean(id, recent)}")
        return self.run(heads[0].id)

    @operation("viewer")
    async def runs(self, flow: str | None = None, state: str | None = None, limit: int = 50) -> list[RunSummary]:
        """Newest first."""
        return await self._read_list(limit, lambda store: page_of_runs(store, flow=flow, state=state, limit=limit).runs)

    @operation("viewer")
    async def stats(
        self, flow: str | None = None, *, since: float | None = None, sample: int | None = None
    ) -> list[FlowStats]:
        """Of the runs that started from `since` on. Nodes, times and totals are of each flow's newest `sample`."""
        name = None if flow is None else check_name(flow, "A flow's name")
        if sample is not None and (type(sample) is not int or not 0 < sample <= 2**31):
            raise Refused(f"`sample` is a number of runs, 1 or more, not {sample!r}.")
        return await self.runtime.read_at_length(
            lambda store: flow_stats(store, self.runtime.catalog, name, since or 0.0, sample)
        )

    @operation("viewer")
    async def events(self, wanted: EventFilter | None = None, *, limit: int = 100) -> list[EventView]:
        """The latest that match in any run, oldest first."""
        return await self._read_list(
            limit, lambda store: feed.latest(store, self.runtime.catalog, wanted or EventFilter(), limit)
        )

    def follow(
        self, wanted: EventFilter | None = None, *, last: int = 0, after: int | None = None
    ) -> AsyncGenerator[list[EventView]]:
        """Batches of matching events: the `last` so far, or one run's `after` a seq, and then the new ones."""
        if self.caller is not None:
            self.caller.who.require("viewer")
        return follow(self.feeds, wanted or EventFilter(), last, after)

    @operation("viewer")
    async def blocked(
        self,
        *,
        flow: str | None = None,
        run: str | None = None,
        task: str | None = None,
        reason: str | None = None,
        after: BlockedTask | None = None,
        limit: int | None = None,
    ) -> list[BlockedTask]:
        """The tasks that wait for `resolve`. A `*` in `task` stands for any text.

        With a `limit`, pass the last as `after` for the next page.
        """
        last = None if after is None else (after.run, after.task)
        return await self._read_list(limit, lambda store: find_blocked(store, flow, run, task, reason, last, limit))

    @operation("operator")
    async def resolve_all(
        self,
        tasks: Iterable[BlockedTask],
        action: Resolution,
        *,
        output: Json = None,
        user: str | None = None,
    ) -> dict[BlockedTask, str]:
        """Resolves what `blocked` listed. Gives those that were refused, with why."""

        async def resolve(blocked: BlockedTask) -> str | None:
            try:
                handle = self.run(blocked.run)
                await handle.resolve(blocked.task, action, output=output, user=user, attempts=blocked.attempts)
            except Refused as refusal:
                return str(refusal)
            return None

        listed = list(tasks)
        refusals = await asyncio.gather(*map(resolve, listed))
        return {blocked: refusal for blocked, refusal in zip(listed, refusals, strict=True) if refusal}

    @operation("user")
    async def inbox(
        self, user: str | None, limit: int = 200, *, after: approvals.OpenApproval | None = None
    ) -> list[approvals.OpenApproval]:
        """The approvals in which it is this person's turn, oldest first. With None, everyone's.

        Pass the last as `after` for the next page.
        """
        if self.caller is not None:
            self.caller.who.require("approver" if user == self.caller.who.name else "viewer")
        last = None if after is None else (after.started, after.run, after.task)
        name = None if user is None else check_name(user, "A user")
        return await self._read_list(
            limit, lambda store: approvals.inbox(store, self.runtime.catalog, name, limit, self.clock(), last)
        )

    @operation("viewer")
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
        filters = approvals.audit_filters(run, flow, actor)
        last = None if after is None else (after.time, after.run, after.seq)
        return await self._read_list(limit, lambda store: approvals.audit(store, filters, since, until, last, limit))

    @operation("viewer", "GET /workers", under="workers")
    async def workers(self) -> list[WorkerView]:
        """The workers, with their flows and how many runs each is driving."""
        return await self.runtime.read(describe_workers)

    @operation("viewer", "GET /breakers", under="breakers")
    async def breakers(self) -> list[breakers.BreakerView]:
        """The global breaker first, then each resource that is configured or has been in trouble."""
        return await breakers.list_breakers(self.runtime)

    @operation("operator")
    async def reset_breaker(self, resource: str | None = None, *, user: str | None = None) -> int:
        """Closes a resource's breaker, or the global one. Gives the number of runs that it had held."""
        return await breakers.reset_breaker(self.runtime, resource, user=user)

    @operation("admin")
    async def prune(
        self,
        older_than: str | float,
        *,
        states: Collection[str] | None = None,
        flow: str | None = None,
        dry_run: bool = False,
        as_of: float | None = None,
    ) -> keeping.Pruned:
        """Deletes the runs that ended longer ago than `older_than`, now or `as_of`: seconds, or text such as "30d"."""
        wanted = keeping.selection(older_than, states, flow, self.clock() if as_of is None else as_of)
        return await (keeping.count(self.runtime, wanted) if dry_run else keeping.prune(self.runtime, wanted))

    @operation("admin", "DELETE /runs/{run}")
    async def delete(self, run: str, *, forget: bool = False) -> keeping.Pruned:
        """Deletes a run that has ended. `forget` also erases its audit records and keys' results, and frees its id."""
        return await keeping.delete(self.runtime, check_name(run, "A run id"), forget=forget)

    @operation("admin")
    async def export(self, run: str, *, data: bool = True) -> JsonObject:
        """The run's flow, events, data and logs as one JSON document, without credentials."""
        return await self.export_by(partial(export, data=data), run)

    @operation("admin")
    async def export_by(self, write: Callable[[RunStore, str, Callable[[str], str]], T], run: str) -> T:
        """`write` is given the run's id and what hides credentials. It is cut short if the engine closes."""
        id = check_name(run, "A run id")
        await self.runtime.telemetry.flush_logs()
        redact = self.config.redactor(checkpoint=self.runtime.open_readers)
        return await self.runtime.read_at_length(lambda store: write(store, id, redact), id)

    def memory(self, kind: str, *parts: str | int) -> Memory:
        """`memory("user", 42)` is what a node declares as `user:${...}`. Writes are stored at once."""
        return named_memory(self.runtime.services.memory, kind, parts)

    @property
    def artifacts(self) -> Artifacts:
        from callsheet.executors.artifacts import Artifacts  # Pydantic's models are slow to import

        return Artifacts(self.runtime.services.artifacts)

    async def _read_list(self, limit: int | None, query: Callable[[RunStore], T]) -> T:
        return await (
            self.runtime.read_at_length(query) if limit is None or limit > LARGEST_PAGE else self.runtime.read(query)
        )

    def _flow(self, flow: Definition | str) -> Definition:
        if isinstance(flow, str):
            flow = self.publications.named(flow)
        else:
            self.add(flow)
        if flow.root.has_budget:
            refuse_unpriced(flow, self.config)
        return flow


class Group:
    """Further operations, which share their runtime and caller with `operations`."""

    def __init__(self, operations: Operations) -> None:
        self.operations, self.runtime, self.caller = operations, operations.runtime, operations.caller
