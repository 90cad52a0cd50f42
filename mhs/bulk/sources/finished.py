"""The plain URLs that earlier runs have finished, in memory, so that a list passes them quickly.

This only saves time. An entry that isn't found here is looked up in the manifest's index, which is
built on disk when the first one needs it.
"""

from mhs.bulk.ledger import Ledger
from mhs.bulk.model import ListEntry
from mhs.bulk.names import id_of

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
            if record and ledger.is_done(record) and record.id == id_of(url):
                unlisted.add(hash(url))
            else:
                unlisted.discard(hash(url))
        if len(unlisted) == lines:
            ledger.manifest.note_tidy()

    def rest_of(self, entries: list[ListEntry]) -> list[ListEntry]:
        """The entries that may need work. The others are counted as skipped or repeated."""
        unlisted, listed, rest = self._unlisted, self._listed, []
        if not (unlisted or listed):
            return entries
        for entry in entries:
            key = hash(entry.url)
            if entry.options or entry.checksum or entry.problem or entry.sitemap or entry.mirrors:
                rest.append(entry)
            elif key in unlisted:
                unlisted.remove(key)
                listed.add(key)
                self._stats.skipped += 1
            elif key in listed:
                self._stats.repeated += 1
            else:
                rest.append(entry)
        return rest
