"""What kind of content a body has, and its text."""

import re
from typing import TYPE_CHECKING, Literal

from mhs.content.charset import Charset, find_charset, is_binary

if TYPE_CHECKING:
    from turbohtml import Document

Kind = Literal["html", "css", "text", "pdf", "other"]

_KINDS: dict[str, Kind] = {
    "text/html": "html",
    "application/xhtml+xml": "html",
    "text/css": "css",
    "application/pdf": "pdf",
    "application/x-pdf": "pdf",
}
_TEXT_TYPE = re.compile(
    r"text/.*|.*\+(json|xml|yaml)"
    r"|application/(x-)?(json|jsonl|ndjson|xml|javascript|yaml|toml|markdown|sh|sql)"
)
_MEDIA_TYPE = re.compile(r"\s*([\w.+-]{1,127}/[\w.+-]{1,127})", re.ASCII)
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)", re.IGNORECASE)
_EMPTY_ELEMENT = re.compile(r"""<(?!br\b)([\w:-]+)(\s(?:[^<>"']|"[^"<]*"|'[^'<]*')*)?/>""")

# Misnested tags can make a tree grow with the square of their number.
_CHEAP_SIZE, _CHEAP_TAGS = 16 << 10, 300


def media_type(content_type: str) -> str:
    """Such as `text/html`, without parameters. Empty if the header is missing or malformed."""
    found = _MEDIA_TYPE.match(content_type)
    return found[1].lower() if found else ""


def kind_of(body: bytes, content_type: str) -> Kind:
    """What the header says. The body's start counts only where the header says nothing."""
    named = media_type(content_type)
    if named in _KINDS:
        return _KINDS[named]
    if _TEXT_TYPE.fullmatch(named):
        return "text"
    if body.startswith(b"%PDF-") and (not named or named.endswith("/octet-stream")):
        return "pdf"
    if named or is_binary(body):
        return "other"
    return "html" if _HTML_START.match(body) else "text"


def is_cheap_to_parse(body: bytes) -> bool:
    """Whether it is sure to take so little time and memory that it needs no bounded worker."""
    is_packed = body.startswith(b"\x1f\x8b") or b"%PDF-" in body[:1024]
    return len(body) <= _CHEAP_SIZE and body.count(b"<") <= _CHEAP_TAGS and not is_packed


def text_of(body: bytes, content_type: str) -> str:
    """Bytes that the charset lacks become U+FFFD."""
    return body.decode(find_charset(content_type, body).codec, "replace")


def parse_html(
    body: bytes,
    content_type: str,
    charset: Charset | None = None,
    *,
    positions: bool = False,
    scripting: bool = False,
) -> "Document":
    """`charset` spares finding it again. The keywords are those of turbohtml."""
    import turbohtml

    text = body.decode((charset or find_charset(content_type, body)).codec, "replace")
    if media_type(content_type) == "application/xhtml+xml":
        text = _as_html(text)
    # As shadow roots, such templates would be out of sight of the searches and of the Markdown.
    return turbohtml.parse(
        text, positions=positions, scripting=scripting, allow_declarative_shadow_roots=False
    )


def _as_html(xhtml: str) -> str:
    """Respells what HTML reads otherwise than XML: `<script/>` is closed, and CDATA is text.

    An XML parser would refuse `&nbsp;`, which browsers know from XHTML's DTDs.
    """
    from turbohtml import escape

    first, *sections = xhtml.split("<![CDATA[")
    parts = (section.partition("]]>") for section in sections)
    text = first + "".join(escape(data, quote=False) + rest for data, _, rest in parts)
    return _EMPTY_ELEMENT.sub(r"<\1\2></\1>", text)
