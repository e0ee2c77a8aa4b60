"""The operating system frees a process's lock when it dies, so a lock that can be taken is proof of death."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class WorkerLocks:
    """A mark beside each lock says that it was taken and not given back, which tells death from coming and going."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def holding(self, worker: str) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self._folder / worker, thread_local=False):
            self._mark(worker).touch()
            try:
                yield
            finally:
                self.forget(worker)

    def marked(self) -> list[str]:
        return [mark.stem for mark in self._folder.glob("*.held")]

    def has_died(self, worker: str) -> bool:
        lock = self._folder / worker
        if not lock.exists():  # a cleaner of temporary files took it, so it proves nothing
            return False
        with suppress(Timeout), FileLock(lock, timeout=0):
            return self._mark(worker).exists()
        return False

    def forget(self, worker: str) -> None:
        self._mark(worker).unlink(missing_ok=True)
        with suppress(OSError):  # Windows refuses while it is held, and filelock removes it there
            (self._folder / worker).unlink()

    def _mark(self, worker: str) -> Path:
        return self._folder / f"{worker}.held"
