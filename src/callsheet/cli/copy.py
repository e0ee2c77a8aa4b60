"""`callsheet copy`."""

from __future__ import annotations

import time
from typing import Annotated

import typer

from callsheet.cli.app import command
from callsheet.cli.session import Session
from callsheet.cli.terminal import counted
from callsheet.errors import Refused


@command()
def copy(
    session: Session,
    urls: Annotated[list[str], typer.Argument(metavar="[SOURCE] TARGET", help="SOURCE defaults to --db.")],
    again: Annotated[bool, typer.Option("--again", help="An earlier copy was cut short or thrown away.")] = False,
) -> None:
    """Move a SQLite database, waiting runs included, into PostgreSQL. The source becomes read-only."""
    from callsheet.config import Config
    from callsheet.operations.copy import copy_database

    *named, target = urls
    if len(named) + (session.db is not None) > 1:
        raise Refused("Name the source once: callsheet copy sqlite:///PATH postgresql://...")
    source = named[0] if named else Config.load().database(session.db)
    rows = copy_database(source, target, now=time.time(), again=again)
    session.answer(
        {"rows": rows},
        [
            f"Copied {counted(rows['runs'], 'run')} ({counted(sum(rows.values()), 'row')}). The source is read-only.",
            "Point CALLSHEET_DB, or db in callsheet.toml, at the new database, and start your workers.",
        ],
    )
