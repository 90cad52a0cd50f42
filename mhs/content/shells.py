"""Whether a page is an app's empty shell, for callers that make no Markdown of it.

markdown/stubs.py has the test, which needs a parsed page. Most pages are spared that, since a
glance at their start finds more text than a shell has.
"""

import re

from mhs.content.media import kind_of

NEEDS_SCRIPTS = "the page is empty until its scripts have run; --render auto runs them"
STILL_EMPTY = "the page is still empty after its scripts have run"

_SCRIPT = re.compile(rb"<script", re.IGNORECASE)
_SKIPPED_OR_TEXT = re.compile(
    rb"<(script|style|template|noscript|svg|title|nav|header|footer|dialog)\b"
    rb"(?:[^<]+|<(?!/\1))*|<!--(?:[^-]+|-(?!->))*|<[^<>]*>\s*([^<]*)",
    re.IGNORECASE,
)
_SIGN_OF_AN_APP = re.compile(
    rb"""id=["']?(?:root|app|_|svelte|q-app|react-root|swagger-ui)|<redoc|<app-root"""
    rb"|ng-view|ui-view|data-reactroot|display: ?none| hidden[ >=]"
    rb"|<main[^>]{0,200}>.{0,200}?</main",
    re.DOTALL,
)
# Bytes of text that rule a shell out. Beside an app's root there may be menus and hidden dialogs.
_ENOUGH_TEXT, _ENOUGH_BESIDE_AN_APP = 400, 4000


def may_be_shell(body: bytes) -> bool:
    """It is quick, and parses nothing."""
    if not _SCRIPT.search(body):
        return b"\0" in body[:100]  # UTF-16
    text, enough = 0, 0
    for piece in _SKIPPED_OR_TEXT.finditer(body):
        text += len(piece[2] or b"")
        if text > _ENOUGH_TEXT:
            enough = enough or (_SIGN_OF_AN_APP.search(body) and _ENOUGH_BESIDE_AN_APP) or 1
            if text > enough:
                return False
    return True


def is_shell(body: bytes, content_type: str, url: str) -> bool:
    from mhs.content.markdown import MarkdownOptions, page_markdown

    if kind_of(body, content_type) != "html" or not may_be_shell(body):
        return False
    return page_markdown(body, content_type, url, MarkdownOptions(whole=True)).needs_javascript
