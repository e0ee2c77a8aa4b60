"""Gives each tool call and node of a turn a request id of its own, the same on every attempt.

A service would take the second of two writes with one id for a repeat, and drop it. Work that runs side by side is told
apart by its position, since its timing differs between attempts. Work that runs in sequence is counted as it reads an
id, so a retry that takes more steps to reach a write gives it the same one. The first has the turn's own.
"""

from __future__ import annotations

from callsheet.adapters.effects import Work


class RequestIds:
    def __init__(self) -> None:
        self._readers: dict[tuple[int, ...], list[Work]] = {}  # by position

    def suffix(self, work: Work | None) -> str:
        """All that a tool's or node's own code runs shares its id, as in any step."""
        line = list(work.line())[::-1] if work else []
        if (owner := next((each for each in line if each.is_effect), None)) is None:
            return ""
        positions = [each.position for each in line[: line.index(owner) + 1]]
        while positions and not positions[-1]:
            positions.pop()
        readers = self._readers.setdefault(tuple(positions), [])
        if owner not in readers:
            # What is run again takes the place of its earlier run, and so of all that ran inside that.
            keys: dict[str | None, Work] = {each.key: each for each in owner.line() if each.key}
            readers[:] = [each for each in readers if all(keys.get(above.key, above) is above for above in each.line())]
            readers.append(owner)
        count = readers.index(owner)
        return f"{positions}{count}" if positions or count else ""
