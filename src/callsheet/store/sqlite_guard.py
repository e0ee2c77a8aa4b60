"""Backs SQLite's locks with ones that a step cannot drop, and knows whether its files are still in place.

SQLite takes POSIX locks, and a process loses all that it has on a file when it closes any descriptor of that file, as
a step does that reads the folder. A lock of an open file description, or from `flock`, lasts until its own is closed.

    While           Another process could otherwise                    So this holds
    it is open      take itself for the last one, and delete the WAL   the database's shared range
    it is open      take itself for the first, and reset the index     the index's dead man's switch
    it reads        checkpoint past the snapshot, or restart the WAL   a read mark of the index
    it writes       write or checkpoint at the same time               the WAL, with `flock`

Windows needs none of it: a lock there belongs to its handle, and an open file can be neither deleted nor renamed.
"""

from __future__ import annotations

import errno
import mmap
import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from callsheet.errors import Refused, StoreError
from callsheet.process.forking import in_forked_child, keep_until_death

# A start and a length. See https://sqlite.org/walformat.html#locks, and the lock-byte page in fileformat2.html.
SHARED = (2**30 + 2, 510)
DEAD_MANS_SWITCH = (128, 1)
FIRST_READ_LOCK = 123  # of five, one for each mark
IN_USE = (2**30 + 512, 1)  # ours, on the database and its index, once all three files are there
SETTLING_SECONDS = 1.0  # a process that is coming or going looks, for a moment, like one whose files have moved

_INDEX_HEADER = struct.Struct("=16xI76xI5I")  # the WAL's frames, how many are checkpointed, and the read marks

IS_NEEDED = sys.platform in ("linux", "darwin")
with suppress(ImportError):
    import fcntl

_guards: dict[Path, Guard] = {}
_opening = threading.RLock()


class Guard:
    """One for each database in a process, since closing a second one's descriptors would drop SQLite's own locks."""

    def __init__(self, path: Path) -> None:
        self.connections: list[object] = []
        self.is_inherited = False
        self._path = path
        self._names = [str(path), f"{path}-wal", f"{path}-shm"]
        self._files: list[int] = []  # in that order, once they are held
        self._identities: list[os.stat_result] = []
        self._writing = threading.Lock()
        self._header: mmap.mmap | None = None
        self._marking = threading.Lock()
        self._marks: dict[object, int] = {}  # by reading connection

    def hold(self) -> None:
        """Call it once a connection has opened the WAL."""
        with _opening:
            if not self._files:
                self._files = database, _, index = [os.open(name, os.O_RDONLY) for name in self._names]
                self._identities = list(map(os.fstat, self._files))
                self._header = mmap.mmap(index, _INDEX_HEADER.size, access=mmap.ACCESS_READ)
                for file, span in ((database, SHARED), (database, IN_USE), (index, DEAD_MANS_SWITCH), (index, IN_USE)):
                    _lock(file, fcntl.F_RDLCK, span)

    def try_to_write(self) -> bool:
        if not self._writing.acquire(blocking=False):
            return False
        if not (is_taken := _is_granted(fcntl.flock, self._files[1], fcntl.LOCK_EX | fcntl.LOCK_NB)):
            self._writing.release()
        return is_taken

    def end_write(self) -> None:
        _is_granted(fcntl.flock, self._files[1], fcntl.LOCK_UN)
        self._writing.release()

    def try_to_read(self, connection: object) -> bool:
        """Call it before the snapshot is taken."""
        with self._marking:
            mark = self._usable_marks()[0]
            if mark not in self._marks.values():
                if not self._lock_mark(mark, fcntl.F_RDLCK):
                    return False
                if mark and mark not in self._usable_marks():  # it was cleared in between
                    self._lock_mark(mark, fcntl.F_UNLCK)
                    return False
            self._marks[connection] = mark
            return True

    def end_read(self, connection: object) -> None:
        with self._marking:
            if (mark := self._marks.pop(connection)) not in self._marks.values():
                self._lock_mark(mark, fcntl.F_UNLCK)

    def _usable_marks(self) -> list[int]:
        """Best first, as SQLite chooses, so that reads which overlap let checkpoints finish.

        Mark 0 keeps checkpoints out of the database, but lets a WAL that is all in there start again. Another mark
        holds them to the frame that it names, if it names one.
        """
        assert self._header is not None
        frames, checkpointed, *marks = _INDEX_HEADER.unpack(self._header)
        named = [mark for mark in range(1, 5) if marks[mark] <= frames] if checkpointed < frames else []
        return sorted(named, key=marks.__getitem__, reverse=True) or [0]

    def _lock_mark(self, mark: int, kind: int) -> bool:
        return _lock(self._files[2], kind, (FIRST_READ_LOCK + mark, 1))

    def displaced(self) -> str | None:
        """A name that no longer leads to the file that is open."""
        for name, identity in zip(self._names, self._identities, strict=False):
            try:
                if not os.path.samestat(os.stat(name), identity):
                    return name
            except OSError:
                return name
        return None

    def has_foreign_wal(self) -> bool:
        try:
            found = os.stat(self._names[1])
        except OSError:
            return False
        return found.st_size > 0 and not os.path.samestat(found, self._identities[1])

    def leave(self, connection: object, close: Callable[[], None]) -> None:
        """The last connection of all folds the WAL into the database as it closes, which these locks would prevent."""
        with _opening:
            self.connections.remove(connection)
            if self.connections:
                return close()
            try:
                for file in reversed(self._files):
                    _lock(file, fcntl.F_UNLCK, (0, 0))
                close()
            finally:
                del _guards[self._path]
                self._close_files()

    def _close_files(self) -> None:
        if self._header is not None:
            self._header.close()
        while self._files:
            os.close(self._files.pop())


def join(path: Path, connection: object) -> Guard:
    """Call it before SQLite opens the file, which would make anew whatever is missing."""
    with _opening:
        if (guard := _guards.get(path)) is None:
            deadline = time.monotonic() + SETTLING_SECONDS
            while _is_split(path):
                if time.monotonic() > deadline:
                    raise displaced_error(f"One of the files of {path}")
                time.sleep(0.01)
            guard = _guards[path] = Guard(path)
        elif guard.is_inherited:
            raise Refused(
                f"The database {path} was open when this process was forked, and SQLite cannot be used across fork(). "
                "Fork before entering an engine, or use multiprocessing's 'spawn' method."
            )
        elif name := guard.displaced():
            raise displaced_error(name)
        guard.connections.append(connection)
        return guard


def displaced_error(subject: str) -> StoreError:
    return StoreError(
        f"{subject} was deleted, renamed or replaced while the database was in use, so nothing more can be stored. "
        "Stop every process that uses it, put the database back if it was moved, and start them again."
    )


def _is_split(path: Path) -> bool:
    """Whether another process is using files that are no longer all under these names."""
    database, index = _is_in_use(str(path)), _is_in_use(f"{path}-shm")
    return database != index or (database and not os.path.exists(f"{path}-wal"))


def _is_in_use(name: str) -> bool:
    with suppress(OSError), open(name, "rb") as file:
        found = fcntl.fcntl(file, _TEST_LOCK, _request(fcntl.F_WRLCK, IN_USE))
        return bool(_FLOCK.unpack(found)[_KIND] != fcntl.F_UNLCK)
    return False


# F_OFD_GETLK and F_OFD_SETLK, which many builds of Python leave out of `fcntl`, and `struct flock`.
_IS_MAC = sys.platform == "darwin"
_TEST_LOCK, _SET_LOCK = (92, 90) if _IS_MAC else (36, 37)
_FLOCK, _KIND = (struct.Struct("qqihh"), 3) if _IS_MAC else (struct.Struct("hhqqi4x"), 0)


def _request(kind: int, span: tuple[int, int]) -> bytes:
    return _FLOCK.pack(*span, 0, kind, os.SEEK_SET) if _IS_MAC else _FLOCK.pack(kind, os.SEEK_SET, *span, 0)


def _lock(file: int, kind: int, span: tuple[int, int]) -> bool:
    return _is_granted(fcntl.fcntl, file, _SET_LOCK, _request(kind, span))


def _is_granted(lock: Callable[..., object], *arguments: object) -> bool:
    """False if another holds it. On a file system without such locks, SQLite's own are what is left."""
    try:
        lock(*arguments)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _disown() -> None:
    """A child would hold the locks after its parent's death. If it closed a connection, it could delete a live WAL."""
    global _opening
    _opening = threading.RLock()
    for guard in _guards.values():
        guard.is_inherited = True
        guard._close_files()
        keep_until_death(guard)


in_forked_child(_disown)
