"""The threads and connections that reads run on. Long ones have their own, so that no small read queues behind them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from callsheet.executors.threads import ThreadPool
from callsheet.process import giving_way
from callsheet.store.dialect import Dialect
from callsheet.store.pool import SIZE, Pool
from callsheet.store.runs import RunStore

T = TypeVar("T")

LARGEST_PAGE = 2000  # of a list, that is still a short read
LARGE_RUN = 2000  # events. All of a smaller run is read in about the time of a page


class Readers:
    def __init__(self, connect: Callable[[], Dialect]) -> None:
        self._short = _Lane(connect, giving_way.short_read)
        self._long = _Lane(connect, giving_way.long_read)

    async def read(self, query: Callable[[RunStore], T]) -> T:
        return await self._short.read(query)

    async def read_at_length(self, query: Callable[[RunStore], T], run: str | None) -> T:
        def if_small(store: RunStore) -> list[T]:
            is_large = any(head.seq > LARGE_RUN for head in store.heads([run or ""]).values())
            return [] if is_large else [query(store)]

        found = [] if run is None else await self._short.read(if_small)
        return found[0] if found else await self._long.read(query)

    def close(self) -> None:
        self._short.close()
        self._long.close()


class _Lane:
    def __init__(self, connect: Callable[[], Dialect], manner: Callable[[], AbstractContextManager[None]]) -> None:
        self._pool = Pool(connect)
        self._threads = ThreadPool(SIZE)
        self._manner = manner

    async def read(self, query: Callable[[RunStore], T]) -> T:
        def in_snapshot() -> T:
            with self._manner(), self._pool.transaction(write=False) as db:
                return query(RunStore(db))

        return await asyncio.get_running_loop().run_in_executor(self._threads, in_snapshot)

    def close(self) -> None:
        self._threads.shutdown()
        self._pool.close()
