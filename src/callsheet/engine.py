"""The object that an application holds."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Concatenate, ParamSpec, Self

from callsheet.errors import missing_extra
from callsheet.operations.entry import Operations
from callsheet.operations.retention import retaining
from callsheet.runtime.runtime import Runtime

P = ParamSpec("P")


def _takes_arguments_of(source: Callable[P, object]) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """For type checkers, editors and `help`."""
    return lambda method: update_wrapper(method, vars(source)["__init__"], assigned=())


class Engine(Operations):
    """Use it as `async with Engine(...) as engine`.

    A worker resumes the unfinished runs of its flows by itself; `only` narrows that to some run ids. With
    `worker=False` it starts no steps. On leaving, steps in flight get `grace` seconds to finish.

    With a `broker` (a URL or a Taskiq broker; by default the configured one) nodes with `queue:` are left to
    executors. An engine given `queues` is one: it drives no runs, and has at most `concurrency` steps in flight.
    """

    @_takes_arguments_of(Runtime)
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(Runtime(*args, **options))

    async def __aenter__(self) -> Self:
        runtime = await self.runtime.__aenter__()
        if runtime.catalog.flows and runtime.only is None:
            try:
                await runtime.resources.enter_async_context(self.publications.following())
                if runtime.is_worker and self.config.retention.ages:
                    await runtime.resources.enter_async_context(retaining(runtime))
                if runtime.is_worker and self.config.schedules:
                    from callsheet.triggers.timetable import running

                    await runtime.resources.enter_async_context(running(self))
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        await self.runtime.__aexit__(kind)

    async def serve_forever(self) -> None:
        """Returns when the engine is closed, and raises if its scheduler fails."""
        if fault := await asyncio.shield(self.runtime.scheduler.stopped):
            raise fault

    def asgi(self, *, identify: Callable[[Any], Any] | None = None, **options: Any) -> Any:
        """The API as an ASGI application, to mount under any prefix. Serve it on the loop that the engine runs on.

        `identify` takes a request, and gives a Principal, the name of a user, or None.
        """
        try:
            from callsheet.server.app import create_app
        except ModuleNotFoundError as error:
            raise missing_extra("engine.asgi()", "server") from error
        return create_app(self, identify=identify, **options)
