"""The source of `mhs fetch`: the entries of a list, less those that are done.

The list is read in slices, and only while more items could make the run faster. A URL that is
spelled in two ways is fetched once, and its second line is copied from the first at the end.
"""

import hashlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from mhs.bulk.ledger import Ledger, agrees, copy_to_keep
from mhs.bulk.model import Labels, ListEntry, Outcome, WorkItem, bad_entry
from mhs.bulk.names import condition_of, former_id, item_for
from mhs.bulk.record import Record, failure
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.finished import FinishedUrls
from mhs.bulk.sources.lists.feed import Feed
from mhs.bulk.sources.sitemaps import Sitemaps, same_origin
from mhs.errors import TransferError
from mhs.text import redact

_SLICE = 500  # of the URLs that sitemaps have brought
_NOTE_RESPELLING = "INSERT OR IGNORE INTO respelled VALUES (?, ?, ?, ?)"


class UrlList:
    def __init__(self, ledger: Ledger, feed: Feed | None) -> None:
        """Without a `feed`, the list is that of the folder's manifest."""
        self.ended = False
        self._ledger = ledger
        self._stats = ledger.stats
        self._manifest = ledger.manifest
        self._feed = feed or Feed(_entries_of_manifest(ledger), may_block=False)
        self._feed_ended = False
        self._finished = FinishedUrls(ledger)
        self._sitemaps = Sitemaps(ledger)
        self._from_sitemaps: deque[tuple[ListEntry, WorkItem]] = deque()  # each with its sitemap
        self._seen = scratch_database(
            "seen (id PRIMARY KEY, spelling) WITHOUT ROWID",
            "respelled (id, url, checksum, line, UNIQUE (id, url, checksum))",
        )

    def take(self) -> list[WorkItem] | None:
        if waiting := self._from_sitemaps:
            pairs = [waiting.popleft() for _ in range(min(len(waiting), _SLICE))]
            return [
                item._replace(foreign=sitemap.foreign or not same_origin(item, sitemap))
                for entry, sitemap in pairs
                for item in self._admit([entry])
            ]
        if sitemaps := self._sitemaps.take():
            return sitemaps
        entries = None if self._feed_ended else self._feed.take()
        self._feed_ended = entries is None
        self.ended = self._feed_ended and not self._sitemaps
        return self._admit(entries) if entries else None

    def settle(self, outcomes: list[Outcome]) -> None:
        outcomes, listings = self._sitemaps.settle(outcomes)
        self._ledger.write(outcomes)
        for sitemap, urls in listings:
            self._from_sitemaps += ((ListEntry(sitemap.line, url), sitemap) for url in urls)

    def conclude(self, complete: bool) -> None:
        if self._seen.execute("SELECT 1 FROM respelled").fetchone():
            self._copy_lines()

    def close(self) -> None:
        self._seen.close()
        self._sitemaps.close()

    def _admit(self, entries: list[ListEntry]) -> list[WorkItem]:
        """What has to be fetched of them."""
        items, bad = [], []
        self._stats.listed += len(entries)
        cursor = self._seen.cursor()
        for entry in self._finished.rest_of(entries):
            try:
                if entry.problem:
                    raise TransferError("bad_line", entry.problem)
                item = item_for(entry)
            except TransferError as error:
                bad.append(Outcome(bad_entry(entry, error.name, str(error))))
                continue
            if entry.sitemap:
                self._stats.listed -= 1
                self._sitemaps.add(item.url, item.line)
                continue
            if entry.mirrors:
                item = item._replace(mirrors=entry.mirrors)
            if entry.columns is not None:
                item = item._replace(labels=Labels(entry.columns))
            spelling = hash((item.url, item.checksum))
            cursor.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (item.id, spelling))
            if not cursor.rowcount:
                self._stats.repeated += 1
                cursor.execute("SELECT spelling FROM seen WHERE id = ?", (item.id,))
                if cursor.fetchone()[0] != spelling:
                    self._note_respelling(item)
            elif item.options and (condition := condition_of(item)):
                items += self._admit_conditional(item, condition)
            elif not (record := self._ledger.earlier(item)):
                items.append(item)
            elif self._ledger.settings.refresh:
                items.append(self._to_refresh(item, record))
            else:
                self._stats.skipped += 1
                if record.url != redact(item.url):
                    self._note_respelling(item)
        self._ledger.write(bad)
        return items

    def _admit_conditional(self, item: WorkItem, condition: str) -> list[WorkItem]:
        """A line with an `etag` or a `modified_since` asks whether the URL's one file has changed.

        The manifest notes which question was answered last. So the same list asks nothing twice,
        while a new value is put to the server even if the file is there.
        """
        ledger = self._ledger
        record = ledger.earlier(item)
        last = record.condition if record else None
        is_done = last == condition if last else ledger.earlier(item._replace(id=former_id(item)))
        if is_done and not ledger.settings.refresh:
            self._stats.skipped += 1
            return []
        item = item._replace(labels=(item.labels or Labels())._replace(condition=condition))
        return [self._to_refresh(item, record) if record else item]

    def _to_refresh(self, item: WorkItem, record: Record) -> WorkItem:
        # The lines of other spellings must not go on describing a file that is replaced.
        for url in self._manifest.spellings(item.id) - {redact(item.url)}:
            self._seen.execute(_NOTE_RESPELLING, (item.id, url, "", None))
        columns, condition, _, _ = item.labels or Labels()
        labels = Labels(
            record.columns if columns is None else columns,
            condition or record.condition,
            record.depth,
            record.referrer or None,
        )
        return item._replace(labels=labels, stored=copy_to_keep(record))

    def _note_respelling(self, item: WorkItem) -> None:
        values = item.id, redact(item.url), item.checksum or "", item.line
        self._seen.execute(_NOTE_RESPELLING, values)

    def _copy_lines(self) -> None:
        self._manifest.refresh()
        for id, url, checksum, line in self._seen.execute("SELECT * FROM respelled"):
            record = self._manifest.latest(id)
            if not record:
                continue
            if record.path and not self._has_checksum(record, checksum):
                message = "the URL is listed twice, and this checksum is not the one verified"
                self._stats.repeated -= 1
                wrong = failure(id, url, line, "checksum", message, record.status)
                self._ledger.write([Outcome(wrong)])
            elif url != record.url:
                own_line = line if record.error else record.line
                self._manifest.append([record.replace(url=url, line=own_line)])

    def _has_checksum(self, record: Record, checksum: str) -> bool:
        """Like `agrees`, but reads the file if the record lacks that algorithm."""
        if agrees(record, checksum):
            return True
        algorithm, _, expected = checksum.partition(":")
        if algorithm == "sha256" or record.stored_as != "files":
            return False
        digest = hashlib.new(algorithm, usedforsecurity=False)
        with suppress(OSError), self._ledger.storage.open(record.path or "") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest() == expected


def _entries_of_manifest(ledger: Ledger) -> Iterator[ListEntry]:
    """The URLs that a line alone is enough to ask for again. A crawl's redirects have no body."""
    output, left_out = ledger.settings.output, ledger.stats.left_out
    for record in ledger.manifest.inherited():
        if not record.id or record.location:
            continue
        entry = ListEntry(None, record.url, columns=record.columns)
        if record.error == "robots" and not ledger.settings.options.robots:
            left_out["robots.txt forbade them, and --robots would ask it again"] += 1
        elif not _is_whole_request(entry, record):
            left_out["they need the login or the options in their list"] += 1
        elif record.served_by:  # its first URL may be the very one whose bytes were wrong
            left_out["they need the mirrors in their list"] += 1
        elif not record.error and output != "none" and record.stored_as != output:
            left_out[f"they are not stored in the --format {output}"] += 1
        else:
            yield entry


def _is_whole_request(entry: ListEntry, record: Record) -> bool:
    try:
        item = item_for(entry)
    except TransferError:
        return False
    return item.plain and item.id == record.id
