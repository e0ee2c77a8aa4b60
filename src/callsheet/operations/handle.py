"""Everything that can be asked of one run."""

from __future__ import annotations

import asyncio
import dataclasses
import os
from collections.abc import AsyncIterator, Callable, Collection
from typing import Annotated, Any, Final, TypedDict, TypeVar, Unpack, get_args

from msgspec import Meta

from callsheet.catalog.budgets import wanted_limits
from callsheet.catalog.versions import Catalog
from callsheet.core import inputs, writes
from callsheet.errors import NotFound, Refused, RunFailed
from callsheet.flow.definition import Definition
from callsheet.flow.names import check_name, check_path
from callsheet.flow.values import Json, decode, digest, encode
from callsheet.operations import forks, relatives, retries
from callsheet.operations.access import Caller, Principal, sees_every_run
from callsheet.operations.definition import LARGEST, Limit, Offset, operation
from callsheet.operations.given import edited_value, signal_data, supplied_output
from callsheet.operations.involvement import is_involved
from callsheet.reading import approvals, inspection
from callsheet.reading.feed_events import event_views
from callsheet.reading.readers import LARGEST_PAGE
from callsheet.reading.stats import FlowStats, run_stats
from callsheet.reading.timeline import Timeline, timeline
from callsheet.reading.views import EventView, ForkPlan, RunView, TaskDetail, TaskView
from callsheet.runtime.for_steps.streams import Token
from callsheet.runtime.requests import Request
from callsheet.runtime.runtime import Runtime
from callsheet.runtime.starts import as_json, needs_type
from callsheet.states import SUCCEEDED, Resolution
from callsheet.store import people
from callsheet.store.runs import RunStore

T = TypeVar("T")

UNEDITED: Final[Any] = object()
MAX_COMMENT = 20_000

At = Annotated[int | None, Meta(ge=1, le=LARGEST, description="As things stood just after this event.")]
Attempts = Annotated[int | None, Meta(ge=0, le=LARGEST, description="Refuse it if the task has made more since.")]
Repeat = Annotated[Collection[str], Meta(description="The writes that may be done a second time.")]
Edit = Annotated[Json, Meta(description="Replaces what was shown. Leave it out to approve that.")]


class Details(TypedDict, total=False):
    """`round` and `seen` say what the person had before them: the answer is refused if that is out of date.

    `seen` covers the round too. An answer that gives neither is refused if it could be out of date.

    The same person's same answer to a task is ignored if it comes again with the same `id`.
    """

    comment: str | None
    round: Annotated[int | None, Meta(ge=1, le=LARGEST, description="The round that you saw.")]
    seen: Annotated[str | None, Meta(description="The inbox's fingerprint of what you saw.")]
    channel: str
    id: str | None


class RunHandle:
    """Each command returns once it is stored, whether or not a worker is alive, or raises `Refused`."""

    __slots__ = ("_runtime", "caller", "id")

    def __init__(self, runtime: Runtime, id: str, caller: Caller | None = None) -> None:
        self._runtime = runtime
        self.caller = caller
        self.id = id

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    @operation("viewer")
    async def wait(self) -> str:
        """Waits until the run ends or is BLOCKED, and gives that state."""
        state, _ = await self._runtime.watch(self.id, or_blocked=True)
        return state

    @operation("viewer")
    async def settled(self) -> RunView:
        """Waits until the run ends or is BLOCKED."""
        await self.wait()
        return await self.show()

    @operation("viewer")
    async def result(self) -> Json:
        """Waits until the run ends. Raises RunFailed unless it succeeded."""
        return decode(await self._output())

    async def _output(self) -> bytes:
        state, output = await self._runtime.watch(self.id, or_blocked=False)
        if state == SUCCEEDED and output is not None:
            return output
        view = await self.show()
        failed = RunFailed(f"Run {self.id}: {view.status}", run_id=self.id, state=state)
        if view.standing:
            failed.add_note(f"Not undone: {writes.named([note.task for note in view.standing])}.")
        if view.error and (traceback := view.error.get("traceback")):
            failed.add_note(traceback)
        raise failed

    @operation("viewer")
    async def show(self, at: int | None = None, *, folded: bool = False) -> RunView:
        """The run now, or with each task's output as they stood just after event `at`.

        `folded` gives maps and loops as counts, with only their troubled items and last round.
        """
        return await self._view(inspection.run_view, at, folded=folded)

    @operation("viewer")
    async def show_as_json(self, at: int | None = None, *, folded: bool = False) -> bytes:
        """Encoded where it is read, since a large run is too long to encode on the event loop."""
        return await self._view(inspection.view_as_json, at, folded=folded)

    @operation("viewer", "GET /runs/{run}/items", under="tasks")
    async def items(
        self, path: str, *, state: str | None = None, offset: Offset = 0, limit: Limit = 50, at: At = None
    ) -> list[TaskView]:
        """A page of a map's items or a loop's rounds, each followed by what is below it, folded."""
        catalog, path = self._runtime.catalog, check_path(path)
        return await self._read(
            lambda store: inspection.item_views(store, catalog, self.id, path, state, offset, limit, at),
            whole=at is not None or limit > LARGEST_PAGE,
        )

    @operation("viewer")
    async def timeline(self) -> Timeline:
        """Every stretch of queueing, work, back-off and waiting, and the critical path through them."""
        return await self._read(
            lambda store: timeline(store, inspection.head_of(store, self.id), self._runtime.clock()), whole=True
        )

    @operation("viewer")
    async def stats(self) -> FlowStats:
        """This run's tasks, counted by node."""
        return await self._read(
            lambda store: run_stats(store, self._runtime.catalog, inspection.head_of(store, self.id)), whole=True
        )

    @operation("viewer", "GET /runs/{run}/task")
    async def task(self, path: str, at: At = None) -> TaskDetail:
        """One task, with its inputs and output."""
        await self._runtime.telemetry.flush_logs()
        catalog = self._runtime.catalog
        return await self._read(
            lambda store: inspection.task_detail(store, catalog, self.id, check_path(path), at), whole=at is not None
        )

    @operation("viewer")
    async def events(self, after: int = 0, limit: int | None = None) -> list[EventView]:
        """Oldest first. Pass the last one's `seq` as `after` for the next page."""
        return await self._read(
            lambda store: event_views(store, inspection.head_of(store, self.id), after, limit),
            whole=limit is None or limit > LARGEST_PAGE,
        )

    @operation("operator")
    async def signal(self, event: str, data: Json = None, *, id: str | None = None, user: str | None = None) -> None:
        """Kept if it comes early, and consumed once. A second signal with the same `id` is ignored."""
        receipt = None if id is None else f"signal:{check_name(id, 'A signal id')}"
        event, plain = check_name(event, "An event"), as_json(data, "data")
        if needs_type(data) or any(flow.rules.has_result_types for flow in self._runtime.catalog.flows.values()):
            plain = await self._read_as(signal_data, event, data)
        await self._apply(inputs.Signal(event, plain, _user(user)), receipt)

    @operation("approver", "GET /runs/{run}/approval")
    async def approval(self, task: str, user: str | None = None) -> approvals.OpenApproval:
        """What an open approval shows, and whose turn it is. It is as put to `user`, or else to a signer."""
        await self._require_involved(task, now=True)
        catalog, path, name = self._runtime.catalog, check_path(task), _user(user)
        return await self._runtime.read(lambda store: approvals.open_approval(store, catalog, self.id, path, name))

    @operation("approver", "POST /runs/{run}/approve")
    async def approve(self, task: str, *, user: str, value: Edit = UNEDITED, **details: Unpack[Details]) -> None:
        """`value` replaces what was shown. If it differs, those who have signed are asked again."""
        await self._vote("approve", task, user, details, value=value)

    @operation("approver", "POST /runs/{run}/reject")
    async def reject(self, task: str, *, user: str, **details: Unpack[Details]) -> None:
        """Ends the approval as rejected."""
        await self._vote("reject", task, user, details)

    @operation("approver", "POST /runs/{run}/send-back")
    async def send_back(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Runs the node or item `to` again, with the comment as its `feedback`, and then what depends on it."""
        await self._vote("send_back", task, user, details, to)

    @operation("approver", "POST /runs/{run}/jump")
    async def jump(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Approves, and skips the nodes between the approval and `to`."""
        await self._vote("jump", task, user, details, to)

    @operation("approver", "POST /runs/{run}/transfer")
    async def transfer(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Gives `user`'s seat to another person for good."""
        await self._vote("transfer", task, user, details, to)

    @operation("approver", "POST /runs/{run}/delegate")
    async def delegate(self, task: str, *, user: str, to: str, **details: Unpack[Details]) -> None:
        """Asks another person for advice, with which the approval returns to `user`."""
        await self._vote("delegate", task, user, details, to)

    @operation("approver", "POST /runs/{run}/add-signer")
    async def add_signer(
        self, task: str, *, user: str, to: str, position: inputs.Position = "beside", **details: Unpack[Details]
    ) -> None:
        """The added person must sign, whatever the approval's `need` says."""
        if position not in get_args(inputs.Position):
            raise Refused(f"A signer is added {' or '.join(get_args(inputs.Position))}, not {position!r}.")
        await self._vote("add_signer", task, user, details, to, position=position)

    @operation("admin", "POST /runs/{run}/reassign")
    async def reassign(self, task: str, *, user: str, holder: str, to: str, **details: Unpack[Details]) -> None:
        """Gives `holder`'s seat to another person. It is an admin's act, so `user` needs no seat."""
        await self._vote("reassign", task, user, details, to, holder=check_name(holder, "`holder`"))

    @operation("approver", "POST /runs/{run}/nudge")
    async def nudge(self, task: str, *, user: str, **details: Unpack[Details]) -> None:
        """Notifies those whose turn it is again."""
        await self._vote("nudge", task, user, details)

    @operation("operator", "POST /runs/{run}/resolve")
    async def resolve(
        self,
        task: str,
        action: Resolution,
        *,
        output: Json = None,
        user: str | None = None,
        attempts: Attempts = None,
        id: str | None = None,
    ) -> None:
        """Settles a blocked task: run it again, skip it, fail it, or give its output.

        With `attempts`, it is refused if the task has made more since. A repeat with the same `id` is ignored.
        """
        if action not in get_args(Resolution):
            raise Refused(f"A task is resolved by one of {', '.join(get_args(Resolution))}, not {action!r}.")
        path, plain = check_path(task), as_json(output, "output")
        if needs_type(output):
            plain = await self._read_as(supplied_output, path, output)
        resolve = inputs.Resolve(path, action, plain, _user(user), attempts)
        await self._apply(resolve, self._receipt(f"resolve:{task}:{action}", id))

    @operation("operator", "POST /runs/{run}/budget")
    async def raise_budget(
        self,
        task: str | None = None,
        *,
        tokens: Annotated[int | None, Meta(ge=1, le=LARGEST)] = None,
        cost: Annotated[float | None, Meta(gt=0)] = None,
        user: str | None = None,
    ) -> None:
        """Sets new totals for a task's budget. Without `task`, for the one that is in the way, or else the flow's."""
        path = None if task is None else check_path(task)
        await self._apply(inputs.RaiseBudget(path, wanted_limits(tokens, cost), _user(user)))

    @operation("operator", "POST /runs/{run}/cancel")
    async def cancel(self, *, user: str | None = None) -> None:
        """Stops the run, and runs its compensations."""
        await self._apply(inputs.Cancel(_user(user)))

    @operation("operator", "POST /runs/{run}/pause")
    async def pause(self, *, user: str | None = None) -> None:
        """Starts no more of the run's steps. Those in flight finish."""
        await self._apply(inputs.Pause(_user(user)))

    @operation("operator", "POST /runs/{run}/resume")
    async def resume(self, *, user: str | None = None) -> None:
        """Lets a paused run go on."""
        await self._apply(inputs.Resume(_user(user)))

    @operation("operator", "POST /runs/{run}/retry")
    async def retry(self, *, repeat: Repeat = (), user: str | None = None, id: str | None = None) -> None:
        """Goes on from a failure or a cancel, keeping what succeeded.

        It is refused unless `repeat` names every write that could be done a second time. A second retry with the same
        `id` is ignored.
        """
        runtime, named, actor, receipt = self._runtime, _paths(repeat), _user(user), self._receipt("retry", id)
        await relatives.submit(
            runtime, self.id, lambda store: retries.prepare(store, runtime.catalog, self.id, named, actor, receipt)
        )

    @operation("operator")
    async def plan_fork(
        self, task: str, *, input: Json = UNEDITED, flow: Definition | None = None, replace: bool = False
    ) -> ForkPlan:
        """What `fork` would keep and run again. Changes nothing."""
        runtime, fork = self._runtime, forks.Fork(self.id, task, flow, input is not UNEDITED, input, replace=replace)
        return await self._read(
            lambda store: forks.plan(store, runtime.catalog, self._with_code(store, fork), runtime.clock())[0],
            whole=True,
        )

    @operation("operator")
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
        runtime, id = self._runtime, None if id is None else check_name(id, "A run id")
        fork = forks.Fork(self.id, task, flow, input is not UNEDITED, input, id, _user(user), _paths(repeat), replace)
        new = await relatives.submit(
            runtime,
            self.id,
            lambda store: forks.prepare(store, runtime.catalog, self._with_code(store, fork), runtime.clock())[1],
            flow,
        )
        return RunHandle(runtime, new, self.caller)

    async def stream(self) -> AsyncIterator[Token]:
        """Tokens from the models that this engine calls for the run, until it ends or is BLOCKED."""
        if self.caller is not None:
            self.caller.who.require("viewer")
        tokens: asyncio.Queue[Token | None] = asyncio.Queue()
        with self._runtime.streams.listen(self.id, tokens.put_nowait):
            settled = self._runtime.watch(self.id, or_blocked=True)
            settled.add_done_callback(lambda _: tokens.put_nowait(None))
            try:
                while (token := await tokens.get()) is not None:
                    yield token
                await settled
            finally:
                settled.cancel()

    async def _vote(
        self,
        action: inputs.Action,
        task: str,
        user: str,
        details: Details,
        to: str | None = None,
        value: Json = UNEDITED,
        position: inputs.Position = "beside",
        holder: str | None = None,
    ) -> None:
        if unknown := details.keys() - Details.__annotations__.keys():
            raise TypeError(f"{action}() got an unexpected keyword argument '{min(unknown)}'")
        if self.caller is not None:
            await self._check_answer(self.caller, task, None if action in ("send_back", "jump") else to)
            details = details | {"channel": self.caller.channel}
        comment = as_json(details.get("comment"), "comment")
        if comment is not None and (not isinstance(comment, str) or len(comment) > MAX_COMMENT):
            raise Refused(f"A comment is text of at most {MAX_COMMENT:,} characters.")
        edit, computed = (None, []) if value is UNEDITED else await self._read_as(edited_value, check_path(task), value)
        vote = inputs.Vote(
            task=check_path(task),
            user=check_name(user, "A user"),
            action=action,
            comment=comment,
            edited=value is not UNEDITED,
            value=edit,
            computed=tuple(computed),
            round=details.get("round"),
            seen=details.get("seen"),
            to=check_name(to, "`to`") if action not in ("approve", "reject", "nudge") else None,
            position=position,
            channel=check_name(details.get("channel", "python"), "A channel"),
            holder=holder,
        )
        receipt = None
        if (id := details.get("id")) is not None:
            receipt = "vote:" + digest(encode([vote.user, vote.task, action, check_name(id, "An answer's id")]))
        await self._apply(vote, receipt)

    async def _check_answer(self, caller: Caller, task: str, seated: str | None) -> None:
        await self._require_involved(task, now=False)
        # A seat that is given to someone who cannot sign in would strand the approval.
        if seated is not None and caller.users_are_listed:
            name = check_name(seated, "A user's name")
            person = await self._runtime.read(lambda store: people.person(store.db, name))
            if not (person and Principal(name, person.roles).has("approver")):
                raise Refused(f"'{name}' is not a user who can approve. An admin can give them the role 'approver'.")

    async def _require_involved(self, task: str, *, now: bool) -> None:
        """The refusal is the same whether or not the run exists."""
        if self.caller is not None and not sees_every_run(self.caller):
            name = self.caller.who.name
            if not await is_involved(self._runtime, self.id, task, name, now=now):
                raise NotFound(f"No such approval has been put before '{name}'. GET /api/inbox lists those that have.")

    async def _view(self, view: Callable[..., T], at: int | None, *, folded: bool) -> T:
        runtime = self._runtime

        def read(store: RunStore) -> T:
            return view(store, runtime.catalog, self.id, at, runtime.clock(), folded=folded)

        def if_short(store: RunStore) -> T | None:
            return None if inspection.is_long_when_folded(store, runtime.catalog, self.id) else read(store)

        found = await runtime.read(if_short) if folded and at is None else None
        return found or await runtime.read_at_length(read, self.id)

    async def _read(self, query: Callable[[RunStore], T], *, whole: bool) -> T:
        return await (self._runtime.read_at_length(query, self.id) if whole else self._runtime.read(query))

    def _with_code(self, store: RunStore, fork: forks.Fork) -> forks.Fork:
        """A stored spec has no validators, so the run's own version is taken from this engine if it is here."""
        loaded = self._runtime.catalog.flows.get(inspection.head_of(store, self.id).flow_hash)
        return dataclasses.replace(fork, flow=fork.flow or loaded)

    async def _read_as(self, read: Callable[[RunStore, Catalog, str, str, Json], T], place: str, value: Json) -> T:
        return await self._runtime.read(lambda store: read(store, self._runtime.catalog, self.id, place, value))

    def _receipt(self, command: str, id: str | None) -> str | None:
        """Each caller has ids of their own."""
        whose = [self.caller.who.name] if self.caller else []
        return None if id is None else digest(encode([command, check_name(id, "A command's id"), *whose]))

    async def _apply(self, given: inputs.Input, id: str | None = None) -> None:
        await self._runtime.submit(Request(self.id, given, id=id or os.urandom(16).hex(), id_is_new=id is None))


def _paths(given: Collection[str]) -> list[str]:
    return [check_path(path) for path in ([given] if isinstance(given, str) else given)]


def _user(user: str | None) -> str | None:
    return None if user is None else check_name(user, "A user")
