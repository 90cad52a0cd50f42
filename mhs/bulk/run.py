"""One run in one folder: items go from the source to the workers, and outcomes come back."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from mhs.bulk.ledger import Ledger
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import Fetching, FolderError, Running, Settings, Source
from mhs.bulk.repair import repair_shards
from mhs.bulk.stats import RunStats
from mhs.bulk.storage.lock import OPEN, Lock
from mhs.bulk.storage.sync import DiskSync
from mhs.client.cookies import SessionCookies
from mhs.cookies import Cookie
from mhs.files import listing

_TICK = 0.2  # seconds between two looks at `stopping`, and between two calls of `show`
_SOURCE_POLL = 0.02  # seconds between two looks at a source that waits, as for a pipe

OpenSource = Callable[[Ledger], Source]
Show = Callable[[list[Running]], None]


class Run:
    def __init__(
        self, settings: Settings, open_source: OpenSource, dask: str | None = None
    ) -> None:
        self.stats = RunStats()
        self.stopping = False  # a signal handler may set this
        self._settings = settings
        self._open_source = open_source
        self._dask = dask
        self._session: SessionCookies | None = None

    @property
    def cookies(self) -> list[Cookie] | None:
        """As they stand now. None on a cluster, where each worker has its own."""
        return list(self._session.jar) if self._session else None

    def go(self, show: Show | None, note: Callable[[str], None]) -> None:
        """Work until the source is done or `stopping` is set. `show` is called now and then."""
        folder = self._settings.folder
        try:
            with ExitStack() as stack:
                lock = Lock(folder)
                stack.callback(lock.release)
                self._manifest = stack.enter_context(closing(Manifest(folder)))
                self._disk = stack.enter_context(closing(DiskSync(folder)))
                ledger = Ledger(self._settings, self._manifest, self.stats)
                if self._disk.unsynced_since is not None:
                    ledger.unlist_damaged(self._disk.unsynced_since)
                if listing(f"{folder}/{OPEN}"):
                    repair_shards(ledger.storage, self._manifest)
                source = stack.enter_context(closing(self._open_source(ledger)))
                try:
                    with closing(self._open_fetcher(lock, note)) as fetcher:
                        self._work(source, fetcher, show, note)
                except BaseException:
                    with suppress(OSError, sqlite3.Error):
                        self._conclude(source, ledger, complete=False)
                    raise
                self._conclude(source, ledger, complete=not self.stopping)
        except OSError as error:
            if not error.strerror or isinstance(error, BrokenPipeError):  # a report's reader left
                raise
            raise FolderError(f"can't write to {folder}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            raise FolderError(f"can't write to the temporary folder ($TMPDIR): {error}") from None

    def _open_fetcher(self, lock: Lock, note: Callable[[str], None]) -> Fetching:
        if self._dask:
            from mhs.bulk.workers.cluster import Cluster

            return Cluster(self._dask, self._settings, lock.token, note)
        from mhs.bulk.workers.processes import Processes

        fetcher = Processes(self._settings, lock, note)
        self._session = fetcher.cookies
        return fetcher

    def _work(
        self, source: Source, fetcher: Fetching, show: Show | None, note: Callable[[str], None]
    ) -> None:
        shown = 0.0
        while not self.stopping:
            timeout = _TICK
            if not source.ended and fetcher.hungry:
                items = source.take()
                self.stats.list_ended = source.ended
                if items and self._settings.output != "none":
                    self._disk.begin()
                for item in items or ():
                    fetcher.add(item)
                timeout = _SOURCE_POLL if items is None else 0
            if source.ended and not len(fetcher):
                return
            if outcomes := fetcher.wait(timeout):
                source.settle(outcomes)
            for delay in fetcher.take_delays():
                if announcement := self.stats.delays.note(delay):
                    note(announcement)
            if show and time.monotonic() - shown >= _TICK:
                shown = time.monotonic()
                show(fetcher.running())

    def _conclude(self, source: Source, ledger: Ledger, complete: bool) -> None:
        try:
            source.conclude(complete)
        finally:
            repair_shards(ledger.storage, self._manifest)
        ledger.conclude(complete)
        self._manifest.tidy(list_was_read=complete)
        if complete:  # whoever interrupts a run doesn't want to wait for the disk
            self._disk.finish()
