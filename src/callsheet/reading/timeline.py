"""Where one run's time went."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace

from callsheet.core.events import Event
from callsheet.core.run import RunHead
from callsheet.core.task import Task
from callsheet.flow.values import decode
from callsheet.reading.feed_events import may_have_restarted
from callsheet.reading.intervals import KINDS, PEOPLE, QUEUE, WORK, Ended, Fold, Stretch
from callsheet.reading.past import history
from callsheet.reading.views import AttemptView, Usage, View
from callsheet.states import FINISHED
from callsheet.store.feed import FeedStore
from callsheet.store.runs import RunStore


@dataclass(frozen=True, slots=True)
class Interval(View):
    """`kind` is work, queue, backoff, people or wait. `detail` is an attempt's outcome, or what was waited for."""

    task: str
    round: int
    attempt: int | None
    kind: str
    started: float
    ended: float
    detail: str | None
    open: bool


@dataclass(frozen=True, slots=True)
class ApproverWait(View):
    """`user` is None while anyone may decide. `critical` says that the run's end waited on this approval."""

    user: str | None
    task: str
    seconds: float
    pending: bool
    critical: bool


@dataclass(frozen=True, slots=True)
class Timeline(View):
    """`split` gives the critical path's seconds by kind, which add up to `seconds`. `approvers` are slowest first."""

    id: str
    flow: str
    state: str
    started: float
    ended: float | None
    seconds: float
    split: dict[str, float]
    critical_path: list[Interval]
    approvers: list[ApproverWait]
    intervals: list[Interval]


def timeline(store: RunStore, head: RunHead, now: float) -> Timeline:
    summary, stretches = summarise(store, head, now)
    return replace(summary, intervals=intervals_of(stretches))


def summarise(store: RunStore, head: RunHead, now: float) -> tuple[Timeline, list[Stretch]]:
    """A timeline without its intervals, and what they are made from, for a caller that wants only a few."""
    finished = head.state in FINISHED
    end = head.updated if finished else max(now, head.updated)
    fold = _fold(history(store, head.id))
    if finished:  # a late report of usage changes the run after its end
        end = max((it.ended for it in fold.found if type(it) is Ended and not it.task), default=end)
    stretches = _stretches(fold, end)
    chain = _critical(stretches)
    path = _without_gaps(chain, head.created, end)
    critical = {stretch.opened for stretch in chain}
    waits = [wait for it in stretches if it.reason == "approval" for wait in _approver_waits(it, it.opened in critical)]
    summary = Timeline(
        *(head.id, head.flow, head.state, head.created, end if finished else None, max(end - head.created, 0.0)),
        split={kind: sum((part.ended - part.started for part in path if part.kind == kind), 0.0) for kind in KINDS},
        critical_path=path,
        approvers=sorted(waits, key=lambda wait: -wait.seconds),
        intervals=[],
    )
    return summary, stretches


def intervals_of(stretches: Iterable[Stretch]) -> list[Interval]:
    return [
        _interval(stretch, stretch.started, stretch.ended)
        for stretch in sorted(stretches, key=lambda stretch: stretch.opened)
        if stretch.kind != QUEUE or stretch.ended > stretch.started
    ]


def attempts_of(store: RunStore, head: RunHead, task: Task) -> list[AttemptView]:
    """Of every round, oldest first."""
    work = [it for it in _stretches(_fold(_events_of_attempts(store, head, task)), 0.0) if it.kind == WORK]
    errors = store.payloads(head.id, {attempt.error for attempt in work if attempt.error})
    return [
        AttemptView(
            attempt=attempt.attempt,
            round=attempt.round,
            check=attempt.reason == "check",
            outcome=attempt.outcome,
            started=attempt.started,
            ended=attempt.ended if attempt.ending else None,
            worker=attempt.worker,
            usage=Usage(**attempt.usage) if attempt.usage else None,
            error=decode(errors[attempt.error]) if attempt.error else None,
        )
        for attempt in work
    ]


def _events_of_attempts(store: RunStore, head: RunHead, task: Task) -> list[Event]:
    """The log is read from the task's last event back to its first attempt."""
    if task.round == 1 and task.started is None:
        return []
    has_one_attempt = task.round == 1 and not may_have_restarted(vars(task))
    events = []
    for event in FeedStore(store.db).of_task(head.id, task.path, head.seq):
        events.append(event)
        if has_one_attempt and event.facts.get("ticket"):
            break
    return events[::-1]


def _fold(events: Iterable[Event]) -> Fold:
    fold = Fold(endings=False)
    for event in events:
        fold.add(event)
    return fold


def _stretches(fold: Fold, now: float) -> list[Stretch]:
    """In the order in which they closed."""
    return [found for found in fold.found if type(found) is Stretch] + fold.unfinished(now)


def _critical(stretches: list[Stretch]) -> list[Stretch]:
    """Walks back from the end. What follows from a result is logged straight after it, so the order names causes."""
    by_close = {stretch.closed: stretch for stretch in stretches}
    causes: list[Stretch] = []
    for stretch in by_close.values():
        # A task that is cancelled because another has just ended held nothing up.
        is_bystander = stretch.ending == "cancel" and causes and causes[-1].ended == stretch.ended
        if stretch.ending is not None and stretch.kind != QUEUE and not is_bystander:
            causes.append(stretch)
    going = [stretch for stretch in stretches if stretch.ending is None]
    at = min(going, key=lambda stretch: stretch.opened) if going else causes[-1] if causes else None
    closes = [cause.closed for cause in causes]
    chain: set[int] = set()
    while at is not None:
        chain.add(at.opened)
        place = bisect_right(closes, at.opened)
        at = by_close.get(at.opened) or (causes[place - 1] if place else None)
    # A back-off or a pause cuts a stretch into parts, which share `opened`.
    return [stretch for stretch in stretches if stretch.opened in chain]


def _without_gaps(chain: list[Stretch], start: float, end: float) -> list[Interval]:
    """Nothing is open between a failure and a person's retry, nor before a new run's first commit."""
    path, at = [], start
    for stretch in chain:
        if stretch.started > at:
            kind, detail = (QUEUE, None) if at == start else (PEOPLE, "stopped")
            path.append(Interval("", stretch.round, None, kind, at, stretch.started, detail, False))
            at = stretch.started
        if stretch.ended > at:
            path.append(_interval(stretch, at, stretch.ended))
            at = stretch.ended
    return [*path, Interval("", 1, None, QUEUE, at, end, None, False)] if end > at else path


def _interval(stretch: Stretch, started: float, ended: float) -> Interval:
    detail = stretch.outcome if stretch.kind == WORK else stretch.reason
    attempt, going = stretch.attempt or None, stretch.ending is None
    return Interval(stretch.task, stretch.round, attempt, stretch.kind, started, ended, detail, going)


def _approver_waits(stretch: Stretch, critical: bool) -> list[ApproverWait]:
    """Each person is timed from when their turn came."""
    task, pending = stretch.task, stretch.ending is None
    silent = (stretch.asked or {}).items()
    return [
        *(ApproverWait(user, task, seconds, False, critical) for user, seconds in stretch.answers),
        *(ApproverWait(user, task, stretch.ended - since, pending, critical) for user, since in silent),
    ]
