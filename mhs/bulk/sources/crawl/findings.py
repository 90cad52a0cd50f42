"""Each URL's answer in a check, and from those the dead links and the pages that have them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote

from mhs.bulk.found import Found
from mhs.bulk.record import Record
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.link_store import StoredLinks
from mhs.errors import TransferError
from mhs.http import urls
from mhs.http.app_routes import route_of
from mhs.text import redact

UNREAD = ("conversion", "render")  # a page that fails so is there, and is reported as unread
_NOT_DEAD = ("robots", *UNREAD)
_CACHED_URLS = 20_000
_CACHED_ANCHOR_SETS = 1000
_ROUTES = ("!", "/")  # such a fragment is for a script, and names no element
_TEXT_DIRECTIVE = ":~:"
_GITHUB_PREFIX = "user-content-"  # GitHub's ids have it, and a script makes links work without


class Diagnosis(NamedTuple):
    error: str  # as in the manifest, or `fragment`
    status: int | None
    message: str


NO_ANCHOR = Diagnosis("fragment", None, "the page has no such anchor")


class LinkPlace(NamedTuple):
    """Where a link stands."""

    page: str  # a URL, or a file's path
    line: int | None

    @property
    def is_file(self) -> bool:
        return "://" not in self.page

    @property
    def label(self) -> str:
        """A file with its line, as editors take it. After a URL, that would spoil the URL."""
        return f"{self.page}:{self.line}" if self.line and self.is_file else self.page


class DeadLink(NamedTuple):
    url: str
    cause: Diagnosis
    places: list[LinkPlace]  # none for a start URL that nothing links to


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
            "dead (url, page, line, error, status, message, PRIMARY KEY (url, page, line))"
            " WITHOUT ROWID",
        )
        self._lines_by_url: tuple[StoredLinks | None, dict[str, list[int]]] = None, {}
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
        end = self._find_end(url, excused=UNREAD)
        if end and end.cause:
            self.add_dead(redact(url), end.cause, StoredLinks("", "", Found()), url)

    def judge_page(self, page: StoredLinks, wanted: Callable[[str], bool], fragments: bool) -> None:
        """`wanted` tells whether a link, with any fragment, is to be reported if it is dead."""
        for reference in filter(wanted, page.found.malformed):
            self.add_dead(
                redact(reference), Diagnosis("bad_url", None, "malformed URL"), page, reference
            )
        for link in page.found.links:
            end = self._end_of(link.url)
            if end and end.cause:
                self.add_dead(redact(link.url), end.cause, page, link.url)
            elif end and fragments and link.fragments and end.keeps_fragment:
                for fragment in missing_fragments(link.fragments, self._anchors_of(end.url)):
                    if wanted(url := f"{link.url}#{fragment}"):
                        self.add_dead(redact(url), NO_ANCHOR, page, link.url, fragment)

    def add_dead(
        self, name: str, cause: Diagnosis, page: StoredLinks, link: str, fragment: str = ""
    ) -> None:
        """The page's `link` is dead, or only its `fragment` is. The report calls it `name`."""
        lines = page.found.lines.get(f"{link}#{fragment}" if fragment else link)
        if not fragment:
            lines = self._lines_without_fragments(page).get(link, lines)
        name = name.encode(errors="replace").decode()
        rows = ((name, page.url, line, *cause) for line in lines or [0])
        self._database.executemany("INSERT OR IGNORE INTO dead VALUES (?, ?, ?, ?, ?, ?)", rows)

    def counts(self) -> tuple[int, int]:
        """The dead links, and their places. A start URL that has none counts as one."""
        query = "SELECT sum(page != '') AS places FROM dead GROUP BY url"
        totals = f"SELECT count(*), total(max(places, 1)) FROM ({query})"
        links, places = self._database.execute(totals).fetchone()
        return links, int(places)

    def dead_links(self) -> Iterator[DeadLink]:
        query = "SELECT url, page, line, error, status, message FROM dead ORDER BY url, page, line"
        for url, group in groupby(self._database.execute(query), key=lambda row: row[0]):
            rows = list(group)
            places = [LinkPlace(page, line or None) for _, page, line, *_ in rows if page]
            yield DeadLink(url, Diagnosis(*rows[0][3:]), places)

    def close(self) -> None:
        self._database.close()

    def _lines_without_fragments(self, page: StoredLinks) -> dict[str, list[int]]:
        """It is kept for the page's further dead links."""
        if self._lines_by_url[0] is not page:
            self._lines_by_url = page, {}
            for url, lines in page.found.lines.items():
                self._lines_by_url[1].setdefault(url.partition("#")[0], []).extend(lines)
        return self._lines_by_url[1]

    def _find_end(self, link: str, excused: Collection[str] = _NOT_DEAD) -> _End | None:
        """None if it, or a redirect's target, wasn't checked."""
        try:
            first = url = urls.parse(link)[0]
        except TransferError as problem:
            return _End(link, Diagnosis(problem.name, None, str(problem)))
        keeps_fragment = True
        query = "SELECT location, error, status, message FROM answers WHERE url = ?"
        if self._database.execute(query, (url + route_of(link),)).fetchone():
            first = url = url + route_of(link)
        while row := self._database.execute(query, (url,)).fetchone():  # the frontier bars loops
            location, error, status, message = row
            if location:
                route = route_of(location if "#" in location else url)
                url, _, fragment = location.partition("#")
                if route and self._database.execute(query, (url + route,)).fetchone():
                    url += route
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


def missing_fragments(fragments: Iterable[str], anchors: frozenset[str] | None) -> list[str]:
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
