"""Large values that outlast a run's copy in memory. A waiting run is loaded for each answer, which may read one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

LARGE_VALUE = 2**16  # bytes, as JSON
MOST_REMEMBERED = 2**25


class Remembered:
    """Whoever is given a value shares it with others, and must not change it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, int]] = {}  # with their sizes, the latest used last

    def get(self, key: Hashable) -> Any:
        if (found := self._kept.pop(key, None)) is None:
            return None
        self._kept[key] = found
        return found[0]

    def offer(self, key: Hashable, value: Any, size: int) -> None:
        if LARGE_VALUE <= size <= MOST_REMEMBERED:
            self._kept[key] = value, size
            while sum(size for _, size in self._kept.values()) > MOST_REMEMBERED:
                del self._kept[next(iter(self._kept))]
