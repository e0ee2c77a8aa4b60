"""The small questions of which the console's pages and the command line's reports are made."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, TypeVar

from callsheet import paths
from callsheet.core.events import Event
from callsheet.core.run import Run
from callsheet.core.run import RunHead as RunHead
from callsheet.core.scope import evaluate
from callsheet.flow.nodes import FlowBlock, Map
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.values import Json, Violation
from callsheet.operations.access import sees_every_run
from callsheet.operations.definition import LARGEST, operation
from callsheet.operations.entry import Group
from callsheet.operations.involvement import is_involved
from callsheet.reading import approvals, inspection, readers
from callsheet.reading.intervals import Stretch
from callsheet.reading.listing import unknown_flow
from callsheet.reading.node_names import node_at
from callsheet.reading.restores import warning_of
from callsheet.reading.timeline import Timeline, summarise
from callsheet.reading.views import RunView, TaskView
from callsheet.states import CREATED, RESOLVABLE
from callsheet.store import overview
from callsheet.store.blocked import BlockedStore
from callsheet.store.dialect import Row
from callsheet.store.items import ItemStore, is_one_task
from callsheet.store.pruning import PruneStore
from callsheet.store.runs import RunStore

T = TypeVar("T")


class Listed(NamedTuple):
    """What stands beside a page of runs."""

    unsuccessful: dict[str, int]
    input_openings: dict[str, Json]
    flows: set[str]


class PutApproval(NamedTuple):
    """`is_asked_again` if it is open only because a write that it has allowed once would be done again."""

    approval: approvals.OpenApproval
    records: list[approvals.AuditRecord]
    has_turn: bool
    is_asked_again: bool


class Overview(Group):
    @operation("viewer")
    async def heads(self, ids: Collection[str]) -> dict[str, RunHead]:
        return await self.runtime.read(lambda store: store.heads(ids))

    @operation("viewer")
    async def deleted(self, ids: list[str]) -> set[str]:
        return await self.runtime.read(lambda store: PruneStore(store.db).deleted(ids))

    @operation("viewer")
    async def views(self, ids: list[str]) -> list[RunView]:
        catalog, clock = self.runtime.catalog, self.runtime.clock
        return await self.runtime.read(
            lambda store: [inspection.run_view(store, catalog, id, None, clock()) for id in ids]
        )

    @operation("viewer")
    async def beside_runs(self, ids: list[str], flow: str | None, since: float | None, *, counted: bool) -> Listed:
        return await self.runtime.read(
            lambda store: Listed(
                overview.unsuccessful_counts(store.db, flow, since) if counted else {},
                overview.input_openings(store.db, ids),
                {*overview.flow_names(store.db), *self.runtime.catalog.names},
            )
        )

    @operation("viewer")
    async def unknown_flow(self, flow: str | None) -> str:
        return await self.runtime.read(lambda store: unknown_flow(store.db, flow))

    @operation("admin")
    async def restore_warning(self) -> str | None:
        return await self.runtime.transact(warning_of, write=True)

    @operation("viewer")
    async def has_no_worker(self, flow: str | None = None) -> bool:
        """With `flow`, whether none that is alive has that flow."""
        live = [worker for worker in await self.operations.workers() if worker["state"] == "live"]
        return not any(flow in (None, each["name"]) for worker in live for each in worker["flows"])

    @operation("viewer")
    async def blocked_counts(self) -> Counter[tuple[str, str]]:
        """By flow and reason."""
        counts = await self.runtime.read(lambda store: BlockedStore(store.db).counts(RESOLVABLE))
        return Counter({(flow, reason): count for flow, reason, count in counts})

    @operation("user")
    async def put_approval(self, run: str, task: str, *, user: str) -> PutApproval | None:
        """None for one who may not see it. It has all of its records, however long the run's audit is."""
        may_answer = self.caller is None or self.caller.who.has("approver")
        has_turn = await is_involved(self.runtime, run, task, user, now=True) and may_answer
        if not has_turn and not sees_every_run(self.caller):
            return None

        def read(store: RunStore) -> PutApproval:
            found = approvals.open_approval(store, self.runtime.catalog, run, task, user)
            records = approvals.audit(store, {"run": run, "task": found.task}, 0.0, math.inf, None, LARGEST)
            [(_, _, facts)] = store.tasks(run, [found.task])
            return PutApproval(found, records, has_turn, facts.get("asked_again") is not None)

        return await self.runtime.read(read)

    @operation("viewer")
    async def head_and_flow(self, run: str) -> tuple[RunHead, FlowBlock]:
        """By run id or trace id, with the version of the flow that the run has."""
        id = (await self.operations.find(run)).id

        def read(store: RunStore) -> tuple[RunHead, FlowBlock]:
            head = inspection.head_of(store, id)
            return head, self.runtime.catalog.version(head.flow_hash, store).root

        return await self.runtime.read(read)

    @operation("viewer")
    async def log(self, run: str, after: int, last: int) -> list[Event]:
        """Events as they are stored, which is quicker than with their spans and durations."""
        return await self.runtime.read(lambda store: store.events(run, after, last))

    @operation("viewer")
    async def awaited_event(self, run: str, task: str) -> str:
        [(_, _, facts)] = await self.runtime.read(lambda store: store.tasks(run, [task]))
        return str(facts.get("detail", ""))

    @operation("viewer")
    async def stretches(self, run: str) -> tuple[Timeline, list[Stretch]]:
        now = self.runtime.clock()
        return await self.runtime.read_at_length(
            lambda store: summarise(store, inspection.head_of(store, run), now), run
        )

    @operation("viewer")
    async def item_counts(self, run: str, path: str, at: int | None) -> dict[str, int]:
        return await self._of_task(inspection.item_counts, run, path, at)

    @operation("viewer")
    async def children(self, run: str, path: str, at: int | None) -> list[TaskView]:
        return await self._of_task(inspection.child_views, run, path, at)

    @operation("viewer")
    async def item_values(self, id: str, flow: FlowBlock, node: Map, path: str, items: list[str]) -> dict[str, Json]:
        """What each of these items of a map was given."""

        def read(store: RunStore) -> dict[str, Json]:
            run = Run(inspection.head_of(store, id), flow, store, store.tasks(id, [""]))
            item, values = Template(f"${{{node.alias}}}"), {}
            # The map's own error says why, or its list is now shorter.
            with suppress(ExpressionError, Violation, IndexError):
                for task in run.children(run.at(path), [paths.split(each)[-1] for each in items]):
                    if isinstance(task.key, int):
                        values[task.path] = evaluate(run, task, item)
            return values

        return await self.runtime.read(read)

    @operation("viewer")
    async def task_groups(
        self, run: RunView, flow: FlowBlock, at: int | None, *, whole: bool
    ) -> tuple[list[Row], list[str]]:
        """All of a folded view's tasks, with those it leaves out, by node and state: a path, the state, and how many.

        The nodes inside items are counted row by row, which in a large run is done only for the `whole`. Second come
        the places of the items whose insides were left out.
        """
        folded = {task.path: task.items for task in run.tasks if task.items}
        outermost = [path for path in folded if not path.startswith(tuple(f"{other}[" for other in folded))]
        inside = tuple(f"{path}[" for path in outermost)
        slow = [path for path in outermost if not is_one_task(node_at(flow, f"{path}[0]")[1])]
        left_out = [] if whole or at is not None or run.seq <= readers.LARGE_RUN else slow
        counted = [path for path in outermost if path not in left_out]

        def read(store: RunStore) -> list[Row]:
            stored = inspection.top(store, self.runtime.catalog, run.id, at)
            if at is None:
                return [group for path in counted for group in ItemStore(store.db, run.id).tally(stored.at(path))]
            reached = (task for task in stored.below(stored.root) if task.state != CREATED)
            return [(task.path, task.state, 1) for task in reached if task.path.startswith(inside)]

        shown = [(it.path, it.state, 1) for it in run.tasks if it.state == CREATED or not it.path.startswith(inside)]
        groups: list[Row] = [*shown, *((f"{path}[0]", *each) for path in left_out for each in folded[path].items())]
        if counted:
            groups += await (
                self.runtime.read(read)
                if at is None and slow == left_out
                else self.runtime.read_at_length(read, run.id)
            )
        return groups, [node_at(flow, f"{path}[0]")[0] for path in left_out]

    async def _of_task(self, view: Callable[..., T], run: str, path: str, at: int | None) -> T:
        def read(store: RunStore) -> T:
            return view(store, self.runtime.catalog, run, path, at)

        return await (self.runtime.read(read) if at is None else self.runtime.read_at_length(read, run))
