"""Seeing what became of notices, and sending the failed ones again."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli import terminal
from callsheet.cli.app import command
from callsheet.cli.session import Session
from callsheet.errors import Refused

if TYPE_CHECKING:
    from callsheet.runtime.notifying import Notice


@command()
async def notices(
    session: Session,
    action: Annotated[str | None, typer.Argument(metavar="[retry]", help="Without it, lists the notices.")] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only this run's.")] = None,
    state: Annotated[str | None, typer.Option(help="pending, sending, sent, dropped or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to list.")] = 50,
) -> None:
    """List the notices of approvals, newest first, or send the failed ones again."""
    if action not in (None, "retry") or (action and state not in (None, "failed")):
        raise Refused("Use one of: callsheet notices [--state STATE], callsheet notices retry [--run RUN]")
    async with session.client() as engine:
        id = None if run is None else (await engine.find(run)).id
        if action == "retry":
            count = await engine.notices.retry(run=id)
            session.answer({"queued": count}, [f"Queued {terminal.counted(count, 'notice')} again."])
            return
        found = await engine.notices.newest(run=id, state=state, limit=limit)
    lines = terminal.columns([("RUN", "TASK", "KIND", "CHANNEL", "TO", "STATE", "NOTE"), *map(_row, found)])
    if any(notice.state == "failed" for notice in found):
        lines.append(session.suggest("callsheet notices retry"))
    session.answer([asdict(notice) for notice in found], lines if found else ["No notices."])


def _row(notice: Notice) -> list[str]:
    notes = [notice.error] if notice.error else []
    if notice.state == "pending" and notice.due is not None:
        wait = notice.due - time.time()
        notes.insert(0, f"next try in {wait:.0f} s" if wait > 0 else "waiting for a worker")
    cells = (notice.run, notice.task, notice.kind, notice.channel, notice.person or "(anyone)", notice.state)
    return [*map(terminal.one_line, cells), terminal.one_line("; ".join(notes), 600)]
