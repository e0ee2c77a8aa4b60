"""Spacing out full garbage collections while a worker runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# As Python 3.11 and 3.13 set them: allocations per young collection, young per middle, and middle per full.
DEFAULTS = ((700, 10, 10), (2000, 10, 10))
MIDDLE_PER_FULL = 100


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """What a step leaves lives for a commit or two, which is long enough to count towards a full collection. That
    stops every thread for 20 ms or more, and frees nothing of ours. An application's own thresholds are left alone.
    """
    before = gc.get_threshold()
    ours = (*before[:2], MIDDLE_PER_FULL)
    if before in DEFAULTS:
        gc.set_threshold(*ours)
    try:
        yield
    finally:
        if before in DEFAULTS and gc.get_threshold() == ours:
            gc.set_threshold(*before)
