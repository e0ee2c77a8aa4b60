"""Applies [retention]. Every worker does, to its own flows, and two that prune at once only share the work."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from callsheet.errors import Refused, StoreError
from callsheet.operations import keeping
from callsheet.process.background import in_background
from callsheet.runtime.runtime import Runtime
from callsheet.store.pruning import Selection

log = logging.getLogger("callsheet")


@asynccontextmanager
async def retaining(runtime: Runtime) -> AsyncIterator[None]:
    async with in_background(_keep_pruning(runtime)):
        yield


async def _keep_pruning(runtime: Runtime) -> None:
    policy = runtime.config.retention
    while True:
        now, flows = runtime.clock(), tuple(runtime.catalog.names)
        selections = (Selection(now - age, (state,), flows) for state, age in policy.ages.items())
        try:
            if runs := (await keeping.prune(runtime, *selections)).runs:
                log.info("Retention deleted %d runs.", runs)
        except (Refused, StoreError) as error:
            log.warning("Retention will try again later: %s", runtime.config.redact(str(error)))
        except Exception:
            log.exception("Retention failed, and will try again later")
        await asyncio.sleep(policy.every)
