"""Reading a stored run, now or as it stood at any event."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from callsheet.core import attempts, paths
from callsheet.core.commands import request_id, span_id
from callsheet.core.paths import COMPENSATE, FALLBACK, REVIEW
from callsheet.core.run import Run, RunHead
from callsheet.core.states import BLOCKED, CANCELLED, CREATED, FAILED, FINISHED, RUNNING, SKIPPED, SUCCEEDED
from callsheet.core.task import Task
from callsheet.engine import reasons
from callsheet.engine.artifacts import artifacts_of_task
from callsheet.engine.catalog import Catalog
from callsheet.engine.presence import LEASE
from callsheet.engine.views import EventView, Note, RunView, TaskDetail, TaskView, Usage
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.flow.nodes import Block, Call
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import JsonObject, Violation
from callsheet.store.artifacts import ArtifactStore
from callsheet.store.limits import GateStore
from callsheet.store.runs import RunStore
from callsheet.store.workers import WorkerStore


def load(store: RunStore, catalog: Catalog, id: str, at: int | None = None) -> Run:
    """The whole run: from its snapshot, or by folding its events up to `at`."""
    head = _head(store, id)
    flow = catalog.version(head.flow_hash, store).root
    if at is None:
        run = Run(head, flow, store, store.open_tasks([id])[id])
        run.below(run.root)
        return run
    if not 1 <= at <= head.seq:
        raise Refused(f"Run {id} has events 1 to {head.seq}, so there is none numbered {at}.")
    run = Run(replace(head, seq=0, parked=None), flow, store)
    for event in store.events(id, until=at):
        run.apply(event)
        run.head.updated = event.time
    return run


def run_view(store: RunStore, catalog: Catalog, id: str, at: int | None, now: float) -> RunView:
    run = load(store, catalog, id, at)
    head, root = run.head, run.root
    state = BLOCKED if head.parked is not None else run.state if root.started else RUNNING
    tasks = list(_in_tree_order(run, root))
    if at is not None:
        run.outputs(tasks)
    waits = reasons.waiting(run, now if at is None else head.updated)
    workers = None
    if at is None and state == RUNNING:
        if run.ready:
            waits += reasons.at_gates(run, catalog.config, GateStore(store.db).all(), now)
        workers = [worker for worker in WorkerStore(store.db).all() if not worker.gone and worker.silence < LEASE]
    spent: JsonObject = reduce(attempts.add_usage, (task.usage for task in run.below(root) if task.usage), {})
    return RunView(
        *(id, head.flow, state, head.trace_id, head.created, head.updated),
        version=head.flow_hash,
        seq=head.seq,
        priority=head.priority,
        forked_from=root.forked_from,
        status=reasons.status(run, state, waits, workers),
        input=run.read(root.input),
        output=run.output(root) if state == SUCCEEDED else None,
        error=run.read(root.error) if state == FAILED else None,
        notes=[Note(task.path, text) for task in tasks if (text := _note(run, task))],
        waiting=waits,
        usage=Usage(**spent),
        tasks=[_task_view(run, task, with_output=at is not None) for task in tasks],
    )


def task_detail(store: RunStore, catalog: Catalog, id: str, path: str, at: int | None) -> TaskDetail:
    run = load(store, catalog, id, at)
    tasks = {task.path: task for task in _in_tree_order(run, run.root)}
    if path not in tasks:
        raise NotFound(f"Run {id} has no task '{path}'.{did_you_mean(path, list(tasks)[:2000])}")
    task, inputs = tasks[path], None
    if task.is_work and task.state != CREATED:
        with suppress(ExpressionError, Violation):  # the task's own error says why
            inputs = attempts.inputs_of(run, task)
    keyed = isinstance(task.node, Call) and task.node.step.has_key
    return TaskDetail(
        task=_task_view(run, task, with_output=False),
        inputs=inputs if task.shown is None else run.read(task.shown),
        output=run.output(task),
        artifacts=artifacts_of_task(ArtifactStore(store.db), id, path, task.round) if task.completed else [],
        rejected_output=run.read(task.kept),
        request_id=request_id(run.head.span_id, id, path, task.epoch) if task.attempts and not keyed else None,
    )


def event_views(store: RunStore, id: str, after: int) -> list[EventView]:
    head, views = _head(store, id), []
    rounds: dict[str, int] = {}
    started: dict[str, float] = {}
    for event in store.events(id):
        path = event.task
        rounds[path] = event.round
        if event.type == "start":
            started[path] = event.time
        took = None
        if event.source == RUNNING or event.target in FINISHED:
            took = round(1000 * (event.time - started[path]), 3) if path in started else None
        if event.target == CREATED:
            started.pop(path, None)
        if event.seq > after:
            parent = paths.parent(path)
            above = span_id(head.span_id, parent, rounds.get(parent, 1)) if path else head.parent_span_id
            views.append(
                EventView(
                    seq=event.seq,
                    time=event.time,
                    trace_id=head.trace_id,
                    span_id=span_id(head.span_id, path, event.round),
                    parent_span_id=above,
                    task=path,
                    round=event.round,
                    kind=event.kind,
                    type=event.type,
                    source=event.source,
                    target=event.target,
                    duration_ms=took,
                    actor=event.actor,
                    payload=event.facts,
                )
            )
    return views


def _head(store: RunStore, id: str) -> RunHead:
    if (head := store.heads([id]).get(id)) is None:
        raise NotFound(f"There is no run '{id}'.")
    return head


def _in_tree_order(run: Run, parent: Task) -> Iterator[Task]:
    """A block lists all its nodes once it has started. Other tasks are listed when they are reached."""
    children = parent.children
    tasks = [children[key] for key in sorted(key for key in children if isinstance(key, int))]
    tasks += [children[key] for key in (FALLBACK, REVIEW, COMPENSATE) if key in children]
    tasks = [task for task in tasks if task.state != CREATED]
    if isinstance(parent.node, Block) and parent.started is not None:
        tasks = run.children(parent, parent.node.nodes) + tasks
    for task in tasks:
        yield task
        yield from _in_tree_order(run, task)


def _task_view(run: Run, task: Task, *, with_output: bool) -> TaskView:
    assert task.parent is not None
    # A task that was never reached has no row, and is cancelled along with its parent.
    never_reached = task.state == CREATED and (task.stopping or task.parent.state in FINISHED)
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
        started=task.started,
        ended=task.ended,
        usage=Usage(**task.usage) if task.usage else None,
        error=run.read(task.error),
        output=run.output(task) if with_output else None,
    )


def _note(run: Run, task: Task) -> str | None:
    if task.cached_by is not None:
        return f"Not run: it reused the cached result of run {task.cached_by}"
    if task.borrowed and task.ticket is not None:
        return "Not run: another task with the same key had done it"
    if task.state == SKIPPED and task.error is not None:
        return f"Skipped after {reasons.error_text(run, task)}"
    if task.state == SUCCEEDED and task.error is not None and task.fell_back:
        return f"Used its fallback after {reasons.error_text(run, task)}"
    return None
