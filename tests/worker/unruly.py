"""Badly behaved steps. `embed` is an application that embeds an engine until its input ends."""

import asyncio
import logging
import logging.config
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

import callsheet as cs

HOME = Path.cwd()
_never = threading.Event()
_tasks = []


def note(line):
    with open(HOME / "journal", "a") as journal:
        print(line, file=journal)


def reads_every_file():
    assert any(b"SQLite" in file.read_bytes() for file in HOME.rglob("*") if file.is_file())


def changes_folder():
    (HOME / "elsewhere").mkdir()
    os.chdir(HOME / "elsewhere")


def rewrites_the_environment():
    os.environ.clear()
    os.environ.update(CALLSHEET_DB="other.db", PGDATABASE="other", PGPORT="1")


def takes_the_signals():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: None)


def breaks_logging():
    class Broken(logging.Handler):
        def emit(self, record):
            raise RuntimeError("no log server")

    logging.config.dictConfig({"version": 1, "disable_existing_loggers": False})
    logging.getLogger("callsheet").addHandler(Broken())
    logging.getLogger("callsheet").warning("as the engine does in an outage")


def closes_its_streams():
    sys.stdout.close()
    sys.stderr.close()
    sys.stdout = None


def terminates_its_children():
    for _ in range(5):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        child.start()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM


def forks_a_child_that_exits():
    if not (pid := os.fork()):
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7


def forks_a_child_that_returns():
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0


def forks_a_child_that_uses_the_store():
    if not (pid := os.fork()):
        try:
            cs.context().artifacts.put(b"x", name="x")
        except RuntimeError as error:
            os._exit(7 if "fork()" in str(error) else 1)
        os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7


def leaves_a_child():
    if not os.fork():
        time.sleep(600)
        os._exit(0)


def exits():
    sys.exit(3)


async def exits_in_a_task():
    async def tool():
        sys.exit(3)

    with suppress(SystemExit):
        await asyncio.create_task(tool())


async def gathers_all_tasks():
    mine = asyncio.create_task(asyncio.sleep(0, "mine"))
    assert await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}) == ["mine"] and mine.done()


async def cancels_all_tasks():
    mine = asyncio.create_task(asyncio.Event().wait())
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await asyncio.wait([mine])


def _wait_for_cue():
    note("hanging")
    while not (HOME / "cue").exists():
        time.sleep(0.01)


def waits_for_a_pool():
    with ProcessPoolExecutor(1) as pool:
        pool.submit(_wait_for_cue).result()


async def awaits_a_pool():
    with ProcessPoolExecutor(1) as pool:
        await asyncio.wrap_future(pool.submit(_wait_for_cue))


def waits_for_shielded_children():
    shield = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    with ProcessPoolExecutor(1, **shield) as executor, multiprocessing.Pool(1, **shield) as pool:
        first, second = executor.submit(_wait_for_cue), pool.apply_async(_wait_for_cue)
        script = "echo hanging >> journal; until [ -e cue ]; do sleep 0.01; done"
        subprocess.run(["sh", "-c", script], check=True, start_new_session=True)
        first.result()
        second.get()
        pool.close()
        pool.join()


def waits_for_a_program():
    subprocess.run(["sh", "-c", "echo hanging >> journal; [ -e cue ] || exec sleep 600"], check=True)


def waits_for_all_its_children():
    with suppress(ChildProcessError):
        while True:
            os.wait()


def holds_the_gil():
    import ctypes

    ctypes.PyDLL(None).system(b"echo hanging >> journal; exec sleep 600")


def stops_the_loop():
    asyncio.get_running_loop().stop()


async def fills_the_thread_pools():
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, _never.wait)
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    _tasks.append(asyncio.create_task(anyio.to_thread.run_sync(_never.wait)))


async def looks_up_a_host():
    assert await asyncio.get_running_loop().getaddrinfo("localhost", 80)  # as a request or a model call does


def leaves_a_thread():
    threading.Thread(target=_never.wait, daemon=False).start()


async def swallows_cancellation():
    note("hanging")
    while True:
        with suppress(BaseException):
            await asyncio.sleep(600)


async def hangs_in_a_thread():
    note("hanging")
    await asyncio.to_thread(_never.wait)


def blocks_the_loop():
    import ctypes

    mutex, lock = ctypes.create_string_buffer(128), ctypes.CDLL(None).pthread_mutex_lock
    lock(mutex)
    note("hanging")
    lock(mutex)  # in C, where no signal handler can run


@cs.step
async def on_loop(habit: str) -> None:
    for each in habit.split():
        if (rest := globals()[each]()) is not None:
            await rest


@cs.step
def in_thread(habit: str) -> None:
    globals()[habit]()


@cs.step(idempotent=True)
def safely_in_thread(habit: str) -> None:
    globals()[habit]()


@cs.step(idempotent=True, timeout=0.05)
async def overdue(habit: str) -> None:
    await globals()[habit]()


def _find_payment(order):
    return order if f"paid {order}" in (HOME / "journal").read_text().splitlines() else None


@cs.step(check=_find_payment, key=lambda order: order)
async def pay(order: str) -> str:
    await cs.context().artifacts.aput(order.encode(), name="receipt")
    note(f"paid {order}")
    return order


@cs.step(check=_find_payment, timeout=60)
def pay_at_the_second_try(order: str) -> str:
    if "hanging" not in (HOME / "journal").read_text():
        note("hanging")
        _never.wait()
    note(f"paid {order}")
    return order


@cs.flow
def misbehave(habit: str) -> None:
    return on_loop(habit)


@cs.flow
def misbehave_in_thread(habit: str) -> None:
    return in_thread(habit)


@cs.flow
def misbehave_safely(habit: str) -> None:
    return safely_in_thread.options(retry=0)(habit)


@cs.flow
def time_out(habit: str) -> None:
    return overdue.options(retry=0)(habit)


@cs.flow
def order(id: str) -> str:
    return pay(id)


@cs.flow
def slow_order(id: str) -> str:
    return pay_at_the_second_try(id)


FLOWS = [misbehave, misbehave_in_thread, misbehave_safely, order, slow_order]


async def embed():
    loop, told_to_stop = asyncio.get_running_loop(), asyncio.Event()
    threading.Thread(target=lambda: (os.read(0, 1), loop.call_soon_threadsafe(told_to_stop.set)), daemon=True).start()
    async with cs.Engine(flows=FLOWS, grace=0.1):
        print("{}", flush=True)
        await told_to_stop.wait()
    _never.set()  # the application's own threads, which its exit waits for
