"""What the engine gives running steps."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from functools import partial

from callsheet.catalog.versions import Catalog
from callsheet.config import Price
from callsheet.core.commands import Command
from callsheet.core.run import Run
from callsheet.errors import NotFound
from callsheet.executors.business_keys import BusinessKey
from callsheet.executors.services import KeyAnswer
from callsheet.flow.values import JsonObject
from callsheet.runtime.for_steps import keys
from callsheet.runtime.for_steps.artifacts import StoredArtifacts
from callsheet.runtime.for_steps.cache import StoredCache
from callsheet.runtime.for_steps.memory import StoredMemory
from callsheet.runtime.for_steps.past_plans import accepted_plans
from callsheet.runtime.for_steps.streams import Streams
from callsheet.store.dialect import Dialect
from callsheet.store.pool import Pool
from callsheet.store.runs import RunStore


class StoreServices:
    def __init__(self, pool: Pool, catalog: Catalog, streams: Streams, clock: Callable[[], float] = time.time) -> None:
        self._pool = pool
        self._catalog = catalog
        self._streams = streams
        self.memory = StoredMemory(pool, clock)
        self.artifacts = StoredArtifacts(pool, catalog.config.artifacts, clock)
        self.cache = StoredCache(pool, catalog.config, clock)

    def stream_for(self, command: Command) -> Callable[[str], None] | None:
        return self._streams.sink(command)

    def prices(self, model: str) -> list[Price]:
        return self._catalog.config.prices(model)

    def redact(self, text: str) -> str:
        return self._catalog.config.redact(text)

    def plans_of(self, command: Command, name: str) -> list[list[JsonObject]]:
        with self._pool.transaction(write=False) as db:
            run = self._run(RunStore(db), command.run, lock=False)
            return accepted_plans(run, run.at(command.task), name)

    def claim_key(self, command: Command, key: BusinessKey) -> KeyAnswer:
        with self._pool.transaction(write=True) as db:
            load = partial(self._run_if_stored, RunStore(db))
            return keys.claim(db, load, partial(load, lock=False), command, key)

    def settle_keys(self, db: Dialect, runs: Collection[str]) -> None:
        keys.settle(db, partial(self._run_if_stored, RunStore(db)), runs)

    def _run_if_stored(self, store: RunStore, id: str, *, lock: bool = True) -> Run | None:
        try:
            return self._run(store, id, lock=lock)
        except NotFound:
            return None

    def _run(self, store: RunStore, id: str, *, lock: bool) -> Run:
        if (head := store.heads([id], lock=lock).get(id)) is None:
            raise NotFound(f"There is no run '{id}'.")
        return Run(head, self._catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""]))
