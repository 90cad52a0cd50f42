"""Links, frames and images: absolute, and in places where Markdown can have them."""

import re

from turbohtml import Element, Text

from mhs.content.base_url import BaseURL, is_address
from mhs.content.markdown.characters import one_line
from mhs.content.markdown.code import INLINE_CODE
from mhs.content.markdown.tree import (
    BIG_BLOCKS,
    HEADINGS,
    blank,
    has_text,
    outermost,
    text_nodes,
)

_PERMALINK_SIGNS = frozenset({"¶", "#", "§", "🔗", "⚓", "⚓︎", "∞"})
_PERMALINKS = ".headerlink, .hash-link, .header-anchor, .anchor-link, .anchorjs-link"
_SOURCES = ("data-src", "data-lazy-src", "data-original", "src")  # lazy loading has its own
_SOURCE_SETS = ("data-srcset", "srcset")
_CANDIDATE = re.compile(r"([^\s,]\S*?)(?:,*\s*$|,+\s|\s+(\d+\.?\d*)?[^,]*)")  # a URL and its size
_TRACKING_PIXELS = 'img:is([width="0"], [width="1"]):is([height="0"], [height="1"])'


def prepare_references(body: Element, base: BaseURL, with_targets: bool) -> None:
    """Where there is no address, as with a script or inline data, only the text stays."""
    for frame in body.select("iframe, frame"):
        source = frame.attr("src") or frame.attr("data-src")
        if source and with_targets and is_address(base.resolve(source)):
            name = one_line(frame.attr("title") or frame.attr("name") or "") or "Embedded page"
            frame.replace_with(Element("a", {"href": source}, [Text(name)]))
        else:
            frame.extract()
    body.remove(_TRACKING_PIXELS)
    for image in body.select("img"):
        _prepare_image(image, base, with_targets)
    for link in body.select("a[href]"):
        _prepare_link(link, base, with_targets)


def _prepare_image(image: Element, base: BaseURL, with_targets: bool) -> None:
    description = one_line(image.attr("alt") or "")
    if with_targets and (url := _image_url(image, base)):
        image.attrs.pop("title", None)
        image.attrs.update(src=url, alt=description)
        return
    image.tag = "span"
    # An emoji is text, and so is the picture that is all of a cell or heading, such as a tick.
    holder = image.closest(f"td, th, {HEADINGS}")
    is_text = not description.isascii() and len(description) <= 2
    if description and (with_targets or is_text or (holder and not has_text(holder))):
        image.text = f" {description} "


def _image_url(image: Element, base: BaseURL) -> str:
    for name in _SOURCES:
        if (source := image.attr(name)) and is_address(url := base.resolve(source)):
            return url
    picture = image.closest("picture")
    for element in image, picture.select_one("source") if picture else None:
        for name in _SOURCE_SETS:
            if element and (candidates := _CANDIDATE.findall(element.attr(name) or "")):
                largest = max(candidates, key=lambda candidate: float(candidate[1] or 1))
                if is_address(url := base.resolve(largest[0])):
                    return url
    return ""


def _prepare_link(link: Element, base: BaseURL, with_target: bool) -> None:
    reference, text = link.attr("href") or "", link.text.strip()
    if "#" in reference and (
        text in _PERMALINK_SIGNS or (link.matches(_PERMALINKS) and _only_marks_its_place(link))
    ):
        blank(link)
        return
    url = base.resolve(reference)
    if with_target and is_address(url) and (text or link.select_one("img")):
        link.attrs["href"] = url
        link.attrs.pop("title", None)  # a tooltip costs a reader more than it tells
    else:
        del link.attrs["href"]


def _only_marks_its_place(link: Element) -> bool:
    """Whether it stands beside a heading's words, and doesn't hold them."""
    heading = link.closest(HEADINGS)
    return bool(heading and heading.text.strip() != link.text.strip())


def move_nested_links(body: Element) -> None:
    _move_links_into_headings(body)
    _list_links_after_code(body)
    _move_code_into_links(body)


def _move_links_into_headings(body: Element) -> None:
    """A link around whole blocks, such as a card, goes to its heading, or else after them."""
    for link in body.select(f"a[href]:has({BIG_BLOCKS})"):
        url = link.attr("href") or ""
        link.tag = "div"
        if heading := link.select_one(HEADINGS):
            heading.wrap_children(Element("a", {"href": url}))
        else:
            link.append(Element("a", {"href": url}, [Text(url)]))


def _list_links_after_code(body: Element) -> None:
    for block in outermost(body, "pre:has(a[href])"):
        names = {link.attr("href"): link.text.strip() for link in block.select("a[href]")}
        listing = Element("p")
        separator = "Links: "
        for url, name in names.items():
            if name and not name.isdigit():  # not the number of a line
                listing.extend([Text(separator), Element("a", {"href": url}, [Text(name)])])
                separator = ", "
        block.insert_after(listing)


def _move_code_into_links(body: Element) -> None:
    for code in outermost(body, f":is({INLINE_CODE}):has(a[href]):not(pre *)"):
        code.strip_tags(":not(a[href])").normalize()
        for text in text_nodes(code):
            text.wrap(Element("code"))
        code.tag = "span"
