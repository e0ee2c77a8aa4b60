"""The commands that only look."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated

import typer

from callsheet.cli.app import RunId, command
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns
from callsheet.errors import NotFound, Refused, did_you_mean

LARGEST = 2**31


@command()
async def ls(
    session: Session,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Only this flow's runs.")] = None,
    state: Annotated[str | None, typer.Option("--state", metavar="STATE", help="Only runs in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=LARGEST, metavar="N", help="The most to list.")] = 50,
) -> None:
    """List runs, newest first."""
    from callsheet.cli.report import local_time
    from callsheet.core.states import RUN_STATES
    from callsheet.engine.starts import check_name

    if state is not None and state.upper() not in RUN_STATES:
        raise Refused(f"--state is one of {', '.join(RUN_STATES)}.{did_you_mean(state.upper(), RUN_STATES)}")
    if flow is not None:
        check_name(flow, "A flow's name")
    found = []
    with suppress(NotFound):  # no database yet
        async with session.client() as engine:
            found = await engine.runs(flow, state, limit + 1)
    runs = found[:limit]
    rows = [(run.id, run.flow, run.state, local_time(run.created), local_time(run.updated)) for run in runs]
    table = columns([("RUN", "FLOW", "STATE", "STARTED", "UPDATED"), *rows]) if rows else []
    session.answer([run.to_json() for run in runs], table)
    if len(found) > limit:
        session.note(f"These are the newest {limit:,}. --limit lists more.")
    elif not runs and not session.json:
        session.note("No runs.")


@command()
async def show(
    session: Session,
    run: RunId,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="One task, with its inputs and output.")] = None,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="As things stood just after this event.")] = None,
    unfold: Annotated[bool, typer.Option("--all", help="List every map item and loop round.")] = False,
) -> None:
    """Show a run's tasks, why it waits, and what moves it on."""
    from callsheet.cli import report
    from callsheet.cli.tree import tree_lines, tree_rows

    async with session.run(run) as handle:
        view = session.localize(await handle.show(at))
        detail = None if task is None else await handle.task(task, at)
    if detail is not None:
        session.answer(detail.to_json(), report.task_lines(detail, [w for w in view.waiting if w.task == task]))
        return
    lines = [
        report.heading(view) + ("" if at is None else f" at event {at}"),
        f"Started {report.local_time(view.created)}, trace {view.trace_id}, version {view.version[:8]}",
        f"Input: {report.pretty(view.input)}",
        "",
        *tree_lines(tree_rows(view, folded=not unfold)),
        "",
        *report.outcome_lines(session, view),
        *report.output_lines(view),
    ]
    session.answer(view.to_json(), lines)


@command()
async def events(
    session: Session,
    run: RunId,
    after: Annotated[int, typer.Option(min=0, max=LARGEST, metavar="SEQ", help="Only later events.")] = 0,
) -> None:
    """List everything that has happened in a run."""
    from callsheet.cli.report import event_cells

    async with session.run(run) as handle:
        found = await handle.events(after)
    for event, line in zip(found, columns(map(event_cells, found)), strict=True):
        session.answer(event.to_json(), [line])
