"""The commands that start and drive runs."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from callsheet.cli import stopping
from callsheet.cli.app import Actor, FlowName, command
from callsheet.cli.arguments import duration_option, json_option, load_flow
from callsheet.cli.session import Session, actor
from callsheet.errors import NotFound, Refused

if TYPE_CHECKING:
    from callsheet.flow.definition import Definition

Input = Annotated[str | None, typer.Option("--input", metavar="JSON|@FILE", help="The flow's input.")]
MetricsPort = Annotated[int | None, typer.Option(min=0, max=65535, metavar="PORT", help="Serve Prometheus metrics.")]
MetricsHost = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Where to serve them, with no login. Default: 127.0.0.1.")
]
Inputs = Annotated[
    str | None, typer.Option("--inputs", metavar="FILE", help="JSON Lines: one run for each line. - is standard input.")
]
Id = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="The same id continues that run. With --inputs: a batch's id.")
]
Flows = Annotated[list[str], typer.Argument(metavar="FLOW...", help="Flow files, or module:name.")]
Grace = Annotated[str, typer.Option(metavar="DURATION", help="How long steps get to finish on a stop.")]
Priority = Annotated[int, typer.Option(metavar="N", help="From -100 to 100. Higher goes first.")]


@command()
def run(
    session: Session,
    flow: FlowName,
    input: Input = None,
    inputs: Inputs = None,
    id: Id = None,
    priority: Priority = 0,
    user: Actor = None,
) -> int:
    """Start a run, and drive it until it ends or is BLOCKED."""
    from callsheet.cli import batch, single, starting

    value, definition, user = _one_input(input, inputs), load_flow(flow), actor(user)
    if inputs is None:
        _note_version(session, definition, id)
        return stopping.run(single.run_one(session, definition, flow, value, id, priority, user))
    lines = starting.read_lines(definition, inputs, id, priority, user)
    return stopping.run(batch.run_lines(session, definition, lines, priority, user))


@command()
def start(
    session: Session,
    flow: FlowName,
    input: Input = None,
    inputs: Inputs = None,
    id: Id = None,
    priority: Priority = 0,
    user: Actor = None,
) -> int:
    """Store a run for a worker to drive, and print its id."""
    from callsheet.cli import batch, single, starting

    value, definition, user = _one_input(input, inputs), load_flow(flow), actor(user)
    if inputs is None:
        _note_version(session, definition, id)
        return asyncio.run(single.start_one(session, definition, value, id, priority, user))
    lines = starting.read_lines(definition, inputs, id, priority, user)
    return asyncio.run(batch.start_lines(session, definition, lines, priority, user))


@command()
def worker(
    session: Session,
    flows: Flows,
    grace: Grace = "10s",
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = None,
) -> None:
    """Drive all runs of these flows, until Ctrl-C or SIGTERM."""
    grace_seconds = duration_option(grace, "--grace")
    loaded = [load_flow(flow) for flow in flows]
    stopping.run(_work(session, loaded, grace=grace_seconds, metrics_port=metrics_port, metrics_host=metrics_host))


async def _work(session: Session, flows: list[Definition], **options: Any) -> None:
    names = list(dict.fromkeys(flow.name for flow in flows))
    async with session.worker(flows, **options) as engine:
        session.note(f"Working on {', '.join(names)} in {engine.config.redact(engine.db)}. Ctrl-C stops.")
        if url := engine.runtime.telemetry.metrics_url:
            session.note(f"Metrics are at {url}")
        session.answer({"flows": names})
        await engine.serve_forever()


def _note_version(session: Session, flow: Definition, id: str | None) -> None:
    """An id names one run whatever the flow has become, so this is no refusal."""
    from callsheet.cli.batch import of_other_versions

    async def look(id: str) -> None:
        async with session.client() as engine:
            for head in await of_other_versions(engine, flow, [engine.run(id).id]):
                session.note(
                    f"Run {id} began under another version of flow '{flow.name}' ({head.flow_hash[:8]}), and its "
                    f"result is that version's. For this one ({flow.hash[:8]}), use a new id or fork the run."
                )

    if id is not None:
        with suppress(NotFound):  # no database yet
            asyncio.run(look(id))


def _one_input(input: str | None, inputs: str | None) -> Any:
    from callsheet.cli.single import OMITTED

    if input is not None and inputs is not None:
        raise Refused("Give --input for one run or --inputs for a file of them, not both.")
    return OMITTED if input is None else json_option(input, "--input")
