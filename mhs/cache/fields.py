"""Reading the header fields that matter to a cache. No I/O."""

import re
from collections.abc import Container, Iterable, Sequence
from datetime import timezone
from email.utils import parsedate_to_datetime
from functools import lru_cache

from mhs.http import heads

_LONGEST_TIME = 2**31  # seconds. RFC 9111 lets any greater number count as this.
_LONGEST_DATE = 64
# The three forms of RFC 9110, 5.6.7. The standard library alone would read much else too, and take
# a zone that it doesn't know for GMT.
_HTTP_DATE = re.compile(
    rb"[a-z]{3}, \d\d [a-z]{3} \d{4} \d\d:\d\d:\d\d GMT"
    rb"|[a-z]{3,6}day, \d\d-[a-z]{3}-\d\d \d\d:\d\d:\d\d GMT"
    rb"|[a-z]{3} [a-z]{3} [ \d]\d \d\d:\d\d:\d\d \d{4}",
    re.IGNORECASE,
)
_FOLD = re.compile(rb"\n[ \t]+")
_MEMBER = re.compile(rb'(?:"(?:[^"\\]|\\.)*"?|[^,"])+')


class Head:
    """A status line and header lines, without their line ends. Names are given in lower case."""

    def __init__(self, status_line: bytes, lines: list[bytes]) -> None:
        self.status_line, self.lines = status_line, lines
        self.status = heads.status(status_line)
        self.names: list[bytes] = []  # of each line
        self._values: dict[bytes, list[bytes]] = {}
        for line in lines:
            name, _, value = line.partition(b":")
            name = name.strip().lower()
            self.names.append(name)
            self._values.setdefault(name, []).append(value.strip())

    @classmethod
    def parse(cls, head: bytes) -> "Head":
        status_line, *lines = _FOLD.sub(b" ", head.replace(b"\r\n", b"\n")).split(b"\n")
        return cls(status_line, [line for line in lines if b":" in line])

    def has(self, names: Iterable[bytes]) -> bool:
        """Whether it has any of them."""
        return not self._values.keys().isdisjoint(names)

    def values(self, name: bytes) -> Sequence[bytes]:
        return self._values.get(name, ())

    def first(self, name: bytes) -> bytes:
        return self._values[name][0] if name in self._values else b""

    def lines_of(self, names: Container[bytes]) -> list[bytes]:
        return [line for name, line in zip(self.names, self.lines, strict=True) if name in names]

    def lines_without(self, names: Container[bytes]) -> list[bytes]:
        pairs = zip(self.names, self.lines, strict=True)
        return [line for name, line in pairs if name not in names]


def joined(lines: Iterable[bytes]) -> bytes:
    """Lines of a head, but not the empty one at its end, so that Age can be added."""
    return b"\r\n".join([*lines, b""])


def members(values: Iterable[bytes]) -> list[bytes]:
    """The members of a list that may take several lines. A comma within quotes is text."""
    return [bare for value in values for each in _MEMBER.findall(value) if (bare := each.strip())]


def directives(values: Iterable[bytes]) -> dict[bytes, bytes]:
    """Those of Cache-Control, with their arguments. Where one is repeated, the first counts."""
    found: dict[bytes, bytes] = {}
    for member in members(values):
        name, _, argument = member.partition(b"=")
        name = name.strip().lower()
        if name not in found or (name == b"no-cache" and not argument):  # which is the stricter
            found[name] = argument.strip().strip(b'"')
    return found


def seconds(text: bytes | None) -> int | None:
    """None if `text` is not a whole number."""
    if not text or not text.isdigit():
        return None
    return min(int(text.lstrip(b"0")[:11] or b"0"), _LONGEST_TIME)


def date(text: bytes) -> float | None:
    """None if `text` is not an HTTP date."""
    return _date(text) if 0 < len(text) <= _LONGEST_DATE else None


@lru_cache(maxsize=256)  # all responses of one second have the same Date
def _date(text: bytes) -> float | None:
    if not _HTTP_DATE.fullmatch(text):
        return None
    try:
        moment = parsedate_to_datetime(text.decode("latin-1"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return None
