"""Orders the names of a graph, for flows and plans alike."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping

_MOST_NAMES_SHOWN = 30


def sort(needs: Mapping[str, Iterable[str]]) -> tuple[list[str], list[list[str]]]:
    """Each name after those that it needs, and the cycles that prevent that.

    A depth-first search with its own stack, since a chain may be longer than Python's.
    """
    done: dict[str, None] = {}
    cycles: list[list[str]] = []
    reported: set[str] = set()
    for start in needs:
        trail = {} if start in done else {start: deque(needs[start])}
        while trail:
            name = next(reversed(trail))
            if not trail[name]:
                done[trail.popitem()[0]] = None
            elif (need := trail[name].popleft()) in trail:
                if not {name, need} & reported:
                    cycles.append(list(trail)[list(trail).index(need) :])
                    reported.update(cycles[-1])
            elif need not in done:
                trail[need] = deque(needs[need])
    return list(done), cycles


def spell_cycle(cycle: list[str]) -> str:
    names = cycle if len(cycle) <= _MOST_NAMES_SHOWN else [*cycle[:10], f"({len(cycle) - 20} more)", *cycle[-10:]]
    return " -> ".join([*names, cycle[0]])


def reachable(edges: Mapping[str, Iterable[str]], start: str) -> dict[str, None]:
    """All that `start` leads to, nearest first."""
    found: dict[str, None] = {}
    queue = [start]
    for name in queue:
        fresh = [other for other in edges.get(name, ()) if other not in found]
        found.update(dict.fromkeys(fresh))
        queue += fresh
    return found
