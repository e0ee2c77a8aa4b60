"""The narrow ways in which a running step reaches the store. The engine provides them; all may block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from callsheet.core.commands import Command
from callsheet.core.keys import Standing
from callsheet.executors.business_keys import BusinessKey
from callsheet.executors.memory import MemoryService
from callsheet.flow.values import Json, JsonObject

if TYPE_CHECKING:
    from callsheet.config import Price
    from callsheet.executors.artifacts import ArtifactService


@dataclass(frozen=True, slots=True)
class KeyAnswer:
    """If the key was `free` or `doubtful`, the asking task now holds it in place of `task`."""

    standing: Standing
    request_id: str
    run: str
    task: str
    output: bytes | None = None


class CacheService(Protocol):
    def key(self, command: Command, step: Json) -> str: ...

    def fresh(self, key: str) -> tuple[str, bytes] | None:
        """The run that worked the result out, and the result."""

    def rows(self, key: str, command: Command, output: bytes) -> dict[tuple[str, str], list[Json]]: ...


class Services(Protocol):
    @property
    def memory(self) -> MemoryService: ...

    @property
    def artifacts(self) -> ArtifactService: ...

    @property
    def cache(self) -> CacheService: ...

    def plans_of(self, command: Command, name: str) -> list[list[JsonObject]]:
        """The rounds that the finished supervisor or planner `name` carried out."""

    def prices(self, model: str) -> list[Price]:
        """Those configured for the model that a request names."""

    def redact(self, text: str) -> str:
        """`text` without credentials."""

    def claim_key(self, command: Command, key: BusinessKey) -> KeyAnswer: ...

    def stream_for(self, command: Command) -> Callable[[str], None] | None:
        """Where a task's tokens go as they arrive, if anyone is listening."""
