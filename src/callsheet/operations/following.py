"""Runs' events as they are stored. However many follow, one query finds what changed, and new events are read once."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from callsheet.core.run import RunHead
from callsheet.errors import NotFound, StoreError
from callsheet.operations.handle import RunHandle
from callsheet.reading.feed import Cursor, EventFilter
from callsheet.reading.feed_events import event_views
from callsheet.reading.views import EventView
from callsheet.runtime.runtime import Runtime
from callsheet.states import FINISHED
from callsheet.store.runs import RunStore

FASTEST_POLL = 0.02
SLOWEST_POLL = 0.25
EVENTS_KEPT = 1000
EVENTS_PER_BATCH = 500
LONGEST_SILENCE = 5.0
SHORTEST_PAUSE = 0.1  # between looks at all runs
SHARE_OF_TIME = 0.1


class Batch(NamedTuple):
    events: list[EventView]
    last_state: str | None = None  # of the run, once no more will follow


@dataclass(eq=False)
class Feed:
    """`events` are the latest, up to the one numbered `seq`. `state` is None until it has first been read."""

    run: str
    events: list[EventView] = field(default_factory=list)
    seq: int = 0
    state: str | None = None
    closed: bool = False  # also when its run has been deleted
    followers: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def has_ended(self) -> bool:
        return self.state in FINISHED

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class Feeds:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._feeds: dict[str, Feed] = {}
        self._poller: asyncio.Task[None] | None = None
        self._joined = asyncio.Event()
        self.closed = False

    async def batches(self, run: str, after: int, until: float = math.inf) -> AsyncGenerator[Batch]:
        """A run's events from a seq on, until it has ended, `until` has passed or the feeds close. Some are empty."""
        async with self._sharing(run) as feed:
            while not feed.closed:
                changed, left = feed.changed, until - self.runtime.clock()
                events = await self._page(feed, after)
                after += len(events)
                yield Batch(events)
                if events:
                    continue
                with suppress(StoreError):  # the feed may be behind
                    heads = (
                        await self.runtime.read(lambda store: store.heads([run])) if feed.has_ended or left < 0 else {}
                    )
                    if (head := heads.get(run)) and after >= head.seq and (head.state in FINISHED or left < 0):
                        yield Batch([], head.state)
                        return
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(max(left, FASTEST_POLL), LONGEST_SILENCE)):
                        await changed.wait()

    @asynccontextmanager
    async def _sharing(self, run: str) -> AsyncIterator[Feed]:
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

    async def _page(self, feed: Feed, after: int) -> list[EventView]:
        """One who is behind what the feed keeps reads from the database, and gets nothing during an outage."""
        if (first := after - feed.seq + len(feed.events)) >= 0:
            return feed.events[first : first + EVENTS_PER_BATCH]
        with suppress(StoreError, NotFound):
            return await RunHandle(self.runtime, feed.run).events(after, EVENTS_PER_BATCH)
        return []

    def close(self) -> None:
        self.closed = True
        for feed in self._feeds.values():
            feed.closed = True
            feed.announce()

    async def _poll(self) -> None:
        pause = FASTEST_POLL
        while self._feeds and not self.closed:
            if self.runtime.has_stopped:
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
        def read(store: RunStore) -> dict[str, tuple[RunHead, list[EventView]] | None]:
            heads = store.heads(feeds)
            return dict.fromkeys(feeds.keys() - heads.keys()) | {
                id: (head, event_views(store, head, max(feeds[id].seq, head.seq - EVENTS_KEPT)))
                for id, head in heads.items()
                if (head.seq, head.state) != (feeds[id].seq, feeds[id].state)
            }

        news = await self.runtime.read(read)
        for id, found in news.items():
            feed = feeds[id]
            if found is None:
                feed.closed = True
            else:
                head, events = found
                feed.events = [*feed.events, *events][-EVENTS_KEPT:]
                feed.seq, feed.state = max(feed.seq, head.seq), head.state
            feed.announce()
        return any(news.values())


async def follow(feeds: Feeds, wanted: EventFilter, last: int, after: int | None) -> AsyncGenerator[list[EventView]]:
    """Batches of events: first the `last` that match, or one run's from `after`, and then the new ones.

    It ends when `until` has passed, or when the one run that it follows has ended.
    """
    runtime, until = feeds.runtime, wanted.period[1]
    cursor = Cursor(wanted, runtime.clock())
    if after is None:
        yield await runtime.read(lambda store: cursor.begin(store, runtime.catalog, last))
    if wanted.run is not None:
        async with aclosing(feeds.batches(wanted.run, after or cursor.seen.get(wanted.run, 0), until)) as batches:
            async for events, _ in batches:
                if events and wanted.flow not in (None, events[0].flow):
                    return
                if matching := wanted.among(events):
                    yield matching
        return
    while True:
        began, now = time.monotonic(), runtime.clock()
        events = await runtime.read(partial(cursor.advance, now=now))
        took = time.monotonic() - began
        if events:
            yield events
        if now > until:
            return
        await asyncio.sleep(max(SHORTEST_PAUSE, took if events else took / SHARE_OF_TIME))
