"""What the engine gives running steps."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from callsheet.core import keys, paths
from callsheet.core.commands import Command
from callsheet.core.run import Run
from callsheet.core.task import Task
from callsheet.engine.artifacts import StoredArtifacts
from callsheet.engine.cache import StoredCache
from callsheet.engine.catalog import Catalog
from callsheet.engine.memory import StoredMemory
from callsheet.engine.past_plans import accepted_plans
from callsheet.engine.streams import Streams
from callsheet.executors.services import KeyAnswer
from callsheet.flow.values import JsonObject, digest, encode
from callsheet.store.keys import Claim, KeyStore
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

    def plans_of(self, command: Command, name: str) -> list[list[JsonObject]]:
        with self._pool.transaction(write=False) as db:
            run = self._run(RunStore(db), command.run, lock=False)
            return accepted_plans(run, run.at(command.task), name)

    def claim_key(self, command: Command, key: bytes) -> KeyAnswer:
        """The key's row only points at a task: whether the effect happened is read from that task, the one record."""
        mine = Claim(digest(command.target.encode() + key), command.run, command.task, command.round, command.undos, 0)
        with self._pool.transaction(write=True) as db:
            held = KeyStore(db).claim_if_free(mine)
            standing: keys.Standing = "free"
            output = None
            generation = held.generation
            if (held.run, held.task, held.round) != (mine.run, mine.task, mine.round):
                run, holder = self._holder(RunStore(db), held)
                is_own_fallback = held.run == mine.run and paths.is_below(mine.task, held.task)
                standing = "free" if is_own_fallback else keys.standing(holder, held.round)
                if standing == "done":
                    output = encode(run.output(holder))
                elif standing != "pending":
                    generation += keys.undos(holder) > held.undos
                    KeyStore(db).take_over(replace(mine, generation=generation))
        request_id = digest(f"{held.key}:{generation}".encode())
        return KeyAnswer(standing, request_id, f"task '{held.task}' of run {held.run}", output)

    def _holder(self, store: RunStore, held: Claim) -> tuple[Run, Task]:
        run = self._run(store, held.run, lock=True)
        return run, run.at(held.task)

    def _run(self, store: RunStore, id: str, *, lock: bool) -> Run:
        head = store.heads([id], lock=lock)[id]
        return Run(head, self._catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""]))
