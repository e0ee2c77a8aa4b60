"""Runs' events as they are stored. However many follow, one query finds what changed, and new events are read once."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from callsheet.core.run import RunHead
from callsheet.core.states import FINISHED
from callsheet.engine.reading.feed_events import event_views
from callsheet.engine.views import EventView
from callsheet.errors import NotFound, StoreError
from callsheet.store.runs import RunStore

if TYPE_CHECKING:
    from callsheet.engine.engine import Engine

FASTEST_POLL = 0.02
SLOWEST_POLL = 0.25
EVENTS_KEPT = 1000


@dataclass(eq=False)
class Feed:
    """`events` are the latest, up to the one numbered `seq`. `state` is None until it has first been read."""

    run: str
    events: list[EventView] = field(default_factory=list)
    seq: int = 0
    state: str | None = None
    closed: bool = False
    followers: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def has_ended(self) -> bool:
        return self.state in FINISHED

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class Feeds:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._feeds: dict[str, Feed] = {}
        self._poller: asyncio.Task[None] | None = None
        self._joined = asyncio.Event()
        self.closed = False

    @asynccontextmanager
    async def follow(self, run: str) -> AsyncIterator[Feed]:
        """The feed is shared, and may be a moment behind."""
        feed = self._feeds.setdefault(run, Feed(run, closed=self.closed))
        feed.followers += 1
        self._joined.set()
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            yield feed
        finally:
            feed.followers -= 1
            if not feed.followers:
                del self._feeds[run]

    async def page(self, feed: Feed, after: int, limit: int) -> list[EventView]:
        """One who is behind what the feed keeps reads from the database, and gets nothing during an outage."""
        if (first := after - feed.seq + len(feed.events)) >= 0:
            return feed.events[first : first + limit]
        with suppress(StoreError, NotFound):
            return await self._engine.run(feed.run).events(after, limit)
        return []

    def close(self) -> None:
        self.closed = True
        for feed in self._feeds.values():
            feed.closed = True
            feed.announce()

    async def _poll(self) -> None:
        pause = FASTEST_POLL
        while self._feeds and not self.closed:
            if self._engine.scheduler.stopped.done():
                self.close()
                return
            self._joined.clear()
            pause = min(pause * 1.5, SLOWEST_POLL)
            with suppress(StoreError):  # followers wait out an outage
                if await self._catch_up(dict(self._feeds)):
                    pause = FASTEST_POLL
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._joined.wait()

    async def _catch_up(self, feeds: dict[str, Feed]) -> bool:
        def read(store: RunStore) -> dict[str, tuple[RunHead, list[EventView]]]:
            return {
                id: (head, event_views(store, head, max(feeds[id].seq, head.seq - EVENTS_KEPT)))
                for id, head in store.heads(feeds).items()
                if (head.seq, head.state) != (feeds[id].seq, feeds[id].state)
            }

        news = await self._engine.read(read)
        for id, (head, events) in news.items():
            feed = feeds[id]
            feed.events = [*feed.events, *events][-EVENTS_KEPT:]
            feed.seq, feed.state = max(feed.seq, head.seq), head.state
            feed.announce()
        return bool(news)
