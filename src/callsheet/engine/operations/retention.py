"""Applies [retention]. Every worker does, to its own flows, and two that prune at once only share the work."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from callsheet.engine.background import in_background
from callsheet.engine.operations import keeping
from callsheet.errors import Refused, StoreError
from callsheet.store.pruning import Selection

if TYPE_CHECKING:
    from callsheet.engine.engine import Engine

log = logging.getLogger("callsheet")


@asynccontextmanager
async def retaining(engine: Engine) -> AsyncIterator[None]:
    async with in_background(_keep_pruning(engine)):
        yield


async def _keep_pruning(engine: Engine) -> None:
    policy = engine.config.retention
    while True:
        now, flows = engine.clock(), tuple(engine.catalog.names)
        selections = (Selection(now - age, (state,), flows) for state, age in policy.ages.items())
        try:
            if runs := (await keeping.prune(engine, *selections)).runs:
                log.info("Retention deleted %d runs.", runs)
        except (Refused, StoreError) as error:
            log.warning("Retention will try again later: %s", engine.config.redact(str(error)))
        except Exception:
            log.exception("Retention failed, and will try again later")
        await asyncio.sleep(policy.every)
