"""Raising a budget."""

from __future__ import annotations

from typing import Annotated

import typer

from callsheet.cli.app import Actor, RunId, command
from callsheet.cli.session import Session, actor
from callsheet.cli.steering import steer


@command()
async def budget(
    session: Session,
    run: RunId,
    task: Annotated[
        str | None, typer.Argument(metavar="[TASK]", help="Default: the budget that is in the way.")
    ] = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", help="The new total of tokens.")] = None,
    cost: Annotated[float | None, typer.Option(metavar="AMOUNT", help="The new total cost.")] = None,
    user: Actor = None,
) -> None:
    """Raise the budget of a run, or of one of its tasks."""
    async with steer(session, run, "The budget is raised.") as handle:
        await handle.raise_budget(task, tokens=tokens, cost=cost, user=actor(user))
