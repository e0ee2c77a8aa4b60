"""Work that goes on for as long as an engine is open."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Leaving cancels it, and waits until it has stopped."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        while task.cancel():  # `wait_for`, or a client library, may swallow a cancellation
            await asyncio.wait([task], timeout=0.1)
