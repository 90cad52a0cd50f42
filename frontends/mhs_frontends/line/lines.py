"""Cutting input into lines, with a bound on their length. No I/O."""

from collections import deque
from typing import NamedTuple

KEPT = 256  # bytes from each end of a dropped line
MARK = b"\xef\xbb\xbf"  # the byte-order mark, with which some editors open a file


class TooLong(NamedTuple):
    """Stands for a line that was dropped. It comes at once, without waiting for the line's end."""

    start: bytes


class TooLongEnd(NamedTuple):
    """Follows each TooLong, when the dropped line has ended."""

    end: bytes


Line = bytes | TooLong | TooLongEnd


class LineBuffer:
    """Lines come out of `lines` without their LF, but with the CR of a CRLF.

    The limit depends on what the lines before have meant, so the buffer doesn't know it. Its
    owner checks the length of whole lines, and drops an unfinished one that has grown too long.
    """

    def __init__(self) -> None:
        self.lines: deque[Line] = deque()
        self.unfinished = bytearray()
        self._dropping = False

    def feed(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        if whole:
            self.unfinished += whole[0]
            first = bytes(self.unfinished)
            self.lines.append(TooLongEnd(first[-KEPT:]) if self._dropping else first)
            self.lines.extend(whole[1:])
            self.unfinished = bytearray()
            self._dropping = False
        self.unfinished += rest
        if self._dropping:
            del self.unfinished[:-KEPT]

    def drop_unfinished(self) -> None:
        if not self._dropping:
            self._dropping = True
            self.lines.append(TooLong(bytes(self.unfinished[:KEPT])))
            self.unfinished = self.unfinished[-KEPT:]

    def end(self) -> None:
        """The input has ended. A last line counts even without its LF."""
        if self.unfinished:
            self.feed(b"\n")
