"""Memory's transactions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakValueDictionary

from callsheet.core.commands import Command
from callsheet.errors import Refused
from callsheet.executors.memory import Memory
from callsheet.flow.namespaces import OWN_FLOW, namespace
from callsheet.flow.values import Violation, decode, digest
from callsheet.store.memory import MOST_TIDIED, Change, MemoryStore
from callsheet.store.memory_search import search
from callsheet.store.memory_terms import text_of
from callsheet.store.pool import Pool
from callsheet.store.runs import RunStore

TIDY_EVERY = MOST_TIDIED // 2  # changes, so that tidying outpaces writing
LONGEST_UPDATE_WAIT = 10.0


class StoredMemory:
    def __init__(self, pool: Pool, clock: Callable[[], float]) -> None:
        self._pool = pool
        self._clock = clock
        self._until_tidy = 0
        self._updating: WeakValueDictionary[tuple[str, str], threading.RLock] = WeakValueDictionary()
        self._finding_lock = threading.Lock()

    def get(self, namespace: str, key: str) -> bytes | None:
        with self._pool.transaction(write=False) as db:
            return MemoryStore(db).get(namespace, key)

    def keys(self, namespace: str, after: str, limit: int) -> list[str]:
        with self._pool.transaction(write=False) as db:
            return MemoryStore(db).keys(namespace, after, limit)

    def search(
        self, namespace: str, query: str, limit: int, staged: Collection[Change]
    ) -> list[tuple[str, bytes, float]]:
        self._tidy()  # replaced versions are never returned, but would count towards how common a term is
        with self._pool.transaction(write=False) as db:
            return search(db, namespace, query, limit, staged)

    def change(self, namespace: str, key: str, value: bytes | None, text: str | None, run: str | None) -> Change:
        self._until_tidy -= 1
        if self._until_tidy < 0:
            self._until_tidy = TIDY_EVERY
            self._tidy()
        if text is None:
            text = "" if value is None else f"{key} {text_of(decode(value))}"
        return Change.of(namespace, key, value, text, run, self._clock())

    def apply(self, changes: Collection[Change]) -> None:
        with self._pool.transaction(write=True) as db:
            store = MemoryStore(db)
            store.apply(changes)
            for _ in range(0, len(changes), MOST_TIDIED):
                store.tidy()

    def update(
        self, namespace: str, key: str, change_of: Callable[[bytes | None], Change], by: tuple[Command, int] | None
    ) -> tuple[bytes | None, bytes]:
        """`change_of` is the user's code, so it runs outside any transaction, and again if the entry has moved on.

        An attempt's new value is kept with its run too, where a later attempt finds that the update has been made.
        """
        command, number = by or (None, 0)
        ref = digest(f"{command and command.request_id}\0{namespace}\0{key}\0{number}".encode())
        with self._one_at_a_time(namespace, key):
            while True:
                with self._pool.transaction(write=False) as db:
                    if command and (earlier := RunStore(db).payloads(command.run, [ref]).get(ref)):
                        return earlier, earlier
                    old = MemoryStore(db).get(namespace, key)
                change = change_of(old)
                assert change.value is not None
                with self._pool.transaction(write=True) as db:
                    if command and not RunStore(db).is_stored(command.run, command.run_span):
                        raise Refused(f"The memory entry '{key}' was not updated: run {command.run} has been deleted.")
                    if MemoryStore(db).replace_if_unchanged(namespace, old, change):
                        if command:
                            RunStore(db).keep_payload(command.run, ref, change.value)
                        return old, change.value

    @contextmanager
    def _one_at_a_time(self, namespace: str, key: str) -> Iterator[None]:
        """Only to save work, so the wait has an end: updates that nest could deadlock."""
        with self._finding_lock:
            lock = self._updating.setdefault((namespace, key), threading.RLock())
        is_held = lock.acquire(timeout=LONGEST_UPDATE_WAIT)
        try:
            yield
        finally:
            if is_held:
                lock.release()

    def _tidy(self) -> None:
        with self._pool.transaction(write=False) as db:
            if not MemoryStore(db).is_untidy():
                return
        with self._pool.transaction(write=True) as db:
            MemoryStore(db).tidy()


def named_memory(service: StoredMemory, kind: str, parts: Sequence[str | int]) -> Memory:
    if ":" in str(kind) or (kind == OWN_FLOW and not parts):
        raise Refused('Give each part of a namespace on its own: engine.memory("user", id), or ("flow", its name).')
    try:
        return Memory(service, namespace([kind, *parts]))
    except Violation as violation:
        raise Refused(f"This memory cannot be used: {violation}.") from None
