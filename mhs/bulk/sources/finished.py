"""The plain URLs that earlier runs have finished, in memory, so that a list passes them quickly.

This only saves time. An entry that isn't found here is looked up in the manifest's index, which is
built on disk when the first one needs it.
"""

from collections.abc import Iterable, Iterator

from mhs.bulk.ledger import Ledger
from mhs.bulk.model import ListEntry
from mhs.bulk.names import id_of
from mhs.http.heads import ACCEPTED

_MOST = 1_200_000  # they take about 100 MB


class FinishedUrls:
    def __init__(self, ledger: Ledger) -> None:
        self._stats = ledger.stats
        self._unlisted: set[int] = set()  # hashes
        self._listed: set[int] = set()
        if ledger.settings.refresh:
            return
        unlisted, lines = self._unlisted, 0
        for record in ledger.manifest.records():
            lines += 1
            if lines > _MOST:  # a later line could undo any of these
                unlisted.clear()
                return
            url = record.url if record else ""
            # With another id, the line was for a login or options, or its URL isn't normalised.
            is_usual = record and not record.occurrence and record.status != ACCEPTED
            is_done = record and ledger.is_done(record) and not ledger.lacks_check(record)
            if record and is_usual and is_done and record.id == id_of(url):
                unlisted.add(hash(url))
            else:
                unlisted.discard(hash(url))
        if len(unlisted) == lines:
            ledger.manifest.note_tidy()

    def rest_of(self, entries: list[ListEntry]) -> Iterable[ListEntry]:
        """The entries that may need work. The others are counted as skipped or repeated."""
        return self._sift(entries) if self._unlisted or self._listed else entries

    def give_up(self, url: str) -> bool:
        """Leave all further entries with this URL to the caller. True if one has been passed."""
        key = hash(url)
        was_passed = key in self._listed
        self._unlisted.discard(key)
        self._listed.discard(key)
        return was_passed

    def _sift(self, entries: list[ListEntry]) -> Iterator[ListEntry]:
        """One at a time, since `give_up` may be called in between."""
        unlisted, listed = self._unlisted, self._listed
        for entry in entries:
            key = hash(entry.url)
            if entry.options or entry.checksum or entry.problem or entry.sitemap or entry.mirrors:
                yield entry
            elif entry.columns is not None:
                yield entry  # they may have changed
            elif key in unlisted:
                unlisted.remove(key)
                listed.add(key)
                self._stats.skipped += 1
            elif key in listed:
                self._stats.repeated += 1
            else:
                yield entry
