"""Keeps the standard `logging` records that are made during a step with its task."""

from __future__ import annotations

import json
import logging
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps

from callsheet.core.commands import Command, attempt_span_id
from callsheet.errors import StoreError
from callsheet.executors.context import current
from callsheet.store.logs import LogStore
from callsheet.store.pool import Pool

log = logging.getLogger("callsheet")

MOST_RECORDS = 500  # of one attempt, and then as many again of WARNING and above
MOST_CHARACTERS = 4000  # of one record
MOST_WAITING = 20_000
LONGEST_SECRET = 4096
PAUSE = 0.25  # between writes, each of which costs a sync that the scheduler may have to wait for

_FORMATTER = logging.Formatter()
_keepers: dict[object, LogKeeper] = {}  # by the services that an engine gives its steps


class LogKeeper:
    """The logging thread only formats and queues. Another redacts and writes."""

    def __init__(self, services: object, pool: Pool, redact: Callable[[str], str]) -> None:
        self._services = services
        self._pool = pool
        self._pid = os.getpid()
        self._redact = redact
        self._waiting: deque[tuple[Command, int, float, str, str, str]] = deque()
        self._counts: OrderedDict[tuple[str, int], int] = OrderedDict()
        self._counting = threading.RLock()
        self._writing = threading.Lock()
        self._has_records = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="callsheet-logs", daemon=True)
        self._thread.start()
        _listen()
        _keepers[services] = self

    def keep(self, command: Command, record: logging.LogRecord) -> None:
        if os.getpid() != self._pid:  # a forked child has no thread to write it, and may have a lock that was held
            return
        key = (command.run_span, command.ticket)
        with self._counting:
            number = self._counts.get(key, 0)
            most = MOST_RECORDS * (2 if record.levelno >= logging.WARNING else 1)
            if number > most or len(self._waiting) >= MOST_WAITING:
                return
            self._counts[key] = number + 1
            self._counts.move_to_end(key)
            if len(self._counts) > MOST_WAITING:
                self._counts.popitem(last=False)
        if number == most:
            kept = "No more are" if most > MOST_RECORDS else "From here on, only warnings and errors are"
            entry = ("WARNING", log.name, f"This attempt has logged {most:,} records. {kept} kept.")
        else:
            text = _FORMATTER.format(record)[: MOST_CHARACTERS + LONGEST_SECRET]
            entry = (record.levelname, str(record.name), text)
        self._waiting.append((command, number, record.created, *entry))
        self._has_records.set()

    def mask(self, record: logging.LogRecord) -> None:
        """For the application's own handlers. A record with no credential in it keeps its arguments."""
        if (masked := self._redact(message := record.getMessage())) != message:
            record.msg, record.args = masked, ()
        if record.exc_info:
            text = record.exc_text or _FORMATTER.formatException(record.exc_info)
            if (masked := self._redact(text)) != text:
                record.exc_info, record.exc_text = None, masked

    @property
    def is_behind(self) -> bool:
        """In this order, since `flush` takes the lock before it takes the records."""
        return bool(self._waiting) or self._writing.locked()

    def flush(self) -> None:
        with self._writing:
            rows = [self._row(*self._waiting.popleft()) for _ in range(len(self._waiting))]
            if not rows:
                return
            try:
                with self._pool.transaction(write=True) as db:
                    LogStore(db).add(rows)
            except StoreError as error:
                log.warning("%d log records were not stored: %s", len(rows), self._redact(str(error)))

    def close(self) -> None:
        del _keepers[self._services]
        self._closed.set()
        self._has_records.set()
        self._thread.join()
        self.flush()

    def _serve(self) -> None:
        while self._has_records.wait() and not self._closed.is_set():
            self._has_records.clear()
            self.flush()
            if self._closed.wait(PAUSE):
                return

    def _row(self, at: Command, number: int, time: float, level: str, logger: str, text: str) -> tuple[object, ...]:
        shown = self._redact(text)
        if len(text) == MOST_CHARACTERS + LONGEST_SECRET:  # it was cut, perhaps in the middle of a secret
            shown = shown[:-LONGEST_SECRET][:MOST_CHARACTERS] + "..."
        elif len(shown) > MOST_CHARACTERS:
            shown = shown[:MOST_CHARACTERS] + "..."
        shown = shown.encode(errors="backslashreplace").decode()
        entry = (time, level, logger, shown, at.attempt, at.round, attempt_span_id(at.run_span, at.ticket))
        return at.run_span, at.run, at.task, at.ticket, number, json.dumps(entry).encode()


def enable_info_records() -> None:
    """For a process that Callsheet owns and whose modules have not set logging up. Nothing more is printed."""
    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
        for client in map(logging.getLogger, ("httpx", "httpx2")):  # they log each URL, with its query
            client.setLevel(client.level or logging.WARNING)


@cache
def _listen() -> None:
    """Not a handler: one on the root logger would silence `basicConfig` and the last resort, and miss some loggers."""
    call_handlers = logging.Logger.callHandlers

    @wraps(call_handlers)
    def keep_and_call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        context = current.get(None)
        keeper = None if context is None else _keepers.get(context.services)
        if record.levelno >= logging.WARNING and (keeper or record.name == log.name):
            with suppress(Exception):
                for each in [keeper] if keeper else list(_keepers.values()):
                    each.mask(record)
        call_handlers(logger, record)
        if context and keeper:
            with suppress(Exception):  # a record that cannot be formatted must not fail its step
                keeper.keep(context.command, record)

    logging.Logger.callHandlers = keep_and_call_handlers  # type: ignore[method-assign,assignment]
