"""One version of a file, and which responses may add bytes to it. No I/O.

A mirror is held to the validator that it gave first. Between mirrors, validators prove little: each
server makes its own ETags, and two files can share a size and a date. So a further mirror joins
only with the same strong ETag, or if a checksum will judge the whole in the end.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from mhs.client.download.resume import validator
from mhs.http import heads
from mhs.result import Headers, Result

_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})")
_LENGTH = re.compile(r"\d{1,18}", re.ASCII)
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
    headers = response.headers
    encoded = bool(heads.encodings(response.head))
    if response.status != heads.PARTIAL_CONTENT:
        size = _size(response.head)
        return Extent(0, size, size)
    match = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
    if encoded or not match:
        return None
    first, last, size = map(int, match.groups())
    return Extent(first, last + 1, size) if first <= last < size else None


def head_of_whole(response: Result, size: int) -> bytes:
    """The head that the response would have had, if no range had been asked for."""
    if response.status != heads.PARTIAL_CONTENT:
        return response.head
    status_line, *lines = response.head.rstrip().splitlines()
    of_range = (b"content-range:", b"content-length:", b"content-digest:", b"transfer-encoding:")
    kept = [line for line in lines if not line.lower().startswith(of_range)]
    status_line = status_line.split()[0] + b" 200 OK"
    return b"\r\n".join([status_line, *kept, b"Content-Length: %d" % size, b"", b""])


def _size(head: bytes) -> int:
    """The size on disk of the body that follows `head`."""
    headers = Headers(head)
    length = headers.get("content-length", "")
    as_sent = not heads.encodings(head) and "transfer-encoding" not in headers
    known = heads.status(head) == heads.OK and as_sent and _LENGTH.fullmatch(length)
    return int(length) if known else NO_END


@dataclass
class Version:
    size: int  # or NO_END
    heads: dict[
        str, bytes
    ]  # by mirror's key: its first, as for the whole file. In order of joining.

    @classmethod
    def begun_by(cls, mirror: str, head: bytes) -> "Version":
        return cls(_size(head), {mirror: head})

    @property
    def head(self) -> bytes:
        return next(iter(self.heads.values()))

    @property
    def is_mixed(self) -> bool:
        return len(self.heads) > 1

    def if_range(self, mirror: str) -> str | None:
        return validator(Headers(self.heads.get(mirror, b"")))

    def may_ask(self, mirror: str, joining: Joining) -> bool:
        """Whether any answer of that mirror could be admitted."""
        if heads.status(self.head) != heads.OK:
            return False
        if joining is Joining.SAME_SIZE and self.size != NO_END:
            return True
        if mirror in self.heads:
            return bool(self.if_range(mirror))
        first = Headers(self.head)
        return joining is not Joining.NEVER and "etag" in first and bool(validator(first))

    def admit(self, mirror: str, head: bytes, joining: Joining) -> bool:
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
        self.size = size
        self.heads.setdefault(mirror, head)
        return True
