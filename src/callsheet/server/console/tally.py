"""A run's tasks, counted by the box of the picture that they belong to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from callsheet.flow.nodes import FlowBlock, Node
from callsheet.reading.node_names import node_at
from callsheet.states import BLOCKED, CANCELLED, CREATED, FAILED, READY, RUNNING, SKIPPED, SUCCEEDED

BY_URGENCY = (FAILED, BLOCKED, RUNNING, READY, SUCCEEDED, CANCELLED, SKIPPED, CREATED)


@dataclass(slots=True)
class Tally:
    """A box takes the most urgent state among its tasks, and leads to the first task in that state."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    @property
    def state(self) -> str:
        return next(state for state in BY_URGENCY if state in self.counts)

    @property
    def path(self) -> str:
        return self.first[self.state]

    @property
    def in_order(self) -> list[tuple[str, int]]:
        return [(state, self.counts[state]) for state in BY_URGENCY if state in self.counts]


def tally(flow: FlowBlock, groups: Iterable[Sequence[Any]]) -> dict[str, Tally]:
    """Each group is a path, a state, and how many tasks of that node are in it."""
    tallies: dict[str, Tally] = {}
    items_of: dict[str, str] = {}  # a map's items share a place, which is slow to work out for each
    for path, state, count in groups:
        parent = path.rpartition("[")[0] if path.endswith("]") else None
        place = items_of.get(parent or "") or node_at(flow, path)[0]
        if parent and place.endswith("[*]"):
            items_of[parent] = place
        found = tallies.get(place) or tallies.setdefault(place, Tally())
        found.counts[state] += count
        found.first.setdefault(state, path)
    return tallies


def node_of(flow: FlowBlock, path: str) -> Node:
    return node_at(flow, path)[1]
