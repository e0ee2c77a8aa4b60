"""A person settles a task that the engine must not guess about."""

from __future__ import annotations

from callsheet.core import attempts, failure, identity, policy, rerun, writes
from callsheet.core.approvals import asking_again, choices, supplying
from callsheet.core.decision import Decision, begin
from callsheet.core.demands import takes_turns
from callsheet.core.inputs import Resolve
from callsheet.core.structure import output_contract
from callsheet.core.task import Task
from callsheet.errors import Refused, WouldRepeat
from callsheet.flow.values import Violation
from callsheet.states import PARTLY_DONE, READY, RESOLVABLE

_HINTS = {"approval": " Approve or reject it.", "event": " Send it a signal.", "budget": " Raise its budget."}


def resolve(d: Decision, task: Task, given: Resolve) -> None:
    being_checked = task.probe is not None and task.path in d.run.live
    if task.reason not in RESOLVABLE and not being_checked:
        hint = _HINTS.get(task.reason or "", "")
        raise Refused(f"Task '{task.path}' is {task.state} and has nothing to resolve.{hint}")
    if given.attempts not in (None, task.attempts):
        raise Refused(f"Task '{task.path}' has run again since it was listed. Look at it again.")
    if given.action == "retry" and task.detail == identity.NEEDS_NAMING:
        identity.name(d, task)
        return
    # What failed before any attempt may be the task's `when`, which a retry must ask again.
    if given.action == "retry" and (task.phase or (task.reason in ("human", PARTLY_DONE) and not task.attempts)):
        try:
            rerun.revive(d, task, [task.path])
        except WouldRepeat as repeat:
            raise Refused(f"{repeat.summary} To agree, cancel the run and retry it with `repeat`.") from None
        d.offer(task)
        return
    if given.action == "output":
        if choices.carries_decision(task) or choices.carries_reviewed(task):
            raise Refused(
                f"The output of '{task.path}' holds an approval's decision, which only its approvers can give. "
                "Retry it, so that they are asked."
            )
        try:
            output = output_contract(task.node).admit(given.output, "output")
        except Violation as violation:
            raise Refused(f"The output does not fit task '{task.path}': {violation}") from None
        supplying.refuse_changes(d.run, task, output)
    if task.silent:
        d.note(task, "resolve", silent=[], late_output=None)
    reason = "unknown" if being_checked else task.reason
    if not being_checked:
        d.move(task, "wake")
    # A turn is many calls. Whatever became of the one in doubt, others may have finished, and spent their approvals.
    is_spent = reason == "unknown" and takes_turns(task) and not task.safe and given.action in ("retry", "fail")
    if is_spent:
        d.note(task, "resolve", done_before=d.run.head.seq, named=given.action == "retry")
    if given.action == "output":
        d.complete(task, output, in_doubt=False, probe=None, error=None, supplied=True)
    elif given.action == "retry":
        # An idempotent write is safe to try again whatever happened, so asking for that settles nothing.
        in_doubt = task.in_doubt and task.safe and not (task.stopping or task.beaten)
        d.note(task, "resolve", in_doubt=in_doubt, over=True, probe=None, ticket=None, failures=0, crashes=0)
        if task.done_otherwise:
            d.note(task, "resolve", done_otherwise=False, overrules_key=True)
        attempts.requeue(d, task)
        if not task.is_work:  # a sub-flow whose validators were missing
            d.later(begin, task)
        if is_spent and task.state == READY:
            asking_again.holds(d, task, d.run.head.seq)
    else:
        error = task.error or failure.keep_error(d, task, {"type": "Resolved", "message": "a person gave up on it"})
        if given.action == "skip":
            # One who skips what is partly done has been told that the next round follows.
            if reason != PARTLY_DONE and (loop := policy.trying_again(task)) and writes.standing(d.run, task):
                why = f"'{task.path}' was skipped, and may have had its effect"
                writes.bar(d, [writes.Bar(loop.path, action, why) for action in writes.possible(task.node)])
            failure.excuse(d, task, error)
        elif reason == PARTLY_DONE and policy.has_fallback_left(task):
            failure.fall_back(d, task, error)
        elif reason == "unknown":
            # The person vouches that nothing happened, so the node's own policy for a failure applies.
            d.note(task, "resolve", in_doubt=False, probe=None, ticket=None)
            _fail_without_asking_again(d, task, error)
        else:
            failure.give_up(d, task, error)


def _fail_without_asking_again(d: Decision, task: Task, error: str) -> None:
    if task.node.fallback is not None or task.node.on_failure == "skip":
        failure.fail(d, task, error)
    else:
        failure.give_up(d, task, error)
