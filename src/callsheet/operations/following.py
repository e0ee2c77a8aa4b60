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
from callsheet.errors import StoreError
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
    span_id: str  # tells it from a later run with the same id
    events: list[EventView] = field(default_factory=list)
    seq: int = 0
    state: str | None = None
    closed: bool = False  # also when its run has been deleted
    fault: Exception | None = None
    followers: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def has_ended(self) -> bool:
        return self.state in FINISHED

    def head_among(self, heads: dict[str, RunHead]) -> RunHead | None:
        head = heads.get(self.run)
        return head if head and head.span_id == self.span_id else None

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class Feeds:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._feeds: dict[tuple[str, str], Feed] = {}
        self._poller: asyncio.Task[None] | None = None
        self._joined = asyncio.Event()
        self.closed = False

    async def batches(self, run: RunHead, after: int, until: float = math.inf) -> AsyncGenerator[Batch]:
        """A run's events from a seq on, until it has ended, `until` has passed or the feeds close. Some are empty."""
        last: RunHead | None = None  # as first read after `until`, since a busy run is never caught up with
        async with self._sharing(run) as feed:
            while not feed.closed:
                changed, left = feed.changed, until - self.runtime.clock()
                events = await self._page(feed, after)
                after = events[-1].seq if events else after
                yield Batch(events)
                if left < 0:
                    last = last or await self._head(feed)
                    end = last
                else:  # the feed may be behind a retry
                    head = await self._head(feed) if feed.has_ended and not events else None
                    end = head if head and head.state in FINISHED else None
                if end and after >= end.seq:
                    yield Batch([], end.state)
                    return
                if not events:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(max(left, FASTEST_POLL), LONGEST_SILENCE)):
                            await changed.wait()
            if feed.fault:
                raise feed.fault

    @asynccontextmanager
    async def _sharing(self, run: RunHead) -> AsyncIterator[Feed]:
        """The feed is shared, and may be a moment behind."""
        key = run.id, run.span_id
        feed = self._feeds.setdefault(key, Feed(*key, closed=self.closed))
        feed.followers += 1
        self._joined.set()
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            yield feed
        finally:
            feed.followers -= 1
            if not feed.followers and self._feeds.get(key) is feed:
                del self._feeds[key]

    async def _head(self, feed: Feed) -> RunHead | None:
        with suppress(StoreError):
            return await self.runtime.read(lambda store: feed.head_among(store.heads([feed.run])))
        return None

    async def _page(self, feed: Feed, after: int) -> list[EventView]:
        """One who is behind what the feed keeps reads from the database, and gets nothing during an outage."""
        if (first := after - feed.seq + len(feed.events)) >= 0:
            return feed.events[first : first + EVENTS_PER_BATCH]

        def read(store: RunStore) -> list[EventView]:
            head = feed.head_among(store.heads([feed.run]))
            return event_views(store, head, after, EVENTS_PER_BATCH) if head else []

        with suppress(StoreError):
            return await self.runtime.read(read)
        return []

    def close(self) -> None:
        self.closed = True
        for feed in list(self._feeds.values()):
            self._end(feed)

    def _end(self, feed: Feed, fault: Exception | None = None) -> None:
        """Whoever follows its run next gets a new feed."""
        if self._feeds.get(key := (feed.run, feed.span_id)) is feed:
            del self._feeds[key]
        feed.closed, feed.fault = True, fault
        feed.announce()

    async def _poll(self) -> None:
        pause = FASTEST_POLL
        while self._feeds and not self.closed:
            if self.runtime.has_stopped:
                self.close()
                return
            self._joined.clear()
            pause = min(pause * 1.5, SLOWEST_POLL)
            if await self._catch_up(list(self._feeds.values())):
                pause = FASTEST_POLL
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._joined.wait()

    async def _catch_up(self, feeds: list[Feed]) -> bool:
        def read(store: RunStore) -> dict[Feed, tuple[RunHead, list[EventView]] | None]:
            heads = store.heads({feed.run for feed in feeds})
            return {
                feed: (head, event_views(store, head, max(feed.seq, head.seq - EVENTS_KEPT))) if head else None
                for feed in feeds
                if (head := feed.head_among(heads)) is None or (head.seq, head.state) != (feed.seq, feed.state)
            }

        try:
            news = await self.runtime.read(read)
        except StoreError:  # followers wait out an outage
            return False
        except Exception as fault:
            if len(feeds) > 1:  # only the followers of the run at fault are told
                return any([await self._catch_up([feed]) for feed in feeds])
            self._end(feeds[0], None if self.runtime.has_stopped else fault)
            return False
        for feed, found in news.items():
            if found is None:
                self._end(feed)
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
    if (run := wanted.run) is not None:
        head = await runtime.read(lambda store: store.heads([run]).get(run))
        if head is None or wanted.flow not in (None, head.flow):
            return
        async with aclosing(feeds.batches(head, max(after or 0, cursor.seen.get(run, 0)), until)) as batches:
            async for events, last_state in batches:
                if last_state:
                    return
                if matching := wanted.among(events):
                    yield matching
        runtime.open_readers()  # raises if the engine has closed, which must not pass for the run's end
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
