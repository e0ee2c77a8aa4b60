"""Why a run is where it is, in words, and the command that moves it on."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from copy import copy

from callsheet.catalog import budgets
from callsheet.config import Config
from callsheet.core import keys, writes
from callsheet.core.approvals import staleness
from callsheet.core.approvals.ballot import Ballot
from callsheet.core.attempts import is_startable
from callsheet.core.identity import NEEDS_NAMING
from callsheet.core.policy import has_fallback_left
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.flow.nodes import Approval, Work
from callsheet.reading import restores
from callsheet.reading.views import Waiting
from callsheet.states import BLOCKED, CANCELLED, FAILED, SUCCEEDED
from callsheet.store.fleet import Pointer, step_of
from callsheet.store.limits import CLOSED, GLOBAL, OPEN, GateRow
from callsheet.store.overdue_slots import OverdueSlots
from callsheet.store.workers import WorkerRow


def waiting(run: Run, now: float) -> list[Waiting]:
    id = shlex.quote(run.id)
    found = [
        _blocked(run, task) for task in sorted(run.blocked.values(), key=lambda task: task.reason == "approval_again")
    ]
    found += [
        Waiting(task.path, "timer", f"will be tried again: {error_text(run, task)}", until=task.wake_at)
        for task in run.ready.values()
        if task.is_work and task.wake_at is not None and task.wake_at > now
    ]
    if run.root.paused and run.root.ended is None:
        text = restores.WAITING if run.root.restored else "is paused"
        found.insert(0, Waiting("", "paused", text, f"callsheet resume {id}"))
    if run.head.parked is not None:
        text = f"is parked, because committing it raised {run.head.parked}"
        found.insert(0, Waiting("", "parked", text, f"callsheet resume {id}"))
    return found


def at_gates(run: Run, config: Config, rows: Mapping[str, GateRow], overdue: OverdueSlots, now: float) -> list[Waiting]:
    """One entry for each resource that keeps due work waiting."""
    due: dict[str, list[str]] = {}
    for task in run.ready.values():
        if isinstance(task.node, Work) and is_startable(run, task, now):
            due.setdefault(task.node.resource, []).append(task.path)
    found = []
    for resource, (path, *others) in due.items():
        row, limits = rows.get(resource) or GateRow(resource), config.limits(resource)
        more = f", as do {len(others)} more tasks" if others else ""
        if row.state != CLOSED:
            until = row.probe_at if row.state == OPEN and row.probe_at > now else None
            text = f"waits for the breaker of '{resource}' to close ({row.cause}){more}"
            found.append(Waiting(path, "breaker", text, reset_command(resource), until))
        elif row.hold_until > now:
            text = f"waits because '{resource}' asked for a pause{more}"
            found.append(Waiting(path, "limit", text, until=row.hold_until))
        elif limits.concurrency or limits.rate:
            named = [f"{limits.concurrency} at a time"] if limits.concurrency else []
            named += [f"{limits.rate:g} a second"] if limits.rate else []
            if held := overdue.count(resource):
                named.append(f"{held} still running after a timeout or a cancel")
            found.append(Waiting(path, "limit", f"waits for the limit of '{resource}' ({', '.join(named)}){more}"))
    return found


def at_queues(run: Run, pointers: Sequence[Pointer], workers: Sequence[WorkerRow], now: float) -> list[Waiting]:
    """One entry for each step whose due work no live executor can take."""
    unserved = {(p.queue, p.step): p for p in pointers if not any(p.is_for(worker) for worker in workers)}
    found = []
    for task in (*run.ready.values(), *run.blocked.values()) if unserved else ():
        if isinstance(task.node, Work) and is_startable(run, task, now):
            if (pointer := unserved.pop((task.node.queue or "", step_of(task.node)), None)) is None:
                continue
            text = f"waits for queue '{pointer.queue}', which has no live executor"
            if any(worker.post and worker.taking and pointer.queue in worker.post.queues for worker in workers):
                text += f" that can run '{pointer.step}' as this run's version needs it"
            command = f"callsheet executor FLOW --queue={shlex.quote(pointer.queue)}"
            found.append(Waiting(task.path, "queue", text, command))
    return found


def reset_command(breaker: str) -> str:
    if breaker == GLOBAL:
        return "callsheet breaker reset --global"
    return f"callsheet breaker reset {'-- ' * breaker.startswith('-')}{shlex.quote(breaker)}"


def status(run: Run, state: str, waits: Sequence[Waiting], unlisted: int, workers: Sequence[WorkerRow] | None) -> str:
    """`workers` are those alive now, or None when looking at the past."""
    root = run.root
    if state == SUCCEEDED:
        return "Succeeded."
    if state == CANCELLED:
        return "Cancelled."
    if state == FAILED:
        origin = run.read(root.error)["task"]
        return f"Failed{f' at {origin}' if origin else ''}: {error_text(run, root)}{doubt_text(run, root)}"
    prefix = "Stopping. " if root.stop else ""
    if state != BLOCKED and (unserved := [wait for wait in waits if wait.reason == "queue"]):
        return f"{prefix}{unserved[0].task} {unserved[0].text}."
    flows = {name for worker in workers or () if not worker.post for name in worker.flows.values()}
    if state != BLOCKED and workers is not None and run.head.flow not in flows:
        return f"{prefix}No live worker has flow '{run.head.flow}'. Start one with: callsheet worker FLOW"
    if state != BLOCKED and run.live:
        return f"{prefix}Running {_some(list(run.live))}."
    if state != BLOCKED and (gated := [wait for wait in waits if wait.reason in ("breaker", "limit")]):
        return f"{prefix}{gated[0].task} {gated[0].text}."
    asleep = {wait.task for wait in waits}
    if state != BLOCKED and (queued := [path for path in run.ready if path not in asleep]):
        if run.head.owner is not None and not any(it.is_work or it.wake_at is not None for it in run.ready.values()):
            return f"{prefix}Validating the input of {_some(queued)}."
        return f"{prefix}Waiting for a worker or a limit to admit {_some(queued)}."
    more = f" (and {others} more)" if (others := len(waits) - 1 + unlisted) > 0 else ""
    return f"{prefix}{waits[0].task or 'The run'} {waits[0].text}{more}." if waits else f"{prefix}Running."


def error_text(run: Run, task: Task) -> str:
    error = run.read(task.error) or {}
    return ": ".join(filter(None, (error.get("type"), error.get("message"))))


def doubt_text(run: Run, task: Task) -> str:
    """To follow `error_text`, if the write at which the error began is in doubt."""
    origin = run.at(run.read(task.error)["task"])
    return f" ({'it' if origin is task else origin.path} may have had its effect)" if origin.in_doubt else ""


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


def _blocked(run: Run, task: Task) -> Waiting:
    subject = shlex.join([run.id, task.path])
    resolve = f"callsheet resolve {subject} --retry|--skip|--fail|--output JSON"
    command: str | None = resolve
    match task.reason:
        case "approval":
            user = task.approvers[0] if task.approvers else "USER"
            text = "waits for approval" + (f" by {', '.join(task.approvers)}" if task.approvers else "")
            command = f"callsheet approve {subject} --as {shlex.quote(user)}{_what_was_seen(run, task, user)}"
        case "event":
            text = f"waits for the signal '{task.detail}'"
            command = f"callsheet signal {shlex.join([run.id, task.detail or ''])}"
        case "key":
            text, command = (
                f"waits because {run.read(task.error)['message']}",
                shlex.join(["callsheet", "show", task.detail or ""]),
            )
        case "timer":
            text, command = "is sleeping", None
        case "unknown":
            text = f"may or may not have had its effect ({error_text(run, task)})"
            if run.read(task.error).get("traceback"):
                text += ". To avoid this wait, mark a read idempotent=True, or raise cs.Permanent if nothing happened"
        case "human" if task.detail == NEEDS_NAMING:
            text = f"waits for a person, because {run.read(task.error)['message']}. To run it all the same, retry it"
        case "human":
            text = f"failed and waits for a person ({error_text(run, task)}){doubt_text(run, task)}"
        case "partly_done":
            if done := writes.standing(run, task):
                why = f"{writes.named([each.path for each in done])} was not undone"
            else:
                waiters = [each.path for each in keys.left_to_others(run, task)]
                why = f"another task holds the key of {writes.named(waiters)}"
            text = f"failed ({error_text(run, task)}) and waits for a person, since {why}. "
            text += "Failing it runs its fallback" if has_fallback_left(task) else "Skipping it starts the next round"
        case "approval_again":
            text, command = (
                f"may not use an approval that is spent, so {writes.named(list(task.awaits))} is asked again",
                None,
            )
        case "crashed":
            text = f"was running each of the {task.crashes} times that its worker died"
        case "budget" | "limit":
            text, command = budgets.explain(run, task)
        case "unpriced":
            text, command = f"cannot start: {task.detail}", "callsheet worker FLOW  (with a price for the model)"
        case "breaker":
            breaker = f"the breaker of '{task.detail}'" if task.detail else "the global breaker"
            text, command = f"is held by {breaker}, which waits for a person", reset_command(task.detail or GLOBAL)
        case _:
            text = f"cannot start: {task.detail}"
            command = "callsheet worker FLOW  (with the step as this run's version needs it)"
    shown = run.read(task.shown) if task.reason == "approval" else None
    until = task.ballot["expires"] if task.reason == "approval" and task.ballot else task.wake_at
    return Waiting(task.path, task.reason or "", text, command, until, task.round, shown, copy(task.approvers))


def _what_was_seen(run: Run, task: Task, user: str) -> str:
    """The options without which this person's answer would be refused."""
    assert isinstance(task.node, Approval) and task.ballot is not None
    ballot = Ballot(**task.ballot)
    round = f" --round {task.round}" if staleness.needs_round(task) else ""
    is_needed = user in ballot.earlier or staleness.why_seen_is_needed(run, task, task.node, ballot, user)
    return round + (f" --seen {staleness.seen_by(run, task, ballot, user)}" if is_needed else "")
