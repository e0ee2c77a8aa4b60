"""Ready-made steps that give an agent its node's memory. A flow file gets them with `modules: [callsheet.memory]`.

They are idempotent because a write commits with the step's result, or not at all.
"""

from __future__ import annotations

from callsheet.errors import Permanent, Refused
from callsheet.executors.context import context
from callsheet.executors.memory import Memory, Recalled
from callsheet.flow.steps import step

__all__ = ["Recalled", "forget", "recall", "remember"]


@step(idempotent=True)
def recall(query: str, memory: str | None = None, limit: int = 5) -> list[Recalled]:
    """Find notes in long-term memory by their words, best first. Name a memory if there are several."""
    return _chosen(memory).search(query, limit)


@step(idempotent=True)
def remember(key: str, text: str, memory: str | None = None) -> None:
    """Keep or replace a note in long-term memory under a short key. Name a memory if there are several."""
    _chosen(memory).put(key, text)


@step(idempotent=True)
def forget(key: str, memory: str | None = None) -> None:
    """Delete the note with this key from long-term memory. Name a memory if there are several."""
    _chosen(memory).delete(key)


def _chosen(name: str | None) -> Memory:
    declared = context().memory
    if name is None and len(declared) != 1:
        raise Permanent(f"Name a memory: {', '.join(declared)}." if declared else "No node above declares 'memory'.")
    try:
        return declared[next(iter(declared)) if name is None else name]
    except Refused as error:
        raise Permanent(str(error)) from None
