"""Turns Ctrl-C and SIGTERM into an orderly stop."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_WORDS = (
    "Stopping: the steps in flight may finish first. Ctrl-C or SIGTERM again cuts them short.",
    "Stopping now.",
)


@contextmanager
def stop_on_signals(note: Callable[[str], None]) -> Iterator[None]:
    """Each signal cancels the current task, so its engine drains on the first and gives up on the second."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    received = 0

    def stop(words: str) -> None:
        note(words)
        task.cancel()

    def on_signal(*_: object) -> None:
        nonlocal received
        loop.call_soon_threadsafe(stop, _WORDS[received])
        received += 1
        if received == len(_WORDS):  # a third ends the process, even if a step is blocking the loop
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, on_signal) for number in _SIGNALS}
    try:
        yield
    except asyncio.CancelledError:
        if not received:
            raise
        while task.uncancel():
            pass
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
