"""Seeing breakers, and confirming that work may go on."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli import terminal
from callsheet.cli.app import Actor, command
from callsheet.cli.session import Session, actor
from callsheet.errors import Refused

if TYPE_CHECKING:
    from callsheet.operations.breakers import BreakerView


@command()
async def breaker(
    session: Session,
    action: Annotated[str | None, typer.Argument(metavar="[reset]", help="Without it, lists the breakers.")] = None,
    name: Annotated[str | None, typer.Argument(metavar="[RESOURCE]", help="Such as crm or model:default.")] = None,
    overall: Annotated[bool, typer.Option("--global", help="Reset the breaker over all dispatch.")] = False,
    user: Actor = None,
) -> None:
    """List the breakers, or reset one and release the runs that it holds."""
    from callsheet.reading.reasons import reset_command

    if action is None and not overall:
        async with session.client() as engine:
            views = await engine.breakers()
        table = terminal.columns([("BREAKER", "STATE", "SLOTS", "HELD RUNS", "NOTE"), *map(_row, views)])
        resets = [session.suggest(reset_command(view.resource or "")) for view in views if view.state == "stopped"]
        session.answer([view.to_json() for view in views], [*table, *resets])
        return
    if action != "reset" or overall == (name is not None):
        raise Refused(
            "Use one of: callsheet breaker, callsheet breaker reset RESOURCE, callsheet breaker reset --global"
        )
    async with session.client() as engine:
        released = await engine.reset_breaker(name, user=actor(user))
    subject = "The global breaker" if name is None else f"The breaker of '{name}'"
    done = f"{subject} is closed. Released {terminal.counted(released, 'run')}."
    session.answer({"resource": name, "state": "closed", "released": released}, [done])


def _row(view: BreakerView) -> tuple[str, ...]:
    notes = [view.cause] if view.cause else []
    if view.until is not None:
        notes.append(f"asked for a pause, {max(view.until - time.time(), 0):.0f} s left")
    if view.last_reset is not None and view.last_reset.user:
        notes.append(f"last reset by {view.last_reset.user}")
    slots = "" if view.slots_used is None else f"{view.slots_used}/{view.concurrency}"
    return view.resource or "(global)", view.state, slots, str(view.held_runs), "; ".join(notes)
