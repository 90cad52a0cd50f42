"""Making the response to a request from a stored one: whole, a range, or a 304. No I/O."""

from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from mhs import heads
from mhs.cache.bodies import BodyFile
from mhs.cache.entry import Entry
from mhs.cache.fields import Head
from mhs.cache.query import Query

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


def answer(
    entry: Entry, query: Query, now: float, body_file: Callable[[Entry, range], BodyFile]
) -> tuple[bytes, bytes | BodyFile]:
    """The head and the body. `body_file` gives a part of a body that has its own file."""
    head, part = (entry.head, range(entry.size)) if query.is_plain else _select(entry, query)
    head = b"%bAge: %d\r\n\r\n" % (head, max(0, now - entry.born))
    if entry.body_id and part:
        return head, body_file(entry, part)
    return head, entry.body[part.start : part.stop]


def _select(entry: Entry, query: Query) -> tuple[bytes, range]:
    whole, nothing = range(entry.size), range(0)
    if _client_has(entry, query):
        head = Head.parse(entry.head).without(_NOT_IN_A_304)
        return head.with_status(b"304 Not Modified").unfinished(), nothing
    if query.is_head:
        return entry.head, nothing
    if not (query.range and whole and entry.status == heads.OK and _range_applies(entry, query)):
        return entry.head, whole
    part, head = whole[query.range], Head.parse(entry.head)
    if part:
        span = b"%d-%d" % (part[0], part[-1])
        head = head.without(_NOT_IN_A_206).with_status(b"206 Partial Content")
    else:
        span = b"*"
        head = head.only({b"date", b"etag", b"last-modified"})
        head = head.with_status(b"416 Range Not Satisfiable")
    lines = b"Content-Range: bytes %b/%d" % (span, entry.size), b"Content-Length: %d" % len(part)
    return head.adding(*lines).unfinished(), part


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
