"""Reading the header fields that matter to a cache. No I/O."""

import re
from collections.abc import Container, Iterable
from datetime import timezone
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from mhs import heads

_LONGEST_TIME = 2**31  # seconds. RFC 9111 lets any greater number count as this.
_MEMBER = re.compile(rb'(?:"(?:[^"\\]|\\.)*"?|[^,"])+')


class Field(NamedTuple):
    name: bytes  # in lower case
    value: bytes
    line: bytes  # as it came, without its line end


class Head(NamedTuple):
    status_line: bytes
    fields: tuple[Field, ...]

    @classmethod
    def parse(cls, head: bytes) -> "Head":
        lines: list[bytes] = []
        for line in head.rstrip(b"\r\n").split(b"\n"):
            heads.add_unfolded(lines, line.removesuffix(b"\r"))
        return cls(lines[0], tuple(field(line) for line in lines[1:] if b":" in line))

    @property
    def status(self) -> int:
        return heads.status(self.status_line)

    def values(self, name: bytes) -> list[bytes]:
        return [field.value for field in self.fields if field.name == name]

    def first(self, name: bytes) -> bytes:
        return next(iter(self.values(name)), b"")

    def only(self, names: Container[bytes]) -> "Head":
        return Head(self.status_line, tuple(f for f in self.fields if f.name in names))

    def without(self, names: Container[bytes]) -> "Head":
        return Head(self.status_line, tuple(f for f in self.fields if f.name not in names))

    def adding(self, *lines: bytes) -> "Head":
        return Head(self.status_line, self.fields + tuple(map(field, lines)))

    def with_status(self, status: bytes) -> "Head":
        return Head(self.status_line.split()[0] + b" " + status, self.fields)

    def unfinished(self) -> bytes:
        """The head without the empty line at its end, so that Age can be added."""
        return b"\r\n".join([self.status_line, *(field.line for field in self.fields), b""])


def field(line: bytes) -> Field:
    name, _, value = line.partition(b":")
    return Field(name.strip().lower(), value.strip(), line)


def members(values: Iterable[bytes]) -> list[bytes]:
    """The members of a list that may take several lines. A comma within quotes is text."""
    found = (member.strip() for value in values for member in _MEMBER.findall(value))
    return [member for member in found if member]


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
    """None if `text` is not a date."""
    try:
        moment = parsedate_to_datetime(text.decode("latin-1"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return None
