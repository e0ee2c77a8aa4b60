"""What the engine gives running steps."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial
from typing import cast

from callsheet.config import Price
from callsheet.core import keys, paths
from callsheet.core.commands import Command
from callsheet.core.run import Run
from callsheet.engine.catalog import Catalog
from callsheet.engine.for_steps.artifacts import StoredArtifacts
from callsheet.engine.for_steps.cache import StoredCache
from callsheet.engine.for_steps.memory import StoredMemory
from callsheet.engine.for_steps.past_plans import accepted_plans
from callsheet.engine.for_steps.streams import Streams
from callsheet.errors import NotFound
from callsheet.executors.services import KeyAnswer
from callsheet.flow.values import JsonObject, digest, encode
from callsheet.store.dialect import Dialect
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

    def prices(self, model: str) -> list[Price]:
        return self._catalog.config.prices(model)

    def plans_of(self, command: Command, name: str) -> list[list[JsonObject]]:
        with self._pool.transaction(write=False) as db:
            run = self._run(RunStore(db), command.run, lock=False)
            return accepted_plans(run, run.at(command.task), name)

    def claim_key(self, command: Command, key: bytes) -> KeyAnswer:
        """The key's row only points at a task: whether the effect happened is read from that task, the one record."""
        mine = Claim(digest(command.target.encode() + key), command.run, command.task, command.round, command.undos, 0)
        with self._pool.transaction(write=True) as db:
            held = KeyStore(db).claim_if_free(mine)
            is_mine = (held.run, held.task, held.round, held.standing) == (mine.run, mine.task, mine.round, None)
            is_own_fallback = held.run == mine.run and paths.is_below(mine.task, held.task)
            if held.standing is None and not is_mine:
                held = _last_word(held, self._run_if_stored(RunStore(db), held.run), released=is_own_fallback)
            standing = cast("keys.Standing", held.standing or "free")
            if not is_mine and standing in ("free", "doubtful"):
                KeyStore(db).replace(replace(mine, generation=held.generation))
        request_id = digest(f"{held.key}:{held.generation}".encode())
        return KeyAnswer(standing, request_id, held.run, held.task, held.output)

    def settle_keys(self, db: Dialect, runs: Collection[str]) -> None:
        """Moves the record into the keys' own rows, in the transaction that deletes these runs."""
        load = cache(partial(self._run_if_stored, RunStore(db)))
        for held in KeyStore(db).held_by(runs):
            word = _last_word(held, load(held.run))
            KeyStore(db).replace(replace(word, standing="doubtful") if word.standing in keys.UNSETTLED else word)

    def _run_if_stored(self, store: RunStore, id: str) -> Run | None:
        try:
            return self._run(store, id, lock=True)
        except NotFound:
            return None

    def _run(self, store: RunStore, id: str, *, lock: bool) -> Run:
        if (head := store.heads([id], lock=lock).get(id)) is None:
            raise NotFound(f"There is no run '{id}'.")
        return Run(head, self._catalog.version(head.flow_hash, store).root, store, store.tasks(id, [""]))


def _last_word(held: Claim, run: Run | None, *, released: bool = False) -> Claim:
    """The claim with its holder's standing, and its result or the generation that the next holder has."""
    if run is None:  # claimed by an abandoned attempt, after its run was deleted
        return replace(held, standing="doubtful")
    holder = run.at(held.task)
    standing = "free" if released else keys.standing(holder, held.round)
    if standing == "done":
        return replace(held, standing=standing, output=encode(run.output(holder)))
    was_undone = standing not in keys.UNSETTLED and keys.undos(holder) > held.undos
    return replace(held, standing=standing, generation=held.generation + was_undone)
