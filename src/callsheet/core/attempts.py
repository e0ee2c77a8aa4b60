"""Work that an executor does: starting an attempt, and what each way of ending one means."""

from __future__ import annotations

from typing import Any

from callsheet.core import budgets, doubt, failure, identity, keys, late_results, scope
from callsheet.core.approvals import asking_again, guards
from callsheet.core.commands import ALTERED, BARRED, NOT_REPEATABLE, Command, Outcome
from callsheet.core.decision import Decision
from callsheet.core.demands import MOST_OUTPUT_CAP, Rates, takes_turns
from callsheet.core.doubt import MAX_CRASHES
from callsheet.core.memory import namespaces_of
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.core.teams import rounds
from callsheet.flow import unset
from callsheet.flow.nodes import Agent, Call, Work
from callsheet.flow.template import ExpressionError
from callsheet.flow.values import Json, JsonObject, Violation, digest, encode
from callsheet.paths import COMPENSATE
from callsheet.states import BLOCKED, READY, RUNNING

MAX_RETRY_AFTER = 7 * 86400.0


def is_startable(run: Run, task: Task, now: float) -> bool:
    """Whether an attempt, or the check of an unknown one, is due."""
    if run.root.paused or task.phase is not None:
        return False
    if task.state == READY:
        return task.wake_at is None or task.wake_at <= now
    return task.reason == "unknown" and task.wake_at is not None and task.wake_at <= now


def inputs_of(run: Run, task: Task) -> Json:
    assert isinstance(task.node, Work)
    return run.read(task.settled) if task.settled and task.ticket else scope.evaluate(run, task, task.node.args)


def start(d: Decision, task: Task, worker: str, *, idempotent: bool, rates: Rates | None = None) -> Command | None:
    """`idempotent` is what the worker's own code says; the stricter of it and the flow version holds.

    None if the task failed or is held. Every write starts here, so this is where the promise is kept.
    """
    run, node = d.run, task.node
    assert isinstance(node, Work)
    safe, is_ready = idempotent and node.idempotent, task.state == READY
    may_need_approval = run.has_approval and is_ready and (node.writes is not False or not safe)
    if may_need_approval:
        if objection := guards.objection(d, task):
            d.move(task, "start")
            failure.fail(d, task, failure.keep_error(d, task, objection), fatal=True)
            return None
        if run.root.repeating and asking_again.holds_for_family(d, task):
            return None
    try:
        memory = namespaces_of(run, task)
        inputs = encode(args := scope.evaluate(run, task, node.args), "input", trusted=type(node) is Call)
    except (ExpressionError, Violation) as error:
        d.move(task, "start")
        failure.fail(d, task, failure.describe(d, task, error))
        return None
    seen, granted = digest(inputs, 8), None
    # A null that is now given makes it another request. A task that began under schema 1 has a digest without the
    # added tab, and goes on with every field set.
    if type(node) is Call and node.keeps_unset and seen != task.inputs:
        inputs = unset.with_marks(inputs, args)
        seen = digest(inputs + b"\t", 8)
    if is_ready:
        if (task.round > 1 or task.cut_off) and identity.holds_repeat(d, task, seen, is_safe=safe):
            return None
        if run.root.has_bars and (node.writes or not safe) and identity.holds_barred(d, task, seen):
            return None
        if task.key == COMPENSATE and identity.holds_undoing(d, task):
            return None
    if run.has_budget and is_ready:
        granted = budgets.admit(d, task, inputs, rates)
        if task.path in run.blocked:
            return None
    barred = None
    if node.writes is None and (run.root.passed_doubt or run.root.has_bars):
        barred = identity.why_barred(run, task, seen)
    ticket = run.head.seq + 1
    if task.state == BLOCKED:
        d.move(task, "wake", probe=ticket, probed_at=d.now, worker=worker)
    else:
        facts = {"ticket": ticket, "attempts": task.attempts + 1, "worker": worker, "safe": safe, "inputs": seen}
        if not safe or node.writes:
            facts["deadline"] = d.now + node.timeout
        if (task.round > 1 or task.cut_off) and seen != task.inputs:
            facts |= {"epoch": task.epoch + 1, "request_id": None, "done_before": None, "cut_off": None}
        if task.silent and seen != task.inputs:
            facts |= {"silent": [], "late_output": None}
        if task.settled and seen != task.inputs:
            facts["settled"] = None
        d.move_with(task, "start", facts)
    head = run.head
    command = Command(
        run.id,
        task.path,
        ticket,
        task.attempts,
        node.kind,
        node.step.name if isinstance(node, Call) else node.resource,
        inputs,
        node.returns.schema,
        task.safe,
        node.timeout,
        head.trace_id,
        head.span_id,
        task.round,
        task.epoch,
    )
    command.check_only = task.probe == ticket
    command.memory, command.writes, command.keyed_id = memory, node.writes, task.request_id
    command.barred, command.trace_flags, command.in_doubt = barred, head.trace_flags, task.in_doubt
    if task.settled:
        command.settled = unset.encode(run.read(task.settled))
    if may_need_approval:
        command.guarded = guards.is_guarded(run, task)
    if granted:
        budgets.reserve(d, task, *granted)
        if takes_turns(task):
            command.options = {"allowance": budgets.allowance(run, task, *granted)}
    if node.cache is not None:
        command.cache = {**node.cache, "flow": head.flow}
    if task.overrules_key:
        command.overrules_key = True
    if task.undos:
        command.undos = task.undos
    if task.violation:
        command.violation = run.read(task.error)["message"]
    elif node.decides:
        assert task.parent is not None and isinstance(task.key, int)
        command.violation = rounds.refusal(run, task.parent, task.key)
    if isinstance(node, Agent):
        command.target = node.model
        command.options = {"max_output_tokens": node.max_output_tokens, **node.brief}
        if granted:
            _, cap = granted
            is_budgets_cap = not node.max_output_tokens
            command.options |= {
                "max_output_tokens": cap,
                "is_budgets_cap": is_budgets_cap,
                "is_squeezed": is_budgets_cap and cap < MOST_OUTPUT_CAP,
            }
    return command


def hold(d: Decision, task: Task, reason: str, detail: str) -> None:
    """The work is due but cannot start here, and waits for a `Release`."""
    if task.state == READY:
        d.move(task, "hold", reason=reason, detail=detail)
    else:  # only its check was due, so it stays unknown
        d.note(task, "hold", wake_at=None, detail=detail)


def settle(d: Decision, task: Task, ticket: int, outcome: Outcome) -> None:
    if d.run.has_budget:
        budgets.settle(d, task, ticket, outcome)
    if outcome.usage:
        _add_usage(d, task, ticket, outcome.usage)
    if ticket in task.silent and outcome.status == "succeeded":
        late_results.take(d, task, ticket, outcome)
    is_live = task.path in d.run.live
    is_anothers = outcome.was_found and not (task.in_doubt or task.was_in_doubt or task.stood or task.cut_off)
    if (outcome.borrowed or is_anothers) and is_live and ticket == (task.probe or task.ticket):
        d.note(task, "borrow", borrowed=True, cached_by=outcome.cached_by)
    if is_live and ticket == task.probe:
        _settle_check(d, task, outcome)
    elif ticket == task.cut_off:
        identity.hear_from_cut_off(d, task, outcome)
    elif ticket != task.ticket:
        return
    elif is_live and task.probe is None:
        _settle_attempt(d, task, outcome)
    elif (is_live or task.reason == "unknown") and outcome.over and not task.over:
        # The attempt that was given up on has come back. If it is one of several, its failure speaks for no other.
        if task.safe and outcome.status != "succeeded":
            return
        if not is_live:
            d.move(task, "wake")
        d.note(task, "late", in_doubt=False, over=True, probe=None)
        _settle_attempt(d, task, outcome)


def lose(d: Decision, task: Task, *, dead: bool, idempotent: bool) -> None:
    """The task's worker is gone: provably if `dead`, else only silent."""
    d.note(task, "crash", crashes=task.crashes + 1, safe=task.safe and idempotent)
    error = {"type": "WorkerLost", "message": "the worker stopped while this step was running"}
    outcome = Outcome("lost", error=error, over=dead)
    if task.probe is not None:
        _settle_check(d, task, outcome)
        return
    if task.safe and not dead:
        late_results.expect(d, task)
    _settle_attempt(d, task, outcome)


def requeue(d: Decision, task: Task, **facts: Any) -> None:
    if task.stopping or task.beaten:
        failure.cancel(d, task)
    else:
        d.move(task, "retry", **facts)


def _settle_attempt(d: Decision, task: Task, outcome: Outcome) -> None:
    if task.late_output is not None and outcome.status != "succeeded":
        outcome = late_results.in_place_of_failure(d, task)
    status = "unstarted" if budgets.has_stopped(outcome) else outcome.status
    if status == "succeeded":
        assert outcome.output is not None
        if outcome.stale is not None or task.dropped_memory is not None:
            d.note(task, "stale", dropped_memory=outcome.stale)
            if outcome.stale is not None and task.safe and not _has_check(task) and _runs_again(d, task, outcome):
                return
        if outcome.writes:
            d.run.writes.update(outcome.writes)
        if task.error is None and not (task.in_doubt or outcome.read_id):
            d.complete(task, d.run.decode(outcome.output), outcome.output)
        else:
            facts = {"error": None, "in_doubt": False, "read_id": task.read_id or outcome.read_id}
            d.complete(task, d.run.decode(outcome.output), outcome.output, **facts)
        return
    if outcome.error and outcome.error["type"] == NOT_REPEATABLE:
        # Nor does its check know of an effect that was had another way.
        d.note(task, "doubt", safe=False, over=False, done_otherwise=keys.is_keyed(task.node))
    doubt.take_in(d, task, outcome)
    if status == "unstarted" and outcome.error is None:
        settled = {"settled": d.run.keep(outcome.output), "attempts": task.attempts - 1} if outcome.output else {}
        _put_off(d, task, settled)
        return
    error = failure.keep_error(d, task, outcome.error or {})
    if task.violation != (status == "invalid"):  # `error` is then what the next attempt is told
        d.note(task, "violation", violation=not task.violation)
    if status == "unstarted":
        put_off = {"error": error, "attempts": task.attempts - 1, "wake_at": keys.next_look(task, d.now)}
        if task.overrules_key:  # the person's word was about an earlier holder than the one that is now awaited
            put_off["overrules_key"] = False
        if outcome.error and outcome.error["type"] == keys.KEY_BLOCKED and not (task.stopping or task.beaten):
            d.move(task, "block", reason="key", detail=outcome.error["run"], **put_off)
        else:
            _put_off(d, task, put_off)
    elif status == "permanent" and outcome.error and outcome.error["type"] == BARRED and not task.stopping:
        identity.ask_to_name(d, task, BARRED, outcome.error["message"])
    elif status == "permanent":
        failure.fail(d, task, error, fatal=(outcome.error or {}).get("type") == ALTERED)
    elif status == "lost" and task.safe:
        if task.crashes >= MAX_CRASHES and not (task.stopping or task.beaten):
            d.move(task, "block", reason="crashed", error=error)
        else:
            requeue(d, task)
    elif status == "transient" or task.safe:
        _retry_or_fail(d, task, error, outcome.retry_after)
    elif status == "error":
        failure.fail(d, task, error)
    else:
        doubt.block(d, task, error, d.run.keep(outcome.output) if outcome.output else None)


def _put_off(d: Decision, task: Task, facts: JsonObject) -> None:
    """For an attempt that never began. It leaves the running ones first, so that a cancel does not put it in doubt."""
    d.move(task, "retry", **facts)
    if task.stopping or task.beaten:
        failure.cancel(d, task)


def _has_check(task: Task) -> bool:
    """Then a second attempt would only find the first one's effect."""
    return isinstance(task.node, Call) and task.node.step.has_check


def _runs_again(d: Decision, task: Task, outcome: Outcome) -> bool:
    """Sets aside a result that rested on stale memory. A write is then in doubt until it gives another."""
    doubt.take_in(d, task, Outcome("unknown", read_id=outcome.read_id))
    if task.in_doubt and (task.stopping or task.beaten):
        return False  # it would get no other
    requeue(d, task)
    return True


def _settle_check(d: Decision, task: Task, outcome: Outcome) -> None:
    node = task.node
    assert isinstance(node, Work) and task.error is not None
    if outcome.status == "succeeded":
        assert outcome.output is not None
        d.run.writes.update(outcome.writes or {})
        if outcome.stale is not None:
            d.note(task, "stale", dropped_memory=outcome.stale)
        d.complete(task, d.run.decode(outcome.output), outcome.output, in_doubt=False, probe=None, error=None)
    elif outcome.status == "unstarted":
        wake_at: float | None = keys.next_look(task, d.now) if outcome.error else d.now
        d.move(task, "block", reason="unknown", probe=None, wake_at=wake_at)
    elif outcome.status != "absent":
        failed = task.failed_probes + 1
        again = failed <= node.retry.max and task.crashes < MAX_CRASHES
        wake_at = d.now + _back_off(d, task, node, failed) if again else None
        d.move(task, "block", reason="unknown", probe=None, failed_probes=failed, wake_at=wake_at)
    elif not task.over or task.violation:
        # A step that returned has done something, whatever its check says.
        d.move(task, "block", reason="unknown", probe=None)
    elif task.probed_at < task.deadline:
        d.move(task, "block", reason="unknown", probe=None, wake_at=task.deadline)
    else:
        d.note(task, "cleared", in_doubt=False, probe=None)
        if d.run.read(task.error)["type"] in ("WorkerLost", "Shutdown"):
            requeue(d, task)
        else:
            _retry_or_fail(d, task, task.error, None)


def _retry_or_fail(d: Decision, task: Task, error: str, retry_after: float | None) -> None:
    node = task.node
    assert isinstance(node, Work) and task.state == RUNNING
    failures = task.failures + 1
    if failures > node.retry.max:
        failure.fail(d, task, error)
        return
    wait = max(_back_off(d, task, node, failures), min(retry_after or 0.0, MAX_RETRY_AFTER))
    requeue(d, task, failures=failures, error=error, wake_at=d.now + wait)


def _back_off(d: Decision, task: Task, node: Work, failures: int) -> float:
    """Between half and all of the doubled delay. The jitter is a hash, since the core has no randomness."""
    ceiling = min(node.retry.delay * 2.0 ** min(failures - 1, 60), node.retry.max_delay)
    jitter = int(digest(f"{d.run.head.span_id}{task.path}{task.ticket}{failures}".encode(), 2), 16) / 2**16
    return ceiling * (1 + jitter) / 2


def _add_usage(d: Decision, task: Task, ticket: int, usage: JsonObject) -> None:
    """Counted even when the result is of no use any more, and once per attempt."""
    if ticket not in task.billed:
        d.note(task, "usage", usage=add_usage(task.usage, usage), billed=[*task.billed[-3:], ticket])


def add_usage(total: JsonObject | None, more: JsonObject | None) -> JsonObject:
    summed = dict(total or {})
    for name, amount in (more or {}).items():
        if amount is not None:
            summed[name] = summed.get(name, 0) + amount
    return summed
