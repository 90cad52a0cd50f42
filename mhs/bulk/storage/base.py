"""The contract of a storage: a folder, or a prefix in an object store."""

from collections.abc import Callable, Iterable
from typing import IO, Protocol

from mhs.bulk.storage.shards import ShardWriter


class Storage(Protocol):
    """A file is known by the name that the manifest has for it, and appears only when whole.

    The one exception is a shard in a folder, which grows in place.
    """

    folds_case: bool  # whether names that differ only in letter case are one file

    def size_of(self, name: str) -> int | None:
        """None if there is no such file."""

    def open(self, name: str) -> IO[bytes]: ...

    def is_newer(self, name: str, than: str) -> bool:
        """False if that isn't known."""

    def take_over(self, file: str, name: str) -> None:
        """Keep a working file, such as a download that is now whole."""

    def replace(self, name: str, pieces: Iterable[bytes]) -> None:
        """Write a file for good, so that it outlasts even a power failure."""

    def remove(self, name: str) -> None:
        """It need not exist."""

    def shard_writer(
        self,
        extension: str,
        write_start: Callable[[str], None] | None = None,
        max_bodies: int | None = None,
    ) -> ShardWriter: ...

    def flush(self) -> bool:
        """Begin to store what shard writers hold back. Gives whether that is done; never waits."""


class RepairableStorage(Storage, Protocol):
    """What bulk/repair.py needs besides. A marked shard may have pages that no line lists."""

    def marked_shards(self) -> list[str]: ...

    def mark_new_shard(self, extension: str) -> str:
        """Gives its name."""

    def unmark(self, shard: str) -> None: ...

    def cut(self, shard: str, end: int, deadline: float) -> bool:
        """Make it a whole shard whose last page ends there. False if that takes a copy."""
