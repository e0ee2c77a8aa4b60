"""`callsheet workers`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.app import command
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns, one_line
from callsheet.errors import NotFound

if TYPE_CHECKING:
    from callsheet.reading.workers import WorkerView


@command()
async def workers(
    session: Session,
    with_gone: Annotated[bool, typer.Option("--all", help="Also those that left in the last week.")] = False,
) -> None:
    """List the workers, with their flows and how many runs each is driving."""

    found = []
    with suppress(NotFound):  # no database yet
        async with session.client() as engine:
            found = [worker for worker in await engine.workers() if with_gone or worker["state"] != "gone"]
    table = columns([("WORKER", "STATE", "HOST", "PID", "SEEN", "RUNS", "FLOWS"), *map(_cells, found)])
    session.answer(found, table if found else [f"No workers. Start one: {session.suggest('callsheet worker FLOW')}"])


def _cells(worker: WorkerView) -> tuple[str, ...]:
    state = worker["state"] + (", taking no runs" if worker["state"] == "live" and not worker["taking_runs"] else "")
    flows = ", ".join(f"{flow['name']}@{flow['version'][:8]}" for flow in worker["flows"])
    if worker["queues"]:
        flows += f" (executor of {', '.join(worker['queues'])})"
    seen = f"{worker['seconds_since_seen']:,.0f}s ago"
    return worker["id"], state, one_line(worker["host"]), str(worker["pid"]), seen, str(worker["runs"]), one_line(flows)
