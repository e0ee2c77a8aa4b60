import json
import subprocess
import sys
import time

import pytest

import callsheet as cs
from callsheet.errors import Refused, StoreError
from callsheet.operations import copy
from callsheet.store.dialect import Unavailable
from tests.support.flows import call, flow, safe


def move(source, target, **options):
    return copy.copy_database(source, target, lease=10.0, now=time.time(), **options)


@pytest.fixture
def waiting():
    return flow("${[a, w]}", a=call(safe("step"), "${input}"), w={"wait": "go", "after": ["a"]})


async def park(url, waiting, *ids):
    async with cs.Engine(url, flows=[waiting]) as engine:
        for id in ids:
            assert await (await engine.start(waiting, f"\0汉{id}", id=id)).wait() == "BLOCKED"


async def test_waiting_runs_go_on_in_the_target_and_only_there(sqlite_url, postgres_url, waiting, monkeypatch):
    monkeypatch.setattr(copy, "BATCH_ROWS", 2)
    await park(sqlite_url, waiting, "a", "b", "c")
    await park(postgres_url, waiting, "already")
    async with cs.Engine(sqlite_url, worker=False) as old:
        history = await old.run("a").events()
        assert move(sqlite_url, postgres_url)["runs"] == 3
        with pytest.raises(StoreError, match="copied to PostgreSQL"):
            await old.run("a").signal("go")
        assert (await old.run("a").show()).state == "BLOCKED"
    with pytest.raises(StoreError, match="copied to PostgreSQL"):
        await cs.Engine(sqlite_url, flows=[waiting]).__aenter__()
    async with cs.Engine(postgres_url, flows=[waiting]) as new:
        assert await new.run("a").events() == history
        await new.run("a").signal("go", 7)
        assert await new.run("a").result() == ["\0汉a", 7]
    assert len(waiting.steps["step"].calls) == 4


def test_a_table_added_later_is_copied_too(sqlite_url, postgres_url, opened):
    old, new = opened(sqlite_url), opened(postgres_url)
    old.query("create table later (a text, b integer, c real, d blob)")
    old.query("insert into later values (?, ?, ?, ?)", "x\ny", 2**40, 0.1, b"\0")
    with pytest.raises(Refused, match="'later' is not one of Callsheet's"):
        move(sqlite_url, postgres_url)
    new.query("create table later (a text, b bigint, c float8, d bytea)")
    counts = move(sqlite_url, postgres_url)
    assert new.query("select * from later") == old.query("select * from later")
    assert {(name,) for name in counts} == set(
        new.query("select tablename from pg_tables where schemaname = 'callsheet'")
    )


async def test_a_clash_or_a_live_worker_changes_neither_side(sqlite_url, postgres_url, waiting, opened):
    await park(sqlite_url, waiting, "a", "same")
    await park(postgres_url, waiting, "same")
    async with cs.Engine(sqlite_url, flows=[waiting]):
        with pytest.raises(Refused, match=r"live workers.*pid"):
            move(sqlite_url, postgres_url)
    with pytest.raises(Refused, match="'runs' already has"):
        move(sqlite_url, postgres_url)
    assert opened(postgres_url).query("select id from runs") == [("same",)]
    await park(sqlite_url, waiting, "still-writable")


async def test_a_copy_cut_short_leaves_the_runs_in_neither_until_repeated(sqlite_url, postgres_url, waiting, opened):
    from callsheet.store.postgres_link import Link

    await park(sqlite_url, waiting, "a")
    new, run = opened(postgres_url), Link.run

    def fail_to_commit(link, script):
        if script == b"commit":
            raise Unavailable("Cut off.")
        return run(link, script)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StoreError, match="--again"):
        patch.setattr(Link, "run", fail_to_commit)
        move(sqlite_url, postgres_url)
    assert new.query("select id from runs") == []
    with pytest.raises(Refused, match="already been copied"):
        move(sqlite_url, postgres_url)
    assert move(sqlite_url, postgres_url, again=True)["runs"] == 1


async def test_the_command_copies_and_refuses_the_wrong_direction(sqlite_url, postgres_url, waiting):
    await park(sqlite_url, waiting, "a")
    backwards = callsheet("copy", postgres_url, sqlite_url)
    assert backwards.returncode == 2 and "goes from sqlite" in backwards.stderr
    assert json.loads(callsheet("copy", sqlite_url, postgres_url, "--json").stdout)["rows"]["runs"] == 1


def callsheet(*arguments):
    return subprocess.run([sys.executable, "-m", "callsheet", *arguments], capture_output=True, text=True)
