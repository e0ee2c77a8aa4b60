"""`callsheet schedules`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from callsheet.cli.app import command
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns, one_line
from callsheet.errors import NotFound

if TYPE_CHECKING:
    from callsheet.triggers.listing import ScheduleView


@command()
async def schedules(session: Session) -> None:
    """List the schedules of callsheet.toml, with their last and next times."""
    from callsheet.config import Config
    from callsheet.triggers.listing import describe, list_schedules

    try:
        async with session.client() as engine:
            views = await list_schedules(engine)
    except NotFound:  # no database yet
        views = describe(Config.load(), {}, time.time())
    table = columns([("SCHEDULE", "FLOW", "CRON", "ZONE", "STATE", "LAST", "NEXT"), *map(_cells, views)])
    table += [f"{view.name}: {one_line(view.problem, 400)}" for view in views if view.problem]
    if any(view.state in ("new", "overdue") for view in views):
        table.append(f"A schedule needs a worker that has its flow: {session.suggest('callsheet worker FLOW')}")
    empty = ["No schedules. Add [schedules.NAME] to callsheet.toml, with a flow and a cron."]
    session.answer([view.to_json() for view in views], table if views else empty)


def _cells(view: ScheduleView) -> tuple[str, ...]:
    return view.name, one_line(view.flow), view.cron, view.timezone, view.state, view.last_time or "-", view.next_time
