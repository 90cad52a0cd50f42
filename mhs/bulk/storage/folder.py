"""The output folder as a storage. base.py describes the methods."""

import fcntl
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO

from mhs.bulk.storage.file_writer import FileWriter, move
from mhs.bulk.storage.lock import OPEN, WORK, folds_case
from mhs.bulk.storage.shards import ShardWriter, mark_new_shard, trailer_of
from mhs.files import listing, new_token, sync_path

_LOCK_POLL = 0.02  # seconds


class FolderStorage:
    def __init__(self, folder: str, shard_size: int = 0) -> None:
        self.folds_case = folds_case(folder)
        self._folder = folder
        self._prefix = os.fsencode(f"{folder}/")
        self._shard_size = shard_size

    def size_of(self, name: str) -> int | None:
        try:
            return os.stat(self._prefix + name.encode()).st_size
        except (OSError, ValueError):
            return None

    def open(self, name: str) -> IO[bytes]:
        return open(self._prefix + name.encode(), "rb")

    def is_newer(self, name: str, than: str) -> bool:
        try:
            mine, other = (os.stat(f"{self._folder}/{each}") for each in (name, than))
        except FileNotFoundError:
            return False
        return mine.st_mtime_ns > other.st_mtime_ns

    def take_over(self, file: str, name: str) -> None:
        move(file, self._prefix + name.encode())  # UTF-8 whatever the locale, as in the manifest

    def replace(self, name: str, pieces: Iterable[bytes]) -> None:
        draft = f"{self._folder}/{WORK}/new-{new_token()}"
        try:
            with open(draft, "wb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
        except OSError:  # as on a full disk, which half a file would keep full
            with suppress(OSError):
                os.unlink(draft)
            raise
        self.take_over(draft, name)
        sync_path(self._folder)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._prefix + name.encode())

    def file_writer(self) -> FileWriter:
        return FileWriter(self._folder, f"{self._folder}/{WORK}/new-{new_token()}")

    def shard_writer(
        self,
        extension: str,
        write_start: Callable[[str], None] | None = None,
        max_bodies: int | None = None,
    ) -> ShardWriter:
        return ShardWriter(self._folder, extension, write_start, max_bodies, self._shard_size)

    def flush(self) -> bool:
        return True  # shards are written in place

    def marked_shards(self) -> list[str]:
        return listing(f"{self._folder}/{OPEN}")

    def mark_new_shard(self, extension: str) -> str:
        return mark_new_shard(self._folder, extension)

    def unmark(self, shard: str) -> None:
        os.unlink(f"{self._folder}/{OPEN}/{shard}")

    def cut(self, shard: str, end: int, deadline: float) -> bool:
        """A former writer has until `deadline` to give up its lock."""
        with open(f"{self._folder}/{shard}", "r+b") as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_LOCK_POLL)
            file.truncate(end)
            file.seek(end)
            file.write(trailer_of(shard))
            file.flush()
            os.fsync(file.fileno())
        return True
