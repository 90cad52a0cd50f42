"""Knowing which files a power failure may have damaged, without waiting for the disk after each.

The date of the marker .mhs/unsynced is a moment before which all that was written is on the disk.
A run moves it forward now and then, by having the file system synced in the background, and
removes it when it is complete. A run that finds the marker checks the files that are newer.
"""

import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256

from mhs.bulk.record import Record
from mhs.bulk.storage.lock import UNSYNCED, WORK
from mhs.files import sync_path

_INTERVAL = 30.0  # seconds, which bound what the next run has to read again
_BLOCK_SIZE = 1 << 20


class DiskSync:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._marker = f"{folder}/{UNSYNCED}"
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._has_failed = False
        self.unsynced_since: int | None = None  # nanoseconds, if the last run has left its marker
        with suppress(FileNotFoundError):
            self.unsynced_since = os.stat(self._marker).st_mtime_ns

    def begin(self) -> None:
        """Call this before anything is stored."""
        if not self._thread:
            os.close(os.open(self._marker, os.O_WRONLY | os.O_CREAT, 0o666))
            sync_path(f"{self._folder}/{WORK}")
            self._thread = threading.Thread(target=self._keep_up, name="mhs-sync", daemon=True)
            self._thread.start()

    def finish(self) -> None:
        """Wait until all is on the disk, so that no later run needs to check it."""
        self.close()
        if (self._thread or self.unsynced_since is not None) and not self._has_failed:
            _sync_file_system(self._folder)
            os.unlink(self._marker)

    def close(self) -> None:
        self._stop.set()

    def _keep_up(self) -> None:
        # The dates are the file system's own, so it doesn't matter if a file server's clock is off.
        draft = f"{self._folder}/{WORK}/new-unsynced"
        try:
            while not self._stop.wait(_INTERVAL):
                with open(draft, "w"):
                    date = os.stat(draft).st_mtime_ns
                _sync_file_system(self._folder)
                if not self._stop.is_set():
                    os.utime(self._marker, ns=(date, date))
        except OSError:
            self._has_failed = True  # the marker stays as it is, and the next run checks more


def is_damaged(folder: str, record: Record, since: int) -> bool:
    """Whether the line's file has been written since then, and doesn't have the bytes it should."""
    path = os.fsencode(f"{folder}/") + (record.path or "").encode()
    try:
        # Unlike st_mtime, this changes also when an older partial file is moved to its name.
        if not record.path or os.stat(path).st_ctime_ns < since:
            return False
        if record.crc32 is not None:
            crc32 = 0
            for block in _blocks(path, record):
                crc32 = zlib.crc32(block, crc32)
            return crc32 != record.crc32
        if record.stored_as not in ("files", "offline"):
            return False  # the line is of an earlier version, and has nothing to check it by
        digest = sha256()
        for block in _blocks(path, record):
            digest.update(block)
        return digest.hexdigest() != record.sha256
    except FileNotFoundError:
        return False  # which the run notices by itself, if it still wants the URL
    except (OSError, ValueError):
        return True


def _blocks(path: bytes, record: Record) -> Iterator[bytes]:
    with open(path, "rb") as file:
        end = record.shard_end or os.fstat(file.fileno()).st_size
        file.seek(record.shard_start)
        while block := file.read(min(_BLOCK_SIZE, end - file.tell())):
            yield block


def _sync_file_system(folder: str) -> None:
    import ctypes

    syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)
    if not syncfs:  # which only Linux has
        os.sync()
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
