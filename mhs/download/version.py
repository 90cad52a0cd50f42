"""One version of a file, and which responses may add bytes to it. No I/O.

A mirror is held to the validator that it gave first. Between mirrors, validators prove little: each
server makes its own ETags, and two files can share a size and a date. So a further mirror joins
only with the same strong ETag, or if a checksum will judge the whole in the end.

For the same reason a mirror is held to the URL that its redirects led to. `/latest` may lead to
`/v1` and then to `/v2`, and nginx gives both the same ETag if they have the same size and date.
"""

import hashlib
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from mhs.http import heads, urls
from mhs.result import Headers, Result

_LENGTH = re.compile(r"\d{1,18}", re.ASCII)
# The parts of a query that differ each time that a storage service or a CDN signs the same URL.
_SIGNATURE = re.compile(
    r"(?<=[?&])(x-amz-[\w-]+|x-goog-[\w-]+|[\w-]*(signature|token|accesskeyid)|expires?|policy"
    r"|key-pair-id|sig|jwt|hmac|s[et]|sk[et])=[^&]*",
    re.IGNORECASE,
)
NO_END = 1 << 62  # stands for the end of a file whose size is unknown


class Joining(Enum):
    """What a mirror must have in common with the others."""

    SAME_SIZE = auto()
    SAME_ETAG = auto()  # and the same size
    NEVER = auto()


class Extent(NamedTuple):
    """The part of a file that a response holds."""

    start: int
    end: int  # one past the last byte
    file_size: int  # or NO_END


def extent_of(response: Result) -> Extent | None:
    """None for a range that can't be placed in the file."""
    if response.status != heads.PARTIAL_CONTENT:
        size = _size(response.head)
        return Extent(0, size, size)
    span = heads.content_range(response.headers.get("content-range", ""))
    if not span or span.size is None or heads.encodings(response.head):
        return None
    return Extent(span.start, span.end, span.size)


def head_of_whole(response: Result, size: int) -> bytes:
    """The head that the response would have had, if no range had been asked for."""
    if response.status != heads.PARTIAL_CONTENT:
        return response.head
    of_range = "content-range", "content-length", "content-digest", "transfer-encoding"
    status_line, _, fields = heads.without(response.head, *of_range).partition(b"\r\n")
    head = status_line.split()[0] + b" 200 OK\r\n" + fields
    return heads.with_field(head, b"Content-Length: %d" % size)


def stated_length(headers: Headers) -> int | None:
    """The bytes that a body has on the wire, if its headers say so."""
    length = headers.get("content-length", "")
    return int(length) if _LENGTH.fullmatch(length) and "transfer-encoding" not in headers else None


def validator(head: bytes) -> str | None:
    """What If-Range can name a response by, if its bytes on disk are those on the wire."""
    headers = Headers(head)
    if headers.get("content-encoding", "identity") != "identity":
        return None
    etag, modified = headers.get("etag"), headers.get("last-modified")
    # A weak tag vouches for no bytes, and nor does a date in the very second of the response.
    chosen = etag or (modified != headers.get("date") and modified)
    return chosen if chosen and chosen.isprintable() and not chosen.startswith("W/") else None


def key_of(url: str) -> str:
    """Stands for a URL on disk, where its password or signature must not go."""
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]


def _location_of(response: Result) -> str:
    """Where it came from. With an ETag to vouch for the file, the URL's signature may change."""
    url = response.final_url
    return key_of(_SIGNATURE.sub("", url) if "etag" in response.headers else url)


def _size(head: bytes) -> int:
    """The size on disk of the body that follows `head`."""
    length = stated_length(Headers(head))
    is_as_sent = heads.status(head) == heads.OK and not heads.encodings(head)
    return length if is_as_sent and length is not None else NO_END


@dataclass
class Version:
    size: int  # or NO_END
    # By mirror's key, in order of joining: its first head, as for the whole, uncompressed file.
    heads: dict[str, bytes]
    locations: dict[str, str] = field(default_factory=dict)  # likewise: where its URL led
    _has_several_locations: bool = False

    @classmethod
    def begun_by(cls, mirror: str, head: bytes, response: Result | None = None) -> "Version":
        return cls(
            _size(head), {mirror: head}, {mirror: _location_of(response)} if response else {}
        )

    @property
    def head(self) -> bytes:
        return next(iter(self.heads.values()))

    @property
    def is_mixed(self) -> bool:
        return len(self.heads) > 1 or self._has_several_locations

    def if_range(self, mirror: str) -> str | None:
        return validator(self.heads.get(mirror, b""))

    def may_ask(self, mirror: str, joining: Joining) -> bool:
        """Whether any answer of that mirror could be admitted."""
        if heads.status(self.head) != heads.OK:
            return False
        if joining is Joining.SAME_SIZE and self.size != NO_END:
            return True
        if mirror in self.heads:
            return bool(self.if_range(mirror))
        has_strong_etag = "etag" in Headers(self.head) and bool(validator(self.head))
        return joining is not Joining.NEVER and has_strong_etag

    def admit(self, mirror: str, head: bytes, response: Result, joining: Joining) -> bool:
        """Whether a response is of this version. If so, its mirror is held to it from now on."""
        size = _size(head)
        if size == NO_END or self.size not in (size, NO_END) or not self.may_ask(mirror, joining):
            return False
        size_suffices = joining is Joining.SAME_SIZE and self.size != NO_END
        if mirror in self.heads or not size_suffices:
            old, new = Headers(self.heads.get(mirror, self.head)), Headers(head)
            # A 206 may leave the date out.
            same_date = new.get("last-modified") in (None, old.get("last-modified"))
            if new.get("etag") != old.get("etag") or not same_date:
                return False
        if mirror in self.heads and self._has_moved(mirror, response):
            if not size_suffices:
                return False
            self._has_several_locations = True
        if mirror not in self.heads or self.size == NO_END:
            self.heads[mirror] = head
        self.size = size
        self.locations.setdefault(mirror, _location_of(response))
        return True

    def _has_moved(self, mirror: str, response: Result) -> bool:
        if mirror in self.locations:
            return self.locations[mirror] != _location_of(response)
        # Releases up to 1.1 noted no location. After a redirect, a date alone is too little.
        is_redirected = response.final_url != urls.parse(response.url)[0]
        return is_redirected and "etag" not in response.headers
