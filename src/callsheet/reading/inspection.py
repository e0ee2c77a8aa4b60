"""Reading a stored run, now or as it stood at any event."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from itertools import islice
from typing import TypeVar

from pydantic_core import to_json

from callsheet.catalog.versions import Catalog
from callsheet.core import attempts, dormancy, writes
from callsheet.core.commands import request_id
from callsheet.core.policy import is_entrant
from callsheet.core.run import Run, RunHead
from callsheet.core.task import Task
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.flow.nodes import Agent, Block, Call, FlowBlock, Map, Node
from callsheet.flow.teams import Team
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, JsonObject, Violation
from callsheet.paths import COMPENSATE, FALLBACK, REVIEW, Key
from callsheet.process.giving_way import paced
from callsheet.reading import reasons
from callsheet.reading.artifacts import artifacts_of_task
from callsheet.reading.feed import EventFilter
from callsheet.reading.folding import Folding
from callsheet.reading.logs import logs_of
from callsheet.reading.past import PastItems, replayed
from callsheet.reading.readers import LARGE_RUN
from callsheet.reading.timeline import attempts_of
from callsheet.reading.views import Note, RunView, TaskDetail, TaskView, Usage
from callsheet.states import BLOCKED, CANCELLED, CREATED, FAILED, FINISHED, RUNNING, SKIPPED, SUCCEEDED
from callsheet.store.artifacts import ArtifactStore
from callsheet.store.blocked import BlockedStore
from callsheet.store.fleet import FleetStore
from callsheet.store.items import ItemStore, is_one_task
from callsheet.store.limits import GateStore
from callsheet.store.logs import LogStore
from callsheet.store.overdue_slots import OverdueSlots
from callsheet.store.runs import RunStore
from callsheet.store.workers import LEASE, WorkerStore

T = TypeVar("T")

MOST_WAITS = 50  # of those in maps, in a folded view
MOST_WRITES = 50  # likewise, of those that stand


def load(store: RunStore, catalog: Catalog, id: str, at: int | None = None) -> Run:
    """The whole run: from its snapshot, or by folding its events up to `at`."""
    head = head_of(store, id)
    flow = catalog.version(head.flow_hash, store).root
    if at is None:
        return Run(head, flow, store, store.all_tasks([id])[id], is_whole=True)
    if not 1 <= at <= head.seq:
        raise Refused(f"Run {id} has events 1 to {head.seq}, so there is none numbered {at}.")
    return replayed(store, flow, head, at)


def run_view(
    store: RunStore, catalog: Catalog, id: str, at: int | None, now: float, *, folded: bool = False
) -> RunView:
    return _view(store, catalog, id, at, now, folded, Run.read)


def view_as_json(store: RunStore, catalog: Catalog, id: str, at: int | None, now: float, *, folded: bool) -> bytes:
    """The input goes out as it is stored, since each reply to a command holds all of it."""
    view = _view(store, catalog, id, at, now, folded, lambda _, ref: ref).to_json()
    ref = view.pop("input")
    return b'%b,"input":%b}' % (to_json(view)[:-1], store.payloads(id, [ref])[ref] if ref else b"null")


def _view(
    store: RunStore,
    catalog: Catalog,
    id: str,
    at: int | None,
    now: float,
    folded: bool,
    read_input: Callable[[Run, str | None], Json],
) -> RunView:
    folding = Folding() if folded else None
    is_whole = not folded or at is not None
    run = load(store, catalog, id, at) if is_whole else _awake(store, catalog, id)
    if folding is not None:
        folding.load(run, _counting(store, run, at), run.root)
    head, root = run.head, run.root
    state = BLOCKED if head.parked is not None else run.state if root.started else RUNNING
    more_waiting = 0 if is_whole else _unread_waits(store, run)
    tasks = list(paced(_in_tree_order(run, root, folding)))
    _read_ahead(run, store, (*tasks, *run.blocked.values(), *run.ready.values()))
    if at is not None:
        run.outputs(tasks)
    waits = reasons.waiting(run, now if at is None else head.updated)
    workers = None
    if at is None and state == RUNNING:
        if run.ready:
            waits += reasons.at_gates(run, catalog.config, GateStore(store.db).all(), OverdueSlots(store.db), now)
        workers = [worker for worker in WorkerStore(store.db).all() if not worker.gone and worker.silence < LEASE]
        waits += reasons.at_queues(run, FleetStore(store.db).of_runs([id]), workers, now)
    usages = [task.usage for task in (run.below(root) if folding is None else _shown_below(root, folding))]
    usages += folding.hidden_usage.values() if folding else ()
    standing, more_standing = _standing(store, catalog, run, state, None if is_whole else folding)
    spent: JsonObject = reduce(attempts.add_usage, filter(None, usages), {})
    return RunView(
        *(id, head.flow, state, head.trace_id, head.created, head.updated),
        version=head.flow_hash,
        seq=head.seq,
        priority=head.priority,
        forked_from=root.forked_from,
        status=reasons.status(run, state, waits, more_waiting, workers),
        input=read_input(run, root.input),
        output=_own(run.output(root), at) if state == SUCCEEDED else None,
        error=run.read(root.error) if state == FAILED else None,
        notes=[*(Note(task.path, text) for task in tasks if (text := _note(run, task))), *_unconsumed(run, store)],
        standing=[_write_note(task) for task in sorted(standing, key=lambda task: task.started or 0.0)],
        waiting=waits,
        usage=Usage(**spent),
        tasks=[_task_view(run, task, with_output=at is not None, folding=folding) for task in paced(tasks)],
        more_waiting=more_waiting,
        more_standing=more_standing,
    )


def is_long_when_folded(store: RunStore, catalog: Catalog, id: str) -> bool:
    """It is, if it would search all of a large run for the writes that stand."""
    head = head_of(store, id)
    flow = catalog.version(head.flow_hash, store).root
    return head.seq > LARGE_RUN and _may_leave_writes(head.state, flow) and _in_items(store, head, flow) is None


def _may_leave_writes(state: str, flow: Node) -> bool:
    return state in (FAILED, CANCELLED) and bool(writes.possible(flow))


def _standing(
    store: RunStore, catalog: Catalog, run: Run, state: str, folding: Folding | None
) -> tuple[list[Task], bool]:
    """The writes that a stopped run has left, and whether there are more. With no `folding`, the run is whole."""
    flow = catalog.version(run.head.flow_hash, store).root
    if not _may_leave_writes(state, flow):
        return [], False
    if folding is None or (found := _in_items(store, run.head, flow)) is None:
        whole = run if folding is None else load(store, catalog, run.id)
        return writes.standing(whole, whole.root), False
    others = (task for task in (run.root, *_shown_below(run.root, folding)) if "[" not in task.path)
    return [*filter(writes.stands, others), *found[:MOST_WRITES]], len(found) > MOST_WRITES


def _in_items(store: RunStore, head: RunHead, flow: FlowBlock) -> list[Task] | None:
    """All the writes that stand there, or one more than is shown. None if the first that are marked do not tell."""
    marked = ItemStore(store.db, head.id).writes(MOST_WRITES + 1)
    run = Run(head, flow, store, store.tasks(head.id, ["", *marked]))
    found = [*filter(writes.stands, map(run.at, marked))]
    return found if len(marked) <= MOST_WRITES or len(found) == len(marked) else None


def _awake(store: RunStore, catalog: Catalog, id: str) -> Run:
    """The run with only the first of its dormant waits."""
    head, blocked = head_of(store, id), BlockedStore(store.db)
    rows = {row[0]: row for row in store.open_tasks([id], with_dormant=False)[id]}
    rows |= {row[0]: row for row in blocked.first_of_run(id, dormancy.AWAITED, MOST_WAITS)}
    return Run(head, catalog.version(head.flow_hash, store).root, store, list(rows.values()))


def _unread_waits(store: RunStore, run: Run) -> int:
    """Where each item is one task, they are the open items that are not in memory, and need no counting."""
    tasks = [run.root]
    for task in tasks:
        tasks += task.open.values()
    maps = [(task, task.node) for task in tasks if isinstance(task.node, Map) and task.ongoing]
    if all(is_one_task(node.do) for _, node in maps):
        return sum(task.ongoing - sum(isinstance(key, int) for key in task.open) for task, _ in maps)
    read = sum(task.reason in dormancy.AWAITED for task in run.blocked.values())
    return BlockedStore(store.db).count_of_run(run.id, dormancy.AWAITED) - read


def task_detail(store: RunStore, catalog: Catalog, id: str, path: str, at: int | None) -> TaskDetail:
    run = top(store, catalog, id, at)
    task, inputs = _listed(run, path, _counting(store, run, at)), None
    if task.is_work and task.state != CREATED:
        with suppress(ExpressionError, Violation):  # the task's own error says why
            inputs = attempts.inputs_of(run, task)
    keyed = isinstance(task.node, Call) and task.node.step.has_key
    return TaskDetail(
        task=_task_view(run, task, with_output=False),
        inputs=_own(inputs, at) if task.shown is None else run.read(task.shown),
        output=_own(run.output(task), at),
        artifacts=artifacts_of_task(ArtifactStore(store.db), id, path, task.round) if task.completed else [],
        rejected_output=run.read(task.kept),
        request_id=task.request_id or request_id(run.head.span_id, id, path, task.epoch)
        if task.attempts and not keyed
        else None,
        model=_model(catalog, task.node),
        attempts=attempts_of(store, run.head, task) if task.is_work else [],
        logs=logs_of(LogStore(store.db), id, path, run.head.seq),
        waiting=[wait for wait in reasons.waiting(run, run.head.updated) if wait.task == path],
    )


def item_views(
    store: RunStore,
    catalog: Catalog,
    id: str,
    path: str,
    state: str | None,
    offset: int,
    limit: int,
    at: int | None = None,
) -> list[TaskView]:
    run, folding = top(store, catalog, id, at), Folding()
    counting = _counting(store, run, at)
    parent, tasks = _listed(run, path, counting), []
    page = counting.page(parent, state and EventFilter(state=state).state, max(offset, 0), max(limit, 0))
    for item in run.children(parent, page):
        folding.load(run, counting, item)
        tasks += [item, *_in_tree_order(run, item, folding)]
    _read_ahead(run, store, tasks)
    return [_task_view(run, task, with_output=False, folding=folding) for task in tasks]


def item_counts(store: RunStore, catalog: Catalog, id: str, path: str, at: int | None) -> dict[str, int]:
    run = top(store, catalog, id, at)
    return _counting(store, run, at).counts(run.at(path))


def child_views(store: RunStore, catalog: Catalog, id: str, path: str, at: int | None) -> list[TaskView]:
    """The tasks directly inside one, even if it lies in an item that a folded view leaves out."""
    run, folding = top(store, catalog, id, at), Folding()
    counting = _counting(store, run, at)
    parent = _listed(run, path, counting)
    folding.load(run, counting, parent)
    tasks = [task for task in _in_tree_order(run, parent, folding) if task.parent is parent]
    _read_ahead(run, store, tasks)
    return [_task_view(run, task, with_output=False, folding=folding) for task in tasks]


def _own(value: Json, at: int | None) -> Json:
    """A replayed run is kept for the next read, so its values are not the caller's to change."""
    return value if at is None else deepcopy(value)


def _counting(store: RunStore, run: Run, at: int | None) -> ItemStore | PastItems:
    return ItemStore(store.db, run.id) if at is None else PastItems()


def top(store: RunStore, catalog: Catalog, id: str, at: int | None = None) -> Run:
    """Of the present, just the root. Other tasks are read as they are reached."""
    if at is not None:
        return load(store, catalog, id, at)
    head = head_of(store, id)
    return Run(head, catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""]))


def _listed(run: Run, path: str, counting: ItemStore | PastItems) -> Task:
    """The task, if `show` would list it."""
    with suppress(NotFound):
        task = run.at(path)
        if (parent := task.parent) is not None:
            in_block = isinstance(parent.node, Block) and task.key in parent.node.nodes
            if task.state != CREATED or (in_block and parent.started is not None):
                return task
    folding = Folding() if run.head.seq > LARGE_RUN else None
    if folding is None:
        run.below(run.root)
    else:
        folding.load(run, counting, run.root)
    known = [task.path for task in islice(_in_tree_order(run, run.root, folding), 2000)]
    raise NotFound(f"Run {run.id} has no task '{path}'.{did_you_mean(path, known)}")


def _shown_below(parent: Task, folding: Folding) -> Iterator[Task]:
    """Also those that were sent back and have not been reached again, since what they spent still counts."""
    for task in _unfolded(parent, folding).values():
        yield task
        yield from _shown_below(task, folding)


def _unfolded(parent: Task, folding: Folding | None) -> dict[Key, Task]:
    if folding is None or parent.path not in folding.shown:
        return parent.children
    named: dict[Key, Task] = {key: task for key, task in parent.children.items() if not isinstance(key, int)}
    return named | {task.key: task for task in folding.shown[parent.path]}


def _read_ahead(run: Run, store: RunStore, tasks: Iterable[Task]) -> None:
    """One query in place of one for each task that failed or waits."""
    refs = {ref for task in tasks for ref in (task.error, task.reason and task.shown) if ref}
    run.new_payloads.update(store.payloads(run.id, refs - run.new_payloads.keys()) if refs else {})


def _model(catalog: Catalog, node: Node) -> str | None:
    """As configured now, or the flow's name for it where it is not."""
    node = node.decider if isinstance(node, Team) else node
    if not isinstance(node, Agent):
        return None
    settings = catalog.config.models.get(node.model)
    return (settings and settings.model.peek()) or node.model


def head_of(store: RunStore, id: str) -> RunHead:
    if (head := store.heads([id]).get(id)) is None:
        raise NotFound(f"There is no run '{id}'.")
    return head


def _in_tree_order(run: Run, parent: Task, folding: Folding | None = None) -> Iterator[Task]:
    """A block lists all its nodes once it has started. Other tasks are listed when they are reached."""
    children = _unfolded(parent, folding)
    tasks = [children[key] for key in sorted(key for key in children if isinstance(key, int))]
    if isinstance(parent.node, Team):
        tasks = _as_begun([*tasks, *(task for key, task in children.items() if ":" in str(key))])
    tasks += [children[key] for key in (FALLBACK, REVIEW, COMPENSATE) if key in children]
    tasks = [task for task in tasks if task.state != CREATED]
    if isinstance(parent.node, Block) and parent.started is not None:
        tasks = run.children(parent, parent.node.nodes) + tasks
    for task in tasks:
        yield task
        if task.children or not task.is_work:
            yield from _in_tree_order(run, task, folding)


def _as_begun(tasks: list[Task]) -> list[Task]:
    """A team's rounds and calls. Calls that began together keep the order in which they were assigned."""
    assigned = (key for task in tasks if task.decision for key in task.decision.get("tasks", ()))
    places = {key: place for place, key in enumerate(assigned)}

    def order(task: Task) -> tuple[object, ...]:
        began = task.started is None, task.started or 0.0, isinstance(task.key, int)
        return *began, places.get(task.key, len(places)), len(task.path), task.path

    return sorted(tasks, key=order)


def _task_view(run: Run, task: Task, *, with_output: bool, folding: Folding | None = None) -> TaskView:
    assert task.parent is not None
    # A task that was never reached has no row, and is cancelled along with its parent.
    never_reached = task.state == CREATED and (task.stopping or task.parent.state in FINISHED)
    usage = task.usage if folding is None else attempts.add_usage(task.usage, folding.hidden_usage.get(task.path))
    return TaskView(
        path=task.path,
        parent=task.parent.path,
        kind=task.node.kind,
        label=task.node.label,
        state=CANCELLED if never_reached else task.state,
        round=task.round,
        attempts=task.attempts,
        reason=task.reason,
        undone=task.undone,
        decision=task.decision and deepcopy(task.decision),
        started=task.started,
        ended=task.ended,
        usage=Usage(**usage) if usage else None,
        items=folding.counts.get(task.path) if folding else None,
        error=run.read(task.error),
        output=deepcopy(run.output(task)) if with_output else None,
    )


def _write_note(task: Task) -> Note:
    return Note(task.path, "May have had its effect, and was not undone" if task.in_doubt else "Done, and not undone")


def _unconsumed(run: Run, store: RunStore) -> list[Note]:
    has_any = run.root.state in FINISHED and run.root.unconsumed
    counts = Counter(event for event, _ in store.unconsumed(run.id, run.head.seq)) if has_any else {}
    return [
        Note("", f"The signal '{event}' was never consumed" + (f" ({count:,} times)" if count > 1 else ""))
        for event, count in counts.items()
    ]


def _has_lost(task: Task) -> bool:
    return task.state != SUCCEEDED and is_entrant(task)


def _note(run: Run, task: Task) -> str | None:
    if task.dropped_memory is not None:
        return f"Its writes to memory were dropped, because {task.dropped_memory} had changed since it was read"
    if task.cached_by is not None:
        return f"Not run: it reused the cached result of run {task.cached_by}"
    if task.borrowed and task.ticket is not None:
        is_keyed = isinstance(task.node, Call) and task.node.step.has_key
        return f"Not run: {'another task with the same key had done it' if is_keyed else 'its check found it done'}"
    if (
        run.root.state == SUCCEEDED
        and writes.stands(task)
        and any(_has_lost(each) for each in (task, *task.ancestors()))
    ):
        return "Lost its race, and was not undone"
    if task.state == SKIPPED and task.error is not None:
        return f"Skipped after {reasons.error_text(run, task)}{reasons.doubt_text(run, task)}"
    if task.state == SUCCEEDED and task.error is not None and task.fell_back:
        return f"Used its fallback after {reasons.error_text(run, task)}"
    return None
