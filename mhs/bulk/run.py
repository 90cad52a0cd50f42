"""One run of `mhs fetch`: the only reader of the list, and the only writer of the manifest.

The list is read in slices, and only while more items could make the run faster. A URL that is
spelled in two ways is fetched once, and its second line is copied from the first at the end.
"""

import hashlib
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from mhs.bulk.input.feed import Feed
from mhs.bulk.model import (
    Entry,
    Fetching,
    FolderError,
    Record,
    Running,
    Settings,
    WorkItem,
    failure,
    has_body,
)
from mhs.bulk.output.folder import OPEN, Lock
from mhs.bulk.output.manifest import Manifest
from mhs.bulk.output.names import item_for
from mhs.bulk.scratch import scratch_database
from mhs.client.cookies import SessionCookies
from mhs.cookies import Cookie
from mhs.errors import TransferError
from mhs.files import listing
from mhs.text import redact

_TICK = 0.2  # seconds between two looks at `stopping`, and between two calls of `show`
_LIST_POLL = 0.02  # seconds between two looks at a pipe that has nothing
_EXAMPLES = 3  # of each cause of failure
_EXAMPLES_OF_BAD_LINES = 10


class Tally:
    """How a run stands."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.listed = 0  # entries read so far
        self.list_ended = False
        self.received = 0
        self.size = 0
        self.skipped = 0  # done by an earlier run
        self.repeated = 0
        self.failed = 0
        self.causes: Counter[str] = Counter()
        self.examples: dict[str, list[Record]] = {}

    def count(self, record: Record) -> None:
        error = record["error"]
        if not error:
            self.received += 1
            self.size += record["size"] or 0
            return
        cause = f"{error} {record['status']}" if error == "http_status" else error
        self.failed += 1
        self.causes[cause] += 1
        if self.causes[cause] <= (_EXAMPLES_OF_BAD_LINES if record["id"] is None else _EXAMPLES):
            self.examples.setdefault(cause, []).append(record)


class Run:
    def __init__(self, settings: Settings, feed: Feed, dask: str | None = None) -> None:
        self.tally = Tally()
        self.stopping = False  # a signal handler may set this
        self._settings = settings
        self._feed = feed
        self._dask = dask
        self._session: SessionCookies | None = None

    @property
    def cookies(self) -> list[Cookie] | None:
        """As they stand now. None on a cluster, where each worker has its own."""
        return list(self._session.jar) if self._session else None

    def go(self, show: Callable[[list[Running]], None] | None, note: Callable[[str], None]) -> None:
        """Work until the list is done or `stopping` is set. `show` is called now and then."""
        folder = self._settings.folder
        try:
            with ExitStack() as stack:
                lock = Lock(folder)
                stack.callback(lock.release)
                self._manifest = stack.enter_context(closing(Manifest(folder)))
                self._seen = stack.enter_context(closing(_seen_database()))
                self._repair_warc_files()
                try:
                    with closing(self._open_fetcher(lock.token, note)) as fetcher:
                        self._work(fetcher, show)
                except BaseException:
                    with suppress(OSError, sqlite3.Error):
                        self._conclude(complete=False)
                    raise
                self._conclude(complete=not self.stopping)
        except OSError as error:
            if not error.strerror:
                raise
            raise FolderError(f"can't write to {folder}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            raise FolderError(f"can't write to the temporary folder ($TMPDIR): {error}") from None

    def _open_fetcher(self, token: str, note: Callable[[str], None]) -> Fetching:
        if self._dask:
            from mhs.bulk.workers.cluster import Cluster

            return Cluster(self._dask, self._settings, token, note)
        from mhs.bulk.workers.fetcher import Fetcher

        fetcher = Fetcher(self._settings)
        self._session = fetcher.cookies
        return fetcher

    def _work(self, fetcher: Fetching, show: Callable[[list[Running]], None] | None) -> None:
        tally, shown = self.tally, 0.0
        while not self.stopping:
            timeout = _TICK
            if not tally.list_ended and fetcher.hungry:
                entries = self._feed.take()
                tally.list_ended = entries is None
                if entries:
                    self._write(self._admit(entries, fetcher))
                timeout = 0 if entries else _LIST_POLL
            if tally.list_ended and not len(fetcher):
                return
            self._write(fetcher.wait(timeout))
            if show and time.monotonic() - shown >= _TICK:
                shown = time.monotonic()
                show(fetcher.running())

    def _write(self, records: list[Record]) -> None:
        if records:
            self._manifest.append(records)
            for record in records:
                self.tally.count(record)

    def _admit(self, entries: list[Entry], fetcher: Fetching) -> list[Record]:
        """Hand on what has to be fetched. Gives the records of bad lines."""
        bad = []
        self.tally.listed += len(entries)
        cursor = self._seen.cursor()
        for entry in entries:
            try:
                if entry.problem:
                    raise TransferError("bad_line", entry.problem)
                item = item_for(entry)
            except TransferError as error:
                bad.append(failure(None, _printable(entry.url), entry.line, error.name, str(error)))
                continue
            spelling = hash((item.url, item.checksum))
            cursor.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (item.id, spelling))
            if not cursor.rowcount:
                self.tally.repeated += 1
                cursor.execute("SELECT spelling FROM seen WHERE id = ?", (item.id,))
                if cursor.fetchone()[0] != spelling:
                    self._note_respelling(item)
            elif (record := self._manifest.latest(item.id)) and self._is_done(item, record):
                self.tally.skipped += 1
                if record["url"] != redact(item.url):
                    self._note_respelling(item)
            else:
                fetcher.add(item)
        return bad

    def _is_done(self, item: WorkItem, record: Record) -> bool:
        if record["state"] != "received":
            return False
        output = self._settings.output
        if output == "none" or not has_body(item.options):
            return True
        in_warc = "offset" in record
        if (
            not record["path"]
            or in_warc != (output == "warc")
            or not _agrees(record, item.checksum)
        ):
            return False
        try:
            size = os.stat(self._file_of(record)).st_size
        except (OSError, ValueError):
            return False
        if in_warc:
            return bool(size >= record["offset"] + record["length"])
        return bool(size == record["size"])

    def _note_respelling(self, item: WorkItem) -> None:
        values = item.id, redact(item.url), item.checksum or "", item.line
        self._seen.execute("INSERT OR IGNORE INTO respelled VALUES (?, ?, ?, ?)", values)

    def _conclude(self, complete: bool) -> None:
        self._repair_warc_files()
        if self._seen.execute("SELECT 1 FROM respelled").fetchone():
            self._copy_lines()
        self._manifest.tidy(list_was_read=complete)

    def _copy_lines(self) -> None:
        self._manifest.refresh()
        for id, url, checksum, line in self._seen.execute("SELECT * FROM respelled"):
            record = self._manifest.latest(id)
            if not record:
                continue
            if record["path"] and not self._has_checksum(record, checksum):
                message = "the URL is listed twice, and this checksum is not the one verified"
                self.tally.repeated -= 1
                self._write([failure(id, url, line, "checksum", message, record["status"])])
            elif url != record["url"]:
                own_line = {"line": line} if "line" in record else {}
                self._manifest.append([record | {"url": url} | own_line])

    def _has_checksum(self, record: Record, checksum: str) -> bool:
        """Like `_agrees`, but reads the file if the record lacks that algorithm."""
        if _agrees(record, checksum):
            return True
        algorithm, _, expected = checksum.partition(":")
        if algorithm == "sha256" or "offset" in record:
            return False
        digest = hashlib.new(algorithm, usedforsecurity=False)
        with suppress(OSError), open(self._file_of(record), "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest() == expected

    def _file_of(self, record: Record) -> bytes:
        return os.fsencode(f"{self._settings.folder}/") + str(record["path"]).encode()

    def _repair_warc_files(self) -> None:
        if listing(f"{self._settings.folder}/{OPEN}"):
            from mhs.bulk.output.warc import repair

            self._manifest.refresh()
            repair(self._settings.folder, self._manifest.warc_ends)


def _seen_database() -> sqlite3.Connection:
    return scratch_database(
        "seen (id PRIMARY KEY, spelling) WITHOUT ROWID",
        "respelled (id, url, checksum, line, UNIQUE (id, url, checksum))",
    )


def _agrees(record: Record, checksum: str | None) -> bool:
    return not checksum or checksum in (f"sha256:{record['sha256']}", record.get("checksum"))


def _printable(url: str) -> str:
    """`url` without its password, and without the half characters that some JSON readers refuse."""
    return redact(url).encode(errors="replace").decode()
