"""A run's hold on its output: the lock, the manifest, and putting things in order."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Protocol

from mhs.bulk.ledger import Ledger
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import Settings, Source, WorkItem
from mhs.bulk.repair import repair_shards
from mhs.bulk.stats import RunStats
from mhs.bulk.storage.folder import FolderStorage
from mhs.bulk.storage.lock import Lock
from mhs.bulk.storage.sync import DiskSync


class Destination(Protocol):
    """It is locked, and what an earlier run has left unfinished is in order."""

    lock: Lock  # of the local folder
    ledger: Ledger

    def expect(self, items: list[WorkItem]) -> None:
        """Call this before they are fetched."""

    def check(self) -> None:
        """Raises FolderError if the run must stop."""

    def lost_pages(self) -> Source | None:
        """Once the workers have ended: what they have reported, but never stored."""

    def repair(self) -> None:
        """Make the shards and the manifest agree."""

    def finish(self, complete: bool) -> None:
        """The manifest is tidy, and the run has nothing more to write."""


def open_destination(
    settings: Settings, stats: RunStats, note: Callable[[str], None]
) -> AbstractContextManager[Destination]:
    if settings.store:
        from mhs.bulk.store_destination import open_store

        return open_store(settings, stats, note)
    return _open_folder(settings, stats)


@contextmanager
def _open_folder(settings: Settings, stats: RunStats) -> Iterator[Destination]:
    folder = settings.folder
    lock = Lock(folder)
    try:
        with closing(Manifest(folder)) as manifest, closing(DiskSync(folder)) as disk:
            storage = FolderStorage(folder)
            ledger = Ledger(settings, manifest, storage, stats)
            if disk.unsynced_since is not None:
                ledger.unlist_damaged(disk.unsynced_since)
            if storage.marked_shards():
                repair_shards(storage, manifest)
            yield _FolderDestination(lock, ledger, storage, disk)
    finally:
        lock.release()


class _FolderDestination:
    def __init__(self, lock: Lock, ledger: Ledger, storage: FolderStorage, disk: DiskSync) -> None:
        self.lock = lock
        self.ledger = ledger
        self._storage = storage
        self._disk = disk

    def expect(self, items: list[WorkItem]) -> None:
        if self.ledger.settings.output != "none":
            self._disk.begin()

    def check(self) -> None:
        pass  # the system keeps the lock for as long as the process lives

    def lost_pages(self) -> None:
        pass  # a page is in the folder before it is reported

    def repair(self) -> None:
        repair_shards(self._storage, self.ledger.manifest)

    def finish(self, complete: bool) -> None:
        if complete:  # whoever interrupts a run doesn't want to wait for the disk
            self._disk.finish()
