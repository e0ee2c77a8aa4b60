"""Spacing out full garbage collections while a worker runs, or a long read."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from callsheet.process.forking import in_forked_child

# As Python 3.11 and 3.13 set them: allocations per young collection, young per middle, and middle per full.
DEFAULTS = ((700, 10, 10), (2000, 10, 10))
MIDDLE_PER_FULL = 100


class _Spacing:
    """The process has one setting, and those who ask for it come and go in any order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked: dict[object, int] = {}
        self._usual = self._ours = gc.get_threshold()

    def ask(self, who: object, middle_per_full: int) -> None:
        with self._lock:
            self._asked[who] = middle_per_full
            self._apply()

    def withdraw(self, who: object) -> None:
        with self._lock:
            self._asked.pop(who, None)
            self._apply()

    def start_afresh(self) -> None:
        self._lock, self._asked = threading.Lock(), {}
        self._apply()

    def _apply(self) -> None:
        if (current := gc.get_threshold()) != self._ours:
            self._usual = self._ours = current
        if self._usual in DEFAULTS:
            self._ours = (*self._usual[:2], max(self._asked.values(), default=self._usual[2]))
            gc.set_threshold(*self._ours)


_spacing = _Spacing()
in_forked_child(_spacing.start_afresh)


@contextmanager
def fewer_full_collections(middle_per_full: int = MIDDLE_PER_FULL) -> Iterator[None]:
    """What a step leaves lives for a commit or two, which is long enough to count towards a full collection. That
    stops every thread for 20 ms or more, and frees nothing of ours. An application's own thresholds are left alone.
    """
    _spacing.ask(who := object(), middle_per_full)
    try:
        yield
    finally:
        _spacing.withdraw(who)
