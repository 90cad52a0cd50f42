"""The next versions of listed files, kept where they outlast a crash. Each has its record's id."""

import os
from collections.abc import Iterator

from mhs.bulk.storage.lock import WORK
from mhs.files import listing

_PREFIX = "draft-"


class Drafts:
    def __init__(self, folder: str) -> None:
        self._folder = f"{folder}/{WORK}"

    def path_of(self, id: str) -> str:
        return f"{self._folder}/{_PREFIX}{id}"

    def write(self, id: str, data: bytes) -> None:
        with open(self.path_of(id), "wb") as file:
            file.write(data)

    def remove(self, id: str) -> None:
        os.unlink(self.path_of(id))

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        """The id and the bytes of each."""
        for name in listing(self._folder):
            if name.startswith(_PREFIX):
                with open(f"{self._folder}/{name}", "rb") as file:
                    yield name.removeprefix(_PREFIX), file.read()
