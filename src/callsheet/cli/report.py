"""Runs, tasks and events, in words."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from textwrap import indent
from typing import TYPE_CHECKING

from callsheet.cli.session import Session
from callsheet.cli.terminal import columns, counted, one_line
from callsheet.cli.tree import duration, tokens
from callsheet.flow.values import Json, JsonObject
from callsheet.reading.views import EventView, LogView, RunView, TaskDetail, Waiting
from callsheet.states import FAILED, FINISHED, SUCCEEDED

if TYPE_CHECKING:
    from callsheet.operations.handle import RunHandle

MOST_LISTED = 10
MOST_INPUT_LINES = 20


async def view_after_command(session: Session, run: RunHandle) -> RunView:
    """Of a large run that goes on, only its first waits are read. A few of its notes would pass for all of them."""
    if session.json or not await is_large(run) or (view := await run.show(folded=True)).state in FINISHED:
        return session.localize(await run.show())
    return session.localize(replace(await with_named_tasks(run, view), notes=[]))


async def is_large(run: RunHandle) -> bool:
    from callsheet.reading.readers import LARGE_RUN

    return bool(await run.events(LARGE_RUN, 1))


async def with_named_tasks(run: RunHandle, folded: RunView) -> RunView:
    """Adds those that `outcome_lines` tells of."""
    named = {(folded.error or {}).get("task") or "", *(wait.task for wait in folded.waiting[:MOST_LISTED])}
    unread = named - {"", *(task.path for task in folded.tasks)}
    return replace(folded, tasks=[*folded.tasks, *[(await run.task(path)).task for path in unread]])


def heading(view: RunView) -> str:
    return f"Run {view.id} of {view.flow}: {view.state}"


def outcome_lines(session: Session, view: RunView) -> Iterator[str]:
    """How the run ended, or why it waits and what moves it on."""
    if view.state != SUCCEEDED and not (view.state == "BLOCKED" and view.waiting):
        yield view.status
    if view.state == FAILED:
        yield from _traceback(view.error)
        yield _way_on(session, view)
    errors = {task.path: task.error for task in view.tasks}
    for wait in view.waiting[:MOST_LISTED]:
        yield from _wait_lines(wait, errors.get(wait.task))
    yield from (f"Note on {note.task or 'the run'}: {one_line(note.text, 300)}" for note in view.notes[:MOST_LISTED])
    yield from (f"Write {note.task}: {note.text}" for note in view.standing[:MOST_LISTED])
    waits = len(view.waiting) + view.more_waiting
    counts = {"more waiting task": waits, "more note": len(view.notes), "more write": len(view.standing)}
    for noun, listed in counts.items():
        if listed > MOST_LISTED:
            is_cut = view.more_standing and noun == "more write"
            yield f"--json lists {'over ' * is_cut}{counted(listed - MOST_LISTED, noun)}."
    if view.usage.model_calls or view.usage.input_tokens or view.usage.output_tokens:
        yield f"{counted(view.usage.model_calls, 'model call')}, {tokens(view.usage)}"


def output_lines(view: RunView) -> list[str]:
    return [f"Output: {pretty(view.output)}"] if view.state == SUCCEEDED else []


def task_lines(detail: TaskDetail) -> Iterator[str]:
    task = detail.task
    yield f"Task {task.path} ({task.kind}): {task.state}"
    if detail.model:
        yield f"Model: {one_line(detail.model)}"
    if task.attempts:
        yield counted(task.attempts, "attempt") + (f", request id {detail.request_id}" if detail.request_id else "")
    if task.started is not None:
        took = "" if task.ended is None else f", took {duration(task.ended - task.started)}"
        yield f"Started {local_time(task.started)}{took}"
    if task.usage:
        yield tokens(task.usage)
    if detail.inputs is not None:
        yield f"Inputs: {pretty(detail.inputs)}"
    if task.state == SUCCEEDED:
        yield f"Output: {pretty(detail.output)}"
    for made in detail.artifacts:
        yield f"Artifact: {made['name']} ({made['media_type']}, {counted(made['size'], 'byte')}) {made['hash']}"
    if detail.rejected_output is not None:
        yield f"Rejected output: {pretty(detail.rejected_output)}"
    if task.error:
        yield f"Error: {task.error.get('type')}: {task.error.get('message')}"
        yield from _traceback(task.error)
    yield from _attempt_lines(detail)
    yield from _log_lines(detail.logs)
    for wait in detail.waiting:
        yield from _wait_lines(wait, None)


def event_cells(event: EventView) -> tuple[str, ...]:
    return (
        str(event.seq),
        local_time(event.time, "milliseconds"),
        event.task or "(run)",
        event.type,
        f"{event.source} -> {event.target}" if event.target else "",
        "" if event.duration_ms is None else duration(event.duration_ms / 1000),
        f"by {event.actor}" if event.actor else "",
    )


def local_time(seconds: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(min(seconds, 2.5e11)).isoformat(" ", precision)


def pretty(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def input_lines(view: RunView, *, folded: bool) -> list[str]:
    lines = f"Input: {pretty(view.input)}".split("\n")
    if folded and len(lines) > MOST_INPUT_LINES + 1:
        lines[MOST_INPUT_LINES:] = [f"  ... and {len(lines) - MOST_INPUT_LINES:,} more lines, which --all shows"]
    return lines


def quoted(value: Json) -> str:
    """Set off in the margin, so that a run's data cannot pass for Callsheet's own advice."""
    return indent(value if isinstance(value, str) else pretty(value), "  | ", lambda line: True)


def _way_on(session: Session, view: RunView) -> str:
    """An approval fails closed, so a run that one has failed cannot be retried."""
    origin = (view.error or {}).get("task")
    for task in view.tasks:
        if task.path == origin and task.kind == "approval":
            fork = shlex.join(["callsheet", "fork", view.id, "--from", task.path])
            return f"To ask again in a new run: {session.suggest(fork)}"
        if task.path == origin and task.kind == "map" and (view.error or {}).get("type") == "TooLarge":
            return "A retry would keep the same outputs, and fail again."
    return "To go on from the failure: " + session.suggest(f"callsheet retry {shlex.quote(view.id)}")


def _attempt_lines(detail: TaskDetail) -> list[str]:
    rows = [
        (
            f"  {'check of ' * attempt.check}{attempt.attempt}",
            f"round {attempt.round}" if detail.task.round > 1 else "",
            local_time(attempt.started, "milliseconds"),
            "" if attempt.ended is None else duration(attempt.ended - attempt.started),
            attempt.outcome,
            tokens(attempt.usage) if attempt.usage else "",
            one_line(f"{attempt.error.get('type')}: {attempt.error.get('message')}") if attempt.error else "",
        )
        for attempt in detail.attempts
    ]
    return ["Attempts:", *columns(rows)] if rows else []


def _log_lines(logs: list[LogView]) -> Iterator[str]:
    for (round, attempt), records in groupby(logs, lambda record: (record.round, record.attempt)):
        yield f"Log of attempt {attempt}{f' in round {round}' if round > 1 else ''}:"
        for record in records:
            yield quoted(f"{local_time(record.time, 'milliseconds')} {record.level} {record.logger}: {record.message}")


def _wait_lines(wait: Waiting, error: JsonObject | None) -> Iterator[str]:
    until = f" (until {local_time(wait.until)})" if wait.until else ""
    yield f"{wait.task or 'The run'} {one_line(wait.text, 1000)}{until}."
    if wait.show is not None:
        yield quoted(wait.show)
    yield from _traceback(error)
    if wait.command:
        yield f"  {wait.command}"


def _traceback(error: JsonObject | None) -> list[str]:
    return [error["traceback"].rstrip()] if error and error.get("traceback") else []
