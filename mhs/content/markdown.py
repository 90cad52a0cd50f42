"""A body as Markdown.

turbohtml writes the Markdown. This module picks the part of the page, and first rearranges what
Markdown can't nest, such as a link in code or a heading in a table, so that it isn't lost.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from mhs.content.charset import WINDOW, is_binary
from mhs.content.links import BaseURL, is_address
from mhs.content.media import kind_of, media_type, parse_html, text_of
from mhs.content.pdf import UnreadablePDF, read_pdf

if TYPE_CHECKING:
    from turbohtml import Document, Element

_MAIN = 'main:not([hidden]), [role~="main" i]:not([hidden])'
_NAVIGATION = 'nav, [role~="navigation" i]'
_NEVER_SHOWN = "script, style, template"
_HEADINGS = "h1, h2, h3, h4, h5, h6"
_BLOCKS = f"{_HEADINGS}, pre, table"  # what a link or a table's cell can't hold in Markdown
_CELLS = ("caption", "th", "td")
# In front matter, or a top-level heading that opens the text or follows the front matter.
_MARKDOWN_TITLE = re.compile(
    r"---\r?\n(?:(?!---).*\n)*?title:(.+)|(?:---\r?\n(?:(?!---).*\n)*---)?\s*# (.+)"
)


class PageText(NamedTuple):
    title: str  # empty if it has none
    markdown: str


def page_markdown(body: bytes, content_type: str, url: str) -> PageText:
    """HTML is converted, other text passes through, and the rest gives its type and size."""
    kind = kind_of(body, content_type)
    if kind == "html":
        return _from_html(parse_html(body, content_type), url)
    if kind == "pdf":
        try:
            pdf = read_pdf(body)
        except UnreadablePDF as reason:
            return PageText("", f"[{_describe(body, 'application/pdf')}. {reason}]")
        return PageText(" ".join(pdf.title.split()), "\n\n".join(filter(None, pdf.pages)))
    if kind == "other":
        return PageText("", f"[{_describe(body, content_type)}]")
    text = text_of(body, content_type)
    heading = _MARKDOWN_TITLE.match(text[:WINDOW]) if "markdown" in content_type.lower() else None
    return PageText((heading[1] or heading[2]).strip(" \t\r\"'") if heading else "", text)


def page_source(body: bytes, content_type: str) -> PageText:
    """Any text as it is, whatever its type. Only its start is parsed, for a title."""
    kind = kind_of(body, content_type)
    if kind == "pdf" or (kind == "other" and is_binary(body)):
        return PageText("", f"[{_describe(body, content_type)}]")
    title = _title_of(parse_html(body[:WINDOW], content_type)) if kind == "html" else ""
    return PageText(title, text_of(body, content_type))


def _describe(body: bytes, content_type: str) -> str:
    return f"{media_type(content_type) or 'unknown type'}, {len(body)} bytes"


def _title_of(page: "Document") -> str:
    title = page.select_one("title:not(svg *)")
    return " ".join(title.text.split()) if title else ""


def _from_html(page: "Document", url: str) -> PageText:
    title = _title_of(page)
    base = BaseURL(page.base_url(url))
    _open_shadow_roots(page)
    page.remove(_NEVER_SHOWN)
    texts = []
    for part in _content(page):
        _make_absolute(part, base)
        _flatten_layout_tables(part)
        _move_links_into_headings(part)
        _move_links_out_of_code(part)
        texts.append(part.to_markdown())
    return PageText(title, "\n\n".join(filter(None, texts)))


def _open_shadow_roots(page: "Document") -> None:
    """Unlike other templates, these are shown. Their nodes are moved, and never copied."""
    for template in page.select("template[shadowrootmode]"):
        template.replace_with(*template.children)


def _content(page: "Document") -> list["Element"]:
    """The main landmarks that have text, or else the body."""
    landmarks = page.select(f":is({_MAIN}):not(:is({_MAIN}) *)")
    if filled := [landmark for landmark in landmarks if _has_text(landmark)]:
        return filled
    body = page.select_one("body, frameset")
    if body is None:
        return []
    # On a page that has nothing else, such as an index, the navigation is the content.
    menus = body.select(f":is({_NAVIGATION}):not(:is({_NAVIGATION}) *)")
    if _text_length(body) > sum(map(_text_length, menus)):
        body.remove(_NAVIGATION)
    return [body]


def _has_text(element: "Element") -> bool:
    return any(element.stripped_strings)


def _text_length(element: "Element") -> int:
    return sum(map(len, element.stripped_strings))


def _make_absolute(part: "Element", base: BaseURL) -> None:
    """Where there is no address, as with a script or inline data, only the text stays."""
    for frame in part.select("iframe[src], frame[src]"):
        frame.tag = "a"
        frame.attrs["href"] = frame.attr("src")
        frame.text = frame.attr("title") or frame.attr("name") or "Embedded page"
    for link in part.select("a[href]"):
        url = base.resolve(link.attr("href") or "")
        link.attrs.clear()  # a tooltip costs a reader more than it tells
        if is_address(url):
            link.attrs["href"] = url
    for image in part.select("img"):
        source = image.attr("data-src") or image.attr("src")  # the first is for lazy loading
        url = base.resolve(source) if source else ""
        if is_address(url):
            image.attrs["src"] = url
        else:
            image.tag = "span"
            image.text = image.attr("alt") or ""


def _flatten_layout_tables(part: "Element") -> None:
    """A table that holds whole blocks becomes a sequence of its cells."""
    from turbohtml import Element

    for table in part.select(f"table:has({_BLOCKS})"):
        pending = [table]
        while pending:
            element = pending.pop()
            if element.tag not in _CELLS:
                pending += [child for child in element.children if isinstance(child, Element)]
            element.tag = "div"


def _move_links_into_headings(part: "Element") -> None:
    """A link around whole blocks, such as a card, goes to its heading, or else after them."""
    from turbohtml import Element, Text

    for link in part.select(f"a[href]:has({_BLOCKS})"):
        url = link.attr("href") or ""
        link.tag = "div"
        if heading := link.select_one(_HEADINGS):
            heading.wrap_children(Element("a", {"href": url}))
        else:
            link.append(Element("a", {"href": url}, [Text(url)]))


def _move_links_out_of_code(part: "Element") -> None:
    """A code block's links are listed after it. In a line, the code goes into the link."""
    from turbohtml import Element, Text

    for block in part.select("pre:has(a[href]):not(pre *)"):
        names = {link.attr("href"): link.text.strip() for link in block.select("a[href]")}
        listing = Element("p")
        separator = "Links: "
        for url, name in names.items():
            if name and not name.isdigit():  # not the number of a line
                listing.append(Text(separator))
                separator = ", "
                listing.append(Element("a", {"href": url}, [Text(name)]))
        block.insert_after(listing)
    for code in part.select(":is(code, kbd, samp, tt):has(a[href]):not(pre *)"):
        code.strip_tags(":not(a)").normalize()
        for text in [node for node in code.descendants if isinstance(node, Text)]:
            text.wrap(Element("code"))
        code.tag = "span"
