"""The sitemaps that a run has yet to read. A worker fetches and reads each, and stores none."""

from collections.abc import Callable
from typing import NamedTuple

from mhs.bulk.found import Find, Found
from mhs.bulk.ledger import Ledger
from mhs.bulk.model import ListEntry, Outcome, WorkItem, bad_entry
from mhs.bulk.names import id_of, item_for
from mhs.bulk.scratch import scratch_database
from mhs.errors import TransferError
from mhs.http import urls
from mhs.http.heads import ACCEPTED, REDIRECTS
from mhs.text import redact

_AT_ONCE = 4  # each may bring 50,000 URLs
_MAX_NESTING = 5  # indexes, each of which names the next
_MAX_NOTES = 20
_ABSENT = (400, 401, 403, 404, 410)  # what servers answer for a file that they lack


class Listing(NamedTuple):
    sitemap: WorkItem
    urls: list[str]  # as it spells them
    is_whole: bool = False


class _Sitemap(NamedTuple):
    url: str
    line: int | None = None
    foreign: bool = False
    nesting: int = 0
    is_robots_txt: bool = False
    is_guess: bool = False  # nobody has named it, so its absence is no failure


class Sitemaps:
    """Its length counts those that have not been read."""

    def __init__(self, ledger: Ledger) -> None:
        self.on_failure: Callable[[str, str], None] | None = None  # gets the URL and the cause
        self._ledger = ledger
        self._sources = scratch_database(
            "sources (url UNIQUE, line, is_foreign, nesting, is_robots_txt, is_guess)"
        )
        self._added = self._taken = self._noted = 0
        self._out: dict[str, tuple[_Sitemap, WorkItem]] = {}  # by id

    def __len__(self) -> int:
        return self._added - self._taken + len(self._out)

    def add(self, url: str, line: int | None) -> None:
        self._add(_Sitemap(url, line))

    def add_those_of(self, origin: str) -> None:
        """Those that the origin's robots.txt names, or else its /sitemap.xml."""
        self._add(_Sitemap(f"{origin}/robots.txt", is_robots_txt=True))

    def take(self) -> list[WorkItem]:
        items = []
        while self._taken < self._added and len(self._out) < _AT_ONCE:
            self._taken += 1
            rows = self._sources.execute("SELECT * FROM sources WHERE rowid = ?", (self._taken,))
            source = _Sitemap._make(rows.fetchone())
            try:
                item = item_for(ListEntry(source.line, source.url))
            except TransferError as error:
                self._fail(source, error.name, str(error))
                continue
            item = item._replace(
                id=id_of(f"sitemap {self._taken}"),  # the same URL may be wanted as a page, too
                find=Find.SITEMAP_NAMES if source.is_robots_txt else Find.SITEMAP,
                foreign=bool(source.foreign),
            )
            self._out[item.id] = source, item
            items.append(item)
        return items

    def settle(self, outcomes: list[Outcome]) -> tuple[list[Outcome], list[Listing]]:
        """The outcomes that are not of sitemaps, and what the others list."""
        if not self._out:
            return outcomes, []
        others, listings = [], []
        for outcome in outcomes:
            if out := self._out.pop(outcome.record.id or "", None):
                listings.append(self._read(*out, outcome))
            else:
                others.append(outcome)
        return others, listings

    def close(self) -> None:
        self._sources.close()

    def _add(self, source: _Sitemap) -> None:
        query = "INSERT OR IGNORE INTO sources VALUES (?, ?, ?, ?, ?, ?)"
        self._added += self._sources.execute(query, source).rowcount

    def _read(self, source: _Sitemap, item: WorkItem, outcome: Outcome) -> Listing:
        record, found = outcome.record, outcome.found or Found()
        if record.status == ACCEPTED or (not record.error and record.status in REDIRECTS):
            record.error, record.message = "http_status", f"HTTP status {record.status}"
        if source.is_robots_txt:
            if not found.sitemaps:
                self._add(
                    _Sitemap(f"{urls.origin_of(item.target).prefix}/sitemap.xml", is_guess=True)
                )
        elif source.is_guess and _is_absent(outcome):
            self._note(f"robots.txt names no sitemap, and {source.url} is none")
            return Listing(item, [])
        elif record.error:
            self._fail(source, record.error, record.message or "", record.status)
        elif found.problem:
            self._fail(source, "bad_sitemap", found.problem, record.status)
        for warning in found.warnings:
            self._note(f"{redact(source.url)}: {warning}")
        if found.sitemaps and source.nesting >= _MAX_NESTING:
            self._fail(source, "bad_sitemap", f"indexes are nested more than {_MAX_NESTING} deep")
        else:
            for url in found.sitemaps:
                url = _absolute(url, item.target)
                foreign = item.foreign or not url.startswith(
                    f"{urls.origin_of(item.target).prefix}/"
                )
                self._add(_Sitemap(url, source.line, foreign, source.nesting + 1))
        listed = (link.url for link in found.links)
        base = record.final_url or item.target  # for a feed's links, which may be relative
        return Listing(
            item,
            [url if "://" in url else _absolute(url, base) for url in listed],
            not (record.error or found.problem),
        )

    def _note(self, text: str) -> None:
        self._noted += 1
        if self._noted <= _MAX_NOTES:
            self._ledger.stats.notes.append(text)
        elif self._noted == _MAX_NOTES + 1:
            self._ledger.stats.notes.append("further warnings about sitemaps are not shown")

    def _fail(self, source: _Sitemap, error: str, message: str, status: int | None = None) -> None:
        entry = ListEntry(source.line, source.url)
        record = bad_entry(entry, error, message, status)
        self._ledger.write([Outcome(record)])
        if self.on_failure:
            self.on_failure(record.url, message)


def _is_absent(outcome: Outcome) -> bool:
    """Whether there is no sitemap, as opposed to one that is broken or can't be had just now."""
    record, found = outcome.record, outcome.found or Found()
    if record.error:
        return record.error == "robots" or record.status in _ABSENT
    return not (found.links or found.sitemaps)


def same_origin(one: WorkItem, other: WorkItem) -> bool:
    return urls.origin_of(one.target) == urls.origin_of(other.target)


def _absolute(url: str, base: str) -> str:
    """A malformed one stays as it is, and fails when its turn comes."""
    try:
        return urls.parse_fully(url, base)[0]
    except TransferError:
        return url
