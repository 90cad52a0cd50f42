"""Shards: large files that bodies are appended to, such as WARC files and tar files.

Each writer appends to a shard of its own, so processes and Dask workers share none. A marker in
.mhs/open/ says that a shard may have bytes that the manifest doesn't list; see bulk/repair.py.

A Dask worker can outlive its driver, or wake up after it was given up, and would write on into a
repaired shard. So a writer locks its shard, and one that stays locked is replaced by a copy.
"""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mhs.bulk.record import Record
from mhs.bulk.storage.file_writer import write_all
from mhs.bulk.storage.lock import OPEN
from mhs.files import new_token, sync_path

_MAX_SIZE = 10**9  # bytes, as both the WARC standard and WebDataset recommend
_TAR_END = bytes(1024)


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
        max_size: int = 0,
    ) -> None:
        """`write_start` is called with each new shard's name, and may `write`."""
        self._folder = folder
        self._extension = extension
        self._write_start = write_start
        self._max_bodies = max_bodies
        self._max_size = max_size or _MAX_SIZE
        self._lock = threading.Lock()
        self._closed = False
        self._name = ""
        self._descriptor = -1
        self._size = 0
        self._whole_size = 0  # up to the end of its last whole body
        self._bodies = 0
        self._offset = 0
        self._crc32 = 0  # of the page that is being written

    @contextmanager
    def appending(self, record: Record) -> Iterator[None]:
        """Inside, `write` one body with all that belongs to it. Its place is noted in `record`."""
        with self._lock:
            self._refuse_if_closed()
            try:
                if not self._name or self._is_full():
                    self._begin_shard()
                start = self._offset = self._size
                self._crc32 = 0
                yield
            except BaseException:
                self._leave_shard()  # its end is torn
                raise
            self._bodies += 1
            self._whole_size = self._size
            record.path, record.offset = self._name, self._offset
            record.length, record.crc32 = self._size - self._offset, self._crc32
            if record.shard_start != start:
                record.preceding = self._offset - start

    def list_from_here(self) -> None:
        """Leave what has been written for this body so far out of its `offset` and `length`."""
        self._offset = self._size

    def write(self, data: bytes) -> None:
        self._refuse_if_closed()
        write_all(self._descriptor, data)
        self._size += len(data)
        self._crc32 = zlib.crc32(data, self._crc32)

    def flush(self) -> None:
        """Nothing is buffered. This is for libraries that take the writer for a file."""

    def close(self) -> None:
        self._closed = True  # before the lock, to stop a thread that is writing a large body
        with self._lock:
            self._finish_shard()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise OSError("the run has ended")

    def _is_full(self) -> bool:
        return self._size >= self._max_size or self._bodies == self._max_bodies

    def _begin_shard(self) -> None:
        self._finish_shard()
        self._size = self._bodies = 0
        self._create_file()
        if self._write_start:
            self._write_start(self._name)

    def _create_file(self) -> None:
        name = mark_new_shard(self._folder, self._extension)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self._descriptor = os.open(f"{self._folder}/{name}", flags, 0o666)
        self._name = name
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def _finish_shard(self) -> None:
        if self._name:
            with suppress(OSError):  # on a full disk, `repair` adds it
                write_all(self._descriptor, trailer_of(self._name))
            self._leave_shard()

    def _leave_shard(self) -> None:
        if self._name:
            self._name = ""
            os.close(self._descriptor)


def new_shard_name(extension: str) -> str:
    return f"mhs-{time.strftime('%Y%m%d%H%M%S', time.gmtime())}-{new_token()}{extension}"


def mark_new_shard(folder: str, extension: str) -> str:
    """A name for a shard. Its marker is on the disk before any of its bytes can be."""
    name = new_shard_name(extension)
    os.makedirs(f"{folder}/{OPEN}", exist_ok=True)
    os.close(os.open(f"{folder}/{OPEN}/{name}", os.O_WRONLY | os.O_CREAT, 0o666))
    sync_path(f"{folder}/{OPEN}")
    return name


def trailer_of(name: str) -> bytes:
    """What a whole shard has after its last body."""
    return _TAR_END if name.endswith(".tar") else b""
