"""Memory's transactions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from callsheet.errors import Refused
from callsheet.executors.memory import Memory, Recalled
from callsheet.flow.namespaces import OWN_FLOW, namespace
from callsheet.flow.values import Violation, decode
from callsheet.store.memory import MOST_TIDIED, Change, MemoryStore
from callsheet.store.memory_search import search
from callsheet.store.memory_terms import text_of
from callsheet.store.pool import Pool

TIDY_EVERY = MOST_TIDIED // 2  # changes, so that tidying outpaces writing


class StoredMemory:
    def __init__(self, pool: Pool, clock: Callable[[], float]) -> None:
        self._pool = pool
        self._clock = clock
        self._until_tidy = 0

    def get(self, namespace: str, key: str) -> bytes | None:
        with self._pool.transaction(write=False) as db:
            return MemoryStore(db).get(namespace, key)

    def keys(self, namespace: str, after: str, limit: int) -> list[str]:
        with self._pool.transaction(write=False) as db:
            return MemoryStore(db).keys(namespace, after, limit)

    def search(self, namespace: str, query: str, limit: int, staged: Collection[Change]) -> list[Recalled]:
        self._tidy()  # replaced versions are never returned, but would count towards how common a term is
        with self._pool.transaction(write=False) as db:
            found = search(db, namespace, query, limit, staged)
        return [Recalled(key, decode(value), score) for key, value, score in found]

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
