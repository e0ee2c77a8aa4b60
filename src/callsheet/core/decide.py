"""The core's entry: an input and the time go in, and events come out on `run.events`, already applied."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from callsheet.core import (
    attempts,
    budgets,
    failure,
    family,
    fork,
    inputs,
    mailbox,
    misdated,
    rerun,
    resolution,
    scope,
    validation,
    writes,
)
from callsheet.core.approvals import added_signers, votes
from callsheet.core.commands import Command
from callsheet.core.decision import Decision, begin
from callsheet.core.kinds import KINDS, wait
from callsheet.core.lifecycle import Lifecycle
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.errors import NotFound, Refused, did_you_mean
from callsheet.states import CREATED, FINISHED, READY, SUCCEEDED

_PLACING: Final = (inputs.Dispatch, inputs.Hold, inputs.Begin)


def decide(run: Run, given: inputs.Input | inputs.Placing, now: float) -> Command | None:
    """Raises `Refused` before `given` has changed anything. Timers that were already due fire either way.

    Only a `Dispatch` gives a command, which is to be carried out once the events are committed.
    """
    d = Lifecycle(run, now)
    if isinstance(given, _PLACING):
        return _place(d, run.ready.get(given.task) or run.at(given.task), given)
    while (task := run.pop_timer(now)) is not None:
        _fire(d, task)
    d.actor = getattr(given, "user", None)
    _HANDLERS[type(given)](d, given)
    d.follow_through()
    return None


def _place(d: Lifecycle, task: Task, given: inputs.Placing) -> Command | None:
    if isinstance(given, inputs.Dispatch):
        if command := attempts.start(d, task, given.worker, idempotent=given.idempotent, rates=given.rates):
            return command
    elif isinstance(given, inputs.Hold):
        attempts.hold(d, task, given.reason, given.detail)
        return None
    else:
        d.begin(task)
    d.follow_through()
    return None


def _fire(d: Lifecycle, task: Task) -> None:
    if task.rewound and misdated.is_put_back(d, task):
        return
    if task.reason == "key":
        d.move(task, "release")
    elif task.is_work and task.phase is None:
        d.run.offered.append(task)
    elif task.state == READY and d.is_full:
        d.run.passed_over.append(task)  # deferring it again would log an event for each commit that it waits
    elif task.state == READY:
        d.begin(task)
        d.follow_through()
    else:
        d.move(task, "wake")
        d.guarded(task, KINDS[task.node.kind].on_timer)
        d.follow_through()


def _start(d: Decision, given: inputs.Start) -> None:
    d.run.new_payloads[d.run.head.input] = given.input
    d.move(d.run.root, "ready", input=d.run.head.input)
    d.actor = None
    if given.user is not None or given.starters:
        starters = dict.fromkeys(filter(None, (*given.starters, given.user)))
        d.note(d.run.root, "starter", started_by=list(starters))
    if given.parent is not None:
        d.note(d.run.root, "fork", forked_from=given.parent)
        for event, data in given.mailbox:
            mailbox.put(d, event, d.run.keep(data))
        family.note(d, given.conflicts, set(given.repeat))
        family.note_repeats(d, given.approved_again)
        added_signers.take_over(d, given.signers)
        fork.inherit(d, given.heirlooms)
    scope.block_memo(d.run.root).given = given.input  # or a first step that has to queue would read it back
    d.begin(d.run.root)
    if given.is_restored:
        _hold(d, d.run.root)


def _report(d: Decision, given: inputs.Report) -> None:
    attempts.settle(d, d.run.live.get(given.task) or d.run.at(given.task), given.ticket, given.outcome)


def _lost(d: Decision, given: inputs.Lost) -> None:
    if task := d.run.live.get(given.task):
        attempts.lose(d, task, dead=given.dead, idempotent=given.idempotent)


def _release(d: Decision, given: inputs.Release) -> None:
    for task in [task for task in d.run.held.values() if task.reason in given.reasons]:
        d.move(task, "release")
        if not task.is_work:
            d.later(begin, task)


def _signal(d: Decision, given: inputs.Signal) -> None:
    _require_open(d.run, "signal")
    wait.signal(d, given.event, given.data)


def _raise_budget(d: Decision, given: inputs.RaiseBudget) -> None:
    named = None if given.task is None else _find(d.run, given.task)
    budgets.raise_limits(d, budgets.holder_to_raise(d.run, named), given.limits)


def _cancel(d: Decision, given: inputs.Cancel) -> None:
    _require_open(d.run, "cancel")
    for path in given.keeping:
        d.note(d.run.at(path), "hand_over", handed_over=d.run.root.round)
    if d.run.root.stop == "fail" and d.run.live:
        d.note(d.run.root, "call_off", called_off=True)
    failure.halt(d, d.run.root, interrupt=True)
    if d.run.root.paused:  # or its compensations could never start
        _go_on(d)


def _pause(d: Decision, given: inputs.Pause) -> None:
    _require_open(d.run, "pause")
    if not d.run.root.paused:
        d.note(d.run.root, "pause", paused=True)


def _hold(d: Decision, root: Task) -> None:
    if root.state not in FINISHED:
        d.note(root, "restore", paused=True, restored=True)


def _resume(d: Decision, given: inputs.Resume) -> None:
    _require_open(d.run, "resume")
    if d.run.root.paused:
        _go_on(d, **({"restored": False, "vouched_at": d.now} if d.run.root.restored else {}))


def _go_on(d: Decision, **facts: Any) -> None:
    run = d.run
    d.note(run.root, "resume", paused=False, **facts)
    for task in (*run.ready.values(), *run.held.values()):
        if task.is_work and task.phase is None:
            if attempts.is_startable(run, task, d.now):
                run.offered.append(task)
        else:
            d.later(begin, task)


def _retry(d: Decision, given: inputs.Retry) -> None:
    run, root = d.run, d.run.root
    if root.state == SUCCEEDED:
        raise Refused(f"Run {run.id} succeeded, so there is nothing to retry. Fork it to run a part again.")
    if root.state not in FINISHED:
        if root.stop:
            run.open_children(root)
        pending = writes.named([*run.live, *run.blocked])
        why = f"it is stopping, and must first settle {pending}" if root.stop else f"it is still {run.state}"
        raise Refused(f"Run {run.id} cannot be retried: {why}.")
    if root.fatal:
        raise Refused(f"Run {run.id} cannot be retried, because {run.read(root.error)['message']}. Fork it instead.")
    rerun.revive(d, root, given.repeat, given.elsewhere)
    family.note_repeats(d, given.approved_again)
    added_signers.take_over(d, given.signers)
    d.offer(root)
    if given.is_restored:
        d.later(_hold, root)  # once the root has begun, and before any node does


def _require_open(run: Run, verb: str) -> None:
    if run.root.state in FINISHED:
        raise Refused(f"Cannot {verb} run {run.id}: it has ended as {run.root.state}.")


def _find(run: Run, path: str) -> Task:
    try:
        task = run.at(path)
    except NotFound as error:
        raise NotFound(f"{error}{did_you_mean(path, run.blocked)}") from None
    if task.state == CREATED and not task.sent_back:
        raise Refused(f"Task '{path}' of run {run.id} has not started.")
    return task


_HANDLERS: dict[type, Callable[[Decision, Any], None]] = {
    inputs.Start: _start,
    inputs.Report: _report,
    inputs.Lost: _lost,
    inputs.Validated: validation.take,
    inputs.Tick: lambda d, given: None,
    inputs.Rewind: misdated.rewind,
    inputs.Release: _release,
    inputs.Signal: _signal,
    inputs.Vote: lambda d, given: votes.cast(d, _find(d.run, given.task), given),
    inputs.Resolve: lambda d, given: resolution.resolve(d, _find(d.run, given.task), given),
    inputs.RaiseBudget: _raise_budget,
    inputs.Cancel: _cancel,
    inputs.Pause: _pause,
    inputs.Restored: lambda d, given: _hold(d, d.run.root),
    inputs.Resume: _resume,
    inputs.Retry: _retry,
}
