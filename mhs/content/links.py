"""The URLs that a page or a stylesheet refers to.

turbohtml finds them, and ada makes them absolute as a browser does. A crawl meets the same
references on page after page, so each is resolved once for a whole folder.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from mhs.content.media import kind_of, parse_html, text_of

if TYPE_CHECKING:
    from turbohtml import Document, Element, Node

_LONGEST_CACHED = 512  # characters of a folder's URL and a reference together

# By attribute, where None is the text of a <style>. Those that are missing here and in
# `_is_requisite` are never fetched with a GET, such as a form's `action`.
_REQUISITE_ATTRIBUTES = frozenset(
    {None, "src", "srcset", "imagesrcset", "poster", "data", "background", "style"}
)
_LINKING_TAGS = frozenset({"a", "area", "meta", "iframe", "frame"})  # <meta> for a refresh
_REQUISITE_RELATIONS = re.compile(r"stylesheet|icon|preload|manifest")
_HOST_RELATIONS = re.compile(r"preconnect|dns-prefetch|pingback")  # these name no page
_NOT_ADDRESSES = ("javascript:", "data:", "blob:", "about:")

_is_plain_fragment = re.compile(r"[!#-;=?-_a-~]*").fullmatch  # needs no percent-encoding


class Link(NamedTuple):
    url: str  # absolute, with its fragment, and of any scheme that has addresses, such as mailto
    requisite: bool  # the page needs it to be shown: a stylesheet, script, image, icon or media
    nofollow: bool


class PageLinks(NamedTuple):
    links: list[Link]  # in document order, each once
    anchors: frozenset[str]  # ids and <a name>, if they were asked for
    nofollow: bool  # <meta name="robots"> says nofollow or none
    malformed: tuple[str, ...] = ()  # references that are no URL, as they were written


class BaseURL:
    """Makes one page's references absolute."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._folder = _join(url, "./")
        self._resolved: dict[str, str] = {}  # by reference, without fragments

    def resolve(self, reference: str) -> str:
        """The absolute URL, or "" if the reference is malformed."""
        address, mark, fragment = reference.partition("#")
        if fragment and not _is_plain_fragment(fragment):
            return _join(self._url, reference)
        url = self._resolved.get(address)
        if url is None:
            url = self._resolved[address] = self._resolve_address(address)
        return url and url + mark + fragment

    def _resolve_address(self, address: str) -> str:
        # "", "?query" and "http:?query" keep the page's own name. The rest need only its folder.
        keeps_name = address.partition("?")[0].strip()[-1:] in ("", ":")
        if keeps_name or len(self._folder) + len(address) > _LONGEST_CACHED:
            return _join(self._url, address)
        return _join_cached(self._folder or self._url, address)


def _join(base: str, reference: str) -> str:
    import ada_url

    try:
        return ada_url.join_url(base, reference)
    except ValueError:
        return ""


_join_cached = lru_cache(maxsize=8192)(_join)


def is_address(url: str) -> bool:
    """Whether it leads somewhere, as a script or inline data doesn't."""
    return bool(url) and not url.startswith(_NOT_ADDRESSES)


def page_links(body: bytes, content_type: str, url: str, *, anchors: bool = False) -> PageLinks:
    """The links of HTML, or the requisites of CSS. Other content has none."""
    kind = kind_of(body, content_type)
    if kind == "html":
        page = parse_html(body, content_type)
        links, malformed = _find_links(page, BaseURL(page.base_url(url)))
        names = _find_anchors(page) if anchors else frozenset()
        return PageLinks(links, names, _forbids_following(page), malformed)
    if kind == "css":
        from turbohtml import Element, Text

        sheet = Element("style", None, [Text(text_of(body, content_type))])
        links, malformed = _find_links(sheet, BaseURL(url))
        return PageLinks(links, frozenset(), False, malformed)
    return PageLinks([], frozenset(), False)


def linked_urls(body: bytes, content_type: str, url: str) -> list[str]:
    """Where a reader can go from this page: its links without its requisites, each once."""
    links = page_links(body, content_type, url).links
    return list(dict.fromkeys(link.url for link in links if not link.requisite))


def _find_links(root: "Node", base: BaseURL) -> tuple[list[Link], tuple[str, ...]]:
    """The links, and the malformed references."""
    unfollowed = set(root.select('[rel~="nofollow" i]'))
    references: dict[tuple[str, bool, bool], None] = {}  # dicts, as sets that keep their order
    for element, attribute, reference in root.links():
        is_ordinary = attribute == "href" and element.tag == "a"
        requisite = False if is_ordinary else _is_requisite(element, attribute)
        if requisite is not None:
            references[reference, requisite, element in unfollowed] = None
    links: dict[tuple[str, bool, bool], None] = {}
    malformed = []
    for reference, requisite, nofollow in references:
        url = base.resolve(reference)
        if not url:
            malformed.append(reference)
        elif not url.startswith(_NOT_ADDRESSES):
            links[url, requisite, nofollow] = None
    return list(map(Link._make, links)), tuple(malformed)


def _is_requisite(element: "Element", attribute: str | None) -> bool | None:
    """True for a requisite, False for a link to another page, and None for neither."""
    tag = element.tag
    if tag in _LINKING_TAGS and attribute in ("href", "xlink:href", "src", "content"):
        return False
    if attribute in _REQUISITE_ATTRIBUTES:
        return True
    if tag == "link":
        relations = (element.attr("rel") or "").lower()
        if _REQUISITE_RELATIONS.search(relations):
            return True
        return None if _HOST_RELATIONS.search(relations) else False
    is_svg_part = attribute in ("href", "xlink:href") and tag != "base"
    return True if is_svg_part else None


def _find_anchors(page: "Document") -> frozenset[str]:
    return frozenset(map(str, [*page.xpath_iter("//@id"), *page.xpath_iter("//a/@name")]))


def _forbids_following(page: "Document") -> bool:
    tags = page.select('meta[name="robots" i]')
    words = re.findall(r"[\w:-]+", ",".join(tag.attr("content") or "" for tag in tags).lower())
    return "nofollow" in words or "none" in words
