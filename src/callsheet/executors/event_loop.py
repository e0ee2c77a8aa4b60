"""Running an event loop of our own to its end, whatever steps leave on it."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable, Collection, Coroutine
from typing import Any, TypeVar

from callsheet.executors.blocking import off_loop_for_step
from callsheet.executors.threads import ThreadPool
from callsheet.process.forking import keep_until_death

T = TypeVar("T")

CANCEL_SECONDS = 1.0
MOST_THREADS = 1024  # for `asyncio.to_thread`, where calls that hang would otherwise soon hold up every other step's


def run(
    work: Coroutine[Any, Any, T],
    *,
    loop: asyncio.AbstractEventLoop | None = None,
    is_stray: Callable[[], bool] = lambda: False,
) -> T:
    """Like `asyncio.run`, which would wait for ever for a task that swallows its cancellation, or a thread that hangs.

    An exit in any task or callback breaks out of the loop. While `is_stray`, it is a step's, and the loop goes on.
    """
    runner = asyncio.Runner(loop_factory=None if loop is None else lambda: loop)
    ours = runner.get_loop()
    ours.set_default_executor(ThreadPool(MOST_THREADS))
    ours.getaddrinfo = _look_up_host  # type: ignore[method-assign]
    main: asyncio.Task[Any] | None = None

    async def begin() -> T:
        nonlocal main
        main = asyncio.current_task()
        return await work

    try:
        while True:
            try:
                return runner.run(begin()) if main is None else ours.run_until_complete(main)
            except (SystemExit, KeyboardInterrupt, RuntimeError):  # the last is from `loop.stop()`
                if main is None or main.done() or not is_stray():
                    raise
    finally:
        try:
            ours.run_until_complete(_wind_down(main))
        finally:
            asyncio.set_event_loop(None)
            ours.close()


async def cancel_or_forsake(tasks: Collection[asyncio.Task[Any]]) -> None:
    """A task that goes on regardless is hidden from `asyncio.run`, which would wait for it."""
    for task in tasks:
        task.cancel()
    if tasks:
        _, stubborn = await asyncio.wait(tasks, timeout=CANCEL_SECONDS)
        for task in stubborn:
            asyncio._unregister_task(task)
            keep_until_death(task)  # finalising it would raise in it, and it would swallow that too


async def _look_up_host(*args: Any, **kwargs: Any) -> Any:
    """For requests and model calls. The loop's own would use its default pool, which a step may replace."""
    return await off_loop_for_step(socket.getaddrinfo, *args, **kwargs)


async def _wind_down(main: asyncio.Task[Any] | None) -> None:
    if main is not None and main.cancel():
        await asyncio.wait([main])  # leaving its engine ends by itself
    tasks = asyncio.tasks.all_tasks()  # not narrowed, though a step may have started this loop
    await cancel_or_forsake([task for task in tasks if task is not asyncio.current_task()])
    generators = asyncio.create_task(asyncio.get_running_loop().shutdown_asyncgens())
    await asyncio.wait([generators], timeout=CANCEL_SECONDS)
