"""`callsheet workers`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from callsheet.cli.app import command
from callsheet.cli.session import Session
from callsheet.cli.terminal import columns, one_line
from callsheet.errors import NotFound

if TYPE_CHECKING:
    from callsheet.store.runs import RunStore


@command()
async def workers(
    session: Session,
    with_gone: Annotated[bool, typer.Option("--all", help="Also those that left in the last week.")] = False,
) -> None:
    """List the workers, with their flows and how many runs each is driving."""
    found = []
    with suppress(NotFound):  # no database yet
        async with session.client() as engine:
            found = [worker for worker in await engine.read(_describe) if with_gone or worker["state"] != "gone"]
    table = columns([("WORKER", "STATE", "HOST", "PID", "SEEN", "RUNS", "FLOWS"), *map(_cells, found)])
    session.answer(found, table if found else [f"No workers. Start one: {session.suggest('callsheet worker FLOW')}"])


def _describe(store: RunStore) -> list[dict[str, Any]]:
    from callsheet.engine.presence import LEASE
    from callsheet.store.worker_locks import WorkerLocks
    from callsheet.store.workers import WorkerStore

    register, locks = WorkerStore(store.db), WorkerLocks(store.db.lock_folder())
    runs, described = register.run_counts(), []
    for worker in sorted(register.all(), key=lambda worker: worker.started):
        state = "live" if worker.silence < LEASE else "silent"
        described.append(
            {
                "id": worker.id,
                "state": "gone" if worker.gone else "dead" if locks.has_died(worker.id) else state,
                "taking_runs": worker.taking and not worker.gone,
                "host": worker.host,
                "pid": worker.pid,
                "started": worker.started,
                "seconds_since_seen": round(worker.silence, 3),
                "runs": runs.get(worker.id, 0),
                "flows": [{"name": name, "version": version} for version, name in worker.flows.items()],
            }
        )
    return described


def _cells(worker: dict[str, Any]) -> tuple[str, ...]:
    state = worker["state"] + (", taking no runs" if worker["state"] == "live" and not worker["taking_runs"] else "")
    flows = ", ".join(f"{flow['name']}@{flow['version'][:8]}" for flow in worker["flows"])
    seen = f"{worker['seconds_since_seen']:,.0f}s ago"
    return worker["id"], state, one_line(worker["host"]), str(worker["pid"]), seen, str(worker["runs"]), one_line(flows)
