"""The command that makes a new run from part of another."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from callsheet.cli import stopping
from callsheet.cli.app import Actor, RunId, command
from callsheet.cli.arguments import json_option, load_flow
from callsheet.cli.session import Session, actor
from callsheet.cli.statuses import DONE
from callsheet.cli.steering import DryRun, Repeat, Yes, can_ask, confirm, repeats_as_options
from callsheet.cli.terminal import columns, counted

if TYPE_CHECKING:
    from callsheet.flow.definition import Definition
    from callsheet.reading.views import ForkPlan

MOST_LISTED = 30


@command()
def fork(
    session: Session,
    run: RunId,
    task: Annotated[str, typer.Option("--from", metavar="TASK", help="The first task to run again.")],
    input: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="Replaces the run's input.")] = None,
    flow: Annotated[
        str | None, typer.Option("--flow", metavar="FLOW", help="The version to use. The fork is then driven here.")
    ] = None,
    repeat: Repeat = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Cancel RUN, if it has not ended, in the same commit.")
    ] = False,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The new run's id.")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    user: Actor = None,
) -> int:
    """Start a new run that keeps this one's results up to a task."""
    from callsheet.cli.single import OMITTED, run_one
    from callsheet.operations.forks import refuse_repeats
    from callsheet.operations.handle import UNEDITED

    value = UNEDITED if input is None else json_option(input, "--input")
    definition = None if flow is None else load_flow(flow)
    plan = asyncio.run(_plan(session, run, task, value, definition, replace))
    if dry_run:
        session.answer(plan.to_json(), _plan_lines(plan))
        return DONE
    session.note(*_plan_lines(plan))
    with repeats_as_options():
        refuse_repeats(plan, repeat or ())
    if not yes and can_ask():  # a fork does no more than its options say, so a script needs no --yes
        confirm("Fork it?")

    async def store() -> str:
        async with session.run(plan.parent) as parent:
            child = await parent.fork(
                task, input=value, flow=definition, id=id, repeat=repeat or (), replace=replace, user=actor(user)
            )
            if definition is None:
                session.answer(session.localize(await child.show()).to_json(), [child.id])
            return child.id

    new = asyncio.run(store())
    if flow is not None and definition is not None:
        return stopping.run(run_one(session, definition, flow, OMITTED, new, 0, actor(user)))
    again = session.suggest(shlex.join(["callsheet", "run", "FLOW", "--id", new]))
    session.note(f"The fork is stored. A worker drives it, or: {again}")
    return DONE


async def _plan(session: Session, run: str, task: str, input: Any, flow: Definition | None, replace: bool) -> ForkPlan:
    async with session.run(run) as parent:
        return await parent.plan_fork(task, input=input, flow=flow, replace=replace)


def _plan_lines(plan: ForkPlan) -> Iterator[str]:
    yield f"A fork of {plan.parent} keeps {counted(len(plan.kept), 'task')}, and runs {len(plan.again):,} again:"
    repeats = plan.why_repeated
    listed = sorted(plan.again, key=lambda note: note.task not in repeats)[:MOST_LISTED]
    yield from columns(
        (f"  {note.task}", note.text, f"UNSAFE: {why}" if (why := repeats.get(note.task)) else "") for note in listed
    )
    if len(plan.again) > MOST_LISTED:
        yield f"--dry-run --json lists the other {len(plan.again) - MOST_LISTED:,}."
