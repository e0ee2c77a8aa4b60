"""Everything that can be asked of one run."""

from __future__ import annotations

import asyncio
import dataclasses
import os
from collections.abc import AsyncIterator, Callable, Collection
from typing import TYPE_CHECKING, TypeVar, get_args

from callsheet.core import inputs, writes
from callsheet.core.states import SUCCEEDED
from callsheet.engine.budgets import wanted_limits
from callsheet.engine.catalog import Catalog
from callsheet.engine.for_steps.streams import Token
from callsheet.engine.given import edited_value, signal_data, supplied_output
from callsheet.engine.names import check_name, check_path
from callsheet.engine.operations import approvals, forks, relatives, retries
from callsheet.engine.operations.deciding import UNEDITED, Deciding
from callsheet.engine.reading import inspection
from callsheet.engine.reading.feed_events import event_views
from callsheet.engine.reading.readers import LARGEST_PAGE
from callsheet.engine.reading.stats import FlowStats, run_stats
from callsheet.engine.reading.timeline import Timeline, timeline
from callsheet.engine.requests import Request
from callsheet.engine.starts import as_json, needs_type
from callsheet.engine.views import EventView, ForkPlan, RunView, TaskDetail, TaskView
from callsheet.errors import Refused, RunFailed
from callsheet.flow.definition import Definition
from callsheet.flow.values import Json, decode, digest, encode
from callsheet.store.runs import RunStore

if TYPE_CHECKING:
    from callsheet.engine.engine import Engine

T = TypeVar("T")


class RunHandle(Deciding):
    """Each command returns once it is stored, whether or not a worker is alive, or raises `Refused`."""

    __slots__ = ("_engine", "id")

    def __init__(self, engine: Engine, id: str) -> None:
        self._engine = engine
        self.id = id

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    async def wait(self) -> str:
        """Waits until the run ends or is BLOCKED, and gives that state."""
        state, _ = await self._engine.watch(self.id, or_blocked=True)
        return state

    async def settled(self) -> RunView:
        """Waits until the run ends or is BLOCKED."""
        await self.wait()
        return await self.show()

    async def result(self) -> Json:
        """Waits until the run ends. Raises RunFailed unless it succeeded."""
        return decode(await self._output())

    async def _output(self) -> bytes:
        state, output = await self._engine.watch(self.id, or_blocked=False)
        if state == SUCCEEDED and output is not None:
            return output
        view = await self.show()
        failed = RunFailed(f"Run {self.id}: {view.status}", run_id=self.id, state=state)
        if view.standing:
            failed.add_note(f"Not undone: {writes.named([note.task for note in view.standing])}.")
        if view.error and (traceback := view.error.get("traceback")):
            failed.add_note(traceback)
        raise failed

    async def show(self, at: int | None = None, *, folded: bool = False) -> RunView:
        """The run now, or with each task's output as they stood just after event `at`.

        `folded` gives maps and loops as counts, with only their troubled items and last round.
        """
        return await inspection.read_view(self._engine, self.id, at, inspection.run_view, folded=folded)

    async def items(
        self, path: str, *, state: str | None = None, offset: int = 0, limit: int = 50, at: int | None = None
    ) -> list[TaskView]:
        """A page of a map's items or a loop's rounds, each followed by what is below it, folded."""
        catalog, path = self._engine.catalog, check_path(path)
        return await self._read(
            lambda store: inspection.item_views(store, catalog, self.id, path, state, offset, limit, at),
            whole=at is not None or limit > LARGEST_PAGE,
        )

    async def timeline(self) -> Timeline:
        """Every stretch of queueing, work, back-off and waiting, and the critical path through them."""
        return await self._read(
            lambda store: timeline(store, inspection.head_of(store, self.id), self._engine.clock()), whole=True
        )

    async def stats(self) -> FlowStats:
        """This run's tasks, counted by node."""
        return await self._read(
            lambda store: run_stats(store, self._engine.catalog, inspection.head_of(store, self.id)), whole=True
        )

    async def task(self, path: str, at: int | None = None) -> TaskDetail:
        await self._engine.telemetry.flush_logs()
        catalog = self._engine.catalog
        return await self._read(
            lambda store: inspection.task_detail(store, catalog, self.id, check_path(path), at), whole=at is not None
        )

    async def events(self, after: int = 0, limit: int | None = None) -> list[EventView]:
        """Oldest first. Pass the last one's `seq` as `after` for the next page."""
        return await self._read(
            lambda store: event_views(store, inspection.head_of(store, self.id), after, limit),
            whole=limit is None or limit > LARGEST_PAGE,
        )

    async def signal(self, event: str, data: Json = None, *, id: str | None = None, user: str | None = None) -> None:
        """Kept if it comes early, and consumed once. A second signal with the same `id` is ignored."""
        receipt = None if id is None else f"signal:{check_name(id, 'A signal id')}"
        event, plain = check_name(event, "An event"), as_json(data, "data")
        if needs_type(data) or any(flow.rules.has_result_types for flow in self._engine.catalog.flows.values()):
            plain = await self._read_as(signal_data, event, data)
        await self._apply(inputs.Signal(event, plain, _user(user)), receipt)

    async def approval(self, task: str, user: str | None = None) -> approvals.OpenApproval:
        """What an open approval shows, and whose turn it is. It is as put to `user`, or else to a signer."""
        catalog, path, name = self._engine.catalog, check_path(task), _user(user)
        return await self._engine.read(lambda store: approvals.open_approval(store, catalog, self.id, path, name))

    async def resolve(
        self,
        task: str,
        action: inputs.Resolution,
        *,
        output: Json = None,
        user: str | None = None,
        attempts: int | None = None,
        id: str | None = None,
    ) -> None:
        """Settles a blocked task: run it again, skip it, fail it, or give its output.

        With `attempts`, it is refused if the task has made more since. A repeat with the same `id` is ignored.
        """
        if action not in get_args(inputs.Resolution):
            raise Refused(f"A task is resolved by one of {', '.join(get_args(inputs.Resolution))}, not {action!r}.")
        path, plain = check_path(task), as_json(output, "output")
        if needs_type(output):
            plain = await self._read_as(supplied_output, path, output)
        resolve = inputs.Resolve(path, action, plain, _user(user), attempts)
        await self._apply(resolve, _receipt(f"resolve:{task}:{action}", id))

    async def raise_budget(
        self, task: str | None = None, *, tokens: int | None = None, cost: float | None = None, user: str | None = None
    ) -> None:
        """Sets new totals for a task's budget. Without `task`, for the one that is in the way, or else the flow's."""
        path = None if task is None else check_path(task)
        await self._apply(inputs.RaiseBudget(path, wanted_limits(tokens, cost), _user(user)))

    async def cancel(self, *, user: str | None = None) -> None:
        await self._apply(inputs.Cancel(_user(user)))

    async def pause(self, *, user: str | None = None) -> None:
        await self._apply(inputs.Pause(_user(user)))

    async def resume(self, *, user: str | None = None) -> None:
        await self._apply(inputs.Resume(_user(user)))

    async def retry(self, *, repeat: Collection[str] = (), user: str | None = None, id: str | None = None) -> None:
        """Goes on from a failure or a cancel, keeping what succeeded.

        It is refused unless `repeat` names every write that could be done a second time. A second retry with the same
        `id` is ignored.
        """
        engine, named, actor, receipt = self._engine, _paths(repeat), _user(user), _receipt("retry", id)
        await relatives.submit(
            engine, self.id, lambda store: retries.prepare(store, engine.catalog, self.id, named, actor, receipt)
        )

    async def plan_fork(
        self, task: str, *, input: Json = UNEDITED, flow: Definition | None = None, replace: bool = False
    ) -> ForkPlan:
        """What `fork` would keep and run again. Changes nothing."""
        engine, fork = self._engine, forks.Fork(self.id, task, flow, input is not UNEDITED, input, replace=replace)
        return await self._read(
            lambda store: forks.plan(store, engine.catalog, self._with_code(store, fork), engine.clock())[0], whole=True
        )

    async def fork(
        self,
        task: str,
        *,
        input: Json = UNEDITED,
        flow: Definition | None = None,
        id: str | None = None,
        repeat: Collection[str] = (),
        replace: bool = False,
        user: str | None = None,
    ) -> RunHandle:
        """A new run that keeps this one's results, except from `task` on and where `input` or `flow` change them.

        It is refused unless `repeat` names every write that could be done a second time. With `replace`, this run is
        cancelled in the same commit if it has not ended, and undoes nothing that the fork keeps.
        """
        engine, id = self._engine, None if id is None else check_name(id, "A run id")
        fork = forks.Fork(self.id, task, flow, input is not UNEDITED, input, id, _user(user), _paths(repeat), replace)
        new = await relatives.submit(
            engine,
            self.id,
            lambda store: forks.prepare(store, engine.catalog, self._with_code(store, fork), engine.clock())[1],
            flow,
        )
        return RunHandle(engine, new)

    async def stream(self) -> AsyncIterator[Token]:
        """Tokens from the models that this engine calls for the run, until it ends or is BLOCKED."""
        tokens: asyncio.Queue[Token | None] = asyncio.Queue()
        with self._engine.streams.listen(self.id, tokens.put_nowait):
            settled = self._engine.watch(self.id, or_blocked=True)
            settled.add_done_callback(lambda _: tokens.put_nowait(None))
            try:
                while (token := await tokens.get()) is not None:
                    yield token
                await settled
            finally:
                settled.cancel()

    async def _read(self, query: Callable[[RunStore], T], *, whole: bool) -> T:
        return await (self._engine.read_at_length(query, self.id) if whole else self._engine.read(query))

    def _with_code(self, store: RunStore, fork: forks.Fork) -> forks.Fork:
        """A stored spec has no validators, so the run's own version is taken from this engine if it is here."""
        loaded = self._engine.catalog.flows.get(inspection.head_of(store, self.id).flow_hash)
        return dataclasses.replace(fork, flow=fork.flow or loaded)

    async def _edited(self, task: str, value: Json) -> tuple[Json, list[str]]:
        return await self._read_as(edited_value, task, value)

    async def _read_as(self, read: Callable[[RunStore, Catalog, str, str, Json], T], place: str, value: Json) -> T:
        return await self._engine.read(lambda store: read(store, self._engine.catalog, self.id, place, value))

    async def _apply(self, given: inputs.Input, id: str | None = None) -> None:
        await self._engine.submit(Request(self.id, given, id=id or os.urandom(16).hex(), id_is_new=id is None))


def _receipt(command: str, id: str | None) -> str | None:
    return None if id is None else digest(encode([command, check_name(id, "A command's id")]))


def _paths(given: Collection[str]) -> list[str]:
    return [check_path(path) for path in ([given] if isinstance(given, str) else given)]


def _user(user: str | None) -> str | None:
    return None if user is None else check_name(user, "A user")
