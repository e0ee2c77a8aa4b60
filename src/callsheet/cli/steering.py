"""The commands by which a person moves a run. Each stores its change and leaves the steps to a worker."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import Actor, RunId, TaskPath, command
from callsheet.cli.arguments import json_option
from callsheet.cli.session import Session, actor
from callsheet.errors import Refused

if TYPE_CHECKING:
    from callsheet.core.inputs import Resolution
    from callsheet.engine.handle import RunHandle

Approver = Annotated[str, typer.Option("--as", metavar="USER", help="Who decides.")]
Comment = Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the decision.")]
Round = Annotated[int | None, typer.Option(min=1, metavar="N", help="The round that you saw. The first is 1.")]


@asynccontextmanager
async def steer(session: Session, id: str, done: str) -> AsyncIterator[RunHandle]:
    """Gives the run, and afterwards says where it stands."""
    from callsheet.cli.report import heading, outcome_lines

    async with session.run(id) as run:
        yield run
        view = session.localize(await run.show())
    session.answer(view.to_json(), [done, heading(view), *outcome_lines(session, view)])


@command()
async def approve(
    session: Session,
    run: RunId,
    task: TaskPath,
    user: Approver,
    comment: Comment = None,
    value: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="Replaces what was shown.")] = None,
    round: Round = None,
) -> None:
    """Approve a task that waits for a decision."""
    from callsheet.engine.deciding import UNEDITED

    edited = UNEDITED if value is None else json_option(value, "--value")
    async with steer(session, run, f"Approved {task} as {user}.") as handle:
        await handle.approve(task, user=user, comment=comment, value=edited, round=round)


@command()
async def reject(
    session: Session, run: RunId, task: TaskPath, user: Approver, comment: Comment = None, round: Round = None
) -> None:
    """Reject a task that waits for a decision."""
    async with steer(session, run, f"Rejected {task} as {user}.") as handle:
        await handle.reject(task, user=user, comment=comment, round=round)


@command()
async def resolve(
    session: Session,
    run: RunId,
    task: TaskPath,
    retry: Annotated[bool, typer.Option("--retry", help="Run it again.")] = False,
    skip: Annotated[bool, typer.Option("--skip", help="Go on without it. Its output is null.")] = False,
    fail: Annotated[bool, typer.Option("--fail", help="Count it as failed.")] = False,
    output: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="It happened, with this result.")] = None,
    user: Actor = None,
) -> None:
    """Settle a task that is blocked on a failure or an unknown outcome."""
    action = chosen_resolution(retry, skip, fail, output)
    value = None if output is None else json_option(output, "--output")
    async with steer(session, run, f"Resolved {task}: {action}.") as handle:
        await handle.resolve(task, action, output=value, user=actor(user))


def chosen_resolution(retry: bool, skip: bool, fail: bool, output: str | None) -> Resolution:
    given: dict[Resolution, bool] = {"retry": retry, "skip": skip, "fail": fail, "output": output is not None}
    chosen = [action for action in given if given[action]]
    if len(chosen) != 1:
        raise Refused("Give exactly one of --retry, --skip, --fail and --output JSON.")
    return chosen[0]


@command()
async def signal(
    session: Session,
    run: RunId,
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The name that a wait node listens for.")],
    data: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="The wait node's output.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="A repeat with this id is ignored.")] = None,
    user: Actor = None,
) -> None:
    """Send a run an event. One that comes early is kept."""
    value = None if data is None else json_option(data, "--data")
    async with steer(session, run, f"Sent the signal '{event}'.") as handle:
        await handle.signal(event, value, id=id, user=actor(user))


@command()
async def cancel(session: Session, run: RunId, user: Actor = None) -> None:
    """Stop a run, and run its compensations."""
    async with steer(session, run, "The cancel is stored.") as handle:
        await handle.cancel(user=actor(user))


@command()
async def pause(session: Session, run: RunId, user: Actor = None) -> None:
    """Start no more of a run's steps. Those in flight finish."""
    async with steer(session, run, "Paused.") as handle:
        await handle.pause(user=actor(user))


@command()
async def resume(session: Session, run: RunId, user: Actor = None) -> None:
    """Let a paused run go on."""
    async with steer(session, run, "Resumed.") as handle:
        await handle.resume(user=actor(user))


@command()
async def retry(session: Session, run: RunId, user: Actor = None) -> None:
    """Go on from a failure or a cancel, keeping what succeeded."""
    async with steer(session, run, "Reopened.") as handle:
        await handle.retry(user=actor(user))
