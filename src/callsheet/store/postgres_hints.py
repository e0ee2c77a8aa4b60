"""Wake-ups by LISTEN and NOTIFY, and polling wherever they do not arrive."""

from __future__ import annotations

import math
import secrets
import selectors
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from callsheet.errors import StoreError
from callsheet.store.postgres_link import Link

CHANNEL = "callsheet"
POLL_SECONDS = 0.1
PROBE_SECONDS = 30.0
ECHO_SECONDS = 0.5
CLOSE_CHECK_SECONDS = 0.25
RELISTEN_SECONDS = 1.0
HINT_GAP = 0.01  # a commit that notifies takes a lock on the whole cluster


class Listener:
    """A notification names the address of the one worker that should ignore it."""

    def __init__(self, url: str, on_hint: Callable[[], None]) -> None:
        self.address = secrets.token_hex(8)
        self._link = Link(url)
        self._on_hint = on_hint
        self._closed = threading.Event()
        threading.Thread(target=self._serve, name="callsheet-hints", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _serve(self) -> None:
        while not self._closed.is_set():
            poll_for = RELISTEN_SECONDS
            with suppress(StoreError, psycopg.Error):
                self._link.connection()
                if self._link.direct:
                    self._listen_while_probes_return()
                    poll_for = PROBE_SECONDS
                else:  # LISTEN would stay behind on a server session that the pooler lends to others
                    poll_for = math.inf
            self._link.close()
            until = time.monotonic() + poll_for
            while time.monotonic() < until and not self._closed.wait(POLL_SECONDS):
                self._on_hint()

    def _listen_while_probes_return(self) -> None:
        pgconn, probe = self._link.connection().pgconn, f"{CHANNEL}_{self.address}".encode()
        self._link.run(b"listen %b; listen %b" % (CHANNEL.encode(), probe))
        self._on_hint()  # for whatever was sent before
        probed, heard = -math.inf, True
        with selectors.DefaultSelector() as selector:
            selector.register(pgconn.socket, selectors.EVENT_READ)
            while not self._closed.is_set() and (heard or time.monotonic() - probed < ECHO_SECONDS):
                if time.monotonic() - probed >= PROBE_SECONDS:
                    self._link.run(b"set local synchronous_commit = off; notify %b" % probe)
                    probed, heard = time.monotonic(), False
                elif selector.select(CLOSE_CHECK_SECONDS):
                    pgconn.consume_input()
                # From libpq's own queue: psycopg's `notifies` misses those that came with a statement's reply.
                notes = list(iter(pgconn.notifies, None))
                heard |= any(note.relname == probe for note in notes)
                if any(note.relname != probe and note.extra != self.address.encode() for note in notes):
                    self._on_hint()


class Coalescer:
    """Sends the first hint at once, and those that follow closely as one. Call it with `lock` held."""

    def __init__(self, send: Callable[[str | None], None], lock: threading.RLock) -> None:
        self._send = send
        self._lock = lock
        self._quiet_until = 0.0
        self._waiting: set[str | None] = set()

    def hint(self, but: str | None) -> None:
        scheduled = bool(self._waiting)
        self._waiting.add(but)
        if scheduled:
            return
        delay = self._quiet_until - time.monotonic()
        if delay > 0:
            threading.Timer(delay, self.flush).start()
        else:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, set()
            if waiting:
                self._send(waiting.pop() if len(waiting) == 1 else None)
                self._quiet_until = time.monotonic() + HINT_GAP
