"""The `callsheet` command. Its modules import the engine inside each command, which keeps start-up short."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from callsheet.cli import stopping
from callsheet.cli.app import app
from callsheet.cli.statuses import INTERRUPTED, REFUSED
from callsheet.cli.terminal import write
from callsheet.errors import Refused, StoreError
from callsheet.process.giving_way import switching

# Importing a module registers its commands. The help lists them in this order.
COMMAND_MODULES = (
    "demo",
    "authoring",
    "running",
    "executor",
    "ask",
    "serve",
    "reading",
    "stats",
    "steering",
    "approvals",
    "forking",
    "notices",
    "budget",
    "breaker",
    "workers",
    "schedules",
    "keeping",
    "copy",
    "users",
)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is not None:
        return _dispatch(argv)
    stopping.process.is_ours = switching.is_allowed = True
    # Runs in memory are many small objects that die young; at the default, collecting takes a sixth of the time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # nothing needs collecting on the way out
    status = 1  # Python's, for an exception
    try:
        status = _dispatch(None)
    finally:
        stopping.exit_soon(status)
    return status


def _dispatch(argv: Sequence[str] | None) -> int:
    for module in COMMAND_MODULES:
        import_module(f"{__name__}.{module}")
    try:
        return int(typer.main.get_command(app).main(argv, "callsheet", standalone_mode=False) or 0)
    except typer.TyperException as misuse:
        context = getattr(misuse, "ctx", None)
        write(sys.stderr, f"{misuse.format_message()}\nSee: {context.command_path if context else 'callsheet'} --help")
    except (Refused, StoreError) as refusal:
        write(sys.stderr, str(refusal))
    except typer.Abort:
        return INTERRUPTED
    return REFUSED
