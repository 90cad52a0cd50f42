"""RFC 9111 for a shared cache: what is stored, and when it may be used again.

These are pure functions, which are told the time. docs/cache.md lists where they are stricter
than the RFC, and what the option `max_age` adds to it.
"""

import re
from email.utils import formatdate
from http import HTTPStatus
from typing import NamedTuple

from mhs.cache import fields
from mhs.cache.entry import LARGEST_HEAD, Entry
from mhs.cache.fields import Head
from mhs.cache.query import Query
from mhs.errors import TransferError
from mhs.http import heads, urls

COOKIE_FIELDS = frozenset({b"set-cookie", b"set-cookie2"})
SERVER_FAILURES = frozenset({500, 502, 503, 504})

_HEURISTIC_STATUSES = frozenset({200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501})
_KNOWN_STATUSES = frozenset(status.value for status in HTTPStatus)
# These answer something in the request that is no part of the key, or tell one client to wait.
_ABOUT_THE_REQUEST = frozenset({206, 304, 407, 408, 412, 416, 417, 428, 429, 431, 511})
_HEURISTIC_SHARE = 0.1  # of the time since the last change
_LONGEST_HEURISTIC_LIFETIME = 24 * 3600
_CLOCK_TOLERANCE = 1.0
_LENGTHS = re.compile(rb"\ncontent-length:([^\n]*)", re.I).findall
_NEVER_STORED = COOKIE_FIELDS | {
    b"age",
    b"authentication-info",
    b"connection",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authentication-info",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}
# These describe the stored bytes, which a 304 doesn't change.
_NEVER_UPDATED = frozenset(
    b"content-digest content-encoding content-length content-md5 content-range etag".split()
)


class Reuse(NamedTuple):
    source: str  # as in `Result.cache`
    wants_refresh: bool = False


FRESH = Reuse("hit")
SHARED = Reuse("shared")  # it came while this request waited for it
STALE = Reuse("stale")  # which the request accepts
STALE_WHILE_REVALIDATING = Reuse("stale", wants_refresh=True)


def may_store(head: Head, query: Query, now: float) -> bool:
    status, said = head.status, _directives(head)
    if query.no_store or b"private" in said or b"*" in _vary(head):
        return False
    # Beside must-understand, no-store is only for caches that don't know that directive.
    if b"no-store" in said and b"must-understand" not in said:
        return False
    if status < heads.OK or status in _ABOUT_THE_REQUEST or len(_whole(head)) > LARGEST_HEAD:
        return False
    if b"must-understand" in said and status not in _KNOWN_STATUSES:
        return False
    if query.has_authorization and not said.keys() & {b"public", b"s-maxage", b"must-revalidate"}:
        return False
    lifetime = _explicit_lifetime(head, said, _date(head) or now)
    if status in heads.REDIRECTS:
        # Its target may depend on the cookie, which the next client wouldn't get.
        return not head.has(COOKIE_FIELDS)
    if status in _HEURISTIC_STATUSES:
        return True
    # An error that is stale from the start would only push out a page that can be validated.
    return b"public" in said if lifetime is None else lifetime > 0


def entry_for(
    head: Head, address: str, now: float, seconds_taken: float, set_cookie: bool = False
) -> Entry:
    """The entry for a head that has come `now`, as yet without its body and its variant."""
    said, sent = _directives(head), _date(head)
    sent = now if sent is None else sent
    modified = fields.date(head.first(b"last-modified"))
    set_cookie = set_cookie or head.has(COOKIE_FIELDS)

    lifetime = _explicit_lifetime(head, said, sent)
    may_guess = not set_cookie and (head.status in _HEURISTIC_STATUSES or b"public" in said)
    if lifetime is None and may_guess and modified is not None:
        lifetime = min(max(0, sent - modified) * _HEURISTIC_SHARE, _LONGEST_HEURISTIC_LIFETIME)
    age = _stated_age(head)
    if age is None or lifetime is None:
        lifetime = 0

    no_cache = said.get(b"no-cache") == b""
    # With an argument, no-cache only names fields that mustn't be passed on.
    named = b",".join([said.get(b"no-cache", b""), *head.values(b"connection")]).lower()
    kept = head.lines_without(_NEVER_STORED.union(fields.members([named])))
    if not head.values(b"date"):
        kept.append(b"Date: " + formatdate(now, usegmt=True).encode())
    codings = heads.encodings(_whole(head)) if head.values(b"content-encoding") else []
    return Entry(
        asked=now - seconds_taken,
        born=now - max(now - sent, (age or 0) + seconds_taken),
        stored=now,
        lifetime=lifetime,
        stale_while_revalidate=fields.seconds(said.get(b"stale-while-revalidate")) or 0,
        stale_if_error=fields.seconds(said.get(b"stale-if-error")) or 0,
        modified=sent if modified is None else modified,
        size=0,
        status=head.status,
        no_cache=no_cache,
        never_stale=no_cache
        or (set_cookie and not lifetime)
        or bool(said.keys() & {b"must-revalidate", b"proxy-revalidate", b"s-maxage"}),
        set_cookie=set_cookie,
        addresses=tuple(address.split(" ")),
        vary=b",".join(sorted(_vary(head))),
        variant="",
        codings=b",".join(name.removeprefix(b"x-") for name in codings),
        etag=head.first(b"etag"),
        last_modified=head.first(b"last-modified") if modified is not None else b"",
        body_id="",
        head=fields.joined([head.status_line, *kept]),
        body=b"",
    )


def with_length(entry: Entry, size: int) -> Entry | None:
    """`entry`, for a body of `size` bytes. None if its head promised another size."""
    stated = fields.members(_LENGTHS(entry.head))
    if any(length.lstrip(b"0") != (b"%d" % size).lstrip(b"0") for length in stated):
        return None
    if stated or entry.status == HTTPStatus.NO_CONTENT:
        return entry._replace(size=size)
    return entry._replace(size=size, head=entry.head + b"Content-Length: %d\r\n" % size)


def updated_head(entry: Entry, not_modified: Head) -> Head:
    """The stored head, with the fields of a 304 in place of its own."""
    old, updated = Head.parse(entry.head), set(not_modified.names) - _NEVER_UPDATED
    lines = old.lines_without(updated | {b"date"}) + not_modified.lines_of(updated)
    return Head(old.status_line, lines)


def accepts(query: Query, entry: Entry) -> bool:
    """Whether the request could decode the stored body."""
    if not entry.codings:
        return True
    others = query.codings.get(b"*", False)
    return all(query.codings.get(name, others) for name in entry.codings.split(b","))


def reuse(entry: Entry, query: Query, now: float, waiting_since: float = 0) -> Reuse | None:
    """On what ground `entry` answers the request. None if the origin must be asked."""
    if query.no_cache or now < entry.stored - _CLOCK_TOLERANCE:  # or the clock was set back
        return None
    if not entry.owner_is_known:
        return None
    if 0 < waiting_since <= entry.stored and _may_share(entry, query, waiting_since):
        return SHARED
    age = now - entry.born
    if query.oldest is not None and age >= query.oldest:
        return None
    if query.max_age is not None:
        if max(0, now - entry.stored) >= query.max_age:
            return None
        if entry.status < heads.FIRST_ERROR_STATUS:
            return FRESH
    if age + query.min_fresh < entry.lifetime and not entry.no_cache:
        return FRESH
    if entry.never_stale or query.min_fresh:
        return None
    if age < entry.lifetime + entry.stale_while_revalidate:
        return STALE_WHILE_REVALIDATING
    return STALE if age < entry.lifetime + query.max_stale else None


def is_shareable(entry: Entry) -> bool:
    """Whether those who waited for this response may have it too (RFC 9111, section 4)."""
    if entry.no_cache:
        return False
    if entry.lifetime:
        return entry.asked - entry.born < entry.lifetime  # or it was stale before it was sent
    # Where the origin gives no lifetime, a cache may guess one: here, the time of the transfer.
    head = Head.parse(entry.head)
    is_stated = _explicit_lifetime(head, _directives(head), entry.stored) is not None
    return not (is_stated or entry.never_stale)


def _may_share(entry: Entry, query: Query, waiting_since: float) -> bool:
    """The age counts as it was when the request was made, however long the body then took."""
    age = max(0, waiting_since - entry.born)
    if query.oldest is not None and age >= query.oldest:
        return False
    if (entry.lifetime or query.min_fresh) and age + query.min_fresh >= entry.lifetime:
        return False
    return is_shareable(entry)


def stands_in_for_error(entry: Entry, query: Query, now: float) -> bool:
    """stale-if-error, which the response or the request may have asked for."""
    allowed = max(entry.stale_if_error, query.stale_if_error)
    if not entry.owner_is_known:
        return False
    if not allowed or entry.never_stale or query.no_cache or entry.status in SERVER_FAILURES:
        return False
    return now - entry.born < entry.lifetime + allowed


def validators(entry: Entry) -> tuple[tuple[str, str], ...]:
    """The headers that ask the origin whether `entry` is still right."""
    if not heads.OK <= entry.status < HTTPStatus.MULTIPLE_CHOICES:
        return ()  # a 304 would speak of the page, and not of this error or redirect
    pairs = [("If-None-Match", entry.etag), ("If-Modified-Since", entry.last_modified)]
    if not entry.owner_is_known:  # only a strong tag shows that this request gets the same bytes
        pairs = pairs[:1] if entry.etag.startswith(b'"') else []
    return tuple(
        (name, value.decode("latin-1"))
        for name, value in pairs
        if value and min(value) >= ord(" ")  # a control character has no place in a request
    )


def is_same_version(entry: Entry, head: Head) -> bool:
    """Whether a head without a body shows that it describes the stored one."""
    if etag := head.first(b"etag"):
        return etag == entry.etag
    last_modified = entry.last_modified if entry.owner_is_known else b""
    return bool(last_modified) and head.first(b"last-modified") == last_modified


def names_another_version(entry: Entry, not_modified: Head) -> bool:
    """Whether a 304 is about something other than `entry` (RFC 9111, 4.3.4)."""
    if etag := not_modified.first(b"etag"):
        # nginx weakens the tag of a body that it compresses, but not that of the 304.
        return etag.removeprefix(b"W/") != entry.etag.removeprefix(b"W/")
    modified = fields.date(not_modified.first(b"last-modified"))
    return not entry.etag and modified not in (None, entry.modified)


def supersedes(head: Head, entry: Entry, query: Query) -> bool:
    """Whether this response shows that `entry` is out of date."""
    status = head.status
    if status == heads.PARTIAL_CONTENT or (query.is_head and status == entry.status):
        names_a_version = head.has((b"etag", b"last-modified"))
        return names_a_version and not is_same_version(entry, head)
    if query.is_head or status in _ABOUT_THE_REQUEST:
        return False
    return status < heads.FIRST_ERROR_STATUS or status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def invalidated_urls(url: str, head: Head) -> set[str]:
    """What this response to an unsafe method may have changed."""
    if head.status >= heads.FIRST_ERROR_STATUS:
        return set()
    found = {url}
    for name in (b"location", b"content-location"):
        if value := head.first(name):
            try:
                other, origin, _ = urls.parse_fully(value.decode(errors="replace"), url)
            except TransferError:
                continue
            if url.startswith(origin.prefix + "/"):  # no site may clear another's pages
                found.add(other)
    return found


def _whole(head: Head) -> bytes:
    return fields.joined([head.status_line, *head.lines])


def _directives(head: Head) -> dict[bytes, bytes]:
    return fields.directives(head.values(b"cache-control"))


def _date(head: Head) -> float | None:
    return fields.date(head.first(b"date"))


def _vary(head: Head) -> set[bytes]:
    return {name.lower() for name in fields.members(head.values(b"vary"))}


def _explicit_lifetime(head: Head, said: dict[bytes, bytes], sent: float) -> float | None:
    """None if the origin gave none. One that can't be read has run out."""
    for name in (b"s-maxage", b"max-age"):
        if name in said:
            return fields.seconds(said[name]) or 0
    if not (lines := head.values(b"expires")):
        return None
    expires = fields.date(lines[0]) if len(lines) == 1 else None
    return 0 if expires is None else max(0, expires - sent)


def _stated_age(head: Head) -> int | None:
    """None if it can't be told, and then the response counts as stale."""
    lines = head.values(b"age") or [b"0"]
    return fields.seconds(lines[0].partition(b",")[0].strip()) if len(lines) == 1 else None
