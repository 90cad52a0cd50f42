"""From a fetched page to the part of its text that a reader asks for.

`mhs get` and `mhs mcp` both go through `read_part`. It parses what a stranger sent, so they call
it in a bounded worker.
"""

import sys
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from mhs.content.markdown import MarkdownOptions, PageText, Span, page_markdown, page_source
from mhs.content.markdown.spans import heading_spans
from mhs.content.media import kind_of
from mhs.content.parts.layout import TextForm, lay_out, without_links
from mhs.content.parts.outline import Outline, outline_of
from mhs.content.parts.passages import SearchResults, find_passages
from mhs.content.shells import NEEDS_SCRIPTS, STILL_EMPTY
from mhs.errors import TransferError
from mhs.text import suggest

_LONGEST_TITLE = 200
_MOST_NAMES_COMPARED = 5000


class FetchedBody(NamedTuple):
    body: bytes
    content_type: str
    url: str  # the final one
    is_rendered: bool = False  # whether a browser has made the body, by running the page's scripts


class Wanted(NamedTuple):
    options: MarkdownOptions = MarkdownOptions()
    raw: bool = False  # the source, in place of Markdown
    fragment: str = ""
    find: str = ""
    outline: bool = False
    start: int = 0  # an index into the whole text, also where there is a fragment
    length: int = 5000  # the most characters for passages or an outline

    @property
    def needs_layout(self) -> bool:
        return bool(self.fragment or self.find or self.outline)


class Reading(NamedTuple):
    page: PageText
    options: MarkdownOptions  # that made it. For a part outside the main content, they are wider.
    span: Span  # what to read, search or outline
    section: Span | None = None  # the fragment's, if `span` lies in it
    no_section: str = ""  # says so, if the page lacks the fragment
    findings: SearchResults | None = None
    outline: Outline | None = None
    is_whole: bool = True  # False if the text has reached the bound on its length


def accept_header(wanted: Wanted) -> str:
    """A site's own Markdown is best, unless the options need its HTML."""
    if wanted.raw or wanted.options.whole or wanted.options.select or wanted.options.drop:
        return "text/html, */*;q=0.8"
    return "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5"


def fragment_of(url: str) -> str:
    """Empty if it names no place in the page, as an app's route or a highlight doesn't."""
    fragment = url.strip().partition("#")[2].partition(":~:")[0]
    return "" if fragment.startswith(("/", "!")) else fragment


def read_part(
    fetched: FetchedBody,
    wanted: Wanted,
    known: Mapping[MarkdownOptions, PageText] | None = None,
    most_characters: int = sys.maxsize,
) -> Reading:
    """`known` has the pages of earlier readings, by their options, to spare converting again.
    Text past `most_characters` is dropped.

    If the page has a `refresh_url`, the caller should read that instead. Raises TransferError.
    """

    def read(options: MarkdownOptions) -> Reading:
        page = (known or {}).get(options)
        if page is None or (wanted.needs_layout and page.anchors is None):
            page = _convert(fetched, wanted, options, most_characters)
        reading = _choose_part(page, _form_of(fetched, wanted), options, wanted)
        return reading._replace(is_whole=len(page.markdown) < most_characters)

    reading = read(wanted.options)
    finds_nothing = reading.findings is not None and not reading.findings.passages
    is_main_content = not (wanted.options.whole or wanted.options.select)
    if is_main_content and reading.page.left_out and not reading.page.refresh_url:
        if reading.no_section:
            wider = read(wanted.options._replace(whole=True))
            return reading if wider.no_section else wider
        if finds_nothing and not (wanted.start or reading.section):
            wider = read(wanted.options._replace(whole=True))
            return wider if wider.findings and wider.findings.passages else reading
    return reading


def _convert(
    fetched: FetchedBody, wanted: Wanted, options: MarkdownOptions, most_characters: int
) -> PageText:
    if wanted.raw:
        page = page_source(fetched.body, fetched.content_type)
    else:
        page = page_markdown(
            fetched.body,
            fetched.content_type,
            fetched.url.partition("#")[0],
            options,
            anchors=wanted.needs_layout,
        )
    if page.needs_javascript and fetched.is_rendered:
        raise TransferError("render", STILL_EMPTY)
    if page.needs_javascript:
        raise TransferError("needs_javascript", NEEDS_SCRIPTS)
    is_html = kind_of(fetched.body, fetched.content_type) == "html"
    if not (options.links or is_html) and _form_of(fetched, wanted) == "markdown":
        page = page._replace(markdown=without_links(page.markdown), anchors=None)
    text = page.markdown[:most_characters]
    anchors = page.anchors and {
        name: Span(start, min(end, len(text)))
        for name, (start, end) in page.anchors.items()
        if start < len(text)
    }
    return page._replace(title=page.title[:_LONGEST_TITLE], markdown=text, anchors=anchors)


def _form_of(fetched: FetchedBody, wanted: Wanted) -> TextForm:
    if wanted.raw:
        return "plain"
    kind = kind_of(fetched.body, fetched.content_type)
    if kind == "pdf":
        return "pdf"
    # Many servers send Markdown files as text/plain.
    is_named = fetched.url.partition("?")[0].lower().endswith((".md", ".mdx", ".markdown"))
    is_llms_txt = fetched.url.endswith(("/llms.txt", "/llms-full.txt"))
    is_markdown = kind == "html" or "markdown" in fetched.content_type.lower()
    return "markdown" if is_markdown or is_named or is_llms_txt else "plain"


def _choose_part(
    page: PageText, form: TextForm, options: MarkdownOptions, wanted: Wanted
) -> Reading:
    reading = Reading(page, options, Span(wanted.start, len(page.markdown)))
    if page.refresh_url:
        return reading
    if wanted.fragment:
        section = _section_of(page, form, wanted.fragment)
        if section is None:
            # To a browser, #top is the start of any page.
            is_top = wanted.fragment.lower() == "top"
            complaint = "" if is_top else _no_section(page, form, wanted.fragment)
            reading = reading._replace(no_section=complaint)
        elif not wanted.start or section.start <= wanted.start < section.end:
            span = Span(max(wanted.start, section.start), section.end)
            reading = reading._replace(span=span, section=section)
    if not (wanted.find or wanted.outline):
        return reading
    anchors = page.anchors or {}
    if wanted.outline:
        layout = lay_out(page.markdown, form, anchors)
        return reading._replace(outline=outline_of(layout, reading.span, wanted.length))
    layout = lay_out(page.markdown, form, anchors, longest=wanted.length // 2)
    findings = find_passages(layout, reading.span, wanted.find, wanted.length)
    return reading._replace(findings=findings)


def _section_of(page: PageText, form: TextForm, fragment: str) -> Span | None:
    section = page.span_of(fragment)
    if section is None and form == "markdown":
        # Some sites' scripts give the headings their ids, which are made from the words.
        return heading_spans(page.markdown).get(unquote(fragment).lower())
    return section


def _no_section(page: PageText, form: TextForm, fragment: str) -> str:
    names = list(page.anchors or {})
    asked = "#" + unquote(fragment)[:100]
    if form == "pdf":
        return f"the PDF has no {asked!r}; it has #page=1 to #page={len(names)}"
    near = (f"#{name[:100]}" for name in names[:_MOST_NAMES_COMPARED])
    return f"the page has no {asked!r}{suggest(asked, near)}"
