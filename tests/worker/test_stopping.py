"""A stop ends whatever steps and the database do, and leaves no more unknown than a kill."""

import asyncio
import os
import signal
import time
from contextlib import ExitStack, closing, suppress

import apsw
import psutil
import psycopg
import pytest

import callsheet as cs
from callsheet.adapters.mcp_sessions import Sessions
from callsheet.process.background import in_background
from callsheet.runtime import runtime
from callsheet.runtime.scheduling import scheduler
from callsheet.runtime.telemetry.wiring import Telemetry
from callsheet.store.connect import connect
from callsheet.store.workers import WorkerStore
from tests.support.flows import Gate, call, ended, flow, scripted
from tests.worker import unruly
from tests.worker.conftest import COMMAND

# A stop that is held up ends the process only after a line of input.
ON_CUE = """
import os, threading
from callsheet.cli import main, stopping

def hurry():
    os.read(0, 1)
    stopping.LEAVING_SECONDS = 0.1
    os.write(1, b"hurried\\n")

stopping.LEAVING_SECONDS = 3600
threading.Thread(target=hurry, daemon=True).start()
raise SystemExit(main())
"""


async def test_a_worker_whose_loop_is_blocked_records_its_steps_and_exits(project):
    async with project.client() as client:
        run = await client.start(unruly.misbehave, {"habit": "blocks_the_loop"})
        process = project.python(ON_CUE, "worker", "unruly:misbehave", "--grace", "0.1s")
        await project.hanging()
        process.terminate()
        assert [wait.reason for wait in (await run.settled()).waiting] == ["unknown"]
    process.stdin.close()
    assert b"hurried\n" in process.stdout
    process.terminate()
    assert process.wait(30) == 0


async def test_children_that_are_shielded_as_the_manual_says_outlast_ctrl_c(project):
    process = project.start("worker", "--grace", "60s")
    async with project.client() as client:
        run = await client.start(unruly.misbehave_in_thread, {"habit": "waits_for_shielded_children"})
        try:
            await project.hanging(3)
            os.killpg(process.pid, signal.SIGINT)
        finally:
            (project.folder / "cue").touch()
        assert (await run.settled()).state == "SUCCEEDED"
    assert process.wait(30) == 0


async def test_steps_whose_children_get_ctrl_c_too_are_left_as_by_a_kill(project, monkeypatch):
    process = project.start("worker", "--grace", "60s")
    async with project.client() as client:
        unsafe = await client.start(unruly.misbehave_in_thread, {"habit": "waits_for_a_program"})
        await client.start(unruly.misbehave_safely, {"habit": "waits_for_a_program"}, id="safe")
        await project.hanging(2)
        await client.start(unruly.misbehave, {"habit": "awaits_a_pool"})  # which must not use up the grace period
        await project.hanging(3)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 0
        assert [wait.reason for wait in (await unsafe.show()).waiting] == ["unknown"]
    (project.folder / "cue").touch()
    monkeypatch.chdir(project.folder)
    async with cs.Engine(project.db, flows=[unruly.misbehave_safely], config=cs.Config()) as engine:
        assert (await engine.run("safe").settled()).state == "SUCCEEDED"  # though it has no retry


@pytest.mark.parametrize(
    ("leaving_by", "error", "state"),
    [
        (asyncio.CancelledError, OSError("its child died"), "BLOCKED"),
        (asyncio.CancelledError, cs.Permanent("declined"), "FAILED"),
        (LookupError, OSError("no such file"), "FAILED"),
    ],
)
async def test_only_an_interrupt_of_an_application_excuses_what_a_step_raises(sqlite_url, leaving_by, error, state):
    paying = Gate(error)
    with suppress(leaving_by):
        async with cs.Engine(sqlite_url) as engine:
            await engine.start(flow(a=call(scripted("pay", paying))), id="a")
            await paying.reached()
            paying.open()
            raise leaving_by
    async with cs.Engine(sqlite_url, worker=False) as client:
        assert (await client.run("a").show()).state == state


async def test_a_step_that_ctrl_c_breaks_runs_again_if_its_check_finds_nothing(sqlite_url):
    paying = Gate(OSError("its child died"))
    paid = flow(a=call(scripted("pay", paying, "paid", check=lambda **_: None), retry=0))
    with suppress(asyncio.CancelledError):
        async with cs.Engine(sqlite_url) as engine:
            await engine.start(paid, id="a")
            await paying.reached()
            paying.open()
            raise asyncio.CancelledError
    async with cs.Engine(sqlite_url, worker=False) as client:
        [waiting] = (await client.run("a").show()).waiting
        assert "shut down when this step raised OSError: its child died" in waiting.text
    async with cs.Engine(sqlite_url, flows=[paid], clock=lambda: time.time() + 86400) as engine:
        assert (await ended(engine.run("a"))).state == "SUCCEEDED"  # though it has no retry


async def test_a_worker_ends_though_a_step_holds_the_gil_when_the_signal_comes(project):
    hurried = "from callsheet.cli import stopping; stopping.LEAVING_SECONDS = stopping.LAST_RESORT_SECONDS = 0.01\n"
    async with project.client() as client:
        await client.start(unruly.misbehave_in_thread, {"habit": "holds_the_gil"})
    process = project.python(hurried + COMMAND, "worker", "unruly:misbehave_in_thread", "--grace", "0.1s")
    await project.hanging()
    process.terminate()
    assert process.wait(30) == -signal.SIGKILL


def test_a_default_timeout_for_sockets_does_not_deafen_a_worker(project):
    process = project.python(
        "import socket; socket.setdefaulttimeout(0.001)" + COMMAND, "worker", "unruly:order", "--json"
    )
    assert process.stdout.readline()
    process.terminate()
    assert process.wait(30) == 0


async def test_a_stop_leaves_no_child_of_a_pool(project):
    process = project.start("worker")
    async with project.client() as client:
        run = await client.start(unruly.misbehave_in_thread, {"habit": "waits_for_a_pool"})
        await project.hanging()
        process.stop()
        process.communicate(timeout=30)  # the child holds the pipe open while it lives
        assert process.returncode == 0 and [wait.reason for wait in (await run.show()).waiting] == ["unknown"]


def test_a_script_ends_though_steps_that_timed_out_never_do(project):
    script = (
        "import callsheet as cs, unruly\n"
        "for habit in ('hangs_in_a_thread', 'swallows_cancellation'):\n"
        "    try: unruly.time_out.run({'habit': habit})\n"
        "    except cs.RunFailed: print('failed')"
    )
    process = project.python(script)
    assert (process.wait(60), process.stdout.read().split()) == (0, [b"failed"] * 2)


def test_a_command_answers_and_ends_when_a_step_closes_its_streams_and_leaves_a_thread(project):
    given = '{"habit": "closes_its_streams leaves_a_thread"}'
    process = project.command("run", "unruly:misbehave", "--input", given)
    assert process.wait(60) == 0 and b"SUCCEEDED" in process.stdout.read()


async def test_a_checked_step_that_a_stop_cut_short_is_settled_as_after_a_kill(project, monkeypatch):
    process = project.start("worker")
    async with project.client() as client:
        await client.start(unruly.slow_order, {"id": "a"}, id="a")
    await project.hanging()
    process.stop()
    assert process.wait(30) == 0
    monkeypatch.setattr(unruly, "HOME", project.folder)
    options = {"flows": [unruly.slow_order], "config": cs.Config(), "lease": 3600}
    async with cs.Engine(project.db, clock=lambda: time.time() + 61, **options) as engine, asyncio.timeout(30):
        assert await engine.run("a").result() == "a"
    assert project.journal() == ["hanging", "paid a"]


async def test_a_checked_step_is_not_repeated_while_its_process_lives_but_other_runs_are_handed_back(db):
    paying, reading = Gate(), Gate()
    pay = scripted("pay", paying, check=lambda value: None)
    both = [flow("${a}", a=call(pay, 1)), flow("${a}", a=call(scripted("read", reading, idempotent=True), 2))]
    async with cs.Engine(db, grace=0) as engine:
        for id, each in zip(("pay", "read"), both, strict=True):
            await engine.start(each, id=id)
        await paying.reached()
        await reading.reached()
    async with cs.Engine(db, flows=both, lease=3600) as engine:
        assert await engine.run("read").result() == 2
    async with cs.Engine(db, flows=both, lease=0.5, clock=lambda: time.time() + 3600) as engine:
        assert [wait.reason for wait in (await engine.run("pay").settled()).waiting] == ["unknown"]
    assert len(pay.calls) == 1


async def test_a_draining_engine_starts_nothing_and_still_answers(sqlite_url):
    first, second = Gate(), scripted("second")
    two = flow("${b}", a=call(scripted("first", first), 1), b=call(second, "${a}"))
    async with cs.Engine(sqlite_url, flows=[two]) as engine:
        await engine.start(two, id="a")
        await first.reached()
        engine.runtime.drain(0)
        assert (await engine.run("a").settled()).state == "BLOCKED"
        await engine.start(two, id="b")
        assert all(task.attempts == 0 for task in (await engine.run("b").show()).tasks)


async def test_a_checked_step_that_times_out_during_a_stop_is_still_left_as_by_a_kill(sqlite_url):
    paying = Gate()
    one = flow("${a}", a=call(scripted("pay", paying, check=lambda value: None), 1))
    async with cs.Engine(sqlite_url, grace=0) as engine:
        await engine.start(one, id="a")
        await paying.reached()
        engine.runtime.drain(3600)
        await engine.start(one, id="b")  # so the drain has begun
        ((attempt,),) = (of_run.values() for of_run in engine.runtime.scheduler.runs.attempts.values())
        attempt.began -= attempt.command.timeout
        engine.runtime.scheduler.runner.enforce_deadlines()
        assert attempt.context.cancelled
    async with cs.Engine(sqlite_url, worker=False) as client:
        assert [task.state for task in (await client.run("a").show()).tasks if task.path == "a"] == ["RUNNING"]


async def test_an_engine_that_drained_long_ago_still_has_time_to_close(sqlite_url):
    began = time.monotonic()
    async with cs.Engine(sqlite_url) as engine:
        engine.runtime.drain(-3600)
    assert engine.runtime._grace_ends >= began  # from which the time for closing is counted


async def test_a_collector_that_does_not_answer_keeps_no_worker_from_leaving(sqlite_url, monkeypatch):
    close, present = Telemetry.close, []

    def look_and_close(telemetry):
        with closing(connect(sqlite_url)) as db:
            present.append(WorkerStore(db).present())
        close(telemetry)

    monkeypatch.setattr(Telemetry, "close", look_and_close)
    async with cs.Engine(sqlite_url):
        pass
    assert present == [[]]


async def test_background_work_that_misses_a_cancellation_still_stops():
    async def work():
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    before = asyncio.all_tasks()
    async with asyncio.timeout(30), in_background(work()):
        await asyncio.sleep(0)
    assert asyncio.all_tasks() == before


async def test_an_engine_leaves_a_server_that_does_not_answer(sqlite_url, monkeypatch):
    monkeypatch.setattr(runtime, "CLOSING_SECONDS", 0.0)
    answered = asyncio.Event()
    monkeypatch.setattr(Sessions, "close", lambda _: answered.wait())
    async with asyncio.timeout(30), cs.Engine(sqlite_url, worker=False, grace=0):
        pass
    answered.set()


def freeze(db, undo):
    if db.startswith("sqlite"):
        other = undo.enter_context(closing(apsw.Connection(db.removeprefix("sqlite:///"))))
        other.execute("pragma busy_timeout = 30000; begin immediate").fetchall()
        return
    with psycopg.connect(db) as connection:
        others = "datname = current_database() and pid <> pg_backend_pid() and backend_type = 'client backend'"
        for (pid,) in connection.execute(f"select pid from pg_stat_activity where {others}").fetchall():
            with suppress(psutil.NoSuchProcess):
                backend = psutil.Process(pid)
                backend.suspend()
                undo.callback(backend.resume)


async def test_an_engine_leaves_a_database_that_does_not_answer(db, monkeypatch):
    monkeypatch.setattr(runtime, "CLOSING_SECONDS", 0.1)
    for module in (runtime, scheduler):
        monkeypatch.setattr(module, "RECORDING_SECONDS", 0.1)
    step = scripted("step")
    one = flow("${a}", a=call(step, 1))
    with ExitStack() as undo:
        async with cs.Engine(db, flows=[one], grace=0) as engine:
            await engine.runs()
            freeze(db, undo)
            starting = asyncio.create_task(engine.start(one, id="a"))
            reading = asyncio.create_task(engine.runs())
            await asyncio.sleep(0)
        with pytest.raises((RuntimeError, cs.StoreError)):
            await starting
    await reading
    assert step.calls == []


async def test_an_engine_that_crosses_a_fork_says_so(db):
    async def use(engine):
        for attempt in (engine.start(unruly.order, {"id": "a"}), engine.runs(), engine.__aenter__()):
            with pytest.raises(RuntimeError, match=r"do not survive fork\(\)"):
                await attempt
        await engine.__aexit__()
        if db.startswith("sqlite"):
            with pytest.raises(cs.Refused, match="was open when this process was forked"):
                await cs.Engine(db).__aenter__()

    def in_child(engine):
        if pid := os.fork():
            return os.waitpid(pid, 0)[1]
        try:
            asyncio.run(asyncio.wait_for(use(engine), 30))
            os._exit(0)
        finally:
            os._exit(1)

    async with cs.Engine(db, worker=False) as engine:
        assert await asyncio.to_thread(in_child, engine) == 0
        await engine.start(unruly.order, {"id": "a"})
