"""The commands that only look."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import RunId, command
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns
from callsheet.errors import NotFound, Refused, did_you_mean

if TYPE_CHECKING:
    from callsheet.operations.handle import RunHandle
    from callsheet.reading.feed import EventFilter
    from callsheet.reading.views import EventView

LARGEST = 2**31
LATEST_EVENTS = 100
EVENTS_PER_BATCH = 2000
_WHEN = "an age such as 15m or 7d, or a time such as 2027-01-31T09:00"

Flow = Annotated[str | None, typer.Option(metavar="NAME", help="Only this flow's runs.")]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help=f"From {_WHEN}.")]


@command()
def ls(
    session: Session,
    flow: Flow = None,
    state: Annotated[str | None, typer.Option("--state", metavar="STATE", help="Only runs in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=LARGEST, metavar="N", help="The most to list.")] = 50,
) -> None:
    """List runs, newest first."""
    from callsheet.cli.report import local_time
    from callsheet.config import Config
    from callsheet.flow.names import check_name
    from callsheet.operations.glance import newest_runs
    from callsheet.states import RUN_STATES

    if state is not None and state.upper() not in RUN_STATES:
        raise Refused(f"--state is one of {', '.join(RUN_STATES)}.{did_you_mean(state.upper(), RUN_STATES)}")
    if flow is not None:
        check_name(flow, "A flow's name")
    try:
        found, cause = newest_runs(Config.load().database(session.db), flow, state, limit + 1)
    except NotFound as no_database:
        found, cause = [], str(no_database)
    runs = found[:limit]
    rows = [(run.id, run.flow, run.state, local_time(run.created), local_time(run.updated)) for run in runs]
    table = columns([("RUN", "FLOW", "STATE", "STARTED", "UPDATED"), *rows]) if rows else []
    session.answer([run.to_json() for run in runs], table)
    if len(found) > limit:
        session.note(f"These are the newest {limit:,}. --limit lists more.")
    elif not runs:
        note_no_runs(session, cause)


def note_no_runs(session: Session, cause: str) -> None:
    """A cause is told to programs too, since an empty list would hide a misspelling."""
    if cause or not session.json:
        session.note(f"No runs. {cause}".rstrip())


@command()
async def show(
    session: Session,
    run: RunId,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="One task, with its inputs and output.")] = None,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="As things stood just after this event.")] = None,
    unfold: Annotated[bool, typer.Option("--all", help="List the whole input, every map item and loop round.")] = False,
) -> None:
    """Show a run's tasks, why it waits, and what moves it on."""
    from callsheet.cli import report
    from callsheet.cli.tree import tree_lines, tree_rows

    async with session.run(run) as handle:
        if task is not None:
            detail = await handle.task(task, at)
            waiting = [replace(wait, command=wait.command and session.suggest(wait.command)) for wait in detail.waiting]
            detail = replace(detail, waiting=waiting)
            session.answer(detail.to_json(), report.task_lines(detail))
            return
        is_folded = not (session.json or unfold) and at is None and await report.is_large(handle)
        view = session.localize(await handle.show(at, folded=is_folded))
        outcome = await report.with_named_tasks(handle, view) if is_folded else view
    lines = [
        report.heading(view) + ("" if at is None else f" at event {at}"),
        f"Started {report.local_time(view.created)}, trace {view.trace_id}, version {view.version[:8]}",
        *report.input_lines(view, folded=not unfold),
        "",
        *tree_lines(tree_rows(view, folded=not unfold)),
        "",
        *report.outcome_lines(session, outcome),
        *["Notes on folded items are left out. --all includes them."] * any(task.items for task in view.tasks),
        *report.output_lines(view),
    ]
    session.answer(view.to_json() if session.json else None, lines)


@command()
async def events(
    session: Session,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run id or a trace id. Default: all runs.")
    ] = None,
    flow: Flow = None,
    node: Annotated[
        str | None, typer.Option(metavar="PATH", help="Only this node, such as findings[*].search.")
    ] = None,
    state: Annotated[str | None, typer.Option("--state", metavar="STATE", help="Only changes to this state.")] = None,
    since: Since = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Up to this age or time.")] = None,
    after: Annotated[int, typer.Option(min=0, max=LARGEST, metavar="SEQ", help="Only RUN's later events.")] = 0,
    limit: Annotated[
        int | None, typer.Option(min=0, max=LARGEST, metavar="N", help="Only the last N. Default: 100, or all of RUN.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on with new events, until RUN ends or Ctrl-C.")
    ] = False,
) -> None:
    """List what has happened in one run or across runs, or follow it live."""
    from callsheet.cli.stopping import stop_on_signals
    from callsheet.reading.feed import EventFilter

    if after and (run is None or limit is not None):
        raise Refused("--after counts one run's events, so it needs RUN and does not go with --limit.")
    wanted = EventFilter(None, flow, node, state, moment(since, "--since"), moment(until, "--until"))
    last = LATEST_EVENTS if limit is None else limit
    is_whole_run = run is not None and limit is None
    async with session.client() as engine:
        if run is not None:
            wanted = replace(wanted, run=(await engine.find(run)).id)
        if not follow and not is_whole_run:
            found = await engine.events(wanted, limit=last + 1)
            _print_events(session, found[len(found) > last :], with_run=run is None)
            if len(found) > last and limit is None:
                session.note(f"These are the last {last:,}. --limit lists more.")
            return
        with stop_on_signals(lambda words: None):
            new = engine.follow(wanted, last=last, after=after if is_whole_run else None)
            async for batch in new if follow else _so_far(engine.run(wanted.run or ""), wanted, after):
                _print_events(session, batch, with_run=run is None)
                if session.reader_has_left():
                    break


async def _so_far(run: RunHandle, wanted: EventFilter, after: int) -> AsyncIterator[list[EventView]]:
    while (events := await run.events(after, EVENTS_PER_BATCH)) and wanted.flow in (None, events[0].flow):
        yield wanted.among(events)
        after = events[-1].seq


def moment(written: str | None, option: str) -> float | None:
    """A time without a zone is local."""
    from callsheet.flow.durations import seconds

    if written is None:
        return None
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(written).timestamp()
    with suppress(ValueError):
        return time.time() - seconds(written)
    raise Refused(f"{option} takes {_WHEN}, not {written!r:.80}.")


def _print_events(session: Session, found: list[EventView], *, with_run: bool) -> None:
    from callsheet.cli.report import event_cells

    if session.json:
        for event in found:
            session.answer(event.to_json())
    else:
        session.answer(None, columns((event.run * with_run, *event_cells(event)) for event in found))
