"""A stored artifact as a binary file that holds one block at a time."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from callsheet.errors import StoreError

if TYPE_CHECKING:
    from callsheet.flow.artifact import Artifact


class ArtifactReader(io.RawIOBase):
    def __init__(self, artifact: Artifact, block_size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._artifact = artifact
        self._block_size = block_size
        self._fetch = fetch
        self._position = 0
        self._block = memoryview(b"")
        self._block_start = -1
        self._hash = hashlib.sha256()
        self._hashed = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._artifact.size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position}, before the start of the artifact")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        if self._position >= self._artifact.size:
            return 0
        offset = self._position % self._block_size
        if self._position - offset != self._block_start:
            self._load(self._position - offset)
        piece = self._block[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _load(self, start: int) -> None:
        artifact = self._artifact
        end = min(start + self._block_size, artifact.size)
        block = self._fetch(start, end)
        if len(block) != end - start:
            raise StoreError(f"Part of the artifact {artifact.name!r} is missing: it was deleted or changed.")
        if start == self._hashed:
            self._hash.update(block)
            self._hashed = end
        if self._hashed == artifact.size and self._hash.hexdigest() != artifact.hash:
            raise StoreError(f"The artifact {artifact.name!r} does not match its hash: the stored data was changed.")
        self._block, self._block_start = memoryview(block), start
