"""A page or a stylesheet, made fit to be opened from a disk. No I/O.

There a browser has no headers and no origin. So the copy is in UTF-8 and says so, and loses what
needs an origin. Each link is made absolute and becomes a slot, which `link_slots` can later fill
with the way to another file.
"""

import re
from typing import TYPE_CHECKING

from mhs.content.base_url import BaseURL
from mhs.content.css_links import rewrite_css
from mhs.content.link_slots import SlotMarker
from mhs.content.links import LAZY_ATTRIBUTES, LAZY_TAGS, ParsedPage, parse_page
from mhs.content.media import text_of
from mhs.http.app_routes import route_of

if TYPE_CHECKING:
    from turbohtml import Document, Element, Node

_NOTABLE = ", ".join([*sorted(LAZY_TAGS), "link", "base", "meta", "style", "[style]", "noscript"])
# A file has no origin that CORS could allow, and a rewritten stylesheet has another checksum.
_CHECKS = ("integrity", "crossorigin")
_OUTDATED_HEADERS = ("content-type", "content-security-policy")
_CHARSET_RULE = re.compile(r'@charset "([\w.:-]{1,40})";')
_has_placeholder = re.compile(r"[{$]\{").search  # of a template, which a script fills in
_NOWHERE = "about:blank"


def offline_page(
    body: bytes,
    content_type: str,
    url: str,
    refresh: str = "",
    is_rendered: bool = False,
    parsed: ParsedPage | None = None,
) -> bytes:
    """`refresh` is the value of a `Refresh` header. `parsed` saves time, and is used up."""
    from turbohtml import Element

    # Where scripts run, the content of a <noscript> is text, and so can't end the <head>.
    if not parsed or parsed.tree.find("noscript") is not None:
        parsed = parse_page(body, content_type, url, scripting=True)
    page, base = parsed
    if base.url != url:  # then these lead to the base, and not to this page
        for link in page.select('a[href^="#"], area[href^="#"], a[href=""]'):
            link.attrs["href"] = base.resolve(link.attr("href") or "")
    head = page.find("head")
    assert head is not None  # the parser makes one
    if refresh:
        head.append(Element("meta", {"http-equiv": "refresh", "content": refresh}))
    if is_rendered:  # its scripts would start over, and fail to load their data from a disk
        page.remove("script")
    links = _LinkMarker(base, has_routes=is_rendered)
    links.mark_tree(page)
    head.insert(0, Element("meta", {"charset": "utf-8"}))
    return links.slots.finish(_serialized(page), "html")


def offline_stylesheet(body: bytes, content_type: str, url: str) -> bytes:
    # Of two charsets the first counts, so the header wins, as it does in a browser.
    if rule := _CHARSET_RULE.match(body[:60].decode("latin-1")):
        content_type += f"; charset={rule[1]}"
    css = text_of(body, content_type)
    if rule := _CHARSET_RULE.match(css):
        css = css[rule.end() :]
    links = _LinkMarker(BaseURL(url))
    css = f'@charset "utf-8";{rewrite_css(css, links.mark)}'
    return links.slots.finish(css.encode(errors="replace"), "css")


class _LinkMarker:
    def __init__(self, base: BaseURL, has_routes: bool = False) -> None:
        self._has_routes = has_routes
        self.slots = SlotMarker()
        self._base = base
        self._marked: dict[str, str | None] = {}  # by reference, up to and with any "#"

    def mark_tree(self, root: "Node") -> None:
        notable = root.select(_NOTABLE)
        for element in notable:
            self._prepare(element)
        # turbohtml must not see the CSS, or it would mark some of its links again.
        styles = [(each, css) for each in notable if (css := each.attr("style"))]
        sheets = [(each, each.text) for each in notable if each.tag == "style"]
        for element, _ in styles:
            element.attrs["style"] = ""
        for element, _ in sheets:
            element.text = ""
        root.rewrite_links(self.mark)
        for element, css in styles:
            element.attrs["style"] = rewrite_css(css, self.mark)
        for element, css in sheets:
            element.text = rewrite_css(css, self.mark)

    def _prepare(self, element: "Element") -> None:
        """Remove what would fail on a disk, and mark the links that turbohtml doesn't see."""
        from turbohtml import Element

        tag, attribute, attributes = element.tag, element.attr, element.attrs
        for name in ("href",) if tag == "base" else _CHECKS:
            if attribute(name) is not None:
                del attributes[name]
        if tag == "noscript" and not element.select_one("*"):
            element.text = self._marked_html(element.text)
        elif tag == "meta":
            header = (attribute("http-equiv") or "").strip().lower()
            if header in _OUTDATED_HEADERS or attribute("charset") is not None:
                element.extract()
        elif tag in LAZY_TAGS:
            if inner_page := attribute("srcdoc"):
                attributes["srcdoc"] = self._marked_html(inner_page)
            for lazy, real in LAZY_ATTRIBUTES.items():
                if (value := attribute(lazy)) and "{" not in value:
                    loaded = Element(tag, {real: value})
                    Element("div", None, [loaded]).rewrite_links(self.mark)
                    attributes[lazy] = loaded.attr(real) or ""

    def _marked_html(self, html: str) -> str:
        from turbohtml import parse_fragment

        fragment = parse_fragment(html)
        self.mark_tree(fragment)
        return fragment.inner_html

    def mark(self, reference: str) -> str | None:
        """The reference as a slot and its fragment. None leaves it as it is."""
        address, mark, fragment = reference.partition("#")
        if self._has_routes and fragment.startswith(("/", "!")):
            url = self._base.resolve(address)
            if url.startswith(("http://", "https://")):
                return self.slots.mark(url + route_of(reference), False)
        if not address:
            return None
        try:
            slot = self._marked[address + mark]
        except KeyError:
            slot = self._marked[address + mark] = self._slot_for(address, bool(mark))
        return slot and slot + mark + fragment

    def _slot_for(self, address: str, has_fragment: bool) -> str | None:
        if _has_placeholder(address):
            return None
        url = self._base.resolve(address)
        if url.startswith(("http://", "https://", "ftp://", "ftps://")):
            return self.slots.mark(url, has_fragment)
        # A browser keeps a page of the web from the user's files, but would let its copy at them.
        return _NOWHERE if not url or url.startswith("file:") else None


def _serialized(page: "Document") -> bytes:
    """With the whole doctype. The serializer's short one would change an old page's layout."""
    from turbohtml import Doctype

    html = page.html.encode(errors="replace")  # quicker than its own encode()
    for node in page.children:
        if isinstance(node, Doctype) and (node.public_id or node.system_id):
            names = [f'PUBLIC "{node.public_id}"' if node.public_id else "SYSTEM"]
            names += [f'"{node.system_id}"'] if node.system_id else []
            start = f"<!DOCTYPE {node.name}"
            html = html.replace(f"{start}>".encode(), f"{start} {' '.join(names)}>".encode(), 1)
    return html
