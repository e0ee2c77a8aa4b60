"""The narrow ways in which a running step reaches the store. The engine provides them; all may block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from callsheet.core.commands import Command
from callsheet.core.keys import Standing


@dataclass(frozen=True, slots=True)
class KeyAnswer:
    """Unless the key is `pending` or `done`, the asking task now holds it. `holder` names the one that did."""

    standing: Standing
    request_id: str
    holder: str
    output: bytes | None = None


class Services(Protocol):
    def claim_key(self, command: Command, key: bytes) -> KeyAnswer: ...

    def stream_for(self, command: Command) -> Callable[[str], None] | None:
        """Where a task's tokens go as they arrive, if anyone is listening."""
