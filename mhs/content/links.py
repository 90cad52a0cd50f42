"""The URLs that a page or a stylesheet refers to. turbohtml finds most of them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mhs.content.base_url import BaseURL, is_address
from mhs.content.charset import find_charset
from mhs.content.css_links import css_urls
from mhs.content.media import kind_of, parse_html, text_of

if TYPE_CHECKING:
    from turbohtml import Document, Element, Node

# Attributes that are missing here and in `_is_requisite` are never fetched with a GET, such as a
# form's `action`.
_REQUISITE_ATTRIBUTES = frozenset({"src", "srcset", "imagesrcset", "poster", "data", "background"})
_LINKING_TAGS = frozenset({"a", "area", "meta", "iframe", "frame"})  # <meta> for a refresh
_REQUISITE_RELATIONS = re.compile(r"stylesheet|icon|preload|manifest")
_HOST_RELATIONS = re.compile(r"preconnect|dns-prefetch|pingback")  # these name no page
# Scripts that load lazily copy these into the real attribute.
LAZY_ATTRIBUTES = {
    "data-src": "src",
    "data-lazy-src": "src",
    "data-original": "src",
    "data-srcset": "srcset",
    "data-lazy-srcset": "srcset",
}
LAZY_TAGS = frozenset({"img", "source", "video", "audio", "iframe", "script"})
# Elements that need a closer look. One search finds them all, since each search walks the page.
_NOTABLE = ", ".join([*sorted(LAZY_TAGS), "template", "meta", "style", "[style]", "a[rel]"])


class Link(NamedTuple):
    url: str  # absolute, and of any scheme that has addresses, such as mailto
    requisite: bool  # the page needs it to be shown: a stylesheet, script, image, icon or media
    nofollow: bool = False
    noreferrer: bool = False


class PageLinks(NamedTuple):
    links: list[Link]  # each once, in document order, with lazy ones and CSS's last
    malformed: tuple[str, ...] = ()  # references that are no URL, as they were written
    anchors: frozenset[str] = frozenset()  # ids and <a name>, if they were asked for
    meta: tuple[tuple[str, str], ...] = ()  # each <meta>'s name in lower case, and its content
    lines: Mapping[str, Sequence[int]] = {}  # by URL or malformed reference, if they were asked for


class ParsedPage(NamedTuple):
    tree: "Document"
    base: BaseURL


class _Reference(NamedTuple):
    """One that turbohtml doesn't find, or may misread."""

    text: str
    requisite: bool
    line: int


class _Notes(NamedTuple):
    """What a closer look at some elements has shown."""

    relations: dict["Element", list[str]]  # of the links that have any
    unused: set["Element"]  # in a template, where references are patterns for a script to fill in
    meta: list[tuple[str, str]]
    references: list[_Reference]


def parse_page(
    body: bytes, content_type: str, url: str, *, positions: bool = False, scripting: bool = False
) -> ParsedPage:
    charset = find_charset(content_type, body)
    tree = parse_html(body, content_type, charset, positions=positions, scripting=scripting)
    return ParsedPage(tree, BaseURL(tree.base_url(url), charset))


def page_links(
    body: bytes,
    content_type: str,
    url: str,
    *,
    anchors: bool = False,
    fragments: bool = True,
    lines: bool = False,
) -> PageLinks:
    """The links of HTML, or the requisites of CSS. Other content has none.

    An index has thousands of links to a few pages, so it is much quicker without `fragments`.
    """
    kind = kind_of(body, content_type)
    if kind == "html":
        page = parse_page(body, content_type, url, positions=lines)
        return tree_links(*page, anchors=anchors, fragments=fragments, lines=lines)
    if kind == "css":
        from turbohtml import Element

        references = _in_stylesheet(text_of(body, content_type), line=1)
        return _find_links(Element("head"), BaseURL(url), fragments, lines, references)
    return PageLinks([])


def tree_links(
    page: "Document", base: BaseURL, *, anchors: bool, fragments: bool = True, lines: bool = False
) -> PageLinks:
    """The same for a parsed page. Only the search for anchors changes it."""
    found = _find_links(page, base, fragments, lines)
    return found._replace(anchors=_find_anchors(page)) if anchors else found


def refresh_links(header: str, url: str) -> PageLinks:
    """Where a `Refresh` header leads."""
    from turbohtml import Element

    meta = Element("meta", {"http-equiv": "refresh", "content": header})
    return _find_links(Element("head", None, [meta]), BaseURL(url), fragments=True)


def linked_urls(body: bytes, content_type: str, url: str) -> list[str]:
    """Where a reader can go from this page: its links without its requisites, each once."""
    links = page_links(body, content_type, url).links
    return list(dict.fromkeys(link.url for link in links if not link.requisite))


def _find_links(
    root: "Node",
    base: BaseURL,
    fragments: bool,
    lines: bool = False,
    besides: Iterable[_Reference] = (),
) -> PageLinks:
    relations, unused, meta, more = _take_notes(root)
    found = [link for link in root.links() if link[0] not in unused] if unused else root.links()
    # Dicts serve as sets that keep their order. An ordinary link is just its text, which is quick.
    references: dict[str | Link, None] = {}
    lines_of_reference: dict[str, list[int]] = {}
    for link in found:
        element, attribute, reference = link[0], link[1], link[2]  # quicker than unpacking
        if not fragments:
            reference = reference.partition("#")[0]
        if attribute == "href" and element.tag == "a":
            words = relations and relations.get(element)
            if words:
                references[Link(reference, False, "nofollow" in words, "noreferrer" in words)] = (
                    None
                )
            else:
                references[reference] = None
        elif (requisite := _is_requisite(element, attribute)) is not None:
            unfollowed = "nofollow" in (element.attr("rel") or "").lower().split()
            references[Link(reference, requisite, unfollowed)] = None
        else:
            continue
        if lines:
            lines_of_reference.setdefault(reference, []).append(element.source_line or 1)
    for reference, requisite, line in (*more, *besides):
        references[Link(reference if fragments else reference.partition("#")[0], requisite)] = None
        if lines:
            lines_of_reference.setdefault(reference, []).append(line)
    links: dict[Link, None] = {}
    malformed = []
    lines_of_url: dict[str, list[int]] = {}
    for each in references:
        reference = each if isinstance(each, str) else each.url
        url = base.resolve(reference)
        if reference in lines_of_reference:
            lines_of_url.setdefault(url or reference, []).extend(lines_of_reference.pop(reference))
        if not url:
            malformed.append(reference)
        elif is_address(url):
            links[Link(url, False) if isinstance(each, str) else Link(url, *each[1:])] = None
    return PageLinks(list(links), tuple(malformed), meta=tuple(meta), lines=lines_of_url)


def _take_notes(root: "Node") -> _Notes:
    from turbohtml import Element

    notes = relations, unused, meta, references = _Notes({}, set(), [], [])
    for element in root.select(_NOTABLE):
        if unused and element in unused:
            continue
        tag, attribute, line = element.tag, element.attr, element.source_line or 1
        if style := attribute("style"):
            references += [_Reference(url.reference, True, line) for url in css_urls(style)]
        if tag == "a":
            relations[element] = (attribute("rel") or "").lower().split()
        elif tag == "style":
            references += _in_stylesheet(element.text, line)
        elif tag == "meta":
            meta.append(((attribute("name") or "").strip().lower(), attribute("content") or ""))
        elif tag == "template" and attribute("shadowrootmode") is None:
            unused.update(element.select(_NOTABLE), (link[0] for link in element.links()))
        elif tag in LAZY_TAGS:
            for lazy, real in LAZY_ATTRIBUTES.items():
                if (value := attribute(lazy)) and "{" not in value:
                    loaded = Element("div", None, [Element(tag, {real: value})]).links()
                    references += [_Reference(link[2], tag != "iframe", line) for link in loaded]
    return notes


def _in_stylesheet(css: str, line: int) -> Iterator[_Reference]:
    """The CSS begins in `line`."""
    position = 0
    for reference, start, _ in css_urls(css):
        line += css.count("\n", position, start)
        position = start
        yield _Reference(reference, True, line)


def _is_requisite(element: "Element", attribute: str | None) -> bool | None:
    """True for a requisite, False for a link to another page, and None for neither."""
    if attribute in (None, "style"):  # CSS is read apart
        return None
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
    page.remove("template:not([shadowrootmode])")
    return frozenset(map(str, [*page.xpath_iter("//@id"), *page.xpath_iter("//a/@name")]))
