"""A run in memory: the part of its tree that is in use, and the fold of events over it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct, field

from callsheet import paths
from callsheet.core import dormancy
from callsheet.core.events import Event
from callsheet.core.remembered import Remembered
from callsheet.core.structure import child_node, holds_map
from callsheet.core.task import UNREAD, Task
from callsheet.errors import NotFound
from callsheet.flow import unset
from callsheet.flow.approval_order import asks_anywhere
from callsheet.flow.nodes import FlowBlock, Map, Node
from callsheet.flow.values import Json, JsonObject, decode, digest, encode
from callsheet.paths import COMPENSATE, Key
from callsheet.states import BLOCKED, CREATED, FINISHED, OPEN, READY, RUNNING

SMALL_PAYLOAD = 128
_KEPT = {"map": 0, "loop": 1}  # how many of the latest finished items or rounds are still read

TaskRow: TypeAlias = tuple[str, str, JsonObject]  # path, state, facts


class Loan(NamedTuple):
    """The result of one round of a task, which a task with the same key, or a fork, has taken for its own."""

    task: str
    round: int
    borrower: str
    borrowing_task: str


class History(Protocol):
    """What a run has committed but need not keep in memory. It is read only when a decision calls for it."""

    remembered: Remembered

    def tasks(self, run: str, paths: Collection[str]) -> Iterable[TaskRow]: ...

    def tasks_below(self, run: str, path: str) -> Iterable[TaskRow]: ...

    def dormant(self, run: str) -> Iterable[TaskRow]: ...

    def queue(self, run: str, name: str, after: str, limit: int) -> Sequence[tuple[str, TaskRow]]:
        """The dormant tasks that come after a key, each with its own."""

    def signals(self, run: str, event: str, after: int, limit: int) -> Sequence[tuple[int, str]]:
        """The number and data of those that have not been consumed."""

    def payloads(self, run: str, refs: Collection[str]) -> Mapping[str, bytes]: ...

    def loans(self, run: str, path: str) -> Sequence[Loan]:
        """Those of the task at `path`, and of all below it."""

    def members(self, name: str) -> Sequence[str]:
        """A group's people, or just `name` if it is no group."""


class RunHead(Struct, gc=False):
    """A run's row. `version` counts its commits, and so fences stale copies."""

    id: str
    flow: str
    flow_hash: str
    trace_id: str
    span_id: str
    parent_span_id: str | None
    priority: int
    input: str
    created: float
    updated: float
    trace_flags: int | None = None  # of the caller's traceparent
    state: str = RUNNING
    output: str | None = None
    parked: str | None = None
    owner: str | None = None
    wake_at: float | None = None
    seq: int = 0
    version: int = 0

    def is_same_commit(self, other: RunHead) -> bool:
        """The span tells a run from a deleted one that had its id."""
        return self.version == other.version and self.span_id == other.span_id


class Changes(Struct, gc=False):
    """What one commit added to a run. The head's identity holds still, but its state moves on."""

    head: RunHead
    flow: Node
    events: list[Event]
    payloads: dict[str, bytes]
    writes: dict[tuple[str, str], list[Json]]


class Unread(Struct, gc=False):
    """The unconsumed signals of one name that a commit has met: those read so far, and those that it adds."""

    is_whole: bool
    last: int = -(2**31)
    stored: dict[int, str] = field(default_factory=dict)
    new: dict[int, str] = field(default_factory=dict)


class Run:
    def __init__(
        self, head: RunHead, flow: FlowBlock, history: History, rows: Sequence[TaskRow] = (), *, is_whole: bool = False
    ) -> None:
        """`is_whole` says that `rows` are all of the run's tasks. Otherwise dormant ones may be missing."""
        self.head = head
        self.id = head.id
        self.history = history
        self.has_budget = flow.has_budget
        self.encode, self.decode = (unset.encode, unset.decode) if flow.keeps_unset else (encode, decode)
        self.has_approval = asks_anywhere(flow)
        self.root = Task(None, "", "", flow, known=head.seq == 0)
        self.ready: dict[str, Task] = {}
        self.live: dict[str, Task] = {}  # work with an attempt or a check in flight
        self.blocked: dict[str, Task] = {}
        self.held: dict[str, Task] = {}  # those of them that are never dormant
        self.offered: list[Task] = []  # work and sub-flows that became startable, for the owner to collect
        self.validating: dict[str, str] = {}  # by sub-flow, the key of the verdict that the owner is working out
        self.owed: dict[str, list[Task]] = {}  # compensations still to run, by the task that waits for them
        self.withheld: dict[tuple[str, int, bool], list[tuple[str, str]]] = {}  # see approvals/guards.py
        self.approved_since: dict[tuple[str, int, bool], float] = {}  # likewise
        self.last_page: tuple[str, Json] = "", None  # of a map's items, which are mostly wanted in turn
        self._timers: list[tuple[float, str]] = []
        self._waiters: dict[str, list[tuple[str, str]]] = {}  # a heap for each event
        self._self_waking: set[str] = set()  # blocked, and needing nobody to go on
        self._read_to: dict[str, str | None] | None = None  # in each queue, or None if nothing in it is left to read
        self._compensating: set[str] = set()
        # Not yet committed:
        self.events: list[Event] = []
        self.changed: dict[str, Task] = {}
        self.passed_over: list[Task] = []  # deferred and due, but this commit is full too
        self.new_payloads: dict[str, bytes] = {}
        self.writes: dict[tuple[str, str], list[Json]] = {}  # see Outcome.writes
        self.unread: dict[str, Unread] = {}  # see mailbox.py
        self.relisted = True  # its state, owner or wake-up time has changed, and so its place in the store's indexes
        self.cancelled_work = False  # an attempt in flight is no longer wanted
        if rows:
            self._restore(rows, self.root if is_whole else None)
            if not is_whole and any(task.ongoing for task in _subtree(self.root)):
                self._read_to = {}

    @property
    def state(self) -> str:
        if self.root.state != RUNNING:
            return self.root.state
        if self.live:
            return RUNNING
        if self._read_to is not None and not self.ready:
            self._read_queue(dormancy.SLEEPERS, lambda: "" if self._self_waking else None)
        return RUNNING if (self.ready or self._self_waking) and not self.root.paused else BLOCKED

    # The fold

    def apply(self, event: Event, task: Task | None = None) -> None:
        path, source, target, changes = event.task, event.source, event.target, event.facts
        if task is None:
            task = self.at(path)
        self.head.seq = event.seq
        self.changed[path] = task
        facts = task.__dict__
        if target is None:
            self._apply_note(task, event.type, changes)
        else:
            if source == READY:
                del self.ready[path]
                if "wake_at" in facts:
                    del facts["wake_at"]
            elif source == CREATED:
                if type(key := task.key) is int and (parent := task.parent):
                    if key >= parent.cursor:
                        parent.cursor = key + 1
                    if target == READY and type(parent.node) is Map:
                        parent.ongoing += 1
                    self.changed[parent.path] = parent
            elif source == BLOCKED:
                self._unblock(path)
                for name in ("wake_at", "reason", "detail"):
                    facts.pop(name, None)
            if target in FINISHED:
                facts["ended"] = event.time
                if "silent" in facts:
                    self.cancelled_work = True
                if type(task.key) is int and source != CREATED and (parent := task.parent):
                    if type(parent.node) is Map:
                        parent.ongoing -= 1
                    if event.type == "excuse":
                        parent.excused += 1
                    self.changed[parent.path] = parent
            elif target == RUNNING:
                if "started" not in facts:
                    facts["started"] = event.time
            elif target == CREATED:
                facts.clear()
                task.value, task.memo = UNREAD, None
            task.state = target
            if changes:
                facts |= changes
        self._index(task)

    def _apply_note(self, task: Task, trigger: str, changes: JsonObject) -> None:
        if trigger == "signal":
            task.unconsumed += 1
        elif trigger == "consume":
            task.unconsumed -= 1
        else:
            if trigger == "usage":
                self._add_to_maps(task, changes["usage"])
            task.__dict__.update(changes)
            if self.live and (trigger in ("beaten", "call_off") or changes.get("stop") == "cancel"):
                self.cancelled_work = True

    def _add_to_maps(self, task: Task, usage: JsonObject) -> None:
        """A long map keeps the sum of what its items use, or each look at the run would read them all."""
        before = task.usage or {}
        while parent := task.parent:
            if type(task.key) is int and (used := parent.used) is not None:
                sums = {name: used.get(name, 0) + (total - before.get(name, 0)) for name, total in usage.items()}
                parent.used = used | sums
                self.changed[parent.path] = parent
            task = parent

    def _index(self, task: Task) -> None:
        state, path, parent = task.state, task.path, task.parent
        if state == RUNNING and task.is_work and task.phase is None and task.stop is None:
            self.live[path] = task
        else:
            if path in self.live:
                del self.live[path]
            wake_at = task.wake_at
            if state == READY:
                self.ready[path] = task
                if task.is_work and wake_at is None:
                    self.offered.append(task)
            elif state == BLOCKED:
                self._block(task)
            if wake_at is not None:
                heappush(self._timers, (wake_at, path))
        if parent is not None:
            key = task.key
            if state in OPEN:
                parent.open[key] = task
            else:
                parent.open.pop(key, None)
            if key == COMPENSATE:
                (self._compensating.add if state in OPEN else self._compensating.discard)(path)

    def _block(self, task: Task) -> None:
        path = task.path
        self._unblock(path)
        self.blocked[path] = task
        if not dormancy.is_awaited(task):
            self.held[path] = task
        if task.reason == "event":
            heappush(self._waiters.setdefault(task.detail or "", []), (dormancy.turn_of(task), path))
        elif task.wake_at is not None and task.reason in ("timer", "unknown"):
            self._self_waking.add(path)

    def _unblock(self, path: str) -> None:
        if self.blocked.pop(path, None) is not None:
            self.held.pop(path, None)
            self._self_waking.discard(path)

    def committed(self) -> Changes:
        """Forgets what the store now holds and no open task needs."""
        if not self._compensating:
            for task in self.changed.values():
                if task.state not in FINISHED:
                    continue
                if task.children:
                    task.children, task.known, task.memo = {}, False, None
                if type(task.key) is int and (parent := task.parent) and (kept := _KEPT.get(parent.node.kind, -1)) >= 0:
                    spent = parent.children.get(task.key - kept)
                    if spent and spent.state in FINISHED:
                        del parent.children[spent.key]
                        parent.known = False
        while self.passed_over:
            if (task := self.passed_over.pop()).wake_at is not None:
                heappush(self._timers, (task.wake_at, task.path))
        changes = Changes(self.head, self.root.node, self.events, self.new_payloads, self.writes)
        self.events, self.changed, self.new_payloads, self.writes, self.cancelled_work = [], {}, {}, {}, False
        if self.unread:
            self.unread = {}
        return changes

    # What waits

    def next_timer(self) -> tuple[float, Task] | None:
        for task in self.passed_over:
            if task.state == READY and task.wake_at is not None:
                return task.wake_at, task
        return self._first_timer()

    def _first_timer(self) -> tuple[float, Task] | None:
        if self._read_to is not None:
            self._read_queue(dormancy.TIMERS, lambda: (timer := self._next_timer()) and dormancy.due(timer[1]))
        return self._next_timer()

    def _next_timer(self) -> tuple[float, Task] | None:
        while self._timers:
            time, path = self._timers[0]
            task = self.ready.get(path) or self.blocked.get(path)
            if task is not None and task.wake_at == time:
                return time, task
            heappop(self._timers)
        return None

    def pop_timer(self, now: float) -> Task | None:
        if (not self._timers and self._read_to is None) or (timer := self._first_timer()) is None or timer[0] > now:
            return None
        heappop(self._timers)
        return timer[1]

    def first_waiter(self, event: str) -> Task | None:
        if self._read_to is not None:
            queue = dormancy.waiters_for(event)
            self._read_queue(queue, lambda: dormancy.turn_of(task) if (task := self._first_waiter(event)) else None)
        return self._first_waiter(event)

    def _first_waiter(self, event: str) -> Task | None:
        waiters = self._waiters.get(event, [])
        while waiters:
            turn, path = waiters[0]
            task = self.blocked.get(path)
            if task and task.reason == "event" and task.detail == event and dormancy.turn_of(task) == turn:
                return task
            heappop(waiters)
        self._waiters.pop(event, None)
        return None

    def _read_queue(self, name: str, first_in_memory: Callable[[], str | None]) -> None:
        """Reads on until no task that is only in the store could come before the first in memory."""
        assert self._read_to is not None
        while (after := self._read_to.get(name, "")) is not None:
            if (first := first_in_memory()) is not None and first <= after:
                return
            limit = 256 if after else 2
            page = self.history.queue(self.id, name, after, limit)
            self._restore([row for _, row in page])
            self._read_to[name] = page[-1][0] if len(page) == limit else None

    def open_children(self, task: Task) -> Collection[Task]:
        """Dormant ones too, which `task.open` may lack."""
        if self._read_to is not None and (task.phase or not task.is_work):
            if dormancy.is_in_a_map(task):
                self.below(task)
            elif holds_map(task.node):
                self._restore(self.history.dormant(self.id))
                self._read_to = None
        return task.open.values()

    # The tree

    def child(self, parent: Task, key: Key, *, new: bool = False) -> Task:
        """A task that has made no transition yet is CREATED, and is not stored. `new` says that it is such a one."""
        if (task := parent.children.get(key)) is not None:
            return task
        return self._attach(parent, key) if new or parent.known else self.children(parent, [key])[0]

    def children(self, parent: Task, keys: Collection[Key]) -> list[Task]:
        missing = {paths.join(parent.path, key): key for key in keys if key not in parent.children}
        if missing and not parent.known:
            for path, state, facts in self.history.tasks(self.id, missing):
                self._fill(self._attach(parent, missing[path]), state, facts)
        return [parent.children.get(key) or self._attach(parent, key) for key in keys]

    def at(self, path: str) -> Task:
        task = self.root
        for key in paths.split(path):
            task = self.child(task, key)
        if task.path != path:
            raise NotFound(f"Run {self.id} has no task '{path}'.")
        return task

    def below(self, top: Task) -> list[Task]:
        """Every task under `top` that has made a transition, parents first."""
        if not all(task.known for task in _subtree(top)):
            self._restore(self.history.tasks_below(self.id, top.path), complete_under=top)
        return [task for task in _subtree(top)[1:] if task.state != CREATED or task.round > 1]

    def _attach(self, parent: Task, key: Key) -> Task:
        path = paths.join(parent.path, key)
        node = child_node(parent.node, key)
        if node is None:
            raise NotFound(f"Run {self.id} has no task '{path}'.")
        task = parent.children[key] = Task(parent, key, path, node, True)
        return task

    def _fill(self, task: Task, state: str, facts: JsonObject) -> None:
        task.state, task.known = state, False
        task.__dict__.update(facts)
        self._index(task)
        if state == READY and type(task.node) is FlowBlock and task.wake_at is None:
            self.offered.append(task)  # it was left to wait for its validators

    def _restore(self, rows: Iterable[TaskRow], complete_under: Task | None = None) -> None:
        """Adds stored tasks to the tree. One that is already in memory may be newer, and is kept."""
        rows = list(rows)
        if complete_under is None and len(rows) > 1:
            rows += self._ancestors_of(rows)
        for path, state, facts in sorted(rows, key=lambda row: len(row[0])):
            if not path:
                self._fill(self.root, state, facts)
                continue
            *above, key = paths.split(path)
            parent = self.root
            for step in above:
                parent = self.child(parent, step)
            if key not in parent.children:
                self._fill(self._attach(parent, key), state, facts)
        for task in _subtree(complete_under) if complete_under else ():
            task.known = True

    def _ancestors_of(self, rows: Sequence[TaskRow]) -> Iterable[TaskRow]:
        """The containers in maps' items that `rows` lack, in one read."""
        given, wanted = {row[0] for row in rows}, set()
        for path in given:
            while "[" in (path := paths.parent(path)) and path not in given:
                wanted.add(path)
        return self.history.tasks(self.id, wanted) if wanted else ()

    def refill(self, rows: Iterable[TaskRow]) -> list[Task]:
        """Takes in tasks that another process changed within their rounds, each along with its ancestors."""
        self.owed.clear()
        for path, state, facts in sorted(rows, key=lambda row: len(row[0])):
            task = self.child(self.changed[paths.parent(path)], paths.split(path)[-1], new=True) if path else self.root
            self.ready.pop(path, None)
            self._unblock(path)
            task.__dict__.clear()
            task.value = UNREAD
            self._fill(task, state, facts)
            self.changed[path] = task
        tasks = list(self.changed.values())
        self.committed()
        return tasks

    # Data

    def keep(self, data: bytes) -> str:
        """A large value is named by its hash, and so stored once however often it is passed on.

        A small one is named by its commit and place, which sorts last: a hash would dirty a random page of the index.
        """
        small = len(data) < SMALL_PAYLOAD
        ref = f"{self.head.version + 1_000_000}.{len(self.new_payloads)}" if small else digest(data)
        self.new_payloads[ref] = data
        return ref

    def read(self, ref: str | None) -> Json:
        if ref is None:
            return None
        return self.decode(self.new_payloads.get(ref) or self.history.payloads(self.id, [ref])[ref])

    def shared_value(self, ref: str | None) -> Json:
        """As `read`, for what expressions read and nothing changes. A large one outlasts this copy of the run."""
        if ref is None or ref in self.new_payloads:
            return self.read(ref)
        remembered, key = self.history.remembered, (self.id, ref, self.decode)  # a large value is named by its hash
        if (value := remembered.get(key)) is None:
            body = self.history.payloads(self.id, [ref])[ref]
            remembered.offer(key, value := self.decode(body), len(body))
        return value

    def output(self, task: Task) -> Json:
        if task.value is UNREAD:
            task.value = self.shared_value(task.output)
        return task.value

    def outputs(self, tasks: Sequence[Task]) -> list[Json]:
        refs = {task.output for task in tasks if task.value is UNREAD and task.output}
        if refs and (stored := self.history.payloads(self.id, refs)):
            for task in tasks:
                if task.value is UNREAD and task.output and task.output in stored:
                    task.value = self.decode(stored[task.output])
        return [self.output(task) for task in tasks]


def _subtree(top: Task) -> list[Task]:
    tasks = [top]
    for task in tasks:
        tasks.extend(task.children.values())
    return tasks
