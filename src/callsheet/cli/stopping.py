"""Turns Ctrl-C and SIGTERM into an orderly stop, and sees that the process ends, whatever steps do."""

from __future__ import annotations

import asyncio
import faulthandler
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from callsheet.cli.statuses import DONE
from callsheet.cli.stop_watcher import SIGNALS, unread_signals, watching
from callsheet.cli.terminal import flush_streams, write

T = TypeVar("T")

LEAVING_SECONDS = 6.0  # after the grace period. An engine needs at most 5
LAST_RESORT_SECONDS = 1.0  # after that for the timer that needs no GIL, and as long again for the watcher
EXIT_SECONDS = 2.0  # for other threads and exit handlers, once a command that was told to stop has returned
UNHURRIED_EXIT_SECONDS = 10.0  # if it ended by itself

_WORDS = (
    "Stopping: the steps in flight may finish first. Ctrl-C or SIGTERM again cuts them short.",
    "Stopping now.",
)
_IS_POSIX = os.name == "posix"
_HANDLED = 0  # no signal's number
_primitives: Any = import_module("_signal")  # what `signal.signal` calls, however it was imported
_set_handler = _primitives.signal


class _Process:
    is_ours = False  # or else another program has called `main`, and must not be ended
    exit_seconds: float | None = None  # set once steps may have run
    is_listening = False


process = _Process()


def run(work: Coroutine[Any, Any, T]) -> T:
    """For a command that runs steps."""
    from callsheet.executors import event_loop

    return event_loop.run(work, is_stray=lambda: process.is_listening)


def exit_soon(status: int) -> None:
    """Python waits for every thread that is not a daemon, and a step may have left one."""
    if process.exit_seconds is not None:
        flush_streams()
        words = "Exiting without waiting for what a step has left running."
        _end_after(process.exit_seconds, status, words, last=_kill_pool_children)


def _kill_pool_children() -> None:
    """They would go on with a step that was given up on, and then wait for ever for more work.

    Only once the engine has closed, or their deaths could be stored as the step's failure.
    """
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            child.kill()


@contextmanager
def stop_on_signals(
    note: Callable[[str], None], drain: Callable[[float], None] | None = None, grace: float = 0.0, status: int = DONE
) -> Iterator[Callable[[], bool]]:
    """Each signal cancels the current task, so its engine drains on the first and gives up on the second.

    A thread does the rest, since a step may be blocking the loop: it calls `drain`, and ends the process with `status`
    if the stop overruns. Gives a test, for any thread, of whether a signal has come.
    """
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    received = 0
    process.exit_seconds = UNHURRIED_EXIT_SECONDS

    def seconds_for(count: int) -> float:
        return grace if count == 1 else 0.0

    def stop(count: int) -> None:
        nonlocal received
        received, process.exit_seconds = count, EXIT_SECONDS
        if count > len(_WORDS):
            os._exit(128 + signal.SIGTERM)
        if drain is not None:
            drain(seconds_for(count))
        loop.call_soon_threadsafe(task.cancel)
        _end_after(seconds_for(count) + LEAVING_SECONDS, status, "The stop is being held up, so the process ends now.")
        _try_briefly(lambda: note(_WORDS[count - 1]))

    def at_once(count: int) -> None:
        if process.is_ours:  # this timer needs no GIL, which a step may never give up
            with suppress(OSError, RuntimeError, OverflowError):
                seconds = seconds_for(count) + LEAVING_SECONDS + LAST_RESORT_SECONDS
                faulthandler.dump_traceback_later(seconds, exit=True, file=2)

    try:
        with _listening(at_once, stop, None if drain is None else grace) as is_signalled:
            yield is_signalled
    except asyncio.CancelledError:
        if not received:
            raise
        while task.uncancel():
            pass


@contextmanager
def _listening(
    at_once: Callable[[int], None], on_signal: Callable[[int], None], grace: float | None
) -> Iterator[Callable[[], bool]]:
    """Both are given the number of signals so far. `on_signal` is called once for each, on a thread.

    Each signal is heard twice, since either way can fail: a handler waits for the main thread to come back from C code,
    and `loop.add_signal_handler` takes the wake-up descriptor. `grace` is None if no step can run.
    """
    receiver, sender = socket.socketpair()
    receiver.setblocking(True)  # whatever a flow's module gave to `socket.setdefaulttimeout`
    sender.setblocking(False)
    handled = acted_on = 0

    def handler(*_: object) -> None:
        nonlocal handled
        handled += 1
        at_once(handled)
        sender.send(bytes([_HANDLED]))
        if handled == len(_WORDS):  # a third ends the process
            for number in SIGNALS:
                _set_handler(number, _primitives.SIG_DFL)

    def listen() -> None:
        nonlocal acted_on
        woken = told = 0
        while heard := receiver.recv(1, socket.MSG_PEEK):
            woken += heard[0] in SIGNALS
            told += heard[0] == _HANDLED
            if is_new := max(woken, told) > acted_on:
                acted_on += 1
                at_once(acted_on)
            receiver.recv(1)  # only now, since the watcher must find it if this thread is denied the GIL
            if is_new:
                on_signal(acted_on)

    def is_signalled() -> bool:
        """A step may see its child die before any other thread has heard the signal that killed it."""
        if _IS_POSIX:  # unblocking a signal delivers one that is pending, to this thread
            signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS))
        return bool((_IS_POSIX and unread_signals(receiver)) or acted_on or handled)

    thread = threading.Thread(target=listen, name="callsheet-signals", daemon=True)
    with receiver, sender, ExitStack() as undo:
        if process.is_ours and _IS_POSIX and grace is not None:
            undo.enter_context(watching(receiver, grace, LEAVING_SECONDS + 2 * LAST_RESORT_SECONDS))
        thread.start()
        undo.callback(thread.join)
        undo.callback(sender.shutdown, socket.SHUT_WR)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False))
        for number in SIGNALS:
            undo.callback(signal.signal, number, signal.signal(number, handler))
        _spare_children()
        undo.callback(_release_signals)
        _primitives.signal, process.is_listening = _set_handler_unless_reserved, True
        yield is_signalled


def _set_handler_unless_reserved(number: int, handler: object) -> object:
    """A step may import or call a program's code, which takes SIGTERM for itself or lets a broken pipe kill it."""
    is_reserved = number in (*SIGNALS, getattr(signal, "SIGPIPE", None))
    if is_reserved and threading.current_thread() is threading.main_thread():
        return _primitives.getsignal(number)
    return _set_handler(number, handler)


def _release_signals() -> None:
    _primitives.signal, process.is_listening = _set_handler, False


@cache
def _spare_children() -> None:
    """A step's forked child gets the usual handlers, or `terminate()` would stop its parent and not itself."""
    masks = threading.local()

    def hold_back() -> None:
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)

    def let_through() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def in_child() -> None:
        process.is_ours = False
        if process.is_listening:
            _release_signals()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        let_through()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=hold_back, after_in_parent=let_through, after_in_child=in_child)


def _try_briefly(say: Callable[[], None]) -> None:
    """A full pipe would block it."""
    saying = threading.Thread(target=say, daemon=True)
    saying.start()
    saying.join(0.5)


def _end_after(seconds: float, status: int, words: str, last: Callable[[], None] = lambda: None) -> None:
    def say() -> None:
        write(sys.stderr, words)
        flush_streams()

    def end() -> None:
        try:
            _try_briefly(say)
            last()
        finally:
            os._exit(status)

    if process.is_ours:
        timer = threading.Timer(seconds, end)
        timer.daemon = True
        timer.start()
