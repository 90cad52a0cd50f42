"""The output folder as a storage. A file is known by its name there, as the manifest has it."""

import os
from collections.abc import Callable, Iterable
from typing import IO

from mhs.bulk.storage.file_writer import FileWriter, move
from mhs.bulk.storage.lock import WORK, folds_case
from mhs.bulk.storage.shards import ShardWriter
from mhs.files import new_token


class FolderStorage:
    """A file appears under its name only when it is whole."""

    def __init__(self, folder: str) -> None:
        self.folds_case = folds_case(folder)
        self._folder = folder
        self._prefix = os.fsencode(f"{folder}/")

    def size_of(self, name: str) -> int | None:
        """None if there is no such file."""
        try:
            return os.stat(self._prefix + name.encode()).st_size
        except (OSError, ValueError):
            return None

    def open(self, name: str) -> IO[bytes]:
        return open(self._prefix + name.encode(), "rb")

    def take_over(self, file: str, name: str) -> None:
        """Keep a working file, such as a download that is now whole."""
        move(file, self._prefix + name.encode())  # UTF-8 whatever the locale, as in the manifest

    def is_newer(self, name: str, than: str) -> bool:
        try:
            mine, other = (os.stat(f"{self._folder}/{each}") for each in (name, than))
        except FileNotFoundError:
            return False
        return mine.st_mtime_ns > other.st_mtime_ns

    def replace(self, name: str, pieces: Iterable[bytes]) -> None:
        """Write a file that no record lists, so it goes to the disk at once."""
        draft = f"{self._folder}/{WORK}/new-{new_token()}"
        with open(draft, "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        self.take_over(draft, name)

    def file_writer(self) -> FileWriter:
        return FileWriter(self._folder, f"{self._folder}/{WORK}/new-{new_token()}")

    def shard_writer(
        self,
        extension: str,
        write_start: Callable[[str], None] | None = None,
        max_bodies: int | None = None,
    ) -> ShardWriter:
        return ShardWriter(self._folder, extension, write_start, max_bodies)
