"""The processor that finds URLs: the links of a page, or the entries of a sitemap."""

from typing import NamedTuple

from mhs.bulk.found import Find, Found, FoundLink
from mhs.bulk.processors.base import Extracts, ReceivedBody
from mhs.bulk.tokens import text_digest
from mhs.content.charset import WINDOW
from mhs.content.links import Link, PageLinks, page_links, parse_page, refresh_links, tree_links
from mhs.content.media import kind_of, media_type, text_of
from mhs.http import heads, robots, urls
from mhs.http.app_routes import route_of
from mhs.http.referrer import policy_of
from mhs.http.robots_tag import directives_for
from mhs.result import Headers, Result

IN_A_PAGE = Find.LINKS | Find.ANCHORS
IN_A_LISTING = Find.SITEMAP | Find.SITEMAP_NAMES

_FETCHABLE = ("http://", "https://", "ftp://", "ftps://")
_MARKDOWN_TYPES = ("text/markdown", "text/x-markdown")


def is_worth_reading(find: Find, head: Result) -> bool:
    """Whether the body that follows `head` may hold what is wanted."""
    if find & IN_A_LISTING:
        return True
    headers = head.headers
    content_type = headers.get("content-type", "")
    if not media_type(content_type):
        return True  # only its start can tell
    kind = kind_of(b"", content_type)
    if kind == "html" or Find.LINKS not in find:
        return kind == "html"
    return kind == "css" or "refresh" in headers or _is_markdown_to_check(find, content_type)


class FindLinks(NamedTuple):
    find: Find
    token: str  # the crawler's name, to which a page may address its directives

    def __call__(self, body: ReceivedBody, extracts: Extracts) -> None:
        if Find.SITEMAP in self.find:
            extracts.found = _in_sitemap(body.read())
        elif Find.SITEMAP_NAMES in self.find:
            extracts.found = Found(sitemaps=robots.sitemaps_in(body.read(robots.LARGEST_FILE + 1)))
        elif heads.status(body.head) == heads.ACCEPTED:
            # Firewalls answer so with a challenge, which has neither the page's links nor anchors.
            problem = "HTTP status 202 came in place of the page" if Find.LINKS in self.find else ""
            extracts.found = Found(problem=problem)
        else:
            extracts.found = self._in_page(body, extracts)

    def _in_page(self, body: ReceivedBody, extracts: Extracts) -> Found:
        headers = Headers(body.head)
        content_type = headers.get("content-type", "")
        kind = kind_of(body.read(WINDOW), content_type)
        is_markdown = _is_markdown_to_check(self.find, content_type)
        data = body.read() if is_markdown or kind in ("html", "css") else b""
        checks = Find.ANCHORS in self.find
        # The lines of a rendered page are in no file.
        lines = checks and Find.LINKS in self.find and not body.is_rendered
        fragments = checks or body.is_rendered
        if is_markdown:
            from mhs.content.markdown_links import markdown_links

            page = markdown_links(text_of(data, content_type), body.url)
        elif kind == "html":
            parsed = parse_page(data, content_type, body.url, positions=lines)
            page = tree_links(*parsed, anchors=checks, fragments=fragments, lines=lines)
            extracts.parsed = None if checks else parsed
        else:
            page = page_links(data, content_type, body.url, fragments=fragments, lines=lines)
        anchors = list(page.anchors) if checks and body.is_whole and kind == "html" else None
        problem = (
            "" if body.is_whole else "it is larger than --max-size, so only its start was read"
        )
        if Find.LINKS not in self.find:
            return Found(anchors=anchors, problem=problem)
        links = page.links
        for refresh in headers.get_all("refresh"):
            links += refresh_links(refresh, body.url).links
        for_robots = [content for name, content in page.meta if name in ("robots", self.token)]
        directives = directives_for(self.token, [*headers.get_all("x-robots-tag"), *for_robots])
        policies = [content for name, content in page.meta if name == "referrer"]
        app = urls.origin_of(body.url).prefix + "/" if body.is_rendered else ""
        return Found(
            _by_url(links, "nofollow" in directives, with_fragments=checks, app=app),
            anchors,
            page.malformed,
            text_digest=text_digest(data) if links and Find.TEXT_DIGEST in self.find else "",
            is_stylesheet=kind == "css",
            problem=problem,
            is_read=is_markdown or kind in ("html", "css"),
            referrer_policy=policy_of([*headers.get_all("referrer-policy"), *policies]),
            without_referrer=[link.url.partition("#")[0] for link in links if link.noreferrer],
            lines=page.lines,
        )


def found_in(page: PageLinks, has_anchors: bool) -> Found:
    """All that a check needs to know of a local file."""
    links = _by_url(page.links, nofollow=False, with_fragments=True)
    anchors = list(page.anchors) if has_anchors else None
    return Found(links, anchors, page.malformed, is_read=True, lines=page.lines)


def _is_markdown_to_check(find: Find, content_type: str) -> bool:
    """A browser shows Markdown as plain text, so a crawl doesn't follow its links."""
    return Find.ANCHORS in find and media_type(content_type) in _MARKDOWN_TYPES


def _by_url(
    links: list[Link], nofollow: bool, with_fragments: bool, app: str = ""
) -> list[FoundLink]:
    """Each URL once, with all that the page says about it. Those under `app` keep their routes."""
    fragments: dict[str, list[str]] = {}
    requisites, followed = set(), set()
    for link in links:
        url, _, fragment = link.url.partition("#")
        if app and url.startswith(app) and not link.requisite and (route := route_of(link.url)):
            url, fragment = url + route, ""
        listed = fragments.setdefault(url, [])
        if fragment and with_fragments and not link.requisite:
            listed.append(fragment)
        if link.requisite:
            requisites.add(url)
        if link.requisite or not (link.nofollow or nofollow):
            followed.add(url)
    return [
        FoundLink(url, url in requisites, url not in followed, listed)
        for url, listed in fragments.items()
        if url.startswith(_FETCHABLE)
    ]


def _in_sitemap(body: bytes) -> Found:
    from mhs.content.sitemap import read_sitemap

    links, sitemaps = [], []
    warnings: list[str] = []
    try:
        for url, is_sitemap in read_sitemap(body, warnings.append):
            if is_sitemap:
                sitemaps.append(url)
            else:
                links.append(FoundLink(url))
    except ValueError as error:
        return Found(links, sitemaps=sitemaps, problem=str(error), warnings=warnings)
    return Found(links, sitemaps=sitemaps, warnings=warnings)
