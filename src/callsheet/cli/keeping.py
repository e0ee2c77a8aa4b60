"""`prune`, `delete`, `backup`, `restored` and `export`."""

from __future__ import annotations

import json
import shlex
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import Actor, RunId, command
from callsheet.cli.session import Session, actor
from callsheet.cli.steering import MOST_LISTED, DryRun, Yes, can_ask, confirm
from callsheet.cli.terminal import columns, counted
from callsheet.errors import Refused

if TYPE_CHECKING:
    from callsheet.operations.keeping import Pruned


@command()
async def prune(
    session: Session,
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Runs that ended longer ago than this, such as 30d.")],
    states: Annotated[
        list[str] | None,
        typer.Option(
            "--state", metavar="STATE", help="succeeded, failed or cancelled; repeatable. Default: all three."
        ),
    ] = None,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Only this flow's runs.")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Delete old runs that have ended, with their events, data, logs and artifacts."""
    async with session.client() as engine:
        now = engine.clock()
        found = await engine.prune(older_than, states=states, flow=flow, dry_run=True, as_of=now)
    session.note(
        *columns([f"{group.runs:,}", group.state, group.flow] for group in found.groups) or ["No run matches."]
    )
    if dry_run:
        session.answer(found.to_json() | {"dry_run": True}, [f"Would delete {counted(found.runs, 'run')}."])
        return
    if found.runs:
        _agree(f"delete {counted(found.runs, 'run')}", yes)
    async with session.client() as engine:
        pruned = await engine.prune(older_than, states=states, flow=flow, as_of=now)  # so no more than it showed
    session.answer(pruned.to_json() | {"dry_run": False}, _report(pruned))


@command()
async def delete(
    session: Session,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run id.")],
    forget: Annotated[
        bool, typer.Option("--forget", help="Also erase its audit records and its keys' results, and free its id.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Delete one run that has ended, with its events, data, logs and artifacts."""
    _agree(f"delete run {run}", yes)
    async with session.client() as engine:
        deleted = await engine.delete(run, forget=forget)
    session.answer(deleted.to_json(), [*_report(deleted), *([f"Run {run} is forgotten."] if forget else [])])


@command()
def backup(session: Session, file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")]) -> None:
    """Copy a SQLite database to a new file, while workers go on using it."""
    from callsheet.config import Config
    from callsheet.operations.backup import back_up

    target = file.expanduser()
    back_up(Config.load().database(session.db), target)
    size = target.stat().st_size
    session.answer({"file": str(target), "bytes": size}, [f"Wrote {target} ({counted(size, 'byte')})."])


@command()
async def restored(
    session: Session,
    resume: Annotated[bool, typer.Option("--resume", help="Let them go on.")] = False,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Only this flow's runs.")] = None,
    yes: Yes = False,
    user: Actor = None,
) -> None:
    """List the runs that wait because the database is a restored copy, or resume them all."""
    from callsheet.reading.restores import RISKS

    async with session.client() as engine:
        held = await engine.restored.runs(flow)
    if not held:
        session.answer({"resumed": 0, "runs": []}, ["No run waits because of a restore."])
        return
    session.note(f"A restore has held {counted(len(held), 'run')}. {RISKS}")
    left = {}
    if resume:
        if not yes and not can_ask():
            raise Refused("There is no terminal to ask at. Add --yes to resume them all.")
        if not yes:
            confirm(f"Resume {counted(len(held), 'run')}?")
        async with session.client() as engine:
            left = await engine.restored.resume(held, user=actor(user))
        lines = [f"Resumed {len(held) - len(left):,} of {len(held):,}."]
        lines += [f"Left {each.run}: {why}" for each, why in islice(left.items(), MOST_LISTED)]
    else:
        lines = columns([("RUN", "FLOW"), *((each.run, each.flow) for each in held)])
        every = shlex.join(["callsheet", "restored", "--resume", *(["--flow", flow] if flow else [])])
        lines.append(f"Cancel those that must not go on, then: {session.suggest(every)}")
    runs = [{**each.to_json(), "refused": left.get(each)} for each in held]
    session.answer({"resumed": len(held) - len(left) if resume else 0, "runs": runs}, lines)


@command()
async def export(
    session: Session,
    run: RunId,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A new file. Default: stdout.")] = None,
    no_data: Annotated[
        bool, typer.Option("--no-data", help="Leave out inputs, results, messages and people's names.")
    ] = False,
) -> None:
    """Write a run as one JSON document for a bug report: its flow, events, data and logs."""
    from callsheet.operations.backup import new_private_file

    async with session.client() as engine:
        document = await engine.export((await engine.find(run)).id, data=not no_data)
    if file is None:
        session.answer(document, [json.dumps(document, indent=1)])
    else:
        with new_private_file(file.expanduser()) as draft:
            draft.write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding="utf-8")
        session.answer({"file": str(file)}, [f"Wrote {file}."])
    if not no_data:
        session.note("It holds the run's data. Read it before you share it, or add --no-data.")


def _agree(action: str, yes: bool) -> None:
    if not yes and not can_ask():
        raise Refused(f"There is no terminal to ask at. Add --yes to {action}.")
    if not yes:
        confirm(f"Permanently {action}?")


def _report(pruned: Pruned) -> list[str]:
    lines = [f"Deleted {counted(pruned.runs, 'run')} and {counted(pruned.artifacts, 'artifact')}."]
    if pruned.artifacts_kept:
        lines.append(f"Kept {counted(pruned.artifacts_kept, 'artifact')} that other runs, memory or keys refer to.")
    if pruned.in_wal:
        lines.append(
            "Another process was reading, so the -wal file may hold deleted data until the database is closed."
        )
    return lines
