"""Making the response to a request from a stored one: whole, a range, or a 304. No I/O."""

from http import HTTPStatus
from typing import NamedTuple

from mhs.cache.bodies import BodyFile
from mhs.cache.entry import Entry
from mhs.cache.fields import Head, joined
from mhs.cache.query import Query
from mhs.http import heads

_NOT_IN_A_304 = frozenset(
    {b"content-encoding", b"content-language", b"content-length", b"content-range", b"content-type"}
)
_NOT_IN_A_206 = frozenset({b"content-digest", b"content-length", b"content-md5", b"content-range"})


class Hit(NamedTuple):
    head: bytes
    body: bytes | BodyFile  # as sent, so still content-encoded
    source: str  # "hit", "revalidated", "shared" or "stale"
    refresh: bool  # whether to repeat the request in the background, with no-cache


NOT_STORED = Hit(b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n", b"", "hit", False)


def answer(entry: Entry, query: Query, now: float) -> tuple[bytes, bytes | range]:
    """The head, and the body. For a body that has its own file, that is the part to be read."""
    age = b"Age: %d\r\n\r\n" % (now - entry.born if now > entry.born else 0)
    if query.is_plain:
        return entry.head + age, range(entry.size) if entry.body_id else entry.body
    head, part = _select(entry, query)
    return head + age, part if entry.body_id and part else entry.body[part.start : part.stop]


def _select(entry: Entry, query: Query) -> tuple[bytes, range]:
    whole, nothing = range(entry.size), range(0)
    if _client_has(entry, query):
        lines = Head.parse(entry.head).lines_without(_NOT_IN_A_304)
        return _with_status(entry, b"304 Not Modified", lines), nothing
    if query.is_head:
        return entry.head, nothing
    if not (query.range and whole and entry.status == heads.OK and _range_applies(entry, query)):
        return entry.head, whole
    part, head = whole[query.range], Head.parse(entry.head)
    if part:
        status, span = b"206 Partial Content", b"%d-%d" % (part[0], part[-1])
        lines = head.lines_without(_NOT_IN_A_206)
    else:
        status, span = b"416 Range Not Satisfiable", b"*"
        lines = head.lines_of({b"date", b"etag", b"last-modified"})
    lines += b"Content-Range: bytes %b/%d" % (span, entry.size), b"Content-Length: %d" % len(part)
    return _with_status(entry, status, lines), part


def _with_status(entry: Entry, status: bytes, lines: list[bytes]) -> bytes:
    version = entry.head.split(maxsplit=1)[0]
    return joined([version + b" " + status, *lines])


def _client_has(entry: Entry, query: Query) -> bool:
    if entry.status >= HTTPStatus.MULTIPLE_CHOICES:
        return False
    if query.if_none_match:
        tags = {tag.removeprefix(b"W/") for tag in query.if_none_match}
        return b"*" in tags or entry.etag.removeprefix(b"W/") in tags
    return query.if_modified_since is not None and entry.modified <= query.if_modified_since


def _range_applies(entry: Entry, query: Query) -> bool:
    """A weak tag doesn't promise the same bytes, so it never satisfies If-Range."""
    wanted = query.if_range
    return not wanted or (wanted in (entry.etag, entry.last_modified) and wanted[:2] != b"W/")
