"""`callsheet serve`."""

from __future__ import annotations

import ipaddress
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli import stopping
from callsheet.cli.app import command
from callsheet.cli.arguments import duration_option, load_flow
from callsheet.cli.session import Session
from callsheet.errors import missing_extra
from callsheet.process.forking import in_forked_child

if TYPE_CHECKING:
    import socket

    from callsheet.engine import Engine
    from callsheet.flow.definition import Definition

DEFAULT_PORT = 8400


@command()
def serve(
    session: Session,
    flows: Annotated[list[str], typer.Argument(metavar="FLOW...", help="Flow files, or module:name.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = DEFAULT_PORT,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A DNS name that the server is reached by. Repeatable.")
    ] = None,
    worker: Annotated[bool, typer.Option(help="Whether this process also runs steps.")] = True,
    grace: Annotated[str, typer.Option(metavar="DURATION", help="How long steps get to finish on a stop.")] = "10s",
) -> None:
    """Drive all runs of these flows and serve the API and console, until Ctrl-C or SIGTERM."""
    try:
        from callsheet.server.serving import listen
    except ModuleNotFoundError as error:
        raise missing_extra("callsheet serve", "server") from error
    seconds, loaded = duration_option(grace, "--grace"), [load_flow(flow) for flow in flows]
    # Before the engine starts, so that a port in use costs neither a step nor the first token.
    with listen(host, port) as listener:
        in_forked_child(listener.close)  # or a step's child that outlives this process would keep the port
        stopping.run(_serve(session, loaded, listener, [host, *(allow_host or ())], worker, seconds))


async def _serve(
    session: Session,
    flows: list[Definition],
    listener: socket.socket,
    hosts: Collection[str],
    worker: bool,
    grace: float,
) -> None:
    from callsheet.operations.overview import Overview
    from callsheet.server.serving import serving

    async with (
        session.worker(flows, held=True, worker=worker, grace=grace) as engine,
        serving(engine.asgi(hosts=hosts), listener),
    ):
        if not worker and (warning := await Overview(engine).restore_warning()):  # a worker says it by itself
            session.note(warning)
        await _announce(session, engine, listener)
        # Only now, since a step may use up what starting needs, such as file descriptors.
        engine.runtime.scheduler.release()
        await engine.serve_forever()


async def _announce(session: Session, engine: Engine, listener: socket.socket) -> None:
    from callsheet.server.serving import url_of

    url, names = url_of(listener), sorted(engine.publications.current())
    if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        session.note("Other machines can reach this address, in plain HTTP. Put a proxy with TLS in front of it.")
    lines = [f"Serving {', '.join(names)} on {url}, from {engine.config.redact(engine.db)}. Ctrl-C stops."]
    token = link = None
    if first := await engine.people.add_first_admin():
        token, link = first.token, (await engine.people.add_login(first.user)).link(url)
        lines += [f"Sign in (once, within 15 minutes): {link}", f"Admin token (shown only now): {token}"]
    else:
        lines.append(f"To sign in: {session.suggest(f'callsheet login USER --url {url}')}")
    session.answer({"url": url, "flows": names, "login": link, "token": token}, lines)
