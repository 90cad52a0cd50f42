"""One run in one folder: items go from the agenda to the workers, and outcomes come back."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from mhs.bulk.ledger import Ledger
from mhs.bulk.model import Agenda, Fetching, FolderError, Running, Settings
from mhs.bulk.output.folder import OPEN, Lock
from mhs.bulk.output.manifest import Manifest
from mhs.bulk.tally import Tally
from mhs.client.cookies import SessionCookies
from mhs.cookies import Cookie
from mhs.files import listing

_TICK = 0.2  # seconds between two looks at `stopping`, and between two calls of `show`
_AGENDA_POLL = 0.02  # seconds between two looks at an agenda that waits, as for a pipe

OpenAgenda = Callable[[Ledger], Agenda]
Show = Callable[[list[Running]], None]


class Run:
    def __init__(
        self, settings: Settings, open_agenda: OpenAgenda, dask: str | None = None
    ) -> None:
        self.tally = Tally()
        self.stopping = False  # a signal handler may set this
        self._settings = settings
        self._open_agenda = open_agenda
        self._dask = dask
        self._session: SessionCookies | None = None

    @property
    def cookies(self) -> list[Cookie] | None:
        """As they stand now. None on a cluster, where each worker has its own."""
        return list(self._session.jar) if self._session else None

    def go(self, show: Show | None, note: Callable[[str], None]) -> None:
        """Work until the agenda is done or `stopping` is set. `show` is called now and then."""
        folder = self._settings.folder
        try:
            with ExitStack() as stack:
                lock = Lock(folder)
                stack.callback(lock.release)
                self._manifest = stack.enter_context(closing(Manifest(folder)))
                self._repair_shards()
                ledger = Ledger(self._settings, self._manifest, self.tally)
                agenda = stack.enter_context(closing(self._open_agenda(ledger)))
                try:
                    with closing(self._open_fetcher(lock, note)) as fetcher:
                        self._work(agenda, fetcher, show)
                except BaseException:
                    with suppress(OSError, sqlite3.Error):
                        self._conclude(agenda, complete=False)
                    raise
                self._conclude(agenda, complete=not self.stopping)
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

        fetcher = Processes(self._settings, lock.descriptor, note)
        self._session = fetcher.cookies
        return fetcher

    def _work(self, agenda: Agenda, fetcher: Fetching, show: Show | None) -> None:
        shown = 0.0
        while not self.stopping:
            timeout = _TICK
            if not agenda.ended and fetcher.hungry:
                items = agenda.take()
                self.tally.list_ended = agenda.ended
                for item in items or ():
                    fetcher.add(item)
                timeout = _AGENDA_POLL if items is None else 0
            if agenda.ended and not len(fetcher):
                return
            if outcomes := fetcher.wait(timeout):
                agenda.settle(outcomes)
            if show and time.monotonic() - shown >= _TICK:
                shown = time.monotonic()
                show(fetcher.running())

    def _conclude(self, agenda: Agenda, complete: bool) -> None:
        self._repair_shards()
        agenda.conclude(complete)
        self._manifest.tidy(list_was_read=complete)

    def _repair_shards(self) -> None:
        if listing(f"{self._settings.folder}/{OPEN}"):
            from mhs.bulk.output.shards import repair

            self._manifest.refresh()
            repair(self._settings.folder, self._manifest.shard_ends)
