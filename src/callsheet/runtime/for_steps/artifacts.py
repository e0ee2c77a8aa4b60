"""Keeps artifacts in the database or a bucket. A row comes before its data and goes after it, so no data strays."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial
from typing import TYPE_CHECKING

from callsheet.config import ArtifactsConfig
from callsheet.core.commands import Command
from callsheet.errors import NotFound, Refused, StoreError
from callsheet.flow.values import Json
from callsheet.reading.artifacts import reference
from callsheet.runtime.for_steps.artifact_reader import ArtifactReader
from callsheet.store.artifacts import CHUNK, ArtifactRow, ArtifactStore
from callsheet.store.dialect import Dialect
from callsheet.store.pool import Pool
from callsheet.store.references import mentioned
from callsheet.store.runs import RunStore
from callsheet.store.step_tables import ARTIFACTS

if TYPE_CHECKING:
    from callsheet.flow.artifact import Artifact
    from callsheet.store.artifacts_s3 import Bucket

ABANDONED_AFTER = 86400.0  # seconds in which an upload has not moved
RANGE = 4 * CHUNK  # what one request to a bucket reads


class StoredArtifacts:
    def __init__(self, pool: Pool, config: ArtifactsConfig, clock: Callable[[], float]) -> None:
        self.pool = pool
        self.config = config
        self.clock = clock
        self._buckets: dict[str, Bucket] = {}

    def begin(self, name: str, media_type: str, command: Command | None, size: int) -> Upload:
        self.refuse_past_limit(name, size)
        place = self.config.url.get() if self.config.url else None
        if place is not None:
            self.bucket(place)  # bad settings are refused before anything is stored
        run, task = (command.run, command.task) if command else (None, None)
        row = ArtifactRow(os.urandom(16).hex(), run, task, None, name, media_type, 0, None, place, self.clock())
        with self.pool.transaction(write=False) as db:
            abandoned = ArtifactStore(db).abandoned(row.updated - ABANDONED_AFTER, limit=2)
        with suppress(Refused, StoreError):  # a bucket that has gone must not stop uploads to another place
            self.delete(abandoned)
        return Upload(self, row, command)

    def open(self, artifact: Artifact) -> ArtifactReader:
        with self.pool.transaction(write=False) as db:
            row = ArtifactStore(db).whole(artifact.hash)
        if row is None or row.size != artifact.size:
            raise NotFound(f"No artifact is stored for {artifact.name!r}: it was deleted, or the reference is made up.")
        return ArtifactReader(artifact, CHUNK if row.place is None else RANGE, partial(self._block, row))

    def delete_put(self, artifact: Artifact) -> None:
        with self.pool.transaction(write=False) as db:
            rows = ArtifactStore(db).of_application(artifact.hash)
        self.delete(rows)

    def unneeded(self) -> tuple[list[ArtifactRow], int]:
        """The artifacts of deleted runs that nothing refers to, and how many others they have."""
        with self.pool.transaction(write=False) as db:
            store = ArtifactStore(db)
            rows = store.of_deleted_runs(self.clock())
            wanted = mentioned(db, {row.hash for row in rows if row.hash})
            needed = store.newest_copies(wanted) if wanted else set()
        unneeded = [row for row in rows if row.id not in needed]
        return unneeded, len(rows) - len(unneeded)

    def delete(self, rows: Iterable[ArtifactRow]) -> None:
        for row in rows:
            with self.pool.transaction(write=True) as db:
                ArtifactStore(db).withdraw(row.id)
            if row.place is not None:
                self.bucket(row.place).delete(row.id)
            done = False
            while not done:
                with self.pool.transaction(write=True) as db:
                    done = ArtifactStore(db).delete_some(row.id)

    def refuse_past_limit(self, name: str, size: int) -> None:
        if size > (most := self.config.max_bytes):
            raise Refused(f"The artifact {name!r} is over {most:,} bytes. Raise artifacts.max_bytes to keep it.")

    def bucket(self, url: str) -> Bucket:
        if self.config.url is None:
            raise Refused(f"This artifact is kept in {url}. Add the [artifacts] table to callsheet.toml.")
        if url not in self._buckets:
            from callsheet.store.artifacts_s3 import Bucket

            self._buckets.setdefault(url, Bucket(url, self.config))
        return self._buckets[url]

    def _block(self, row: ArtifactRow, start: int, end: int) -> bytes:
        if row.place is not None:
            return self.bucket(row.place).read(row.id, start, end)
        with self.pool.transaction(write=False) as db:
            return ArtifactStore(db).chunk(row.id, start // CHUNK)


class Upload:
    """Each chunk has a transaction of its own, so that a large artifact never holds up the scheduler's commits."""

    def __init__(self, artifacts: StoredArtifacts, row: ArtifactRow, command: Command | None) -> None:
        self._artifacts = artifacts
        self._command = command
        self._row = row
        self._hash = hashlib.sha256()
        self._buffer = bytearray()
        self._has_row = False
        self._lock = threading.Lock()  # a cancelled async upload is discarded while a thread may still be writing

    def write(self, data: bytes) -> None:
        with self._lock:
            self._artifacts.refuse_past_limit(self._row.name, self._row.size + len(self._buffer) + len(data))
            self._hash.update(data)
            self._buffer += data
            while len(self._buffer) > CHUNK:
                self._store(last=False)

    def finish(self) -> Artifact:
        with self._lock:
            self._store(last=True)
            return reference(self._row)

    def discard(self) -> None:
        with self._lock:
            if self._has_row:
                self._artifacts.delete([self._row])
            self._has_row = True  # so that a write that was still on its way finds the row gone

    def accepted(self, round: int) -> dict[tuple[str, str], list[Json]]:
        return {(ARTIFACTS.name, self._row.id): list(astuple(replace(self._row, round=round)))}

    def _add_row(self, db: Dialect) -> None:
        command = self._command
        if command is not None and not RunStore(db).is_stored(command.run, command.run_span):
            raise Refused(f"The artifact {self._row.name!r} was not stored: run {command.run} has been deleted.")
        ArtifactStore(db).add(self._row)

    def _store(self, *, last: bool) -> None:
        artifacts, row = self._artifacts, self._row
        chunk = bytes(self._buffer[:CHUNK])
        del self._buffer[:CHUNK]
        is_new, self._has_row = not self._has_row, True
        if row.place is not None:
            if is_new:
                with artifacts.pool.transaction(write=True) as db:
                    self._add_row(db)
            artifacts.bucket(row.place).append(row.id, chunk, last=last)
        with artifacts.pool.transaction(write=True) as db:
            store = ArtifactStore(db)
            if row.place is None:
                if is_new:
                    self._add_row(db)
                store.add_chunk(row.id, row.size // CHUNK, chunk)
            row.size += len(chunk)
            row.hash, row.updated = self._hash.hexdigest() if last else None, artifacts.clock()
            if not store.advance_if_present(row):
                raise StoreError(f"The artifact {row.name!r} was deleted while it was being written.")
