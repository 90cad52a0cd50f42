"""Each URL's answer in a check, and from those the dead links and the pages that have them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote

from mhs.bulk.record import Record
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.link_store import StoredLinks
from mhs.errors import TransferError
from mhs.http import urls
from mhs.text import redact

_NOT_DEAD = ("robots", "conversion")  # a page that can't be parsed is reported as unread
_CACHED_URLS = 20_000
_CACHED_ANCHOR_SETS = 1000
_ROUTES = ("!", "/")  # such a fragment is for a script, and names no element
_TEXT_DIRECTIVE = ":~:"
_GITHUB_PREFIX = "user-content-"  # GitHub's ids have it, and a script makes links work without


class Diagnosis(NamedTuple):
    error: str  # as in the manifest, or `fragment`
    status: int | None
    message: str


class DeadLink(NamedTuple):
    url: str
    cause: Diagnosis
    pages: list[str]  # that link to it. None do for a start URL.


class _End(NamedTuple):
    """Where a link leads, after any redirects."""

    url: str
    cause: Diagnosis | None = None
    keeps_fragment: bool = True  # a redirect may bring a fragment of its own


class Findings:
    def __init__(
        self, accepted: Collection[int], get_page: Callable[[str], StoredLinks | None]
    ) -> None:
        self._accepted = accepted
        self._get_page = get_page
        self._database = scratch_database(
            "answers (url PRIMARY KEY, location, error, status, message) WITHOUT ROWID",
            "dead (url, page, error, status, message, PRIMARY KEY (url, page)) WITHOUT ROWID",
        )
        self._end_of = lru_cache(_CACHED_URLS)(self._find_end)
        self._anchors_of = lru_cache(_CACHED_ANCHOR_SETS)(self._load_anchors)

    def note_answer(self, url: str, record: Record) -> None:
        values = url, record.location, record.error, record.status
        query = "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?)"
        self._database.execute(query, (*values, record.message))

    def is_success(self, url: str) -> bool:
        query = "SELECT 1 FROM answers WHERE url = ? AND error IS NULL"
        return bool(self._database.execute(query, (url,)).fetchone())

    def is_plain_success(self, url: str) -> bool:
        query = "SELECT 1 FROM answers WHERE url = ? AND error IS NULL AND location IS NULL"
        return bool(self._database.execute(query, (url,)).fetchone())

    # Once all answers have come

    def judge_start(self, url: str) -> None:
        """One that robots.txt forbids counts as dead, or a check of nothing would pass."""
        if end := self._find_end(url, excused=("conversion",)):
            self._add_dead(url, "", end.cause)

    def judge_page(self, page: StoredLinks, wanted: Callable[[str], bool], fragments: bool) -> None:
        """`wanted` tells whether a link, with any fragment, is to be reported if it is dead."""
        for reference in filter(wanted, page.found.malformed):
            self._add_dead(reference, page.url, Diagnosis("bad_url", None, "malformed URL"))
        for link in page.found.links:
            end = self._end_of(link.url)
            if end and end.cause:
                self._add_dead(link.url, page.url, end.cause)
            elif end and fragments and link.fragments and end.keeps_fragment:
                for fragment in _missing(link.fragments, self._anchors_of(end.url)):
                    if wanted(url := f"{link.url}#{fragment}"):
                        cause = Diagnosis("fragment", None, "the page has no such anchor")
                        self._add_dead(url, page.url, cause)

    def dead_links(self) -> Iterator[DeadLink]:
        rows = self._database.execute("SELECT url, error, status, message, page FROM dead")
        for (url, *cause), group in groupby(rows, key=lambda row: row[:4]):
            yield DeadLink(url, Diagnosis(*cause), [row[4] for row in group if row[4]])

    def close(self) -> None:
        self._database.close()

    def _add_dead(self, url: str, page: str, cause: Diagnosis | None) -> None:
        if cause:
            values = redact(url).encode(errors="replace").decode(), page, *cause
            self._database.execute("INSERT OR IGNORE INTO dead VALUES (?, ?, ?, ?, ?)", values)

    def _find_end(self, link: str, excused: Collection[str] = _NOT_DEAD) -> _End | None:
        """None if it, or a redirect's target, wasn't checked."""
        try:
            first = url = urls.parse(link)[0]
        except TransferError as problem:
            return _End(link, Diagnosis(problem.name, None, str(problem)))
        keeps_fragment = True
        query = "SELECT location, error, status, message FROM answers WHERE url = ?"
        while row := self._database.execute(query, (url,)).fetchone():  # the frontier bars loops
            location, error, status, message = row
            if location:
                url, _, fragment = location.partition("#")
                keeps_fragment = keeps_fragment and not fragment
            elif not error:
                return _End(url, None, keeps_fragment)
            elif error in excused or (error == "http_status" and status in self._accepted):
                return None
            else:
                where = "" if url == first else f", after a redirect to {url}"
                return _End(url, Diagnosis(error, status, message + where))
        return None

    def _load_anchors(self, url: str) -> frozenset[str] | None:
        page = self._get_page(url)
        anchors = page.found.anchors if page else None
        return None if anchors is None else frozenset(anchors)


def _missing(fragments: Iterable[str], anchors: frozenset[str] | None) -> list[str]:
    """Those that a browser would not find. None are missing where the anchors are unknown."""
    if anchors is None:
        return []
    return [each for each in fragments if each not in anchors and not _is_found(each, anchors)]


def _is_found(fragment: str, anchors: frozenset[str]) -> bool:
    fragment = fragment.partition(_TEXT_DIRECTIVE)[0]
    name = unquote(fragment)
    return (
        name.lower() in ("", "top")
        or name.startswith(_ROUTES)
        or not anchors.isdisjoint((fragment, name, _GITHUB_PREFIX + name))
    )
