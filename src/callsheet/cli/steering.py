"""The commands by which a person moves a run. Each stores its change and leaves the steps to a worker."""

from __future__ import annotations

import re
import shlex
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import Actor, RunId, Validators, command
from callsheet.cli.arguments import json_option
from callsheet.cli.session import Session, actor
from callsheet.cli.statuses import DONE, REFUSED
from callsheet.cli.terminal import columns, counted, one_line
from callsheet.errors import Refused, WouldRepeat

if TYPE_CHECKING:
    from callsheet.operations.handle import RunHandle
    from callsheet.reading.blocked import BlockedTask
    from callsheet.states import Resolution

MOST_LISTED = 20

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")]
Repeat = Annotated[list[str] | None, typer.Option(metavar="TASK", help="A write that may be done a second time.")]


@contextmanager
def repeats_as_options() -> Iterator[None]:
    try:
        yield
    except WouldRepeat as refusal:
        options = shlex.join(word for path in refusal.tasks for word in ("--repeat", path))
        raise Refused(f"{refusal.summary} To agree, add: {options}") from None


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> None:
    if not typer.confirm(question, err=True):
        raise Refused("Nothing was changed.")


@asynccontextmanager
async def steer(session: Session, id: str, done: str, flow: str | None = None) -> AsyncIterator[RunHandle]:
    """Gives the run, and afterwards says where it stands."""
    async with session.run(id, flow) as run:
        yield run
        await say_standing(session, run, done)


async def say_standing(session: Session, run: RunHandle, done: str) -> None:
    from callsheet.cli.report import heading, outcome_lines, view_after_command

    view = await view_after_command(session, run)
    session.answer(view.to_json(), [done, heading(view), *outcome_lines(session, view)])


@command()
async def resolve(
    session: Session,
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="A run id or a trace id.")] = None,
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="A task's path.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Run it again.")] = False,
    skip: Annotated[bool, typer.Option("--skip", help="Go on without it. Its output is null.")] = False,
    fail: Annotated[bool, typer.Option("--fail", help="Count it as failed.")] = False,
    output: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="It happened, with this result.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every blocked task, of RUN or of all runs.")] = False,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="With --all: only in this flow.")] = None,
    pattern: Annotated[
        str | None, typer.Option("--task", metavar="PATH", help="With --all: only these. * is any text.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="WHY", help="With --all: such as unknown or human.")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    user: Actor = None,
) -> int:
    """Settle a task that is blocked on a failure or an unknown outcome, or many with --all."""
    action = chosen_resolution(retry, skip, fail, output)
    value = None if output is None else json_option(output, "--output")
    if not every:
        if run is None or task is None or dry_run or (flow, pattern, reason) != (None, None, None):
            raise Refused("Give RUN and TASK for one task. --flow, --task, --reason and --dry-run go with --all.")
        async with steer(session, run, f"Resolved {task}: {action}.") as handle:
            await handle.resolve(task, action, output=value, user=actor(user))
        return DONE
    if "" in (flow, task, pattern, reason) or None not in (task, pattern):  # an unset shell variable must not widen it
        raise Refused("Give each of --flow, --task and --reason at most once, and not empty.")
    async with session.client() as engine:
        id = None if run is None else (await engine.find(run)).id
        found = await engine.blocked(flow=flow, run=id, task=task or pattern, reason=reason)
    session.note(*_count_lines(found))
    refused: dict[BlockedTask, str] = {}
    if found and not dry_run:
        if not yes and not can_ask():
            raise Refused(f"There is no terminal to ask at. Add --yes to {action} them all.")
        if not yes:
            confirm(f"Resolve {counted(len(found), 'task')} with {action}?")
        async with session.client() as engine:
            refused = await engine.resolve_all(found, action, output=value, user=actor(user))
    resolved = 0 if dry_run else len(found) - len(refused)
    tasks = [{**each.to_json(), "refused": refused.get(each)} for each in found]
    lines = (f"Refused in run {each.run}: {one_line(why, 300)}" for each, why in islice(refused.items(), MOST_LISTED))
    session.answer({"resolved": resolved, "tasks": tasks}, [f"Resolved {resolved:,} of {len(found):,}.", *lines])
    return REFUSED if refused else DONE


def _count_lines(found: list[BlockedTask]) -> list[str]:
    groups = Counter((each.flow, re.sub(r"\[\d+\]", "[*]", each.task), each.reason) for each in found)
    return [
        f"{counted(len(found), 'blocked task')} in {counted(len({each.run for each in found}), 'run')}.",
        *columns((f"  {count:,}", *group) for group, count in groups.most_common(MOST_LISTED)),
    ]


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
    flow: Validators = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="A repeat with this id is ignored.")] = None,
    user: Actor = None,
) -> None:
    """Send a run an event. One that comes early is kept."""
    value = None if data is None else json_option(data, "--data")
    async with steer(session, run, f"Sent the signal '{event}'.", flow) as handle:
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
async def retry(session: Session, run: RunId, repeat: Repeat = None, user: Actor = None) -> None:
    """Go on from a failure or a cancel, keeping what succeeded."""
    async with steer(session, run, "Reopened.") as handle:
        with repeats_as_options():
            await handle.retry(repeat=repeat or (), user=actor(user))
