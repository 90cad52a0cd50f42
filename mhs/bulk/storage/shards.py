"""Shards: large files that bodies are appended to, such as WARC files and tar files.

Each writer appends to a shard of its own, so processes and Dask workers share none. A marker in
.mhs/open/ says that a shard's end may be torn. `repair` cuts such a shard back to the last body
that the manifest lists; whatever came after that is fetched again.

A Dask worker can outlive its driver, or wake up after it was given up, and would write on behind
the cut. So a writer locks its shard, and one that stays locked is replaced by a copy.
"""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO

from mhs.bulk.record import Record
from mhs.bulk.storage.file_writer import write_all
from mhs.bulk.storage.lock import OPEN, WORK
from mhs.files import listing, new_token

_MAX_SIZE = 10**9  # bytes, as both the WARC standard and WebDataset recommend
_TAR_END = bytes(1024)
_LOCK_TIMEOUT = 2.0  # seconds for former writers to stop
_LOCK_POLL = 0.02


class ShardWriter:
    """One shard after another, for several threads.

    Markers outlast it: only the run knows which bodies have reached the manifest.
    """

    def __init__(
        self,
        folder: str,
        extension: str,
        write_start: Callable[[str], None] | None = None,
        max_bodies: int | None = None,
    ) -> None:
        """`write_start` is called with each new shard's name, and may `write`."""
        self._folder = folder
        self._extension = extension
        self._write_start = write_start
        self._max_bodies = max_bodies
        self._lock = threading.Lock()
        self._closed = False
        self._name = ""
        self._descriptor = -1
        self._size = 0
        self._bodies = 0
        self._offset = 0

    @contextmanager
    def appending(self, record: Record) -> Iterator[None]:
        """Inside, `write` one body with all that belongs to it. Its place is noted in `record`."""
        with self._lock:
            self._refuse_if_closed()
            try:
                if not self._name or self._size >= _MAX_SIZE or self._bodies == self._max_bodies:
                    self._begin_shard()
                self._offset = self._size
                yield
            except BaseException:
                self._leave_shard()  # its end is torn
                raise
            self._bodies += 1
            record.path, record.offset = self._name, self._offset
            record.length = self._size - self._offset

    def list_from_here(self) -> None:
        """Leave what has been written for this body so far out of its place in the record."""
        self._offset = self._size

    def write(self, data: bytes) -> None:
        self._refuse_if_closed()
        write_all(self._descriptor, data)
        self._size += len(data)

    def flush(self) -> None:
        """Nothing is buffered. This is for libraries that take the writer for a file."""

    def close(self) -> None:
        self._closed = True  # before the lock, to stop a thread that is writing a large body
        with self._lock:
            self._finish_shard()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise OSError("the run has ended")

    def _begin_shard(self) -> None:
        self._finish_shard()
        name = f"mhs-{time.strftime('%Y%m%d%H%M%S', time.gmtime())}-{new_token()}{self._extension}"
        os.makedirs(f"{self._folder}/{OPEN}", exist_ok=True)
        os.close(os.open(f"{self._folder}/{OPEN}/{name}", os.O_WRONLY | os.O_CREAT, 0o666))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self._descriptor = os.open(f"{self._folder}/{name}", flags, 0o666)
        self._name, self._size, self._bodies = name, 0, 0
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        if self._write_start:
            self._write_start(name)

    def _finish_shard(self) -> None:
        if self._name:
            with suppress(OSError):  # on a full disk, `repair` adds it
                write_all(self._descriptor, _trailer(self._name))
            self._leave_shard()

    def _leave_shard(self) -> None:
        if self._name:
            self._name = ""
            os.close(self._descriptor)


def repair(folder: str, ends: Mapping[str, int]) -> None:
    """`ends` says for each shard where its last listed body ends."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    for name in listing(f"{folder}/{OPEN}"):
        with suppress(FileNotFoundError):
            if name not in ends:
                os.unlink(f"{folder}/{name}")
            else:
                _cut(folder, name, ends[name], deadline)
        os.unlink(f"{folder}/{OPEN}/{name}")


def _trailer(name: str) -> bytes:
    """What a whole shard has after its last body."""
    return _TAR_END if name.endswith(".tar") else b""


def _cut(folder: str, name: str, size: int, deadline: float) -> None:
    path, draft = f"{folder}/{name}", f"{folder}/{WORK}/new-{name}"
    with open(path, "r+b") as file:
        if _lock(file, deadline):
            _end_at(file, size, _trailer(name))
            return
        with open(draft, "wb") as copy:
            while block := file.read(min(1 << 20, size - copy.tell())):
                copy.write(block)
            _end_at(copy, size, _trailer(name))
            copy.flush()
            os.fsync(copy.fileno())
        os.replace(draft, path)


def _end_at(file: IO[bytes], size: int, trailer: bytes) -> None:
    # A shorter shard has lost listed bodies. Its size is how the run knows to fetch them again.
    if file.seek(0, os.SEEK_END) >= size:
        file.truncate(size)
        file.seek(size)
        file.write(trailer)


def _lock(file: IO[bytes], deadline: float) -> bool:
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_LOCK_POLL)
