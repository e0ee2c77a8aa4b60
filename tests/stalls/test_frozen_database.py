"""A database that takes packets and does not answer."""

import asyncio
import math
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import pytest

import callsheet as cs
from callsheet.errors import StoreError
from callsheet.runtime.scheduling import scheduler
from callsheet.store import postgres_watchdog
from callsheet.store.connect import connect
from callsheet.store.dialect import Unavailable
from callsheet.store.runs import RunStore
from tests.support.flows import Clock, Gate, call, ended, flow, safe


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(postgres_watchdog, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(scheduler, "PATIENCE", 0.0)


@contextmanager
def frozen(*processes):
    with ExitStack() as thaw:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                thaw.callback(process.resume)
        yield


def whole(server):
    first = psutil.Process(server.process.pid)
    return first, *first.children()


@pytest.mark.parametrize("way", ["postgres_url", "pgbouncer_url"])
def test_a_call_to_a_frozen_server_fails_and_the_next_reconnects(request, monkeypatch, postgres, way):
    with closing(connect(request.getfixturevalue(way) + "?connect_timeout=2")) as db:
        with monkeypatch.context() as patch, frozen(*whole(postgres)), pytest.raises(Unavailable, match="stopped ans"):
            patch.setattr(postgres_watchdog, "PROBE_SECONDS", 0.2)
            db.query("select 1")
        assert db.query("select 2") == [(2,)]


def test_a_migration_goes_on_though_it_keeps_the_server_from_answering_others(postgres_url, monkeypatch):
    """As it does behind a pooler that is full of workers who wait for it."""
    with closing(connect(postgres_url)) as db, db.at_length(math.inf):
        monkeypatch.setattr(postgres_watchdog, "_is_frozen", lambda server: True)
        assert db.query("select 1 from pg_sleep(0.2)") == [(1,)]


def test_a_slow_read_is_left_alone_and_a_call_that_hangs_by_itself_ends(postgres_url, monkeypatch):
    with closing(connect(postgres_url)) as db:
        backend = psutil.Process(db.query("select pg_backend_pid()")[0][0])
        db._link.watchdog._longest = 0.1
        with db.transaction(write=False):
            assert db.query("select 1 from pg_sleep(0.3)") == [(1,)]
        with frozen(backend), pytest.raises(Unavailable, match="got no answer"):
            db.query("select 1")


async def test_a_steps_timeout_fires_while_the_scheduler_waits_for_the_database(sqlite_url):
    gate = Gate()
    slow = flow(a=call(safe("slow", gate), timeout=0.5, retry=0))
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(slow)
        await gate.reached()
        with engine.runtime.scheduler.runs.store.db.lock:
            engine.runtime.scheduler.look_for_work()
            await asyncio.wait_for(gate.interrupted.wait(), 30)
        assert (await ended(run)).error["type"] == "Timeout"


async def test_a_start_that_lands_after_its_caller_was_failed_is_still_driven(db, monkeypatch):
    held, clock, one = [], Clock(), flow("${a}", a=call(safe("step"), 1))

    def on_its_way(store, rows):
        held.append(rows)
        raise Unavailable("It has stopped answering.")

    async with cs.Engine(db, flows=[one], clock=clock) as engine:
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(RunStore, "write_if_unchanged", on_its_way)
            await engine.start(one, id="r")
        await (await engine.start(one)).result()  # by now it has looked for the run, and found none
        with closing(connect(db)) as other:
            other.insert(held[0])
        clock.skip(60, engine)
        assert await asyncio.wait_for(engine.run("r").result(), 30) == 1
