"""Gives each tool call and node of a turn a request id of its own, the same on every attempt.

A service would take the second of two writes with one id for a repeat, and drop it. Work is told apart by its name, its
position and how often it has run, and never by timing or by what else has run, which may differ between attempts.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from callsheet.adapters.effects import Work
from callsheet.flow.values import digest


class RequestIds:
    def __init__(self, begun: Sequence[Work]) -> None:
        self._begun = begun
        self.by_key: dict[str, str] = {}  # those that were read. Work that is run again after a pause keeps its own

    def of(self, work: Work | None, turns: str) -> str:
        """All that a tool's or node's own code runs shares its id. The work that a turn begins with has the turn's."""
        owners = [each for each in work.line() if each.is_effect] if work else []
        if not owners:
            return turns
        owner = owners[-1]
        path = _path(owner)
        earlier = (each for each in takewhile(lambda each: each is not owner, self._begun) if each.name == owner.name)
        count = sum(_path(each) == path and not _is_replaced(each, owner) for each in earlier)
        is_first = not count and not any(each.position or each.is_routed for each in owner.line())
        id = turns if is_first else digest(f"{turns}\0{path}{count}".encode())
        return self.by_key.setdefault(owner.key, id) if owner.key else id


def _path(work: Work) -> list[tuple[str, int]]:
    return [(each.name, each.position) for each in work.line()]


def _is_replaced(earlier: Work, by: Work) -> bool:
    """Work that is run again takes the place of its earlier run, and of all that ran inside that."""
    return any(old.key and old.key == new.key and old is not new for old in earlier.line() for new in by.line())
