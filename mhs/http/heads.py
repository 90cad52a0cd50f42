"""Finding things in a head: a response's status line and headers, as received. No I/O."""

import re
from collections.abc import Iterable, MutableSequence
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from mhs.http.hops import HopFailure

ACCEPTED_ENCODINGS = "gzip, deflate, br, zstd"
REDIRECTS = frozenset({301, 302, 303, 307, 308})
OK, PARTIAL_CONTENT, NOT_MODIFIED, RANGE_NOT_SATISFIABLE = 200, 206, 304, 416
FIRST_ERROR_STATUS, UNAUTHORIZED = 400, 401
ACCEPTED, _FIRST_REDIRECT_STATUS = 202, 300
# Successes that don't bring the page. Firewalls send their challenges as 202.
NO_PAGE = {ACCEPTED: "accepted, but not answered yet", 204: "no content", 205: "no content"}
TEMPORARY_REDIRECTS = frozenset({302, 303, 307})
# What a gateway answers when the server behind it is overloaded, and also when that is broken. 508
# is shared hosting's "resource limit is reached", 520 to 524 are Cloudflare's, and 529 is of APIs.
GATEWAY_STATUSES = frozenset({502, 504, 508, *range(520, 525), 529})
TRANSIENT_STATUSES = GATEWAY_STATUSES | {408, 429, 500, 503}

_STATUS = re.compile(rb"HTTP/\d[.\d]*[ \t]+(\d{3})", re.I)
_HEAD = re.compile(
    rb"(?:\A|(?<=\n\n)|(?<=\n\r\n))HTTP(/\d[.\d]*[ \t]+\d{3}.*?(?:\n\r?\n|\Z))", re.I | re.S
)
_LOCATION = re.compile(rb"\nlocation:([^\n]*)", re.I)
_ENCODINGS = re.compile(rb"\ncontent-encoding:([^\n]*)", re.I)
# With those that mhs can't undo: such a body is refused, not passed off as the page.
_CODINGS = frozenset(b"gzip x-gzip deflate br zstd compress x-compress dcb dcz".split())
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)", re.ASCII | re.I)
_EVENT_STREAM = re.compile(rb"\ncontent-type:\s*text/event-stream", re.I)
_LONGEST_LINE = 100 * 1024  # as in libcurl
_ASCII = bytes(range(128))


class ContentRange(NamedTuple):
    start: int
    end: int  # one past the last byte
    size: int | None  # of the whole, if the server knows it


def content_range(value: str) -> ContentRange | None:
    """The value of a Content-Range header. None unless it is one valid range of bytes."""
    match = _CONTENT_RANGE.fullmatch(value)
    if not match:
        return None
    start, end = int(match[1]), int(match[2]) + 1
    size = None if match[3] == "*" else int(match[3])
    return ContentRange(start, end, size) if start < end and (size is None or end <= size) else None


def without(head: bytes, *names: str) -> bytes:
    """`head` without the headers of these names, which are in lower case."""
    starts = tuple(f"{name}:".encode() for name in names)
    kept = [line for line in head.rstrip().splitlines() if not line.lower().startswith(starts)]
    return b"\r\n".join([*kept, b"", b""])


def with_field(head: bytes, line: bytes) -> bytes:
    """`head` with one more header."""
    return b"\r\n".join([head.rstrip(), line, b"", b""])


def last_head(block: bytes) -> bytes:
    """The final response's head, without those before it or the trailers after it."""
    heads = _HEAD.findall(block)
    return b"HTTP" + bytes(heads[-1]) if heads else b""


def challenges(block: bytes) -> list[bytes]:
    """The heads of any 401 responses, which libcurl may have answered within the hop."""
    found = (b"HTTP" + head for head in _HEAD.findall(block))
    return [head for head in found if status(head) == UNAUTHORIZED]


def add_unfolded(lines: MutableSequence[bytes], line: bytes) -> None:
    """Add a line of a head. One that starts with white space continues the line before."""
    if line[:1] in b" \t" and lines and lines[-1].strip() and len(lines[-1]) < _LONGEST_LINE:
        lines[-1] = lines[-1].rstrip() + b" " + line.lstrip(b" \t")
    else:
        lines.append(line)


def defect(head: bytes) -> HopFailure | None:
    """What is wrong with a head that libcurl has accepted."""
    if not status(head):
        return HopFailure("protocol", "the response has no valid status line")
    if not head.endswith((b"\n\r\n", b"\n\n")):
        return HopFailure("truncated", "the response broke off within its headers")
    return None


def status(head: bytes) -> int:
    """0 if there is none. libcurl's own answer is 200 for any status line that it can't read."""
    if head[:13] == b"HTTP/1.1 200 " or head[:11] == b"HTTP/2 200 ":  # quicker than parsing
        return OK
    match = _STATUS.match(head)
    return int(match[1]) if match else 0


def is_event_stream(head: bytes) -> bool:
    return bool(_EVENT_STREAM.search(head))


def is_encoded(head: bytes) -> bool:
    """A quick test, for whether `encodings` is worth asking."""
    return b"\ncontent-encoding:" in head.lower()


def encodings(head: bytes) -> list[bytes]:
    """The content codings, in the order in which they were applied.

    Like a browser, this ignores a label that is no coding, such as `UTF-8` or `none`.
    """
    names = b" ".join(_ENCODINGS.findall(head)).lower().replace(b",", b" ").split()
    return [name for name in names if name in _CODINGS]


def why_not_the_page(head: bytes, method: str, sent: Iterable[tuple[str, str]]) -> str:
    """Why a response that is no error still isn't what a request with these headers asked for.

    Empty if it is. A redirect that gets here was not to be followed, and is what was asked for.
    """
    code = status(head)
    if code == NOT_MODIFIED:
        is_asked = any(name.lower() in ("if-none-match", "if-modified-since") for name, _ in sent)
        why = "" if is_asked else "not modified, though the request had no validator"
    elif _FIRST_REDIRECT_STATUS <= code < FIRST_ERROR_STATUS:
        why = "" if location(code, head) else "a redirect that can't be followed"
    else:
        why = NO_PAGE.get(code, "") if method == "GET" else ""
    return why and f"HTTP status {code}: {why}"


def location(status: int, head: bytes) -> str:
    """Where a redirect leads. Empty if this is none."""
    match = _LOCATION.search(head) if status in REDIRECTS else None
    value = match[1].strip() if match else b""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return quote_from_bytes(value, _ASCII)  # the server gets its own bytes back
