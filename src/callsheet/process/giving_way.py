"""Keeping long reads from holding the GIL against the rest of the process.

A small read or a commit gives the GIL up dozens of times, and a busy thread then keeps it for 5 ms each time. So a long
read offers it far more often, and stands aside while a small read is under way.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter, sleep
from typing import TypeVar

from callsheet.process.forking import in_forked_child
from callsheet.process.garbage import fewer_full_collections

T = TypeVar("T")

TURN = 0.0003  # seconds of work between offers
OFFER = 0.00001  # a sleep, so that a waiting thread has woken before the GIL is taken back
PAUSE = 0.001
PATIENCE = 3  # seconds of standing aside for each of work, so that a busy process slows a read and does not stop it
LONGEST_WAIT = 0.05
SWITCH_SECONDS = 0.0001
MIDDLE_PER_FULL = 1000  # millions of objects. Long reads may overlap for ever, and garbage must still go


class _Pace(threading.local):
    resumed: float | None = None  # None but in a long read
    credit = LONGEST_WAIT


class _Switching:
    """Parts of long reads make no offers. In a process of our own, the interpreter does that for them."""

    is_allowed = False

    def __init__(self) -> None:
        self._lock, self._reads = threading.Lock(), 0
        self._usual = sys.getswitchinterval()

    @contextmanager
    def often(self) -> Iterator[None]:
        with self._lock:
            if not self._reads:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(SWITCH_SECONDS)
            self._reads += 1
        try:
            yield
        finally:
            with self._lock:
                self._reads -= 1
                if not self._reads:
                    self._restore()

    def start_afresh(self) -> None:
        if self._reads:
            self._restore()
        self._lock, self._reads = threading.Lock(), 0

    def _restore(self) -> None:
        sys.setswitchinterval(self._usual + 1e-7)  # it is cut to whole microseconds


switching = _Switching()
in_forked_child(switching.start_afresh)
_pace = _Pace()
_short_reads: set[int] = set()  # their threads
in_forked_child(_short_reads.clear)


@contextmanager
def short_read() -> Iterator[None]:
    _short_reads.add(thread := threading.get_ident())
    try:
        yield
    finally:
        _short_reads.discard(thread)


@contextmanager
def long_read() -> Iterator[None]:
    """A full garbage collection would keep the GIL while it visits all that the read has built."""
    _pace.resumed, _pace.credit = perf_counter(), LONGEST_WAIT
    try:
        with switching.often() if switching.is_allowed else nullcontext(), fewer_full_collections(MIDDLE_PER_FULL):
            yield
    finally:
        _pace.resumed = None


def give_way() -> None:
    """For the loops of a long read to call. Elsewhere it does nothing."""
    if (resumed := _pace.resumed) is None or (began := perf_counter()) - resumed < TURN:
        return
    credit = min(_pace.credit + PATIENCE * (began - resumed), LONGEST_WAIT)
    if credit > 0:
        sleep(OFFER)
        is_wanted = bool(_short_reads)
        while is_wanted and perf_counter() - began < credit:
            is_wanted = bool(_short_reads)  # one pause more, for its answer to be sent
            sleep(PAUSE)
    _pace.resumed = perf_counter()
    _pace.credit = credit - (_pace.resumed - began)


def paced(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        give_way()
        yield item
