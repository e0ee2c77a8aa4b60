"""Keeps work that a tool or node gives to another thread inside its turn, as `asyncio.to_thread` does."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Thread
from typing import Any

from callsheet.adapters import model_calls
from callsheet.adapters.turn import Turn, intercepts
from callsheet.executors.threads import ThreadPool

_SHARED = ("callsheet.", "concurrent.futures.")  # their threads go on to serve others


def _submit(_: Turn, original: Callable[..., Any], pool: ThreadPoolExecutor, /, *args: Any, **kwargs: Any) -> Any:
    return original(pool, copy_context().run, *args, **kwargs)


intercepts(ThreadPoolExecutor, "submit")(_submit)
intercepts(ThreadPool, "submit")(_submit)  # which `run_in_executor` uses


@intercepts(Thread, "start")
def _start(turn: Turn, original: Callable[..., None], thread: Thread) -> None:
    """The thread gets no `cs.context()`: if it served other tasks, their writes would share this one's request id."""
    run, caller, attempt = thread.run, turn.work, model_calls.attempt()

    def run_in_turn() -> None:
        del vars(thread)["run"]
        turn.adopt_thread(caller, attempt)
        run()

    if not str(getattr(getattr(thread, "_target", None), "__module__", "")).startswith(_SHARED):
        vars(thread)["run"] = run_in_turn
    original(thread)
