"""What can happen to a run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from callsheet.core.commands import Outcome
from callsheet.flow.values import Json

Resolution: TypeAlias = Literal["retry", "skip", "fail", "output"]


@dataclass(slots=True)
class Start:
    input: bytes
    user: str | None = None


@dataclass(slots=True)
class Report:
    task: str
    ticket: int
    outcome: Outcome


@dataclass(slots=True)
class Lost:
    """`dead` is proof that the attempt is over. `idempotent` is what the step's current code says."""

    task: str
    dead: bool
    idempotent: bool


@dataclass(slots=True)
class Tick:
    """Time has passed."""


@dataclass(slots=True)
class Release:
    """Work that was held for one of these reasons may be tried again."""

    reasons: tuple[str, ...]


@dataclass(slots=True)
class Signal:
    event: str
    data: Json
    user: str | None = None


@dataclass(slots=True)
class Vote:
    task: str
    user: str
    approve: bool
    comment: str | None = None
    edited: bool = False
    value: Json = None
    round: int | None = None


@dataclass(slots=True)
class Resolve:
    task: str
    action: Resolution
    output: Json = None
    user: str | None = None


@dataclass(slots=True)
class Cancel:
    user: str | None = None


@dataclass(slots=True)
class Pause:
    user: str | None = None


@dataclass(slots=True)
class Resume:
    user: str | None = None


@dataclass(slots=True)
class Retry:
    user: str | None = None


Input: TypeAlias = Start | Report | Lost | Tick | Release | Signal | Vote | Resolve | Cancel | Pause | Resume | Retry
