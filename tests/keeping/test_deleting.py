"""What goes with a run, and what stays."""

import asyncio
import logging
import random
from contextlib import closing

import pytest

import callsheet as cs
from callsheet.operations import keeping
from callsheet.store import pruning
from callsheet.store.connect import connect, sqlite_path
from callsheet.store.logs import LogStore
from tests.support.flows import call, flow, safe, scripted

GOES = {"runs", "artifacts", "artifact_chunks", *pruning.SMALL_TABLES, *pruning.LARGE_TABLES}
OUTLIVES = {"audit", "business_keys", "deleted_runs", "memories", "memory_terms", "schedules", "webhook_messages"}
OUTLIVES |= {"families"}
NOT_OF_A_RUN = {"migrations", "flows", "publications", "workers", "gates", "notice_lanes"}
NOT_OF_A_RUN |= {
    "people",
    "memberships",
    "credentials",
    "server_secrets",
    "origin",
    "restores",
    "restore_times",
    "overdue_slots",
    "memory_turns",
}
SECRET = "Ann's diagnosis"


async def filled(engine, tables):
    def query(db):
        return {table for table in tables if db.query(f"select 1 from {table} limit 1")}

    return await engine.runtime.transact(query, write=False)


async def run_with_everything(engine):
    async def work(text):
        logging.getLogger("app").warning("Read %s", text)
        return await cs.context().artifacts.aput(text.encode() * 999, f"{text}.txt")

    async def remember(_):
        await cs.context().memory["user"].aput("seen", True)

    everything = flow(
        work=call(safe("work", work), "${input}", cache="1h"),
        remember=call(safe("remember", remember), memory={"user": "user:ann"}),
        pay=call(scripted("pay", key=lambda value: "order"), "receipt"),
        ask={"approval": {"show": "${input}"}, "after": ["work", "remember", "pay"]},
    )
    run = await engine.start(everything, SECRET, id="r")
    await run.wait()
    await run.approve("ask", user="bob", comment=f"About {SECRET}")
    await run.result()
    await run.task("work")  # which stores its logs

    def leave_rows(db):
        db.query("insert into pointers values ('p', 'r', 'q', 's', 'f', '', 0, 0, 0)")
        db.query("insert into remote_claims values ('r', 'w')")
        db.query("insert into signals values ('r', 1, 'go', 'data', null)")
        db.query("insert into loans values ('r', 'pay', 1, 'other', 'pay', 'h')")
        db.query("insert into notices values ('n', 'r', 'f', 'ask', 1, 'k', 'c', null, 0, null, 1, null, 'sent')")

    await engine.runtime.transact(leave_rows, write=True)
    return everything


def test_every_table_is_known_to_go_with_its_run_or_not(sqlite_url):
    with closing(connect(sqlite_url)) as db:
        tables = {name for (name,) in db.query("select name from sqlite_schema where type = 'table'")}
        assert tables == GOES | OUTLIVES | NOT_OF_A_RUN, "Class the table here. If it goes, add it to store/pruning.py."
        for table in NOT_OF_A_RUN:
            assert not db.query("select name from pragma_table_info(?) where name like '%run%'", table)


@pytest.mark.parametrize("large", [1, 2000])
async def test_a_run_goes_from_every_table_and_its_audit_and_memory_stay(engine, monkeypatch, large):
    monkeypatch.setattr(pruning, "LARGE", large)
    monkeypatch.setattr(pruning, "PIECE", 2)
    await run_with_everything(engine)
    assert await filled(engine, GOES) == GOES
    deleted = await engine.delete("r")
    assert (deleted.runs, deleted.artifacts, deleted.in_wal) == (1, 1, False)
    await engine.runtime.transact(lambda db: LogStore(db).add([("span", "r", "work", 9, 9, b"late")]), write=True)
    assert await filled(engine, GOES) == set()
    (record,) = [record for record in await engine.audit() if record.action == "approve"]
    assert (record.actor, record.shown, record.comment) == ("bob", None, None)
    assert await engine.memory("user", "ann").aget("seen") is True
    with pytest.raises(cs.NotFound):
        await engine.delete("r")


async def test_forgetting_erases_the_audit_and_frees_the_id_but_repeats_no_keyed_effect(engine):
    everything = await run_with_everything(engine)
    await engine.delete("r")
    await engine.delete("r", forget=True)
    assert await filled(engine, GOES | {"audit", "deleted_runs"}) == set()
    for id in ("r", "r2"):  # giving one run up does not free the key for the next
        again = await (run := await engine.start(everything, SECRET, id=id)).settled()
        assert [(wait.task, wait.reason) for wait in again.waiting] == [("pay", "unknown")]
        assert "had its effect" in next(task.error["message"] for task in again.tasks if task.path == "pay")
        await run.resolve("pay", "fail")
    with pytest.raises(cs.NotFound, match="no record"):
        await engine.delete("never", forget=True)


async def test_a_deletion_that_is_cut_short_is_finished_by_the_next_prune(engine, monkeypatch):
    await run_with_everything(engine)
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "LARGE", 1)
        await engine.runtime.transact(
            lambda db: keeping._delete(engine.runtime, ["r"], pruning.Selection(1e18), db), write=True
        )
    assert await engine.runs() == []
    assert "tasks" in await filled(engine, GOES)
    await engine.prune("1d")
    assert await filled(engine, GOES) == set()


async def test_deleted_data_leaves_the_file_and_its_wal(sqlite_url):
    path, sizes = sqlite_path(sqlite_url), random.Random(1)
    echoes = {name: flow("${a}", name=name, a=call(safe("echo"), "${input}")) for name in ("kept", "erased")}
    async with cs.Engine(sqlite_url) as engine:
        await run_with_everything(engine)
        for _ in range(4):
            words = [("kept", "harmless words"), ("erased", SECRET)] * 50
            starts = (engine.start(echoes[name], word * sizes.choice([1, 9, 700])) for name, word in words)
            await asyncio.gather(*(run.result() for run in await asyncio.gather(*starts)))
        await engine.delete("r")
        assert (await engine.prune(0, flow="erased")).runs == 200
        # In another process, since closing the file here would drop the engine's locks on it.
        reader = await asyncio.create_subprocess_exec("cat", path, f"{path}-wal", stdout=asyncio.subprocess.PIPE)
        stored, _ = await reader.communicate()
    assert b"harmless words" in stored
    assert stored.count(SECRET.encode()) == 0


async def test_a_reader_that_keeps_the_wal_is_reported(sqlite_url):
    async with cs.Engine(sqlite_url) as engine:
        await (await engine.start(flow(a={"set": 1}), id="r")).result()
        with closing(connect(sqlite_url)) as reader, reader.transaction(write=False):
            reader.query("select * from runs")
            assert (await engine.delete("r")).in_wal
