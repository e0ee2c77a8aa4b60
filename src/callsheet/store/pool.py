"""Connections for running steps, which may use the store from any thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from callsheet.errors import StoreError
from callsheet.process.forking import refuse_in_forked_child
from callsheet.store.dialect import Dialect

SIZE = 4


class Pool:
    def __init__(self, connect: Callable[[], Dialect]) -> None:
        self._connect = connect
        self._idle: list[Dialect] = []
        self._slots = threading.Semaphore(SIZE)
        self._closed = False
        self._pid = os.getpid()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Dialect]:
        refuse_in_forked_child(self._pid)
        with self._slots:
            if self._closed:
                raise StoreError("The engine has been closed.")
            try:
                db = self._idle.pop()
            except IndexError:
                db = self._connect()
            try:
                with db.transaction(write=write):
                    yield db
            finally:
                self._idle.append(db)

    def close(self) -> None:
        self._closed = True
        for _ in range(SIZE):
            self._slots.acquire()
        while self._idle:
            self._idle.pop().close()
        self._slots.release(SIZE)
