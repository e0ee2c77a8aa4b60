"""Opening an approval's levels in turn, and closing it."""

from __future__ import annotations

from callsheet.core import failure, scope
from callsheet.core.approvals import added_signers, asking_again, edits, records, staleness
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.decision import Decision
from callsheet.core.task import Task
from callsheet.flow.nodes import MAX_SIGNERS, Approval, Level
from callsheet.flow.template import ExpressionError, Template
from callsheet.flow.values import MAX_NAME, Violation
from callsheet.states import BLOCKED


def advance(d: Decision, task: Task, node: Approval, last: Ballot | None, comment: str | None) -> None:
    """Opens the first level that is due and not met, or approves if there is none.

    `last` is the level that was open. It is met, unless an edit has interrupted it.
    """
    met = [*last.met, last.level] if last and last.is_met else []
    by = last.signers if last else []
    expires = last.expires if last else None if node.timeout is None else d.now + node.timeout
    try:
        index = next_level(d, task, node, met, last)
        ballot = None if index is None else _open(d, task, node, index, by, met, expires)
    except (ExpressionError, Violation) as error:
        fail_closed(d, task, failure.describe(d, task, error))
        return
    if ballot and last:
        ballot.follow(last)
    if ballot is None:
        _wake(d, task, by)
        decision = {"approved": True, "by": by, "comment": comment, "value": d.run.read(task.shown)}
        if task.asked_again is None:
            d.complete(task, decision)
        else:
            asking_again.confirm(d, task, decision)
    else:
        post(d, task, ballot)
        records.audit(d, task, "ask", ballot.level)
        records.notify(d, task, node, "asked", asked := ballot.asked())
        if asked is None:  # a notice for anyone reaches no person
            records.notify(d, task, node, "asked", [name for name in ballot.voided if not ballot.why_not(name)])


def next_level(d: Decision, task: Task, node: Approval, met: list[int], last: Ballot | None) -> int | None:
    """Those passed over are tried again, since an edit can make one due. One that has been opened stays due."""
    shown = d.run.read(task.shown)
    opened = [last.level, *map(int, last.shelved)] if last else []
    levels = ((index, level) for index, level in enumerate(node.ladder) if index not in met)
    due = (index for index, level in levels if index in opened or edits.is_due(d.run, task, node, level, shown))
    return next(due, None)


def post(d: Decision, task: Task, ballot: Ballot) -> None:
    asked = ballot.asked()
    if task.state == BLOCKED:
        staleness.remember(task, ballot, asked)
    facts = {"ballot": ballot.facts(), "approvers": asked, "wake_at": ballot.wake_at}
    if task.state == BLOCKED:
        d.note(task, "ballot", **facts)
    else:
        d.move(task, "block", reason="approval", **facts)


def refuse(
    d: Decision, task: Task, node: Approval, type: str, message: str, by: list[str], comment: str | None
) -> None:
    _wake(d, task, by)
    if node.on_reject == "continue" and task.asked_again is None:  # else the flow has already gone on as approved
        d.complete(task, {"approved": False, "by": by, "comment": comment, "value": d.run.read(task.shown)})
    else:
        fail_closed(d, task, failure.keep_error(d, task, {"type": type, "message": message}))


def fail_closed(d: Decision, task: Task, error: str) -> None:
    """No policy may absorb it: skipping an approval that could not be put would let through what it guards."""
    _wake(d, task, [])
    failure.fail(d, task, error, fatal=True)


def people(d: Decision, task: Task, written: Template) -> list[str]:
    """A group stands for its members as they are now."""
    names = scope.evaluate(d.run, task, written)
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name.isprintable() for name in names)):
        raise Violation(f"approvers must be a list of one or more names, not {names!r:.200}")
    if len(longest := max(names, key=len)) > MAX_NAME:
        raise Violation(f"the approver {longest!r:.40}... has {len(longest):,} characters; the limit is {MAX_NAME}")
    if len(names) > MAX_SIGNERS:
        raise Violation(f"there are {len(names):,} approvers; the limit is {MAX_SIGNERS:,}")
    return list(dict.fromkeys(member for name in names for member in d.run.history.members(name)))


def _wake(d: Decision, task: Task, by: list[str]) -> None:
    if task.state == BLOCKED:
        d.move(task, "wake", decided_by=by[-1] if by else None)


def _open(
    d: Decision, task: Task, node: Approval, index: int, by: list[str], met: list[int], expires: float | None
) -> Ballot:
    level: Level = node.ladder[index]
    barred = [] if node.allow_starter else list(d.run.root.started_by)
    pool = (
        None if level.approvers is None else [name for name in people(d, task, level.approvers) if name not in barred]
    )
    needed = 1 if level.need == "any" else max(len(pool or ()), 1) if level.need == "all" else level.need
    if pool is not None:
        if len(pool) < needed:
            without = f", since {' and '.join(barred)} started the run and may not" if barred else ""
            raise Violation(f"level {index + 1} needs {needed} to sign, and only {len(pool)} can{without}")
        # A second level is a second pair of eyes, wherever there are enough.
        others = [name for name in pool if name not in by]
        pool = others if len(others) >= needed else pool
    remind_at = None if node.remind is None else d.now + node.remind
    escalate_at = None if node.escalate is None else d.now + node.escalate.after
    added = added_signers.due_at(d.run, task, index, by)
    return Ballot(
        index, pool, needed, by, expires, remind_at, escalate_at, barred or None, added=added, met=met, edited=False
    )
