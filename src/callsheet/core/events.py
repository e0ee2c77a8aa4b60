"""The log's entries."""

from __future__ import annotations

from msgspec import Struct

from callsheet.flow.values import JsonObject


class Event(Struct, array_like=True, gc=False):
    """`type` is a trigger of the transition table, or names a note, for which `source` and `target` are None.

    `facts` are the task's facts that changed. It is stored as an array, so the order of its fields is fixed.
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
