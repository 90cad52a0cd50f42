"""The processor that finds URLs: the links of a page, or the entries of a sitemap."""

import re
from typing import NamedTuple

from mhs.bulk.model import Find, Found, FoundLink
from mhs.bulk.processors.base import Extracts, ReceivedBody
from mhs.content.links import PageLinks, page_links
from mhs.content.media import kind_of, media_type
from mhs.http import robots
from mhs.result import Headers, Result

MAX_SEARCHED = 32 << 20  # bytes at the start of a page
IN_A_PAGE = Find.LINKS | Find.ANCHORS
IN_A_LISTING = Find.SITEMAP | Find.SITEMAP_NAMES

_FETCHABLE = ("http://", "https://", "ftp://", "ftps://")
_NOFOLLOW = re.compile(r"(?:^|,)\s*(?:nofollow|none)\s*(?:,|$)", re.IGNORECASE)


def is_worth_reading(find: Find, head: Result) -> bool:
    """Whether the body that follows `head` may hold what is wanted."""
    if find & IN_A_LISTING:
        return True
    content_type = head.headers.get("content-type", "")
    if not media_type(content_type):
        return True  # only its start can tell
    kind = kind_of(b"", content_type)
    return kind == "html" or (kind == "css" and Find.LINKS in find)


class FindLinks(NamedTuple):
    find: Find

    def __call__(self, body: ReceivedBody, extracts: Extracts) -> None:
        if Find.SITEMAP in self.find:
            extracts.found = _in_sitemap(body.read())
        elif Find.SITEMAP_NAMES in self.find:
            extracts.found = Found(sitemaps=robots.sitemaps_in(body.read(robots.LARGEST_FILE + 1)))
        else:
            extracts.found = _in_page(self.find, body)


def _in_page(find: Find, page_body: ReceivedBody) -> Found:
    body, headers = page_body.read(MAX_SEARCHED), Headers(page_body.head)
    content_type = headers.get("content-type", "")
    kind = kind_of(body, content_type)
    wants_anchors = Find.ANCHORS in find
    page = page_links(body, content_type, page_body.url, anchors=wants_anchors)
    anchors = (
        list(page.anchors) if wants_anchors and page_body.is_whole and kind == "html" else None
    )
    if Find.LINKS not in find:
        return Found(anchors=anchors)
    if any(map(_NOFOLLOW.search, headers.get_all("x-robots-tag"))):
        page = page._replace(nofollow=True)
    return Found(_by_url(page, wants_anchors), anchors, page.malformed, kind == "css")


def _by_url(page: PageLinks, with_fragments: bool) -> list[FoundLink]:
    """An index has thousands of links to a few pages, and whoever gets these sees each once."""
    fragments: dict[str, list[str]] = {}
    requisites, followed = set(), set()
    for url, requisite, nofollow in page.links:
        url, _, fragment = url.partition("#")
        listed = fragments.setdefault(url, [])
        if fragment and with_fragments and not requisite:
            listed.append(fragment)
        if requisite:
            requisites.add(url)
        if requisite or not (nofollow or page.nofollow):
            followed.add(url)
    return [
        FoundLink(url, url in requisites, url not in followed, listed)
        for url, listed in fragments.items()
        if url.startswith(_FETCHABLE)
    ]


def _in_sitemap(body: bytes) -> Found:
    from mhs.content.sitemap import read_sitemap

    links, sitemaps = [], []
    try:
        for url, is_sitemap in read_sitemap(body):
            if is_sitemap:
                sitemaps.append(url)
            else:
                links.append(FoundLink(url))
    except ValueError as error:
        return Found(links, sitemaps=sitemaps, problem=str(error))
    return Found(links, sitemaps=sitemaps)
