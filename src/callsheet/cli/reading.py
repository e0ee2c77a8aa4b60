"""The commands that only look."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import RunId, command
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns
from callsheet.errors import NotFound, Refused, did_you_mean

if TYPE_CHECKING:
    from callsheet.engine.views import EventView
    from callsheet.store.dialect import Dialect

LARGEST = 2**31
LATEST_EVENTS = 100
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
    from callsheet.core.states import RUN_STATES
    from callsheet.engine.names import check_name
    from callsheet.engine.reading.listing import page_of_runs
    from callsheet.store.connect import connect
    from callsheet.store.restoring import hold_if_restored
    from callsheet.store.runs import RunStore

    if state is not None and state.upper() not in RUN_STATES:
        raise Refused(f"--state is one of {', '.join(RUN_STATES)}.{did_you_mean(state.upper(), RUN_STATES)}")
    if flow is not None:
        check_name(flow, "A flow's name")
    try:
        # With no engine, whose import would take a third of the time.
        with closing(connect(Config.load().database(session.db), create=False)) as db:
            hold_if_restored(RunStore(db), time.time())
            found = page_of_runs(RunStore(db), flow=flow, state=state, limit=limit + 1).runs
            cause = "" if found else unknown_flow(db, flow)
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


def unknown_flow(db: Dialect, flow: str | None) -> str:
    """A sentence if the database has never held this flow, and otherwise nothing."""
    from callsheet.store.overview import flow_names

    if flow is None or flow in (names := flow_names(db)):
        return ""
    return f"The database has no flow '{flow}'.{did_you_mean(flow, names)}"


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
    from callsheet.engine.reading.feed import EventFilter, so_far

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
            start = after if is_whole_run else None
            async for batch in (
                engine.follow(wanted, last=last, after=start) if follow else so_far(engine, wanted, after)
            ):
                _print_events(session, batch, with_run=run is None)
                if session.reader_has_left():
                    break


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
