"""The log's entries."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from callsheet.flow.values import JsonObject


class Event(NamedTuple):
    """`type` is a trigger of the transition table, or names a note, for which `source` and `target` are None.

    `facts` are the task's facts that changed.
    """

    seq: int
    time: float
    task: str
    round: int
    kind: str
    type: str
    source: str | None
    target: str | None
    actor: str | None
    facts: JsonObject


# An event as the plain tuple that the hot path makes, folds and stores.
Entry: TypeAlias = tuple[int, float, str, int, str, str, str | None, str | None, str | None, JsonObject]
