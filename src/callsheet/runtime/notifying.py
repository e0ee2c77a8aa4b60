"""Ties the outbox to an engine. Until a flow with `notify` turns up there is no outbox, and so no query."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from callsheet.catalog.versions import Catalog
from callsheet.core.run import Changes
from callsheet.core.structure import walk
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.executors.blocking import off_loop
from callsheet.executors.threads import Threads
from callsheet.flow.definition import Definition
from callsheet.flow.nodes import Approval
from callsheet.flow.steps import Step
from callsheet.flow.values import JsonObject
from callsheet.reading.approvals import OpenApproval, open_approval
from callsheet.store.dialect import Dialect
from callsheet.store.notices import STATES, NoticeStore
from callsheet.store.notices import Notice as Notice
from callsheet.store.runs import RunStore

if TYPE_CHECKING:
    from callsheet.channels.directory import Directory
    from callsheet.channels.outbox import Outbox

log = logging.getLogger("callsheet")


def approval_of(store: RunStore, catalog: Catalog, notice: Notice) -> OpenApproval | None:
    """None once the round that the notice is about has closed."""
    try:
        approval = open_approval(store, catalog, notice.run, notice.task)
    except NotFound:
        return None
    return approval if approval.round == notice.round and (approval.started or 0.0) <= notice.created else None


class Notices:
    """`engine.notices`."""

    def __init__(
        self,
        catalog: Catalog,
        connect: Callable[[], Dialect],
        threads: Threads,
        deps: Any,
        clock: Callable[[], float],
        *,
        is_worker: bool,
    ) -> None:
        self._catalog = catalog
        self._connect = connect
        self._threads = threads
        self._deps = deps
        self._clock = clock
        self._is_worker = is_worker
        self._loop = asyncio.get_running_loop()
        self._examined: Mapping[str, Definition] = {}
        self._outbox: Outbox | None = None
        self._directory: Directory | None = None
        self._closed = False

    async def newest(self, *, run: str | None = None, state: str | None = None, limit: int = 50) -> list[Notice]:
        if state is not None and state not in STATES:
            raise Refused(f"A notice's state is one of {', '.join(STATES)}.{did_you_mean(state, STATES)}")
        return await off_loop(self._once, lambda store: store.newest(run, state, max(limit, 0)), write=False)

    async def retry(self, *, run: str | None = None) -> int:
        """Puts the notices that have failed back in the queue, and gives their number."""
        flows = await off_loop(self._once, lambda store: store.revive_failed(run, self._clock()), write=True)
        for flow in set(flows):
            self._on_commit(flow)
        return len(flows)

    def observe(self, changes: Changes) -> None:
        """On the scheduler's thread, for each run that it has committed."""
        if changes.writes and any(table == "notices" for table, _ in changes.writes):
            self._call_on_loop(self._on_commit, changes.head.flow)

    def look(self) -> None:
        """From any thread: there may be new flows, or notices from another process."""
        if self._is_worker and (self._outbox is not None or self._examined is not self._catalog.flows):
            self._call_on_loop(self._look)

    async def close(self, grace: float) -> None:
        """Sends what is due, for at most `grace` seconds."""
        await asyncio.sleep(0)  # for the calls that are already queued on the loop
        self._closed, outbox, self._outbox = True, self._outbox, None
        if outbox is not None:
            await outbox.close(grace)

    def _call_on_loop(self, function: Callable[..., None], *arguments: str) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function, *arguments)

    def _on_commit(self, flow: str) -> None:
        if not self._closed:
            if self._is_worker and flow in self._catalog.names:
                self._open().served.add(flow)  # also for a run of an older version
            self._open().on_commit(flow)

    def _look(self) -> None:
        if self._closed:
            return
        flows = self._catalog.flows
        for flow in (flow for hash, flow in flows.items() if hash not in self._examined):
            for name in sorted(
                {name for node in walk(flow.root) if isinstance(node, Approval) for name in node.notify}
            ):
                self._open().served.add(flow.name)
                assert self._directory is not None
                try:
                    self._directory.find(flow.name, name)
                except Refused as refusal:
                    log.warning("%s", refusal)
        self._examined = flows
        if self._outbox is not None:
            self._outbox.on_hint()

    def _open(self) -> Outbox:
        if self._outbox is None:
            from callsheet.channels.delivery import Connection, Delivery
            from callsheet.channels.directory import Directory
            from callsheet.channels.outbox import Outbox

            config, connection = self._catalog.config, Connection(self._connect)
            self._directory = Directory(config, self._steps_of, self._threads, self._deps)
            delivery = Delivery(connection, config, self._describe, self._clock)
            self._outbox = Outbox(connection, self._directory, delivery, self._clock)
        return self._outbox

    def _steps_of(self, name: str) -> dict[str, Step[..., Any]]:
        flows = self._catalog.flows.values() if self._is_worker else ()
        steps = {key: step for flow in flows if flow.name == name for key, step in flow.steps.items()}
        return {former: step for step in steps.values() for former in step.formerly} | steps

    def _describe(self, db: Dialect, notice: Notice) -> JsonObject | None:
        store = RunStore(db)
        if (approval := approval_of(store, self._catalog, notice)) is None:
            return None
        head = store.heads([notice.run])[notice.run]
        facts = {field.name: getattr(approval, field.name) for field in dataclasses.fields(approval)}
        return facts | {"trace_id": head.trace_id, "span_id": head.span_id}

    def _once(self, work: Callable[[NoticeStore], list[Any]], *, write: bool) -> list[Any]:
        with closing(self._connect()) as db, db.transaction(write=write):
            return work(NoticeStore(db))
