"""What a conversion takes and gives."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from mhs.errors import RequestError

_PDF_PAGE = re.compile(r"(?:^|&)page=0*(\d+)", re.IGNORECASE)  # as in #page=8&zoom=100


class MarkdownOptions(NamedTuple):
    whole: bool = False  # all that the page shows, and not only its main content
    select: str | None = None  # a CSS selector for what to take in place of the main content
    drop: str | None = None  # a CSS selector for what to leave out
    links: bool = True  # False leaves out link targets and images

    def check(self) -> None:
        """Raises RequestError, a ValueError, if a selector is malformed."""
        for name, selector in ("select", self.select), ("drop", self.drop):
            if selector is not None:
                _check_selector(name, selector)


def _check_selector(name: str, selector: str) -> None:
    from turbohtml import Element

    try:
        Element("p").matches(selector)
    except (ValueError, TypeError) as error:
        raise RequestError(f"{name}: {selector!r} is not a CSS selector ({error})") from None


class Span(NamedTuple):
    """A part of the Markdown: `markdown[start:end]`. It consists of whole lines."""

    start: int
    end: int


class PageText(NamedTuple):
    title: str  # empty if it has none
    markdown: str
    left_out: float = 0.0  # the share, from 0 to 1, of the text shown that the Markdown lacks
    refresh_url: str = ""  # where the page leads, if it does nothing but refresh to another
    needs_javascript: bool = False  # it is an empty shell, which only its scripts would fill
    anchors: dict[str, Span] | None = None  # by fragment; read them with `span_of`

    def span_of(self, fragment: str) -> Span | None:
        """What a URL's fragment, without its `#`, points at: a section, a definition, a footnote
        or a PDF's page. None if there is no such place, or it is in a part that was left out."""
        anchors = self.anchors or {}
        decoded = unquote(fragment)
        names = [fragment, decoded, f"user-content-{decoded}"]  # as GitHub's Markdown has its ids
        if page := _PDF_PAGE.search(decoded):
            names.append(f"page={page[1]}")
        return next((anchors[name] for name in names if name in anchors), None)
