"""A prefix in an object store as a run's destination. storage/s3/ has the parts.

A worker reports a page as soon as it is in a local shard, so that a crawl can follow its links. The
page's line then stands in the local manifest and in the journal. It reaches manifest.jsonl only if
its shard has arrived, and a shard is removed only after a manifest.jsonl without it has.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from mhs.bulk.ledger import Ledger
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import Settings, Source, WorkItem
from mhs.bulk.names import MANIFEST
from mhs.bulk.record import Record
from mhs.bulk.repair import repair_shards
from mhs.bulk.sources.lost_pages import LostPages
from mhs.bulk.stats import RunStats
from mhs.bulk.storage.lock import Lock
from mhs.bulk.storage.s3.bucket import Bucket, StoreError
from mhs.bulk.storage.s3.journal import Journal
from mhs.bulk.storage.s3.lease import PrefixLease
from mhs.bulk.storage.s3.objects import ObjectStorage
from mhs.bulk.storage.s3.work_folder import work_folder

_MOST_ROUNDS = 5  # of fetching again what lost workers had not stored


@contextmanager
def open_store(
    settings: Settings, stats: RunStats, note: Callable[[str], None]
) -> Iterator["StoreDestination"]:
    with ExitStack() as stack:
        destination = StoreDestination(settings, stats, note, stack)
        try:
            yield destination
        except BaseException:
            with suppress(StoreError, OSError):  # the first failure is the one to tell
                destination.publish()
            raise
        destination.publish()


class _JournalledManifest(Manifest):
    def __init__(self, settings: Settings, journal: Journal) -> None:
        super().__init__(settings.folder, f"{settings.store}/{MANIFEST}")
        self._journal = journal

    def sync(self) -> None:
        self._journal.sync()


class StoreDestination:
    def __init__(
        self, settings: Settings, stats: RunStats, note: Callable[[str], None], stack: ExitStack
    ) -> None:
        bucket = Bucket(settings.store)
        folder = stack.enter_context(work_folder())
        self.lock = Lock(folder)
        stack.callback(self.lock.release)
        settings = settings._replace(folder=folder, store=bucket.url, lock_token=self.lock.token)
        self._lease = PrefixLease(bucket, self.lock.token, note)
        stack.callback(self._lease.release)
        self._storage = ObjectStorage(settings, bucket, self._lease.renew)
        self._journal = Journal(bucket, folder, self._lease.renew)
        self._note = note
        self._rounds = 0
        self._is_finished = False
        if self._journal.restore() or self._storage.marked_shards():
            self._recover(settings)
        self._storage.relist()
        manifest = stack.enter_context(closing(_JournalledManifest(settings, self._journal)))
        self.ledger = Ledger(settings, manifest, self._storage, stats)
        self._lost = stack.enter_context(closing(LostPages(self.ledger)))
        self._journal.start()
        stack.callback(self._journal.stop)

    def expect(self, items: list[WorkItem]) -> None:
        self._lost.remember(items)

    def check(self) -> None:
        if failure := self._lease.failure or self._journal.failure:
            raise failure

    def lost_pages(self) -> Source | None:
        count = self._lost.add(self._unlist_lost(self.ledger.manifest))
        if not count:
            return None
        self._rounds += 1
        if self._rounds > _MOST_ROUNDS:
            raise StoreError(f"shards keep missing from {self.ledger.settings.store}")
        self._note(f"URLs to fetch again because their shard never reached the store: {count:,}")
        return self._lost

    def repair(self) -> None:
        self._journal.stop()
        self._repair(self.ledger.manifest)

    def finish(self, complete: bool) -> None:
        self._is_finished = True

    def publish(self) -> None:
        """Call this once the source is closed, since a crawl's links are stored too."""
        if self._is_finished:
            self._journal.publish()
            self._storage.purge()

    def _recover(self, settings: Settings) -> None:
        """Conclude the run that was killed."""
        with closing(_JournalledManifest(settings, self._journal)) as manifest:
            self._repair(manifest)
            manifest.tidy(list_was_read=False)
        self._journal.publish()
        self._storage.purge()

    def _repair(self, manifest: Manifest) -> None:
        for _ in self._unlist_lost(manifest):
            pass
        manifest.sync()
        repair_shards(self._storage, manifest)

    def _unlist_lost(self, manifest: Manifest) -> Iterator[Record]:
        self._storage.relist()
        return manifest.unlist_shards(
            lambda shard: self._storage.size_of(shard) is None, self._journal.published_size
        )
