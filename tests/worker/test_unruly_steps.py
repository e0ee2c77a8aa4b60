"""One process meets every habit in turn, and keeps what each did to it."""

import asyncio
import socket
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

import callsheet as cs
from callsheet.cli import stop_watcher
from callsheet.executors.own_tasks import narrow_all_tasks
from tests.support.flows import Gate, call, flow, scripted
from tests.worker import unruly

FORKS = ["terminates_its_children", "forks_a_child_that_exits", "forks_a_child_that_returns"]
IN_THREAD = ["waits_for_all_its_children"]  # first, before any other has left one
IN_THREAD += ["changes_folder", "rewrites_the_environment", "reads_every_file", "leaves_a_child", *FORKS]
IN_THREAD += ["forks_a_child_that_uses_the_store", "exits"]
ON_LOOP = [*FORKS, "exits", "fills_the_thread_pools", "takes_the_signals", "breaks_logging", "closes_its_streams"]
# The loop and the exit of an embedded engine's process are its application's.
IN_OUR_PROCESS = ["gathers_all_tasks", "cancels_all_tasks"]
IN_OUR_PROCESS += ["looks_up_a_host", "exits_in_a_task", "stops_the_loop", "leaves_a_thread"]


@pytest.mark.parametrize("host", ["worker", "serve", "embedded"])
async def test_no_habit_splits_the_database_starves_the_engine_or_holds_up_a_stop(project, host):
    process = project.start(host, *(["--port", "0"] if host == "serve" else []))
    habits = [(unruly.misbehave_in_thread, habit) for habit in IN_THREAD]
    habits += [(unruly.misbehave, habit) for habit in ON_LOOP + IN_OUR_PROCESS * (host != "embedded")]
    async with project.client() as client, asyncio.timeout(90):
        for number, (definition, habit) in enumerate(habits):
            view = await (await client.start(definition, {"habit": habit})).settled()
            assert view.state == ("FAILED" if habit == "exits" else "SUCCEEDED"), (habit, view.status)
            view = await (await client.start(unruly.order, {"id": str(number)})).settled()
            assert view.output == str(number), (habit, view.status)
        if host == "serve":
            await assert_serves(process.said)
        hung = await client.start(unruly.misbehave, {"habit": "swallows_cancellation"})
        await project.hanging()
        process.stop()
        assert process.wait(30) == 0
        assert [wait.reason for wait in (await hung.show()).waiting] == ["unknown"]
    assert project.journal() == [*(f"paid {number}" for number in range(len(habits))), "hanging"]
    assert list((project.folder / "elsewhere").iterdir()) == []
    assert not (project.folder / ".callsheet/callsheet.db-wal").exists()  # the child that lives on holds no lock
    if host == "serve":
        socket.create_server(("127.0.0.1", urlsplit(process.said["url"]).port)).close()  # nor the port


async def assert_serves(said):
    headers = {"Authorization": f"Bearer {said['token']}"}
    async with httpx.AsyncClient(base_url=said["url"], headers=headers, timeout=30, trust_env=False) as api:
        for path in ("/readyz", "/metrics", "/api/runs", "/api/flows/order", "/console/runs", "/console/run?id=nobody"):
            assert (await api.get(path)).status_code == (404 if "nobody" in path else 200), path


async def test_a_step_that_cancels_all_tasks_spares_other_steps(sqlite_url):
    narrow_all_tasks()  # as a command does
    waiting = Gate()
    async with cs.Engine(sqlite_url) as engine:
        other = await engine.start(flow("${a}", a=call(scripted("other", waiting), 1)))
        await waiting.reached()
        await (await engine.start(unruly.misbehave, {"habit": "cancels_all_tasks"})).result()
        waiting.open()
        assert await other.result() == 1


# Takes a turn of the scheduler, in which a queued run would start, before `serve` says that it is up.
SLOW_START = """
from callsheet.cli import main, serve
import unruly

async def announce(session, engine, listener, announce=serve._announce):
    run = await engine.start(unruly.order, {"id": "a"}, id="a")
    unruly.note(f"attempts {sum(task.attempts for task in (await run.show()).tasks if task.path)}")
    await announce(session, engine, listener)

serve._announce = announce
raise SystemExit(main())
"""


async def test_serve_starts_no_step_until_it_has_started(project):
    assert project.python(SLOW_START, "serve", "unruly:order", "--port", "0").stdout.readline()
    async with project.client() as client, asyncio.timeout(60):
        assert await client.run("a").result() == "a"
    assert project.journal() == ["attempts 0", "paid a"]


async def test_a_killed_worker_is_known_dead_though_its_child_lives_and_a_step_read_its_lock(project):
    process = project.start("worker")
    async with project.client() as client:
        for habit in ("reads_every_file", "leaves_a_child"):
            await (await client.start(unruly.misbehave_in_thread, {"habit": habit})).result()
        hung = await client.start(unruly.misbehave, {"habit": "hangs_in_a_thread"}, id="hung")
        await project.hanging()
    async with cs.Engine(project.db, flows=[unruly.misbehave], config=cs.Config(), lease=3600) as other:
        assert (await other.run(hung.id).show()).state == "RUNNING"
        assert has_watcher(process)
        process.kill()
        assert [wait.reason for wait in (await other.run(hung.id).settled()).waiting] == ["unknown"]
    async with asyncio.timeout(30):
        while has_watcher(process):
            await asyncio.sleep(0.01)


def has_watcher(process):
    commands = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
    return any(stop_watcher.__file__ in words and str(process.pid) in words for words in commands)


async def test_the_environment_cannot_move_an_engine_to_another_postgres_database(postgres_url, monkeypatch):
    server, _, name = postgres_url.rpartition("/")
    monkeypatch.setenv("PGDATABASE", name)
    async with cs.Engine(server, worker=False, config=cs.Config()) as engine:
        await engine.start(unruly.order, {"id": "a"}, id="a")
        monkeypatch.setenv("PGDATABASE", "other")
        monkeypatch.setenv("PGOPTIONS", "-c no_such_setting=1")
        assert [run.id for run in await engine.runs()] == ["a"]  # on a new connection


def test_a_setting_outlasts_its_variable(monkeypatch):
    monkeypatch.setenv("OUR_URL", "https://example.test")
    config = cs.Config.parse({"public_url": "env:OUR_URL"})
    monkeypatch.delenv("OUR_URL")
    assert config.public_url == "https://example.test"
