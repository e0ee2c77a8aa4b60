"""A restored copy writes nothing for its unfinished runs without a person's word."""

import asyncio
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

import callsheet as cs
from callsheet.operations.backup import back_up
from callsheet.operations.copy import copy_database
from callsheet.store import restoring
from callsheet.store.connect import connect
from callsheet.store.runs import RunStore
from tests.channels.rig import configured, notices_when, review
from tests.keeping.make_stored import STORED
from tests.keeping.test_files import command, heed_permissions
from tests.support import servers
from tests.support.flows import Gate, assert_log_gives_snapshot, call, flow, reaches, reasons, safe, scripted, values
from tests.triggers import rig

COPY = "The database is a restored copy"


def paying():
    pay = scripted("pay")
    return flow("${p}", go={"wait": "go"}, p=call(pay, "${input}", after=["go"])), pay


async def leave_waiting(url, f, *ids):
    async with cs.Engine(url, worker=False) as engine:
        await engine.start_many(f, {id: id for id in ids})


async def held(url):
    async with cs.Engine(url, worker=False) as engine:
        return sorted(each.run for each in await engine.restored.runs())


def tool(name, *arguments):
    subprocess.run([servers.program(name, "postgresql"), *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def copy_of(request, tmp_path):
    """Backs a database up as its manual says, and gives the URL of the restored copy."""

    def copy(url):
        target = tmp_path / f"copy{len(list(tmp_path.glob('copy*')))}"
        if url.startswith("sqlite"):
            back_up(url, target)
            return f"sqlite:///{target}"
        restored = request.getfixturevalue("postgres").create_database()
        tool("pg_dump", "--schema=callsheet", "--format=custom", "--file", target, url)
        tool("pg_restore", "--dbname", restored, target)
        return restored

    return copy


async def test_a_run_waits_until_a_person_resumes_it_and_is_held_only_once(db, copy_of, caplog):
    f, pay = paying()
    await leave_waiting(db, f, "r")
    copy = copy_of(db)
    async with cs.Engine(copy, flows=[f]) as engine:
        await engine.run("r").signal("go")
        new = await engine.start(f, "new")
        await new.signal("go")
        assert (await new.result(), await engine.run("r").wait(), values(pay)) == ("new", "BLOCKED", ["new"])
        status = (await engine.run("r").show()).status
    assert "restored copy" in status and "revoked" in status
    assert f"{COPY}, so 1 unfinished run waits" in caplog.text and "revoked" in caplog.text
    async with cs.Engine(copy, worker=False) as engine:
        await engine.run("r").resume(user="ann")
    for warnings in (1, 0):
        caplog.clear()
        async with cs.Engine(copy, flows=[f]) as engine:
            assert await engine.run("r").result() == "r"
            await assert_log_gives_snapshot(engine.run("r"))
        assert caplog.text.count(COPY) == warnings
    assert await held(db) == []


async def test_steps_in_flight_timers_and_ended_runs(db, copy_of, clock):
    sending, reading = Gate(), Gate()
    send, read = scripted("send", sending), safe("read", reading)
    busy = flow(name="busy", a=call(send), b=call(read))
    asking = flow(name="asking", a={"approval": {"approvers": ["ann"], "timeout": "1h"}})
    async with cs.Engine(db, clock=clock) as engine:
        await (await engine.start(flow(1, a={"set": 1}), id="done")).result()
        await engine.start(asking, id="asking")
        await engine.start(busy, id="busy")
        await sending.reached(), await reading.reached()
        copy = await asyncio.to_thread(copy_of, db)
        sending.open(), reading.open()
    clock.skip(7200)
    async with cs.Engine(copy, flows=[busy, asking], clock=clock) as engine:
        assert {run.id: run.state for run in await engine.runs()} == {
            "done": "SUCCEEDED",
            "asking": "BLOCKED",
            "busy": "BLOCKED",
        }
        assert await engine.restored.resume(await engine.restored.runs("busy")) == {}
        assert reasons(await reaches(engine.run("busy"), "b", "SUCCEEDED")) == {"a": "unknown"}
        assert (await engine.run("asking").show()).state == "BLOCKED"
    assert (len(send.calls), len(read.calls)) == (1, 2)


async def test_many_open_it_at_once_after_a_crash_half_way(db, copy_of, monkeypatch):
    ids = [f"r{n:02}" for n in range(30)]
    await leave_waiting(db, paying()[0], *ids)
    copy, hold = copy_of(db), restoring._held
    monkeypatch.setattr(restoring, "RUNS_PER_COMMIT", 4)

    def dying(run, now):
        if run.id == "r10":
            raise KeyboardInterrupt
        return hold(run, now)

    def open_it(_=None):
        with closing(connect(copy)) as connection:
            restoring.hold_if_restored(RunStore(connection), time.time())
            return [[event.type for event in RunStore(connection).events(id)].count("restore") for id in ids]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(restoring, "_held", dying)
        open_it()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(open_it, range(4))) == [[1] * 30] * 4


async def test_a_run_that_cannot_be_loaded_is_held_too(db, copy_of, monkeypatch):
    await leave_waiting(db, paying()[0], "r")
    monkeypatch.setattr(restoring, "compile_spec", lambda spec: 1 / 0)
    assert await held(copy_of(db)) == ["r"]


async def test_resuming_them_all_leaves_what_a_person_had_paused(db, copy_of, cli):
    await leave_waiting(db, paying()[0], "plain", "paused", "resumed")
    async with cs.Engine(db, worker=False) as engine:
        await engine.run("paused").pause()
        await engine.run("resumed").pause()
        await engine.run("resumed").resume()
    copy = copy_of(db)

    def restored(*words):
        return asyncio.to_thread(cli, "restored", "--db", copy, *words)

    listed = await restored()
    assert "3 runs" in listed.err and "revoked" in listed.err and "callsheet restored --resume" in listed.out
    assert (await restored("--resume")).status == 2
    assert (await restored("--resume", "--yes", "--flow", "other", "--json")).json["resumed"] == 0
    assert (await restored("--resume", "--yes")).out.startswith("Resumed 2 of 3.\nLeft paused: A person had paused it")
    assert await held(copy) == ["paused"]


async def test_a_schedule_leaves_out_the_times_that_may_have_run(db, copy_of, caplog):
    clock, config = rig.Clock("2027-05-01T08:00Z"), cs.Config.parse(rig.schedule(missed="all"))
    async with cs.Engine(db, flows=[rig.REPORT], config=config, clock=clock):
        pass
    copy = copy_of(db)
    async with cs.Engine(copy, worker=False, clock=clock):  # a look, long before the restore
        pass
    clock.set("2027-05-03T10:00Z")
    async with cs.Engine(copy, flows=[rig.REPORT], config=config, clock=clock) as engine:
        clock.set("2027-05-04T09:00Z")
        while not (ids := await rig.run_ids(engine)):
            await asyncio.sleep(0.02)
    assert ids == ["daily-20270504T0900Z"]
    assert "leaves out its times from 2027-05-01T09:00:00+00:00" in caplog.text


async def test_a_notice_in_the_outbox_is_sent_only_when_a_person_says_so(db, copy_of):
    told = []

    @cs.step
    def tell(notice: dict) -> None:
        told.append(notice["run"])

    f, config = review("tell", steps=[tell]), configured()
    async with cs.Engine(db, config=config, worker=False) as engine:
        await engine.start(f, "Refund", id="r")
    async with cs.Engine(copy_of(db), flows=[f], config=config) as engine:
        (notice,) = await engine.notices.newest()
        assert (notice.state, told) == ("failed", []) and "restored copy" in notice.error
        await engine.notices.retry()
        await notices_when(engine, lambda notices: notices[0].state == "sent")
    assert told == ["r"]


async def test_moving_or_renaming_a_file_is_no_restore(sqlite_url, tmp_path):
    await leave_waiting(sqlite_url, paying()[0], "r")
    shutil.copy(tmp_path / "callsheet.db", tmp_path / "moved.db")
    assert await held(f"sqlite:///{tmp_path / 'moved.db'}") == []


@pytest.mark.parametrize("by", ["backup", "the first release"])
async def test_a_backup_of_the_first_schema(by, tmp_path):
    source, copy = shutil.copy(STORED / "v1.db", tmp_path), tmp_path / "copy.db"
    with closing(apsw.Connection(source)) as connection:
        if by == "backup":
            back_up(source, copy)
        else:
            connection.execute("vacuum into ?", [str(copy)])
        assert connection.execute("select max(version) from migrations").get == 1
    assert {"approval", "map", "unstarted"} < set(await held(str(copy)))
    assert await held(source) == []


async def test_a_read_only_look_at_a_backup_leaves_it_a_backup(sqlite_url, tmp_path):
    await leave_waiting(sqlite_url, paying()[0], "r")
    back_up(sqlite_url, copy := tmp_path / "copy.db")
    copy.chmod(0o400)
    before = copy.read_bytes()
    assert command("show", "r", "--db", str(copy), "--json", under=heed_permissions).stdout.startswith("{")
    assert copy.read_bytes() == before
    copy.chmod(0o600)
    assert await held(str(copy)) == ["r"]


def test_a_read_only_backup_of_the_first_schema_can_be_read(tmp_path):
    back_up(shutil.copy(STORED / "v1.db", tmp_path), copy := tmp_path / "copy.db")
    copy.chmod(0o400)
    assert "SUCCEEDED" in command("show", "succeeded", "--db", str(copy), under=heed_permissions).stdout
    refused = command("cancel", "signal", "--db", str(copy), under=heed_permissions)
    assert refused.returncode == 2 and "read-only" in refused.stderr


async def test_copy_holds_a_backups_runs_and_no_others(sqlite_url, postgres_url, copy_of):
    f, _ = paying()
    await leave_waiting(postgres_url, f, "own")
    await leave_waiting(sqlite_url, f, "backed-up")
    copy_database(copy_of(sqlite_url), postgres_url, lease=10, now=time.time())
    await leave_waiting(live := f"{sqlite_url}2", f, "live")
    copy_database(live, postgres_url, lease=10, now=time.time())
    assert await held(postgres_url) == ["backed-up"]


async def test_a_template_is_a_copy_and_upkeep_is_not(postgres, postgres_url):
    await leave_waiting(postgres_url, paying()[0], "r")
    name = postgres_url.rpartition("/")[2]
    postgres.execute("vacuum (full, freeze) callsheet.origin", name)
    assert await held(postgres.create_database(f"template {name}")) == ["r"]
    postgres.restart()
    assert await held(postgres_url) == []


async def test_a_dump_that_is_restored_in_place_and_cannot_be_opened_half_way(postgres_url, tmp_path):
    await leave_waiting(postgres_url, paying()[0], "r")
    tool("pg_dump", "--format=custom", "--file", dump := tmp_path / "dump", postgres_url)
    tool("psql", "--command", "drop schema callsheet cascade", postgres_url)
    tool("pg_restore", "--section=pre-data", "--section=data", "--dbname", postgres_url, dump)
    with pytest.raises(cs.StoreError, match="still being restored"):
        await held(postgres_url)
    tool("pg_restore", "--section=post-data", "--dbname", postgres_url, dump)
    assert await held(postgres_url) == ["r"]


async def test_roles_that_may_only_read_or_may_not_see_the_log(postgres, postgres_url, copy_of):
    await leave_waiting(postgres_url, paying()[0], "r")
    copy = copy_of(postgres_url)
    for sql in (
        "create role looker login in role pg_read_all_data",
        "create role hosted login in role pg_read_all_data, pg_write_all_data",
        "revoke execute on function pg_walfile_name from public",
    ):
        postgres.execute(sql, copy.rpartition("/")[2])
    assert await held(copy.replace("postgres@", "looker@")) == []
    assert await held(copy.replace("postgres@", "hosted@")) == ["r"]


class Physical(servers.Postgres):
    """Made from a base backup. It follows its primary, or else recovers to the end of that backup."""

    def __init__(self, primary, *, follows):
        recovery = {"restore_command": "false", "recovery_target": "immediate", "recovery_target_action": "promote"}
        super().__init__(**({} if follows else recovery))
        self.primary, self.follows = primary, follows

    def prepare(self):
        options = ["--checkpoint=fast", "--no-sync", *["--write-recovery-conf"] * self.follows]
        words = [servers.program("pg_basebackup", "postgresql"), "-D", "data", "-d", self.primary.url(), *options]
        subprocess.run(words, check=True, capture_output=True, cwd=self.folder, **self.account)
        if not self.follows:
            (self.folder / "data/recovery.signal").touch()

    def await_true(self, sql):
        deadline = time.monotonic() + 30
        while not self.execute(f"select {sql}")[0][0]:
            assert time.monotonic() < deadline, sql
            time.sleep(0.02)


@pytest.fixture
def primary(postgres):  # which skips the test if there is no PostgreSQL
    with servers.Postgres() as server:
        yield server


async def test_a_failover_on_postgres_goes_on(primary, caplog):
    f, _ = paying()
    url = primary.create_database()
    with Physical(primary, follows=True) as replica:
        await leave_waiting(url, f, "r")
        replica.await_true(f"pg_last_wal_replay_lsn() >= '{primary.execute('select pg_current_wal_lsn()')[0][0]}'")
        url = replica.url(url.rpartition("/")[2])
        assert await held(url) == []
        replica.execute("select pg_promote()")
        assert await held(url) == [] and "failed over" in caplog.text
        replica.restart()
        async with cs.Engine(url, flows=[f]) as engine:
            await engine.run("r").signal("go")
            assert await engine.run("r").result() == "r"


async def test_a_url_with_several_hosts_follows_the_postgres_primary(primary, monkeypatch):
    def is_on_standby(url):
        with closing(connect(url)) as db:
            return db.query("select pg_is_in_recovery()")[0][0]

    f, pay = paying()
    name = primary.create_database().rpartition("/")[2]
    await leave_waiting(primary.url(name), f, "before", "after")
    with Physical(primary, follows=True) as replica:
        url = f"postgresql://postgres@127.0.0.1:{replica.port},127.0.0.1:{primary.port}/{name}"
        assert is_on_standby(replica.url(name)) and is_on_standby(f"{url}?target_session_attrs=any")
        with monkeypatch.context() as patch:
            patch.setenv("PGHOST", "127.0.0.1,127.0.0.1")
            patch.setenv("PGPORT", f"{replica.port},{primary.port}")
            assert not is_on_standby(f"postgresql://postgres@/{name}")
            patch.setenv("PGTARGETSESSIONATTRS", "standby")
            assert is_on_standby(url)
        async with cs.Engine(url, flows=[f]) as engine:
            await engine.run("before").signal("go")
            assert await engine.run("before").result() == "before"
            replica.await_true(f"pg_last_wal_replay_lsn() >= '{primary.execute('select pg_current_wal_lsn()')[0][0]}'")
            primary.stop()
            replica.execute("select pg_promote()")
            await engine.run("after").signal("go")
            assert await engine.run("after").result() == "after"
    assert values(pay) == ["before", "after"]


async def test_point_in_time_recovery_on_postgres_under_a_live_worker(primary, caplog):
    pay = scripted("pay")
    f = flow("${p}", go={"wait": "go"}, p=call(pay, "${input}", after=["go"]))
    async with cs.Engine(primary.create_database(), flows=[f]) as engine:
        run = await engine.start(f, "r", id="r")
        with Physical(primary, follows=False) as recovered:
            await run.signal("go")
            await run.result()
            recovered.await_true("not pg_is_in_recovery()")
            recovered.stop(), primary.stop()
            recovered.port = primary.port
            recovered.start()
            await run.signal("go")
            assert [each.run for each in await engine.restored.runs()] == ["r"]
            assert (await run.wait(), values(pay)) == ("BLOCKED", ["r"]) and COPY in caplog.text
