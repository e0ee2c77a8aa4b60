"""Wake-ups by LISTEN and NOTIFY, and polling wherever they do not arrive."""

from __future__ import annotations

import math
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from callsheet.errors import StoreError
from callsheet.store.postgres_link import Link

CHANNEL = "callsheet"
POLL_SECONDS = 0.1
PROBE_SECONDS = 3.0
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
                else:  # LISTEN would stay behind on a server session that the pooler lends to others
                    poll_for = math.inf
            self._link.close()
            until = time.monotonic() + poll_for
            while time.monotonic() < until and not self._closed.wait(POLL_SECONDS):
                self._on_hint()

    def _listen_while_probes_return(self) -> None:
        connection, probe = self._link.connection(), f"{CHANNEL}_{self.address}"
        self._link.run(f"listen {CHANNEL}; listen {probe}".encode())
        self._on_hint()  # for whatever was sent before
        heard = True
        while heard:
            self._link.run(f"set local synchronous_commit = off; notify {probe}".encode())
            heard, until = False, time.monotonic() + PROBE_SECONDS
            while time.monotonic() < until:
                if self._closed.is_set():
                    return
                notes = list(connection.notifies(timeout=0.25, stop_after=1))
                heard |= any(note.channel == probe for note in notes)
                if any(note.channel == CHANNEL and note.payload != self.address for note in notes):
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
