"""A run with more to do than one commit holds."""

import asyncio
from collections import Counter

import callsheet as cs
from callsheet.core import lifecycle
from tests.support.flows import assert_log_gives_snapshot, flow


async def test_a_task_is_deferred_once_however_many_commits_it_waits(sqlite_url, monkeypatch):
    monkeypatch.setattr(lifecycle, "MOST_EVENTS", 20)
    items = list(range(100))
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(
            flow("${a}", a={"map": "${input}", "concurrency": 100, "do": {"set": "${item}"}}), items
        )
        assert await asyncio.wait_for(run.result(), 30) == items
        deferred = Counter(event.task for event in await run.events() if event.type == "defer")
        assert set(deferred.values()) == {1}
        await assert_log_gives_snapshot(run)
