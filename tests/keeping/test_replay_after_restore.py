"""A process that has read a run's past, and goes on once the database has been restored under it."""

from contextlib import closing

import callsheet as cs
from callsheet.reading.past import replayed
from callsheet.store.connect import connect
from callsheet.store.runs import RunStore
from tests.support.flows import flow


async def test_a_past_that_was_read_is_not_taken_for_the_restored_runs(sqlite_url):
    waits = flow(a={"wait": "go"})
    async with cs.Engine(sqlite_url) as engine:
        await (await engine.start(waits, id="r")).settled()
    with closing(connect(sqlite_url)) as db:
        store = RunStore(db)

        def awaited():
            head = store.heads(["r"])["r"]
            return replayed(store, waits.root, head, head.seq).at("a").detail

        assert awaited() == "go"
        other = [
            (seq, entries.replace(b'"go"', b'"on"')) for seq, entries in db.query("select seq, entries from events")
        ]
        for seq, entries in other:
            db.query("update events set entries = ? where seq = ?", entries, seq)
        store.outdate("r")  # as a restore does
        assert awaited() == "on"
