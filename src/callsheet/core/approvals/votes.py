"""What each answer to an approval does. A refused one has changed nothing."""

from __future__ import annotations

from collections.abc import Callable

from callsheet.core.approvals import added_signers, edits, levels, records, routes, staleness
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.decision import Decision
from callsheet.core.inputs import Vote
from callsheet.core.task import Task
from callsheet.errors import Refused
from callsheet.flow.nodes import Approval
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Violation
from callsheet.paths import REVIEW

NUDGE_INTERVAL = 60.0


def cast(d: Decision, task: Task, vote: Vote) -> None:
    if task.phase == REVIEW:
        task = d.run.child(task, REVIEW)
    node = task.node
    if not isinstance(node, Approval):
        raise Refused(f"Task '{task.path}' is not an approval.")
    if task.reason != "approval":
        raise Refused(f"Task '{task.path}' is not waiting for approval: {_why_closed(task)}{staleness.sender(task)}.")
    ballot = Ballot.of(task)
    if vote.action == "nudge":
        _nudge(d, task, node, ballot, vote)
        return
    staleness.require_current(d.run, task, ballot, vote)
    if task.asked_again is not None and (vote.edited or vote.action in ("send_back", "jump")):
        raise Refused(
            f"'{task.path}' is asked again only so that a write may be repeated. Approve it as it is, or reject."
        )
    if vote.action == "reassign":
        _hand_on(d, task, node, ballot, vote)
        return
    if why_not := ballot.why_not(vote.user):
        asked = f" It waits for: {', '.join(task.approvers)}." if task.approvers else ""
        signed = f" Signed: {', '.join(ballot.signers)}." if ballot.signers else ""
        raise Refused(f"'{vote.user}' may not decide '{task.path}': {why_not}.{asked}{signed}")
    staleness.require_unambiguous(d.run, task, node, ballot, vote)
    act = _advise if vote.user in ballot.delegates else _ACTIONS[vote.action]
    act(d, task, node, ballot, vote)


def _why_closed(task: Task) -> str:
    if task.decided_by:
        return f"{task.decided_by} has already decided"
    expires = task.ballot["expires"] if task.ballot else None
    if expires is not None and task.ended is not None and task.ended >= expires:
        return "it has expired, since nobody decided before its timeout"
    return f"it is {task.state}"


def _approve(d: Decision, task: Task, node: Approval, ballot: Ballot, vote: Vote) -> None:
    value = edits.admit(d.run, task, node, vote.value, vote.computed) if vote.edited else edits.UNCHANGED
    edited = None if value is edits.UNCHANGED else d.keep(value)
    voids = edited is not None or _may_precede_edit(d, task, node, ballot)
    ballot.edited = edited is not None or edits.was_edited(d.run, task, node, ballot)
    records.audit(d, task, vote.action, ballot.level, vote, edited)
    for level, signer in ballot.void() if voids else ():
        records.audit(d, task, "void", level, to=signer)
    if edited is not None:
        d.note(task, "edit", shown=edited, edited=True, shown_before=True)
    ballot.sign(vote.user)
    if ballot.is_met or voids:
        levels.advance(d, task, node, ballot, vote.comment)
    else:
        _repost(d, task, node, ballot)


def _may_precede_edit(d: Decision, task: Task, node: Approval, ballot: Ballot) -> bool:
    """A ballot that was stored when edits voided nothing does not say which signatures came before one."""
    has_others = len(ballot.earlier) + len(ballot.signed) > 1
    return ballot.edited is None and has_others and edits.was_edited(d.run, task, node, ballot)


def _jump(d: Decision, task: Task, node: Approval, ballot: Ballot, vote: Vote) -> None:
    """An approval that also skips ahead, and so only from the one whose signature is the last."""
    passed = routes.passed_by_jump(d, task, node, vote.to or "")
    trial = Ballot.of(task)
    trial.sign(vote.user)
    try:
        is_last = trial.is_met and levels.next_level(d, task, node, [*ballot.met, ballot.level], ballot) is None
    except (ExpressionError, Violation):
        is_last = False
    if not is_last or _may_precede_edit(d, task, node, ballot):
        raise Refused(f"A jump cannot pass the others who must sign '{task.path}'. Approve it instead.")
    _approve(d, task, node, ballot, vote)
    for other in passed:
        d.note(other, "jumped", jumped=[task.key, task.round])


def _reject(d: Decision, task: Task, node: Approval, ballot: Ballot, vote: Vote) -> None:
    records.audit(d, task, "reject", ballot.level, vote)
    message = f"{vote.user} rejected it" + (f": {vote.comment}" if vote.comment else "")
    levels.refuse(d, task, node, "Rejected", message, [vote.user], vote.comment)


def _send_back(d: Decision, task: Task, node: Approval, ballot: Ballot, vote: Vote) -> None:
    holder, target = routes.check_send_back(d, task, node, vote.to or "")
    records.audit(d, task, "send_back", ballot.level, vote)
    d.note(task, "ballot", shown_before=True, sent_back=[task.round, vote.user])
    routes.send_back(d, holder, target, d.keep(vote.comment))


def _hand_on(d: Decision, task: Task, node: Approval, ballot: Ballot, vote: Vote) -> None:
    to = vote.to or ""
    if d.run.history.members(to) != [to]:
        raise Refused(f"'{to}' is a group. Name one person.")
    if vote.action == "add_signer":
        ballot.add(vote.user, to, vote.position)
    elif to == (vote.holder or vote.user):
        raise Refused(f"'{to}' has it already.")
    elif vote.holder is not None:
        ballot.reassign(vote.holder, to)
    elif vote.action == "transfer":
        ballot.transfer(vote.user, to)
    else:
        ballot.delegate(vote.user, to)
        d.note(task, "ballot", shown_before=True)  # in a later round, the adviser may be a signer
    records.audit(d, task, vote.action, ballot.level, vote)
    _repost(d, task, node, ballot, also=None if ballot.why_not(to) else to)
    added_signers.remember(d, task)


def _advise(d: Decision, task: Task, node: Approval, ballot: Ballot, vote: Vote) -> None:
    """A delegate's answer is advice, with which the approval returns to its owner."""
    owner = ballot.delegates.pop(vote.user)
    if vote.action not in ("approve", "reject") or vote.edited:
        raise Refused(f"'{vote.user}' is {owner}'s delegate, and can only advise to approve or to reject.")
    if vote.user not in ballot.advisers:
        ballot.advisers.append(vote.user)
    records.audit(d, task, f"advise_{vote.action}", ballot.level, vote)
    levels.post(d, task, ballot)
    records.notify(d, task, node, "returned", [owner])
    if ballot.why_not(vote.user) is None:  # an escalation has given them a seat meanwhile
        records.notify(d, task, node, "asked", [vote.user])


def _nudge(d: Decision, task: Task, node: Approval, ballot: Ballot, vote: Vote) -> None:
    if not node.notify:
        raise Refused(f"'{task.path}' has no `notify`, so there is no way to reach its approvers.")
    if ballot.nudged_at is not None and abs(d.now - ballot.nudged_at) < NUDGE_INTERVAL:
        raise Refused(f"'{task.path}' was nudged less than {NUDGE_INTERVAL:g} s ago.")
    ballot.nudged_at = d.now
    records.audit(d, task, "nudge", ballot.level, vote)
    levels.post(d, task, ballot)
    records.notify(d, task, node, "nudge", ballot.asked())


def _repost(d: Decision, task: Task, node: Approval, ballot: Ballot, also: str | None = None) -> None:
    """Tells those whose turn has come."""
    before = task.approvers
    levels.post(d, task, ballot)
    now = task.approvers if task.approvers is not None else [also] if also else []
    records.notify(d, task, node, "asked", [name for name in now if name not in (before or ())])


_ACTIONS: dict[str, Callable[[Decision, Task, Approval, Ballot, Vote], None]] = {
    "approve": _approve,
    "reject": _reject,
    "send_back": _send_back,
    "jump": _jump,
    "transfer": _hand_on,
    "delegate": _hand_on,
    "add_signer": _hand_on,
}
