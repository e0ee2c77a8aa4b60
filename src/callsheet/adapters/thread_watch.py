"""Keeps work that a tool or node gives to a pool of threads inside its turn, as `asyncio.to_thread` does."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from callsheet.adapters.turn import Turn, intercepts


@intercepts(ThreadPoolExecutor, "submit")
def _submit(_: Turn, original: Callable[..., Any], pool: ThreadPoolExecutor, /, *args: Any, **kwargs: Any) -> Any:
    return original(pool, copy_context().run, *args, **kwargs)
