"""What can happen to a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from callsheet.core.commands import Outcome
from callsheet.core.demands import Rates
from callsheet.core.family import Write
from callsheet.flow.values import Json, JsonObject
from callsheet.states import Resolution

Action: TypeAlias = Literal[
    "approve", "reject", "send_back", "jump", "transfer", "delegate", "add_signer", "reassign", "nudge"
]
Position: TypeAlias = Literal["before", "beside", "after"]


class Heirloom(Struct):
    """What a fork takes over of one task. `data` has the facts that are payloads."""

    task: str
    state: str
    facts: JsonObject
    data: dict[str, bytes]
    signal: tuple[str, bytes] | None
    level: int | None = None  # of an approval that is kept: where it was decided


class Start(Struct, gc=False):
    """All but the first two are a fork's."""

    input: bytes
    user: str | None = None
    parent: str | None = None
    heirlooms: Sequence[Heirloom] = ()
    mailbox: Sequence[tuple[str, bytes]] = ()
    starters: Sequence[str] = ()
    conflicts: Sequence[Write] = ()
    approved_again: Sequence[str] = ()
    repeat: Sequence[str] = ()
    is_restored: bool = False  # see Restored
    signers: Sequence[JsonObject] = ()


class Report(Struct, gc=False):
    task: str
    ticket: int
    outcome: Outcome


class Lost(Struct):
    """`dead` is proof that the attempt is over. `idempotent` is what the step's current code says."""

    task: str
    dead: bool
    idempotent: bool


class Validated(Struct):
    """What a sub-flow's validators made of its input. See validation.py."""

    task: str
    key: str
    held: Json = None
    is_changed: bool = False
    refusal: str | None = None


class Dispatch(Struct, gc=False):
    """A worker has room for a task that is due. `idempotent` is what its own code says of the step."""

    task: str
    worker: str
    idempotent: bool
    rates: Rates | None = None


class Hold(Struct):
    """A task is due but cannot start, and is to wait for a `Release`."""

    task: str
    reason: str
    detail: str


class Begin(Struct):
    """A sub-flow that was left for its validators has none here."""

    task: str


class Tick(Struct):
    """Time has passed."""


class MisdatedTimer(NamedTuple):
    task: str
    set_at: float
    wake_at: float


class Rewind(Struct):
    """The run was last written at a time that is yet to come."""

    timers: list[MisdatedTimer]


class Release(Struct):
    """Work that was held for one of these reasons may be tried again."""

    reasons: tuple[str, ...]


class Signal(Struct):
    event: str
    data: Json
    user: str | None = None


class Vote(Struct):
    task: str
    user: str
    action: Action
    comment: str | None = None
    edited: bool = False
    value: Json = None
    round: int | None = None
    seen: str | None = None
    to: str | None = None
    position: Position = "beside"
    channel: str = "python"
    holder: str | None = None  # whose seat is reassigned
    computed: tuple[str, ...] = ()  # the fields of `value` that its class has worked out, which are nobody's edit


class Resolve(Struct):
    task: str
    action: Resolution
    output: Json = None
    user: str | None = None
    attempts: int | None = None  # as the person saw it


class RaiseBudget(Struct):
    """Without `task`, it is the budget that is in the way."""

    task: str | None
    limits: JsonObject
    user: str | None = None


class Cancel(Struct):
    """`keeping` is what a fork that replaces the run takes over, and so is not undone."""

    user: str | None = None
    keeping: Sequence[str] = ()


class Pause(Struct):
    user: str | None = None


class Restored(Struct):
    """The database is a copy, so the run may have gone further than it shows."""


class Resume(Struct):
    user: str | None = None


class Retry(Struct):
    """`repeat` names the writes that may be done again. `elsewhere` are those of the run's forks and parents."""

    user: str | None = None
    repeat: Sequence[str] = ()
    elsewhere: Sequence[Write] = ()
    approved_again: Sequence[str] = ()  # where no approval that was given before counts
    is_restored: bool = False  # see Restored
    signers: Sequence[JsonObject] = ()  # those whom its relatives have added to approvals


Input: TypeAlias = (
    Start
    | Report
    | Lost
    | Validated
    | Tick
    | Rewind
    | Release
    | Signal
    | Vote
    | Resolve
    | RaiseBudget
    | Cancel
    | Pause
    | Restored
    | Resume
    | Retry
)


# What is made of the tasks that a run has offered. These answer the decision before, so no timer comes between.
Placing: TypeAlias = Dispatch | Hold | Begin
