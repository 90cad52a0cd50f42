"""A file whose links can be pointed elsewhere, again and again, without parsing it. No I/O.

A *slot* is the span of the file that holds a link's address. A comment at the file's end has the
table of its slots, with the URL that each stands for. The table is in the file so that no crash
can leave one without the other. docs/crawl.md has its format.
"""

import base64
import os
import re
from collections.abc import Sequence
from typing import IO, Literal, NamedTuple

import msgspec
from zlib_ng import zlib_ng

_COMMENTS = {"html": (b"<!--", b"-->"), "css": (b"/*", b"*/")}
_LABEL = b"mhs-links-1 "
_TABLE_END = re.compile(rb" (\d{1,10})(-->|\*/)\n\Z")
_LONGEST_END = 16
_QUICKEST = 1  # level of compression


class LinkTarget(NamedTuple):
    """What one or more slots of a file stand for."""

    url: str  # without a fragment
    has_fragment: bool  # whether one follows the slot
    absolute: str  # the URL, escaped for where the slot is: in an attribute, or in CSS
    local: str = ""  # the way to a file, if the slot holds that instead


class SlotTable(NamedTuple):
    targets: list[LinkTarget]
    slots: list[int]  # the number of each slot's target, in the file's order
    gaps: list[int]  # the bytes before each slot, and then those after the last one


class SlotMarker:
    """Puts marks around URLs, so that they are found again after a serializer has escaped them."""

    def __init__(self) -> None:
        self._mark = f"m{os.urandom(12).hex()}"  # no page can guess it, and nothing escapes it
        self._links: list[tuple[str, bool]] = []

    def mark(self, url: str, has_fragment: bool) -> str:
        self._links.append((url, has_fragment))
        return f"{self._mark}{len(self._links) - 1}-{url}{self._mark}"

    def finish(self, marked: bytes, kind: Literal["html", "css"]) -> bytes:
        """The file, without the marks and with its table."""
        pieces = marked.split(self._mark.encode())
        numbers = {piece: number for number, piece in enumerate(dict.fromkeys(pieces[1::2]))}
        targets, texts = [], []
        for piece in numbers:
            link, _, text = piece.partition(b"-")
            targets.append(LinkTarget(*self._links[int(link)], text.decode()))
            texts.append(text)
        slots = [numbers[piece] for piece in pieces[1::2]]
        pieces[1::2] = [texts[number] for number in slots]
        table = SlotTable(targets, slots, list(map(len, pieces[::2])))
        return b"".join([*pieces, _comment(table, kind)])


def read_table(file: IO[bytes]) -> SlotTable | None:
    """None if the file doesn't end in one, as after an edit."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _LONGEST_END, 0))
    end = _TABLE_END.search(file.read())
    if not end or (start := size - len(end[0]) - int(end[1])) < 0:
        return None
    file.seek(start)
    try:
        return _decode(zlib_ng.decompress(base64.b64decode(file.read(int(end[1])))))
    except (ValueError, zlib_ng.error, msgspec.DecodeError):  # type: ignore[misc]
        return None


def refill(data: bytes, table: SlotTable, local: Sequence[str]) -> bytes:
    """The file with `local[n]` in the slots of target n, or with its URL where that is empty."""
    old_sizes = [len((target.local or target.absolute).encode()) for target in table.targets]
    targets = [LinkTarget(*old[:3], way) for old, way in zip(table.targets, local, strict=True)]
    texts = [(target.local or target.absolute).encode() for target in targets]
    pieces: list[bytes] = []
    position = 0
    for gap, number in zip(table.gaps, table.slots, strict=False):
        pieces += data[position : position + gap], texts[number]
        position += gap + old_sizes[number]
    pieces.append(data[position : position + table.gaps[-1]])
    pieces.append(
        _comment(table._replace(targets=targets), "css" if data.endswith(b"*/\n") else "html")
    )
    return b"".join(pieces)


_decode = msgspec.json.Decoder(SlotTable).decode


def _comment(table: SlotTable, kind: str) -> bytes:
    packed = base64.b64encode(zlib_ng.compress(msgspec.json.encode(table), _QUICKEST))
    opening, closing = _COMMENTS[kind]
    return b"\n%b%b%b %d%b\n" % (opening, _LABEL, packed, len(packed), closing)
