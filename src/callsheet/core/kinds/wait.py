"""Waiting for a signal. One that comes early is kept in the run's mailbox, and each is consumed once."""

from __future__ import annotations

from functools import lru_cache

from callsheet.core import failure, mailbox, scope
from callsheet.core.decision import Decision
from callsheet.core.structure import walk
from callsheet.core.task import Task
from callsheet.errors import Refused, did_you_mean
from callsheet.flow.nodes import Node, Wait
from callsheet.flow.values import NAME_RULE, Json, Violation, is_name

MAX_WAITING_SIGNALS = 100_000  # a fork takes them all in one commit


def enter(d: Decision, task: Task, node: Wait) -> None:
    event = str(scope.evaluate(d.run, task, node.event))
    if not is_name(event):
        raise Violation(f"nobody could signal the event {event!r:.220}: its name must be {NAME_RULE}")
    if task.signal and task.signal[0] == event:
        _answer(d, task, node, event, task.signal[1])
        return
    if ref := mailbox.take(d, event, lambda ref: _problem(node, d.run.read(ref)) is None):
        _answer(d, task, node, event, ref)
        return
    d.move(task, "block", reason="event", detail=event, wake_at=None if node.timeout is None else d.now + node.timeout)


def on_timer(d: Decision, task: Task, node: Wait) -> None:
    message = f"no '{scope.evaluate(d.run, task, node.event)}' signal came within {node.timeout:g} s"
    failure.fail(d, task, failure.keep_error(d, task, {"type": "Timeout", "message": message}))


def signal(d: Decision, event: str, data: Json) -> None:
    run = d.run
    if (waiter := run.first_waiter(event)) is not None:
        assert isinstance(waiter.node, Wait)
        _refuse_unless_one_takes([waiter.node], event, data)
        ref = d.keep(data)
        d.move(waiter, "wake")
        _answer(d, waiter, waiter.node, event, ref)
        return
    waits = _waits(run.root.node)
    takers = [node for node in waits if node.event.names or str(node.event.source) == event]
    if not takers:
        hint = did_you_mean(event, [str(node.event.source) for node in waits])
        raise Refused(f"Flow '{run.head.flow}' never waits for '{event}'.{hint}")
    _refuse_unless_one_takes(takers, event, data)
    if run.root.unconsumed >= MAX_WAITING_SIGNALS:
        held = f"Run {run.id} already holds {MAX_WAITING_SIGNALS:,} signals that nothing has consumed"
        raise Refused(f"{held}. Send this one later, or put several items in one signal.")
    mailbox.put(d, event, d.keep(data))


def _answer(d: Decision, task: Task, node: Wait, event: str, ref: str) -> None:
    d.complete(task, node.returns.admit(d.run.read(ref), "data"), signal=[event, ref])


def _problem(node: Wait, data: Json) -> Violation | None:
    try:
        node.returns.admit(data, "data")
    except Violation as violation:
        return violation
    return None


def _refuse_unless_one_takes(nodes: list[Wait], event: str, data: Json) -> None:
    problems = [_problem(node, data) for node in nodes]
    if all(problems):
        raise Refused(f"The data of signal '{event}' does not fit: {problems[0]}")


@lru_cache(maxsize=256)
def _waits(flow: Node) -> list[Wait]:
    return [node for node in walk(flow) if isinstance(node, Wait)]
