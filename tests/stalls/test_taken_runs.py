"""A run that is taken from a live worker, while that worker does not know whether its commit has landed."""

from contextlib import ExitStack, closing

import pytest

import callsheet as cs
from callsheet.catalog.versions import Catalog
from callsheet.core import inputs
from callsheet.executors.threads import Threads
from callsheet.runtime.requests import Request
from callsheet.store.connect import connect
from callsheet.store.dialect import Unavailable
from callsheet.store.runs import RunStore
from callsheet.testing.stepped import SteppedProcess
from tests.support.flows import call, flow, scripted


async def test_the_attempt_that_the_commit_started_is_still_launched(sqlite_url, monkeypatch):
    paying = flow(pay=call(scripted("pay"), 1))
    async with cs.Engine(sqlite_url, worker=False) as client:
        await client.start(paying, id="r")
    with ExitStack() as undo:
        stores = [RunStore(undo.enter_context(closing(connect(sqlite_url)))) for _ in range(2)]
        first, second = (SteppedProcess(store, Catalog([paying], cs.Config(), Threads())) for store in stores)
        first.register("first")
        second.register("second")
        write = first.committer._write

        def land_and_raise(*args):
            write(*args)
            raise Unavailable("The connection was lost.")

        now = stores[0].heads(["r"])["r"].created + 1
        first.sweep(now)
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(first.committer, "_write", land_and_raise)
            first.commit(now)
        second.runs.wanted = {"r"}  # as when it has a step that the first lacks
        second.pending.append(Request("r", inputs.Tick(), needs_lock=True))
        assert second.commit(now).started == [] and "r" in second.runs.owned
        assert [attempt.command.task for attempt in first.commit(now).started] == ["pay"]
        first.pending.append(Request("r", inputs.Tick(), needs_lock=True))
        batch = first.commit(now)
        assert batch.started == [] and list(batch.runs["r"].live) == ["pay"]
