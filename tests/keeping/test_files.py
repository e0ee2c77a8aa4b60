"""Backups, permissions, a read-only file and a full disk."""

import asyncio
import ctypes
import json
import os
import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import callsheet as cs
from callsheet.operations.backup import back_up
from callsheet.store.connect import connect
from tests.support.flows import assert_log_gives_snapshot, call, flow, safe

DATABASE = Path(".callsheet/callsheet.db")
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


def heed_permissions():
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0) == 0


def files_up_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def command(*words, under):
    argv = [sys.executable, "-B", "-m", "callsheet", *words]
    return subprocess.run(argv, preexec_fn=under, capture_output=True, text=True, timeout=60)


async def test_a_backup_of_a_busy_database_is_whole_and_its_runs_finish(sqlite_url, tmp_path):
    f = flow("${m}", m={"map": list(range(30)), "concurrency": 1, "do": call(safe("s"), "${item}")})
    copy = tmp_path / "copy.db"
    async with cs.Engine(sqlite_url) as engine:
        runs = await engine.start_many(f, {f"r{n}": None for n in range(10)})
        await asyncio.to_thread(back_up, sqlite_url, copy)
    assert copy.stat().st_mode & 0o077 == 0
    async with cs.Engine(f"sqlite:///{copy}", flows=[f], lease=0.5) as engine:
        await engine.restored.resume(await engine.restored.runs())
        for run in runs:
            assert await engine.run(run.id).result() == list(range(30))
            await assert_log_gives_snapshot(engine.run(run.id))


@pytest.mark.parametrize("target", ["taken", "link", "stale", "missing/copy.db", "callsheet.db"])
def test_a_backup_replaces_nothing(sqlite_url, tmp_path, target):
    connect(sqlite_url).close()
    (tmp_path / "taken").write_text("mine")
    (tmp_path / "stale-wal").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    before = {file: file.lstat().st_size for file in tmp_path.iterdir()}
    with pytest.raises(cs.Refused, match=target):
        back_up(sqlite_url, tmp_path / target)
    assert {file: file.lstat().st_size for file in tmp_path.iterdir()} == before


async def test_the_default_database_is_private_before_sqlite_first_opens_it(project, monkeypatch):
    modes, opening = [], apsw.Connection

    def spy(path, **options):
        modes.append(Path(path).stat().st_mode & 0o777)
        return opening(path, **options)

    monkeypatch.setattr(apsw, "Connection", spy)
    umask = os.umask(0)
    try:
        async with cs.Engine():
            found = {file.name: file.stat().st_mode & 0o077 for file in (DATABASE.parent, *DATABASE.parent.iterdir())}
    finally:
        os.umask(umask)
    assert (set(modes), set(found.values())) == ({0o600}, {0})
    assert {"callsheet.db-wal", "callsheet.db-shm"} <= found.keys()


@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_read_only_database_can_be_read_and_says_why_it_cannot_be_changed(cli, project, what):
    cli("run", "flow.yaml", "--input", '{"n": 1}', "--id", "r")
    locked = DATABASE if what == "file" else DATABASE.parent
    before, mode = (DATABASE.read_bytes(), sorted(DATABASE.parent.iterdir())), locked.stat().st_mode
    locked.chmod(mode & 0o555)
    try:
        assert json.loads(command("show", "r", "--json", under=heed_permissions).stdout)["output"] == "x"
        assert command("backup", "copy.db", under=heed_permissions).returncode == 0
        for words in (["run", "flow.yaml"], ["start", "flow.yaml"]):
            refused = command(*words, "--input", '{"n": 2}', under=heed_permissions)
            assert (refused.returncode, "is read-only" in refused.stderr) == (2, True), refused.stderr
    finally:
        locked.chmod(mode)
    assert (DATABASE.read_bytes(), sorted(DATABASE.parent.iterdir())) == before
    assert (project / "journal").read_text() == "1\n"


def test_with_a_full_disk_a_start_or_a_backup_fails_cleanly(cli, project):
    cli("run", "flow.yaml", "--input", '{"n": 1}', "--id", "r")
    (project / "large.json").write_text(json.dumps({"n": 2, "pad": "x" * 200_000}))
    refused = command("start", "flow.yaml", "--input", "@large.json", under=files_up_to(100_000))
    assert (refused.returncode, "Free some space" in refused.stderr) == (2, True), refused.stderr
    refused = command("backup", "copy.db", under=files_up_to(100_000))
    assert (refused.returncode, "was not written" in refused.stderr) == (2, True), refused.stderr
    assert not list(project.glob("copy.db*")) + list(project.glob(".callsheet-*"))
    assert [run["id"] for run in cli("ls", "--json").json] == ["r"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="lifts another process's limit")
def test_a_result_that_meets_a_full_disk_is_held_until_there_is_room(cli, project):
    argv = [sys.executable, "-B", "-m", "callsheet", "run", "flow.yaml", "--input", '{"n": 3000000}', "--id", "r"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, preexec_fn=files_up_to(2_000_000), **streams) as process:
        try:
            assert any("Free some space" in line for line in process.stderr)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, (project / "journal").read_text()) == (0, "3000000\n")
    assert len(cli("show", "r", "--json").json["output"]) == 3_000_000
    with closing(connect(str(DATABASE))) as db:
        assert db.query("pragma integrity_check") == [("ok",)]
