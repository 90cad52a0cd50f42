"""A stored response, and its bytes in a file.

The file has these parts, in order. Numbers are little-endian, and times are seconds since 1970.

32 bits           the CRC-32 of `2:`, the file's path below entries/, and all that follows
7 doubles         the fields of Entry from `asked` to `modified`
64 bits, 16 bits  the body's size, and the status
3 bytes           `no_cache`, `never_stale` and `set_cookie`
32 bits           the head's size
7 lines           the fields from `addresses` to `body_id`
the rest          the head, and then the body, unless that has a file of its own

The first layout, which mhs 1.1 wrote, lacks the `2:` and the first double.
"""

import struct
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from mhs.tuples import new_tuple

LARGEST_INLINE_BODY = 32 * 1024
LARGEST_HEAD = 64 * 1024
MOST_ADDRESSES = 64
LARGEST_FILE = LARGEST_INLINE_BODY + 3 * LARGEST_HEAD  # a head's values are repeated before it

_CHECKSUM = struct.Struct("<I")
_NUMBERS = struct.Struct("<7dQH3?I")
_AFTER_LAYOUT = crc32(b"2:")  # where a checksum starts, unless it is of the first layout
_NEVER = struct.pack("<d", 0)
_LINES = 7


class Entry(NamedTuple):
    """All that a lookup needs is worked out beforehand, so that a hit parses no header."""

    asked: float  # when its request went out. 0 in the first layout.
    born: float  # the time at which its age was 0
    stored: float  # when it was whole, or last validated
    lifetime: float
    stale_while_revalidate: float
    stale_if_error: float
    modified: float  # by Last-Modified, or else by Date
    size: int  # of the body
    status: int
    no_cache: bool
    never_stale: bool
    set_cookie: bool  # whether it came with one
    addresses: tuple[str, ...]  # that it came from, or that have validated it
    vary: bytes  # header names, sorted, with commas between
    variant: str  # a keyed hash of the request's values for them
    codings: bytes  # with commas between
    etag: bytes
    last_modified: bytes
    body_id: str  # names the file of a body that is too large to be here
    head: bytes  # without Age and the final empty line
    body: bytes

    @property
    def owner_is_known(self) -> bool:
        """The first layout's names left out most request headers, though any can be a secret."""
        return bool(self.asked)


def encode(entry: Entry, name: str) -> bytes:
    """The checksum covers the file's `name`, so that no entry can pass for another."""
    numbers = _NUMBERS.pack(*entry[: Entry._fields.index("addresses")], len(entry.head))
    lines = (
        " ".join(entry.addresses).encode(),
        entry.vary,
        entry.variant.encode(),
        entry.codings,
        entry.etag,
        entry.last_modified,
        entry.body_id.encode(),
    )
    data = numbers + b"\n".join((*lines, entry.head + entry.body))
    return _CHECKSUM.pack(crc32(data, crc32(name.encode(), _AFTER_LAYOUT))) + data


def decode(data: bytes, name: str) -> Entry | None:
    """None if the data is damaged. Each hit from a file pays for every step here."""
    try:
        [checksum], data, label = _CHECKSUM.unpack_from(data), data[_CHECKSUM.size :], name.encode()
        if checksum != crc32(data, crc32(label, _AFTER_LAYOUT)):
            if checksum != crc32(data, crc32(label)):
                return None
            data = _NEVER + data  # the first layout lacks `asked`
        numbers = _NUMBERS.unpack_from(data)
        lines = data[_NUMBERS.size :].split(b"\n", _LINES)
        sources, vary, variant, codings, etag, last_modified, body_id, rest = lines
        head_size = numbers[-1]
        others = (
            tuple(sources.decode().split(" ")),
            vary,
            variant.decode(),
            codings,
            etag,
            last_modified,
            body_id.decode(),
            rest[:head_size],
            rest[head_size:],
        )
    except (struct.error, ValueError):
        return None
    return new_tuple(Entry, numbers[:-1] + others)
