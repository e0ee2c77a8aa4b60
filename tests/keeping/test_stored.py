"""A database from every schema version opens whole, and its waiting runs finish."""

import asyncio
import json
import shutil
import time
from contextlib import closing

import apsw
import pytest

import callsheet as cs
from callsheet.operations.copy import copy_database
from callsheet.store.postgres import Postgres
from callsheet.store.schema import MIGRATIONS
from tests.keeping.make_stored import MOST_BYTES, STORED, fingerprint, snapshot
from tests.keeping.stored_flows import Flows, answer
from tests.support.flows import Clock, assert_log_gives_snapshot, values
from tests.support.model_server import ModelServer

FILES = sorted(STORED.glob("v*.db"))
RESULTS = {
    "succeeded": "receipt order-1",
    "failed": "text",
    "cancelled": "late",
    "unstarted": "text",
    "signal": "now",
    "timer": "text",
    "unknown": "sent",
    "human": "scan",
    "paused": "resumed",
    "map": [1, 2, 3, 4],
    "agent": "Paid",
    "memory": ["中文 please", "id,total\n1,9.50\n"],
}


def record_of(file):
    return json.loads(file.with_suffix(".json").read_text(encoding="utf-8"))


def narrowed(now, recorded):
    """`now` without the fields that were added since."""
    if isinstance(now, dict) and isinstance(recorded, dict):
        return {key: narrowed(value, recorded[key]) for key, value in now.items() if key in recorded}
    if isinstance(now, list) and isinstance(recorded, list) and len(now) == len(recorded):
        return [narrowed(*pair) for pair in zip(now, recorded, strict=True)]
    return now


def test_every_version_has_a_stored_database_and_its_migration_is_unchanged():
    assert [folder.name for folder in MIGRATIONS] == [f"{n + 1:04}" for n in range(len(MIGRATIONS))]
    names = [f"v{n + 1}.db" for n in range(len(MIGRATIONS))]
    assert {file.name for file in FILES} == set(names), "Run: python -m tests.keeping.make_stored"
    for name, folder in zip(names, MIGRATIONS, strict=True):
        assert (STORED / name).stat().st_size < MOST_BYTES
        assert fingerprint(folder) == record_of(STORED / name)["migration"], (
            f"migrations/{folder.name} has changed. Put the change in a new folder, or, if this version has not been "
            "released, run: python -m tests.keeping.make_stored --replace"
        )


async def move_on(run):
    await run("approval").approve("a", user="bob")
    await run("failed").retry()
    await run("cancelled").retry()
    await run("cancelled").signal("go", "late")
    await run("signal").signal("go", "now")
    await run("unknown").resolve("a", "output", output="sent")
    await run("human").resolve("a", "retry")
    await run("paused").resume()
    await run("agent").resolve((await run("agent").show()).waiting[0].task, "output", output=2)
    await run("memory").signal("go")


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
async def test_it_opens_whole_and_its_runs_finish(file, db, tmp_path):
    record, clock, flows = record_of(file), Clock(), Flows(troubled=False)
    clock.skip(record["time"] - time.time())
    shutil.copyfile(file, tmp_path / "callsheet.db")
    if db.startswith("postgres"):
        copy_database(f"sqlite:///{tmp_path / 'callsheet.db'}", db, lease=10, now=clock())
    async with cs.Engine(db, worker=False, create=False, clock=clock) as engine:
        assert narrowed(await snapshot(engine), record["holds"]) == record["holds"]
    states = {run["state"] for run in record["holds"]["runs"].values()}
    assert states == {"RUNNING", "BLOCKED", "SUCCEEDED", "FAILED", "CANCELLED"}

    clock.skip(3601)
    with ModelServer() as model:
        model.default = answer
        config = cs.Config.parse({"models": {"default": model.model_config()}})
        async with cs.Engine(db, flows=flows.by_name.values(), config=config, clock=clock, lease=1) as engine:
            await move_on(engine.run)
            async with asyncio.timeout(30):
                results = {id: await engine.run(id).result() for id in record["holds"]["runs"]}
                assert await (await engine.start("succeeded")).result() == "receipt order-1"
            for id in results:
                await assert_log_gives_snapshot(engine.run(id))
            assert [each.actor for each in await engine.audit() if each.action == "approve"] == ["lead", "ann", "bob"]
    assert {id: results[id] for id in RESULTS} == RESULTS
    assert (len(model.requests), values(flows.steps["item"])) == (1, [3, 4])
    assert [name for name in ("pay", "send", "look", "wire", "remember") if flows.steps[name].calls] == []


async def test_postgres_migrates_the_first_versions_rows_itself(postgres_url, tmp_path):
    """`copy` migrates its source first, so the test above runs no upgrade on PostgreSQL."""
    record, clock = record_of(FILES[0]), Clock()
    clock.skip(record["time"] - time.time())
    shutil.copyfile(FILES[0], tmp_path / "old.db")
    script = "".join(file.read_text(encoding="utf-8") for file in sorted(MIGRATIONS[0].glob("*.sql")))
    with (
        closing(apsw.Connection(str(tmp_path / "old.db"))) as old,
        closing(Postgres(postgres_url, create=True, lease=10)) as new,
    ):
        with new.transaction(write=True):
            new.lock_schema()
        new.query("create table migrations (version integer primary key)")
        for statement in filter(str.strip, script.format_map(new.types).split(";")):
            new.query(statement)
        for (table,) in list(old.execute("select name from sqlite_schema where type = 'table' order by rowid")):
            for row in old.execute(f"select * from {table}") if new.has_table(table) else ():
                new.query(f"insert into {table} values ({', '.join('?' * len(row))}) on conflict do nothing", *row)
    async with cs.Engine(postgres_url, worker=False, create=False, clock=clock) as engine:
        assert narrowed(await snapshot(engine), record["holds"]) == record["holds"]
        assert [each.run for each in await engine.inbox("bob")] == ["approval"]
        assert {each.run for each in await engine.blocked()} == {"agent", "human", "unknown"}
        assert {each.run for each in await engine.events(cs.EventFilter(state="FAILED"))} >= {"failed"}
        for run in map(engine.run, record["holds"]["runs"]):
            assert (await run.show(folded=True)).usage == (await run.show()).usage
