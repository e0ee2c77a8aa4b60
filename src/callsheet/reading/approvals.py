"""A person's open decisions, and the record of past ones."""

from __future__ import annotations

from dataclasses import dataclass

from callsheet import paths
from callsheet.catalog.versions import Catalog
from callsheet.core.approvals import edits, staleness
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.errors import NotFound
from callsheet.flow.names import check_name
from callsheet.flow.nodes import Approval
from callsheet.flow.values import Json, JsonObject, decode
from callsheet.reading.views import View
from callsheet.store.approvals import ApprovalStore
from callsheet.store.dialect import Row
from callsheet.store.runs import RunStore

PAGE = 1000


@dataclass(frozen=True, slots=True)
class OpenApproval(View):
    """An approval as it is put to one person. Pass `seen` back with their answer.

    `approvers` is those whose turn it is, or None for anyone. `editable` is the fields that the person may change, or
    None for the whole value. `advises` is the signer who has asked them for advice, if that is all they are asked for.
    """

    run: str
    flow: str
    task: str
    label: str | None
    round: int
    level: int
    levels: int
    started: float | None
    until: float | None
    show: Json
    seen: str
    schema: JsonObject
    editable: list[str] | None
    advises: str | None
    approvers: list[str] | None
    signed: list[str]
    delegates: dict[str, str]
    send_back_to: list[str]
    jump_to: list[str]


@dataclass(frozen=True, slots=True)
class AuditRecord(View):
    """`shown` is what the actor had before them, and `edited` what they changed it to. The engine has no `actor`."""

    time: float
    run: str
    seq: int
    flow: str
    task: str
    round: int
    level: int
    action: str
    actor: str | None
    channel: str | None
    to: str | None
    position: str | None
    seen: str
    comment: str | None
    shown: Json
    edited: Json


def inbox(
    store: RunStore, catalog: Catalog, user: str | None, limit: int, now: float, after: Row | None = None
) -> list[OpenApproval]:
    """The longest waiting first. Those that have expired by `now` are left out, even if no worker has closed them.

    `after` is `started`, `run` and `task` of the last one already seen.
    """
    found: list[OpenApproval] = []
    for page in ApprovalStore(store.db).waiting_for(user, now, min(limit, PAGE), after) if limit > 0 else ():
        runs = _runs_with(store, catalog, page)
        for id, path in page:
            task = runs[id].at(path)
            if user is None or Ballot(**task.ballot or {}).why_not(user) is None:
                found.append(_view(runs[id], task, user))
                if len(found) == limit:
                    return found
    return found


def _runs_with(store: RunStore, catalog: Catalog, tasks: list[tuple[str, str]]) -> dict[str, Run]:
    """With those tasks, their ancestors and what they show, in three reads."""
    wanted = set(tasks)
    for id, path in tasks:
        while path:
            wanted.add((id, path := paths.parent(path)))
    rows = store.tasks_across(wanted)
    runs = {
        id: Run(head, catalog.version(head.flow_hash, store).root, store, rows[id])
        for id, head in store.heads(rows).items()
    }
    shown = [(id, facts["shown"]) for id in rows for _, _, facts in rows[id] if facts.get("shown")]
    for id, ref, body in store.payloads_across(shown):
        runs[id].new_payloads[ref] = body
    return runs


def open_approval(store: RunStore, catalog: Catalog, id: str, path: str, user: str | None = None) -> OpenApproval:
    if (head := store.heads([id]).get(id)) is None:
        raise NotFound(f"There is no run '{id}'.")
    run = Run(head, catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""]))
    task = run.at(path)
    if task.phase == paths.REVIEW:
        task = run.child(task, paths.REVIEW)
    if task.reason != "approval":
        raise NotFound(f"Task '{path}' of run {id} is not waiting for approval.")
    return _view(run, task, user)


def audit_filters(run: str | None, flow: str | None, actor: str | None) -> dict[str, str]:
    given = {"run": run, "flow": flow, "actor": actor}
    return {column: check_name(value, f"`{column}`") for column, value in given.items() if value is not None}


def audit(
    store: RunStore, filters: dict[str, str], since: float, until: float, after: Row | None, limit: int
) -> list[AuditRecord]:
    """`after` is `time`, `run` and `seq` of the last one already seen."""
    return [_record(row) for row in ApprovalStore(store.db).records(filters, since, until, after, limit)]


def _record(row: Row) -> AuditRecord:
    return AuditRecord(*[*row[:-3], *(body and decode(body) for body in row[-3:])])


def _view(run: Run, task: Task, user: str | None) -> OpenApproval:
    node, ballot, shown = task.node, Ballot(**task.ballot or {}), run.read(task.shown)
    assert isinstance(node, Approval)
    advises = ballot.delegates.get(user) if user else None
    may_route = task.asked_again is None
    return OpenApproval(
        run=run.id,
        flow=run.head.flow,
        task=task.path,
        label=next((each.node.label for each in (task, *task.ancestors()) if each.node.label), None),
        round=task.round,
        level=ballot.level + 1,
        levels=len(node.ladder),
        started=task.started,
        until=ballot.expires,
        show=shown,
        seen=staleness.seen_by(run, task, ballot, user),
        schema=node.editable.schema,
        editable=[] if advises else edits.editable(task, node),
        advises=advises,
        approvers=task.approvers,
        signed=ballot.signers,
        delegates=ballot.delegates,
        send_back_to=list(node.send_back_to) if may_route else [],
        jump_to=list(node.jump_to) if may_route else [],
    )
