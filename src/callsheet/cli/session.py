"""What a command is given: its database, and the two streams that it answers on."""

from __future__ import annotations

import getpass
import json
import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from callsheet.cli import terminal

if TYPE_CHECKING:
    from callsheet.engine import Engine
    from callsheet.flow.definition import Definition
    from callsheet.operations.handle import RunHandle
    from callsheet.reading.views import RunView


class Session:
    def __init__(self, db: str | None, json: bool) -> None:
        self.db = db
        self.json = json
        self._reserved: TextIO | None = None

    def reserve_stdout(self) -> None:
        self._reserved = self._reserved or terminal.reserve_stdout()

    def close(self) -> None:
        if self._reserved is not None:
            self._reserved.close()

    def answer(self, document: object, lines: Iterable[str] = ()) -> None:
        """The command's result: one line of JSON for a program, or `lines` for a person."""
        text = json.dumps(document) if self.json else "\n".join(lines)
        if text:
            terminal.write(self._reserved or sys.stdout, text)

    def reader_has_left(self) -> bool:
        """Whether answers now go nowhere, as they do once a pipe has closed."""
        return os.path.samestat(os.fstat((self._reserved or sys.stdout).fileno()), os.stat(os.devnull))

    def say(self, *lines: str) -> None:
        """Words for a person, which make way for JSON."""
        terminal.write(sys.stderr if self.json else self._reserved or sys.stdout, "\n".join(lines))

    def note(self, *lines: str) -> None:
        """Progress and advice."""
        terminal.write(sys.stderr, "\n".join(lines))

    def client(self, *, create: bool = False) -> Engine:
        """An engine that runs no steps."""
        from callsheet.engine import Engine

        return Engine(self.db, worker=False, create=create)

    @asynccontextmanager
    async def run(self, id: str, flow: str | None = None) -> AsyncIterator[RunHandle]:
        """`flow` is loaded for its validators."""
        from callsheet.cli.arguments import load_flow

        async with self.client() as engine:
            if flow is not None:
                engine.add(load_flow(flow))
            yield await engine.find(id)

    @asynccontextmanager
    async def worker(self, flows: Iterable[Definition], *, held: bool = False, **options: Any) -> AsyncIterator[Engine]:
        """An engine that drains on Ctrl-C or SIGTERM, which ends the block quietly at the point that it had reached."""
        import typer

        from callsheet.cli.statuses import DONE, INTERRUPTED
        from callsheet.cli.stopping import process, stop_on_signals
        from callsheet.engine import Engine
        from callsheet.runtime.for_steps.logs import enable_info_records

        enable_info_records()
        if process.is_ours and sys.stdout is not None:
            self._reserved = self._reserved or terminal.copy_of_stdout()
        engine, has_started = Engine(self.db, flows=flows, **options), False
        engine.runtime.starts_held = held
        status = INTERRUPTED if "only" in options else DONE  # only a command that drives runs of its own is cut short
        with stop_on_signals(self.note, engine.runtime.drain, engine.runtime.grace, status) as is_signalled:
            async with engine:
                has_started, engine.runtime.scheduler.runner.is_signalled = True, is_signalled
                yield engine
        if process.is_ours:
            terminal.flush_streams()  # what steps have printed comes before the answer
        if not has_started:
            raise typer.Exit(status)

    def suggest(self, command: str) -> str:
        """`command`, aimed at the database that this one was given. A remark may follow it, in brackets."""
        if self.db is None:
            return command
        from callsheet.config.credentials import hide_url_passwords

        option = f" --db {shlex.quote(hide_url_passwords(self.db))}"
        return re.sub(r"(  \([^()]*\))?$", lambda remark: option + remark[0], command, count=1)

    def localize(self, view: RunView) -> RunView:
        """`view`, with commands that work when they are pasted."""
        waiting = [replace(wait, command=wait.command and self.suggest(wait.command)) for wait in view.waiting]
        status = self.suggest(view.status) if view.status.endswith("callsheet worker FLOW") else view.status
        return replace(view, waiting=waiting, status=status)


def actor(given: str | None) -> str | None:
    try:
        return getpass.getuser() if given is None else given
    except (KeyError, OSError):  # a container's user may have no name
        return None
