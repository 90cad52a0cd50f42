"""The source of `mhs fetch`: the entries of a list, less those that are done.

The list is read in slices, and only while more items could make the run faster. A URL that is
spelled in two ways is fetched once, and its second line is copied from the first at the end. Rows
that have one URL but other secrets or other columns are its occurrences, and each is fetched.
"""

import hashlib
import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from mhs.bulk.ledger import Ledger, agrees
from mhs.bulk.model import Labels, ListEntry, Outcome, WorkItem, bad_entry, has_body, labelled
from mhs.bulk.names import as_occurrence, condition_of, former_id, item_for, personal_part
from mhs.bulk.record import Record, failure
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.finished import FinishedUrls
from mhs.bulk.sources.lists.feed import Feed
from mhs.bulk.sources.sitemaps import Sitemaps, same_origin
from mhs.errors import TransferError
from mhs.http.app_routes import route_of
from mhs.text import redact

_SLICE = 500  # of the URLs that sitemaps have brought
_BARE_ROW = hash(((), ""))  # has neither secrets nor columns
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
        self._stores = ledger.settings.output != "none"
        self._unverified = 0  # checksums
        self._has_list = feed is not None
        self._finished = FinishedUrls(ledger)
        self._has_occurrences = False
        self._sitemaps = Sitemaps(ledger)
        self._from_sitemaps: deque[tuple[ListEntry, WorkItem]] = deque()  # each with its sitemap
        self._seen = scratch_database(
            "seen (id PRIMARY KEY, spelling) WITHOUT ROWID",
            # Only for the URLs that have a row with secrets or columns. `row` is a hash of those.
            "occurrences (id, row, number, PRIMARY KEY (id, row)) WITHOUT ROWID",
            "most_occurrences (id PRIMARY KEY, count) WITHOUT ROWID",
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
        for sitemap, urls, _ in listings:
            self._from_sitemaps += ((ListEntry(sitemap.line, url), sitemap) for url in urls)

    def conclude(self, complete: bool) -> None:
        if self._seen.execute("SELECT 1 FROM respelled").fetchone():
            self._copy_lines()
        if count := self._stats.unchecked:
            self._stats.notes.append(
                f"earlier bodies that stay unchecked, as they couldn't be fetched again: {count:,}"
            )
        if count := self._unverified:
            self._stats.notes.append(f"checksums not verified, as no body is kept: {count:,}")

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
                item = item_for(entry, self._ledger.settings.render.is_on)
            except TransferError as error:
                bad.append(Outcome(bad_entry(entry, error.name, str(error))))
                continue
            if entry.sitemap:
                self._stats.listed -= 1
                self._sitemaps.add(item.url, item.line)
                continue
            if entry.checksum and not (self._stores and has_body(item.options)):
                self._unverified += 1
            if entry.mirrors:
                item = item._replace(mirrors=entry.mirrors)
            if entry.columns is not None:
                item = item._replace(labels=Labels(entry.columns))
            if item.options or item.labels or not item.plain or self._has_occurrences:
                item = self._as_occurrence(item)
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
            elif entry.columns is not None and entry.columns != record.columns:
                items += self._with_new_columns(item, record)
            elif self._ledger.settings.refresh or self._ledger.lacks_check(record):
                items.append(self._to_refresh(item, record))
            else:
                self._stats.skipped += 1
                if record.url != redact(item.url):
                    self._note_respelling(item)
        self._ledger.write(bad)
        return items

    def _as_occurrence(self, item: WorkItem) -> WorkItem:
        """The item, with an id of its own if an earlier row has the same id and differs from it."""
        personal, labels = personal_part(item), item.labels or Labels()
        if not self._has_list or not (personal or labels.columns or self._has_occurrences):
            return item
        self._has_occurrences = True
        columns = json.dumps(labels.columns, sort_keys=True) if labels.columns else ""
        number = self._number_of(item, hash((personal, columns)))
        if number > 1:
            item = as_occurrence(item, number)
        if number > 1 or personal:
            item = item._replace(labels=labels._replace(occurrence=number))
        return item

    def _number_of(self, item: WorkItem, row: int) -> int:
        """The row's place among the different ones that have the item's id, from 1."""
        execute = self._seen.execute
        known = execute("SELECT count FROM most_occurrences WHERE id = ?", (item.id,)).fetchone()
        count: int = known[0] if known else 0
        if not known and (
            (item.plain and self._finished.give_up(item.target))
            or execute("SELECT 1 FROM seen WHERE id = ?", (item.id,)).fetchone()
        ):
            count = 1  # a bare row has come first, and was not noted
            execute("INSERT INTO occurrences VALUES (?, ?, 1)", (item.id, _BARE_ROW))
        query = "SELECT number FROM occurrences WHERE id = ? AND row = ?"
        if count and (found := execute(query, (item.id, row)).fetchone()):
            number: int = found[0]
        else:
            number = count = count + 1
            execute("INSERT INTO occurrences VALUES (?, ?, ?)", (item.id, row, number))
        execute("INSERT OR REPLACE INTO most_occurrences VALUES (?, ?)", (item.id, count))
        return number

    def _with_new_columns(self, item: WorkItem, record: Record) -> list[WorkItem]:
        """The body is stored, but the list now says other things about it."""
        if self._ledger.settings.output == "webdataset":  # whose sample has the columns in it
            return [self._to_refresh(item, record)._replace(stored=None)]
        # With secrets, the rows may have changed places, and the body be another row's.
        if self._ledger.settings.refresh or personal_part(item) or self._ledger.lacks_check(record):
            return [self._to_refresh(item, record)]
        self._stats.skipped += 1
        self._manifest.append([labelled(record.replace(url=redact(item.url)), item)])
        return []

    def _admit_conditional(self, item: WorkItem, condition: str) -> list[WorkItem]:
        """A line with an `etag` or a `modified_since` asks whether the URL's one file has changed.

        The manifest notes which question was answered last. So the same list asks nothing twice,
        while a new value is put to the server even if the file is there.
        """
        ledger = self._ledger
        record = ledger.earlier(item)
        last = record.condition if record else None
        is_done = last == condition if last else ledger.earlier(item._replace(id=former_id(item)))
        if is_done and not (ledger.settings.refresh or (record and ledger.lacks_check(record))):
            self._stats.skipped += 1
            return []
        item = item._replace(labels=(item.labels or Labels())._replace(condition=condition))
        return [self._to_refresh(item, record) if record else item]

    def _to_refresh(self, item: WorkItem, record: Record) -> WorkItem:
        # The lines of other spellings must not go on describing a file that is replaced.
        for url in self._manifest.spellings(item.id) - {redact(item.url)}:
            self._seen.execute(_NOTE_RESPELLING, (item.id, url, "", None))
        given = item.labels or Labels()
        labels = given._replace(
            columns=record.columns if given.columns is None else given.columns,
            condition=given.condition or record.condition,
            depth=record.depth,
            referrer=record.referrer or None,
        )
        return item._replace(labels=labels, stored=self._ledger.copy_to_keep(record))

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
        elif record.rendered and route_of(record.url) and not ledger.settings.render.is_on:
            left_out["they are routes of an app, which need --render"] += 1
        elif record.occurrence or not _is_whole_request(entry, record):
            left_out["they need the login or the options in their list"] += 1
        elif record.served_by:  # its first URL may be the very one whose bytes were wrong
            left_out["they need the mirrors in their list"] += 1
        elif not record.error and output != "none" and record.stored_as != output:
            left_out[f"they are not stored in the --format {output}"] += 1
        else:
            yield entry


def _is_whole_request(entry: ListEntry, record: Record) -> bool:
    try:
        items = item_for(entry), item_for(entry, has_routes=True)
    except TransferError:
        return False
    return any(item.plain and item.id == record.id for item in items)
