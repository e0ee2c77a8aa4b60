"""Starts a run in one transaction with the record that it was started."""

from __future__ import annotations

from collections.abc import Callable

from callsheet.runtime.requests import Request
from callsheet.runtime.runtime import Runtime
from callsheet.store.dialect import Dialect


async def start_if_claimed(runtime: Runtime, request: Request, claim: Callable[[Dialect], bool]) -> bool:
    """Whether this call created the run.

    The id alone would stop a second start only until the run is pruned. A claim in a transaction of its own would
    lose the run in a crash if it came first, and let a stalled worker repeat the run if it came second.
    """
    won = False

    def noting(db: Dialect) -> bool:
        nonlocal won
        won = claim(db)
        return won

    request.claim = noting
    await runtime.submit(request)
    return won
