"""Forking a stored run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from callsheet.core import inputs
from callsheet.core.fork import plan_fork
from callsheet.core.states import CREATED
from callsheet.engine.catalog import Catalog
from callsheet.engine.reading import inspection
from callsheet.engine.requests import Request
from callsheet.engine.scheduling.second_starts import was_deleted
from callsheet.engine.starts import start_request
from callsheet.engine.views import ForkPlan, Note
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.flow.definition import Definition
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, decode, encode
from callsheet.store.dialect import Dialect
from callsheet.store.pruning import PruneStore
from callsheet.store.runs import RunStore


@dataclass(frozen=True, slots=True)
class Fork:
    """Without `flow` or `edited`, the parent's own version and input are used."""

    parent: str
    task: str
    flow: Definition | None
    edited: bool
    input: Json
    id: str | None = None
    user: str | None = None


def _hold_parent(id: str, db: Dialect) -> bool:
    """So a fork is stored either before its parent is deleted, which then spares its artifacts, or not at all."""
    if not RunStore(db).heads([id], lock=True):
        raise NotFound(f"Run '{id}' was deleted while it was being forked.")
    return True


def prepare(store: RunStore, catalog: Catalog, fork: Fork, now: float) -> tuple[ForkPlan, Request]:
    load = partial(inspection.load, store, catalog, fork.parent)
    parent = load()
    head = parent.head
    reached = {task.path: task for task in parent.below(parent.root) if task.state != CREATED}
    if fork.task not in reached:
        hint = did_you_mean(fork.task, list(reached)[:2000])
        raise NotFound(f"Run {head.id} has not reached a task '{fork.task}'.{hint}")
    if fork.id is not None and store.heads([fork.id]):
        raise Refused(f"Run '{fork.id}' already exists. Use another id.")
    if fork.id is not None and PruneStore(store.db).deleted([fork.id]):
        raise was_deleted(fork.id)
    flow = fork.flow or Definition(store.spec(head.flow_hash), {})
    if flow.name != head.flow:
        raise Refused(f"Run {head.id} is of flow '{head.flow}', so it cannot be forked onto '{flow.name}'.")
    input = fork.input if fork.edited else parent.read(parent.root.input)
    request = start_request(flow, input, fork.id, head.priority, None, fork.user, now)
    request.claim, request.needs_lock = partial(_hold_parent, head.id), True
    start = request.input
    assert isinstance(start, inputs.Start)
    try:
        inheritance = plan_fork(parent, load, reached[fork.task], flow.root, decode(start.input))
    except ExpressionError as error:
        raise Refused(f"The flow's shared values cannot be worked out from this input: {error}") from None
    start.parent, start.heirlooms, start.starters = head.id, inheritance.heirlooms, parent.root.started_by
    start.mailbox = [(event, encode(parent.read(ref))) for event, ref in parent.root.mailbox]
    again = [Note(path, why) for path, why in inheritance.again.items()]
    return ForkPlan(head.id, inheritance.kept, again, inheritance.repeats), request
