"""`callsheet executor`."""

from __future__ import annotations

from typing import Annotated

import typer

from callsheet.cli import stopping
from callsheet.cli.app import command
from callsheet.cli.arguments import duration_option, load_flow
from callsheet.cli.running import Flows, Grace, MetricsHost, MetricsPort
from callsheet.cli.session import Session


@command()
def executor(
    session: Session,
    flows: Flows,
    queue: Annotated[list[str], typer.Option(metavar="Q", help="The queue to serve. May be repeated.")],
    concurrency: Annotated[int, typer.Option(metavar="N", help="The most steps in flight at once.")] = 100,
    grace: Grace = "10s",
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = None,
) -> None:
    """Run the nodes of these flows that name a queue, until Ctrl-C or SIGTERM."""
    seconds, definitions = duration_option(grace, "--grace"), [load_flow(flow) for flow in flows]
    names = list(dict.fromkeys(flow.name for flow in definitions))

    async def serve() -> None:
        async with session.worker(
            definitions,
            queues=queue,
            concurrency=concurrency,
            grace=seconds,
            metrics_port=metrics_port,
            metrics_host=metrics_host,
        ) as engine:
            session.note(f"Serving {', '.join(queue)} for {', '.join(names)} in {engine.config.redact(engine.db)}.")
            if url := engine.runtime.telemetry.metrics_url:
                session.note(f"Metrics are at {url}")
            session.answer({"flows": names, "queues": queue})
            await engine.serve_forever()

    stopping.run(serve())
