"""The keys and transactions of `cache:`."""

from __future__ import annotations

from collections.abc import Callable

from callsheet.config import Config
from callsheet.core.commands import Command
from callsheet.flow.values import Json, digest, encode
from callsheet.store.cache import CacheStore
from callsheet.store.pool import Pool
from callsheet.store.step_tables import CACHED_RESULTS


class StoredCache:
    def __init__(self, pool: Pool, config: Config, clock: Callable[[], float]) -> None:
        self._pool = pool
        self._config = config
        self._clock = clock

    def key(self, command: Command, step: Json) -> str:
        """An agent's instructions are among its inputs."""
        work = [command.cache, command.executor, command.target, command.returns, command.memory]
        return digest(encode([*work, step or self._settings(command)]) + command.inputs, 32)

    def fresh(self, key: str) -> tuple[str, bytes] | None:
        """Each miss may add one row, and clears many, so expired rows cannot pile up."""
        now = self._clock()
        with self._pool.transaction(write=False) as db:
            found = CacheStore(db).fresh(key, now)
            if found or not CacheStore(db).has_expired(now):
                return found
        with self._pool.transaction(write=True) as db:
            CacheStore(db).clear_some_expired(now)
        return None

    def rows(self, key: str, command: Command, output: bytes) -> dict[tuple[str, str], list[Json]]:
        assert command.cache is not None
        return {(CACHED_RESULTS.name, key): [key, command.run, self._clock() + command.cache["seconds"], output]}

    def _settings(self, command: Command) -> Json:
        """What the model's or resource's name stands for. A header may choose whose data comes back."""
        if command.executor == "agent" and (model := self._config.models.get(command.target)):
            return [model.model.peek(), model.base_url and model.base_url.peek(), model.output, model.temperature]
        if resource := self._config.resources.get(command.target):
            headers = {name: value.peek() for name, value in resource.headers.items()}
            return [resource.base_url and resource.base_url.peek(), headers]
        return None
