"""Gives each tool call and node of a turn a request id of its own, the same on every attempt.

A service would take the second of two writes with one id for a repeat, and drop it. Work is told apart by its name, its
position and how often it has run, and never by timing or by what else has run, which may differ between attempts.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from callsheet.adapters.effects import Work


def suffix(work: Work | None, begun: Sequence[Work]) -> str:
    """Empty for the first work that the turn's stored state calls for. All that its own code runs shares its id."""
    owners = [each for each in work.line() if each.is_effect] if work else []
    if not owners:
        return ""
    owner = owners[-1]
    path = _path(owner)
    earlier = (each for each in takewhile(lambda each: each is not owner, begun) if each.name == owner.name)
    count = sum(_path(each) == path and not _is_replaced(each, owner) for each in earlier)
    return f"{path}{count}" if count or any(each.position or each.is_routed for each in owner.line()) else ""


def _path(work: Work) -> list[tuple[str, int]]:
    return [(each.name, each.position) for each in work.line()]


def _is_replaced(earlier: Work, by: Work) -> bool:
    """Work that is run again takes the place of its earlier run, and of all that ran inside that."""
    return any(old.key and old.key == new.key and old is not new for old in earlier.line() for new in by.line())
