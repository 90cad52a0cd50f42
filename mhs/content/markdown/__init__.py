"""A body as Markdown. `page_markdown` is the one entry, and all that it takes, gives and raises
can be pickled, so it may run in a worker process."""

import re

from mhs.content.charset import WINDOW, find_charset, is_binary
from mhs.content.markdown.characters import one_line, without_controls
from mhs.content.markdown.spans import heading_spans
from mhs.content.markdown.values import MarkdownOptions, PageText, Span
from mhs.content.media import kind_of, media_type, parse_html, text_of
from mhs.content.pdf import read_pdf
from mhs.errors import ConversionError

__all__ = [
    "CONVERTER_VERSION",
    "MarkdownOptions",
    "PageText",
    "Span",
    "page_markdown",
    "page_source",
    "page_title",
]

# Raise it whenever the same body gives other Markdown, so that stored pages are converted again.
CONVERTER_VERSION = 4

_DEFAULTS = MarkdownOptions()
# In front matter, or a top-level heading that opens the text or follows the front matter.
_MARKDOWN_TITLE = re.compile(
    r"---\r?\n(?:(?!---).*\n)*?title:(.+)|(?:---\r?\n(?:(?!---).*\n)*---)?\s*# (.+)"
)


def page_markdown(
    body: bytes,
    content_type: str,
    url: str,
    options: MarkdownOptions = _DEFAULTS,
    *,
    anchors: bool = False,
) -> PageText:
    """HTML is converted, a PDF or other text gives its text, and the rest its type and size.

    `options` apply to HTML. `anchors` makes the result's `span_of` work, which costs some time
    and doesn't change the Markdown.

    Raises ConversionError for a PDF that can't be read and for a page in which `select` matches
    nothing, and RequestError for a malformed selector.
    """
    options.check()
    kind = kind_of(body, content_type)
    if kind == "html":
        from mhs.content.markdown.html import convert_html

        charset = find_charset(content_type, body)
        return convert_html(parse_html(body, content_type, charset), charset, url, options, anchors)
    if kind == "pdf":
        return _from_pdf(body)
    if kind == "other":
        return _type_and_size(body, content_type)
    text = without_controls(text_of(body, content_type))
    if "markdown" not in content_type.lower():
        return PageText("", text)
    heading = _MARKDOWN_TITLE.match(text[:WINDOW])
    title = (heading[1] or heading[2]).strip(" \t\r\"'") if heading else ""
    return PageText(title, text, anchors=heading_spans(text) if anchors else None)


def page_title(body: bytes, content_type: str) -> str:
    """The title that `page_markdown` gives, without the cost of converting HTML."""
    from mhs.content.markdown.html import title_of

    if kind_of(body, content_type) == "html":
        return title_of(parse_html(body, content_type))
    try:
        return page_markdown(body, content_type, "").title
    except ConversionError:
        return ""


def page_source(body: bytes, content_type: str) -> PageText:
    """Any text as it is, whatever its type. Only its start is parsed, for a title."""
    from mhs.content.markdown.html import title_of

    kind = kind_of(body, content_type)
    if kind == "pdf" or (kind == "other" and is_binary(body)):
        return _type_and_size(body, content_type)
    title = title_of(parse_html(body[:WINDOW], content_type)) if kind == "html" else ""
    return PageText(title, text_of(body, content_type))


def _type_and_size(body: bytes, content_type: str) -> PageText:
    return PageText("", f"[{media_type(content_type) or 'unknown type'}, {len(body)} bytes]")


def _from_pdf(body: bytes) -> PageText:
    pdf = read_pdf(body)
    pages, spans, start = [], {}, 0
    for number, text in enumerate(pdf.pages, 1):
        page = f"[Page {number}]\n\n{without_controls(text)}".rstrip()
        pages.append(page)
        spans[f"page={number}"] = Span(start, start + len(page))
        start += len(page) + len("\n\n")
    return PageText(one_line(pdf.title), "\n\n".join(pages), anchors=spans)
