"""Forking a stored run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from callsheet.catalog.versions import Catalog
from callsheet.core import family, inputs
from callsheet.core.decide import decide
from callsheet.core.fork import Inheritance, plan_fork
from callsheet.core.run import Loan, Run
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.flow.definition import Definition, StoredDefinition
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json
from callsheet.operations import relatives
from callsheet.reading import inspection
from callsheet.reading.views import ForkPlan, Note
from callsheet.runtime.requests import Request
from callsheet.runtime.scheduling.second_starts import was_deleted
from callsheet.runtime.starts import start_request
from callsheet.states import CREATED, OPEN
from callsheet.store.dialect import Dialect
from callsheet.store.families import FamilyStore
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
    repeat: Collection[str] = ()
    replace: bool = False


def prepare(store: RunStore, catalog: Catalog, fork: Fork, now: float) -> tuple[ForkPlan, Request]:
    """Refuses a fork that would repeat a write which it does not name."""
    planned, request = plan(store, catalog, fork, now)
    refuse_repeats(planned, fork.repeat)
    return planned, request


def refuse_repeats(planned: ForkPlan, named: Iterable[str]) -> None:
    family.refuse_unnamed("fork", planned.why_repeated, named)


def plan(store: RunStore, catalog: Catalog, fork: Fork, now: float) -> tuple[ForkPlan, Request]:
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
    if (flow := fork.flow) is None:
        flow = stored = StoredDefinition(store.spec(head.flow_hash))
        if fork.edited:
            stored.rules = stored.absent_rules()
    if flow.name != head.flow:
        raise Refused(f"Run {head.id} is of flow '{head.flow}', so it cannot be forked onto '{flow.name}'.")
    input = fork.input if fork.edited else parent.read(parent.root.input)
    request = start_request(flow, input, fork.id, head.priority, None, fork.user, now)
    kin, replaces = relatives.look_up(store, catalog, head.id), fork.replace and parent.root.state in OPEN
    kin.take_in(parent)
    if replaces:
        kin.seqs[head.id] = head.seq
    start = request.input
    assert isinstance(start, inputs.Start)
    try:
        inheritance = plan_fork(
            parent, load, reached[fork.task], flow.root, parent.decode(start.input), kin.writes, replaces=replaces
        )
    except ExpressionError as error:
        raise Refused(f"The flow's shared values cannot be worked out from this input: {error}") from None
    start.parent, start.heirlooms, start.starters = head.id, inheritance.heirlooms, parent.root.started_by
    signals = store.unconsumed(head.id, head.seq)
    data = store.payloads(head.id, [ref for _, ref in signals])
    start.mailbox = [(event, data[ref]) for event, ref in signals]
    again = [Note(path, why) for path, why in inheritance.again.items()]
    start.conflicts, start.repeat = inheritance.conflicts, list(fork.repeat)
    start.approved_again = [*inheritance.approved_again, *kin.approved_again]
    start.is_restored = relatives.predates_restore(store, parent)
    start.signers = [*parent.root.signers_added, *kin.signers]
    request.needs_lock, request.others = True, {head.id, *kin.members}
    request.before = partial(_join_family, request.run, kin, inheritance, fork.user, replaces)
    return ForkPlan(head.id, inheritance.kept, again, list(inheritance.repeats), inheritance.repeats), request


def _join_family(
    id: str,
    kin: relatives.Relatives,
    inheritance: Inheritance,
    user: str | None,
    replaces: bool,
    runs: Mapping[str, Run],
    db: Dialect,
    now: float,
) -> None:
    # So a fork is stored either before its parent is deleted, which then spares its artifacts, or not at all.
    if (parent := runs.get(kin.run)) is None:
        raise NotFound(f"Run '{kin.run}' was deleted while it was being forked.")
    kin.confirm(runs, db, now)
    if replaces:
        decide(parent, inputs.Cancel(user, inheritance.undoable), now)
    RunStore(db).share_signal_receipts(parent.id, id)
    families = FamilyStore(db)
    families.add(parent.id, id, parent.head.span_id)
    kept = (parent.at(path) for path in inheritance.lent)
    families.lend(parent.id, [Loan(task.path, task.round_of_work, id, task.path) for task in kept])
