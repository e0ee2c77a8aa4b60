"""What the scheduler asks of an executor, and what it hears back."""

from __future__ import annotations

from typing import Final, Literal, TypeAlias

from msgspec import Struct

from callsheet.flow.values import Json, JsonObject, digest

# succeeded   `output` met the contract
# permanent   trying again cannot help
# transient   nothing happened
# unknown     a timeout, a lost connection or a 5xx: the effect may have happened
# error       any other exception
# invalid     the work was done, but `output` breaks the contract
# lost        the process that ran the attempt is gone
# absent      a check found no effect
# unstarted   it never began, or is idempotent and was stopped by a shutdown (not `over`); no failure is counted
#             With an `output`, it gives the `settled` inputs for the attempts to come
Status: TypeAlias = Literal[
    "succeeded", "permanent", "transient", "unknown", "error", "invalid", "lost", "absent", "unstarted"
]


BARRED: Final = "Barred"  # the type of error with which a step that is `barred` is refused its request id
ALTERED: Final = "Altered"  # and that of a `guarded` step whose validators would change what it is given
NOT_REPEATABLE: Final = "NotRepeatable"  # and that of an idempotent step whose request id would stop no repeat


class Command(Struct, gc=False):
    """One attempt. `ticket` is the seq of the event that started it, and so is unique within the run."""

    run: str
    task: str
    ticket: int
    attempt: int
    executor: str
    target: str
    inputs: bytes
    returns: JsonObject
    idempotent: bool
    timeout: float
    trace_id: str
    run_span: str
    round: int
    epoch: int
    violation: str | None = None
    options: JsonObject | None = None
    check_only: bool = False
    undos: int = 0
    memory: dict[str, str] | None = None  # the namespace of each declared name
    cache: JsonObject | None = None  # the node's, and the name of its flow
    keyed_id: str | None = None  # in place of the task's own request id, as for a step with a business key
    overrules_key: bool = False  # a person has said to run it, though its key's job may have been done another way
    writes: bool | None = None  # see Work.writes
    barred: str | None = None  # why it may not become a write, by reading its request id, without a person's word
    trace_flags: int | None = None  # the run's, until a sampler has chosen
    settled: bytes | None = None  # `inputs`, with what the step's types made up for the first attempt
    settles_only: bool = False  # it is to give those and end, even if nothing is made up
    guarded: bool = False  # it may write, and comes after an approval
    in_doubt: bool = False  # an earlier attempt may have had its effect

    @property
    def request_id(self) -> str:
        return self.keyed_id or request_id(self.run_span, self.run, self.task, self.epoch)

    @property
    def span_id(self) -> str:
        return attempt_span_id(self.run_span, self.ticket)

    @property
    def traceparent(self) -> str:
        sampled = 1 if self.trace_flags is None else self.trace_flags & 1
        return f"00-{self.trace_id}-{self.span_id}-{sampled:02x}"


class Outcome(Struct, gc=False):
    """`error` has `type`, `message` and perhaps `traceback`. `usage` has counters that add up.

    `over` is false while the attempt may still be running, as a thread past its deadline does.
    """

    status: Status
    output: bytes | None = None
    error: JsonObject | None = None
    retry_after: float | None = None
    usage: JsonObject | None = None
    over: bool = True
    writes: dict[tuple[str, str], list[Json]] | None = None  # rows by table and key, stored only along with `output`
    borrowed: bool = False  # `output` is that of another task with the same business key
    cached_by: str | None = None  # the run whose cached result `output` is
    was_found: bool = False  # `output` is what the step's check found
    read_id: bool = False  # the step's own code read its request id
    stale: str | None = None  # a memory entry that changed after it was read, so `writes` has none to memory


def span_id(run_span: str, task: str, round: int) -> str:
    """Derived rather than stored, so every process names the same span."""
    return digest(f"{run_span}\0{task}\0{round}".encode(), 8) if task or round > 1 else run_span


def attempt_span_id(run_span: str, ticket: int) -> str:
    return digest(f"{run_span}\0{ticket}".encode(), 8)


def request_id(run_span: str, run: str, task: str, epoch: int) -> str:
    return digest(f"{run_span}\0{run}\0{task}\0{epoch}".encode())
