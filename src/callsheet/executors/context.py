"""What a running step can know about its task."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from callsheet.core.attempts import add_usage
from callsheet.core.commands import Command
from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.memory import Memories
from callsheet.executors.memory_reads import Reads
from callsheet.executors.services import Services
from callsheet.flow.values import Json, JsonObject

if TYPE_CHECKING:
    from callsheet.executors.artifacts import Artifacts

_first_use = threading.RLock()  # a step may share its context among threads
current: ContextVar[Context] = ContextVar("callsheet.context")


class Barred(Permanent):
    """The core knows it by its name, `commands.BARRED`, and leaves the task to a person."""


class NotRepeatable(Unknown):
    """The core knows it by its name, `commands.NOT_REPEATABLE`, and leaves even an idempotent step to a person."""


class Context:
    __slots__ = (
        "_memory",
        "cancel_requested",
        "cancelled",
        "command",
        "deps",
        "own_id",
        "read_id",
        "services",
        "usage",
        "writes",
    )

    def __init__(self, command: Command, deps: Any = None) -> None:
        self.command = command
        self.deps = deps
        self.services: Services | None = None
        self.cancelled = False  # the attempt was cancelled or is past its deadline, so a long sync step should stop
        self.read_id = False
        self.own_id: Callable[[str], str] | None = None  # in an adapted turn, gives the caller's id for the task's
        # Its run was cancelled or its race lost. An unsafe step is not interrupted, and what it returns is its result.
        self.cancel_requested = False
        self.usage: JsonObject | None = None
        self._memory: Memories | None = None
        self.writes: dict[tuple[str, str], list[Json]] | None = None  # see Outcome.writes

    @property
    def request_id(self) -> str:
        """The same on every attempt. Pass it to services as the idempotency key. Reading it makes a step a write."""
        command = self.command
        if not self.read_id:
            with _first_use:
                if command.writes is None and not self.is_write:
                    self._refuse_to_become_a_write()
                self.read_id = True
        return self.own_id(command.request_id) if self.own_id else command.request_id

    @property
    def is_write(self) -> bool:
        command = self.command
        return bool(command.writes or not command.idempotent or (self.read_id and command.writes is None))

    def give_up(self) -> None:
        """Afterwards `read_id` holds still, unless the step is a write anyway."""
        with _first_use:
            self.cancelled = True

    def _refuse_to_become_a_write(self) -> None:
        if self.cancelled:  # it was reported as having had no effect, and other work may have taken its place
            raise Transient("this attempt was given up on before it read its request id, and may not write now")
        if self.command.barred is not None:
            raise Barred(f"it reads its request id, and so is a write, and {self.command.barred}")

    @property
    def attempt(self) -> int:
        return self.command.attempt

    @property
    def run_id(self) -> str:
        return self.command.run

    @property
    def task(self) -> str:
        return self.command.task

    @property
    def trace_id(self) -> str:
        return self.command.trace_id

    @property
    def violation(self) -> str | None:
        """What was wrong with the last attempt's output."""
        return self.command.violation

    @property
    def stream(self) -> Callable[[str], None] | None:
        """Takes text as it is produced, for `run.stream()`. None when nobody is listening."""
        if (send := self.services.stream_for(self.command) if self.services else None) is None:
            return None
        # By the time that a cancelled attempt speaks, those who listen may be following another run with this id.
        return lambda text: None if self.cancelled else send(text)

    @property
    def memory(self) -> Memories:
        """The declared namespaces, by name. Writes are stored with the task's result, and not otherwise."""
        with _first_use:
            if self._memory is None:
                self._memory = Memories(self._store().memory, self.command, self.staged())
            return self._memory

    @property
    def artifacts(self) -> Artifacts:
        from callsheet.executors.artifacts import Artifacts  # Pydantic's models are slow to import

        return Artifacts(self._store().artifacts, self)

    @property
    def has_written_memory(self) -> bool:
        return self._memory is not None and any(self._memory.staged.values())

    def reads_behind_writes(self) -> Reads | None:
        """What its writes to memory may rest on. None unless it has both read and written."""
        if self._memory is None or not self.has_written_memory:
            return None
        reads = self._memory.reads
        return reads.copy() if reads.entries or reads.pages else None

    def staged(self) -> dict[tuple[str, str], list[Json]]:
        """`writes`, to add to."""
        with _first_use:
            if self.writes is None:
                self.writes = {}
            return self.writes

    def _store(self) -> Services:
        if self.services is None:
            raise RuntimeError("Memory and artifacts need the database, which this worker does not have.")
        return self.services

    def report_usage(
        self, *, model_calls: int = 0, input_tokens: int = 0, output_tokens: int = 0, cost: float | None = None
    ) -> None:
        """Adds to the task's usage, whether or not the attempt goes on to succeed."""
        counts = {
            "model_calls": int(model_calls),
            "input_tokens": int(input_tokens),
            "output_tokens": int(output_tokens),
            "cost": None if cost is None else float(cost),
        }
        if not all(0 <= amount < 2**53 for amount in counts.values() if amount is not None):
            raise ValueError(f"usage must be finite and not negative: {counts}")
        self.usage = add_usage(self.usage, counts)


def context() -> Context:
    """The context of the step that calls this."""
    try:
        return current.get()
    except LookupError:
        raise RuntimeError("cs.context() works only inside a step that an engine is running") from None
