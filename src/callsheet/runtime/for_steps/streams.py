"""Tokens on their way from a model to callers in this process. They are not stored: the task's result is."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from callsheet.core.commands import Command


@dataclass(frozen=True, slots=True)
class Token:
    """A new `attempt` of a task starts its text again."""

    task: str
    attempt: int
    text: str


Listener = Callable[[Token], object]


class Streams:
    def __init__(self) -> None:
        self._listeners: dict[str, list[Listener]] = {}

    @contextmanager
    def listen(self, run: str, on_token: Listener) -> Iterator[None]:
        """`on_token` is called on the caller's loop."""
        loop = asyncio.get_running_loop()

        def listener(token: Token) -> None:
            loop.call_soon_threadsafe(on_token, token)

        self._listeners[run] = [*self._listeners.get(run, ()), listener]
        try:
            yield
        finally:
            self._listeners[run] = [other for other in self._listeners[run] if other is not listener]
            if not self._listeners[run]:
                del self._listeners[run]

    def sink(self, command: Command) -> Callable[[str], None] | None:
        def send(text: str) -> None:
            for listener in self._listeners.get(command.run, ()):
                listener(Token(command.task, command.attempt, text))

        return send if command.run in self._listeners else None
