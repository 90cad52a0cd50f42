"""One run: items go from the source to the workers, and outcomes come back."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress

from mhs.bulk.destination import open_destination
from mhs.bulk.ledger import Ledger
from mhs.bulk.model import Fetching, FolderError, Running, Settings, Source
from mhs.bulk.stats import RunStats
from mhs.client.cookies import SessionCookies
from mhs.cookies import Cookie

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
        folder = "the temporary folder ($TMPDIR)" if self._settings.store else self._settings.folder
        try:
            with (
                open_destination(self._settings, self.stats, note) as self._destination,
                closing(self._open_source(self._destination.ledger)) as source,
            ):
                try:
                    todo: Source | None = source
                    while todo:
                        with closing(self._open_fetcher(note)) as fetcher:
                            self._work(todo, fetcher, show, note)
                        todo = None if self.stopping else self._destination.lost_pages()
                except BaseException:
                    with suppress(OSError, sqlite3.Error, FolderError):
                        self._conclude(source, complete=False)
                    raise
                self._conclude(source, complete=not self.stopping)
        except OSError as error:
            if not error.strerror or isinstance(error, BrokenPipeError):  # a report's reader left
                raise
            raise FolderError(f"can't write to {folder}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            raise FolderError(f"can't write to the temporary folder ($TMPDIR): {error}") from None

    def _open_fetcher(self, note: Callable[[str], None]) -> Fetching:
        settings, lock = self._destination.ledger.settings, self._destination.lock
        if self._dask:
            from mhs.bulk.workers.cluster import Cluster

            return Cluster(self._dask, settings, lock.token, note)
        from mhs.bulk.workers.processes import Processes

        fetcher = Processes(settings, lock, note)
        self._session = fetcher.cookies
        return fetcher

    def _work(
        self, source: Source, fetcher: Fetching, show: Show | None, note: Callable[[str], None]
    ) -> None:
        shown = 0.0
        while not self.stopping:
            self._destination.check()
            timeout = _TICK
            if not source.ended and fetcher.hungry:
                items = source.take()
                self.stats.list_ended = source.ended
                if items:
                    self._destination.expect(items)
                for item in items or ():
                    fetcher.add(item)
                timeout = _SOURCE_POLL if items is None else 0
            if source.ended and not len(fetcher):
                if not self._settings.store or fetcher.flush():
                    return
                timeout = _SOURCE_POLL
            if outcomes := fetcher.wait(timeout):
                source.settle(outcomes)
            for delay in fetcher.take_delays():
                if announcement := self.stats.delays.note(delay):
                    note(announcement)
            if show and time.monotonic() - shown >= _TICK:
                shown = time.monotonic()
                show(fetcher.running())

    def _conclude(self, source: Source, complete: bool) -> None:
        ledger = self._destination.ledger
        try:
            source.conclude(complete)
        finally:
            self._destination.repair()
        ledger.conclude(complete)
        ledger.manifest.tidy(list_was_read=complete)
        self._destination.finish(complete)
