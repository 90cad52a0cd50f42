"""The requests that one download has under way, and the part of the file that each may write."""

from time import monotonic
from typing import Any, Protocol

from mhs.download.partial import ByteRange, PartialFile
from mhs.download.pieces import EVERYTHING, BodyCall, Mirror, Piece
from mhs.download.version import Extent
from mhs.request import Options

_MOST_SKIPPED = 256 << 10  # bytes that are already there. For more, a new request is cheaper.


class Requester(Protocol):
    """Makes the requests of one download."""

    def start(self, url: str, options: Options) -> BodyCall: ...

    def cancel(self, call: Any) -> None: ...


class RunningPieces:
    def __init__(self, requester: Requester, file: PartialFile) -> None:
        self.pieces: list[Piece] = []
        self.attempts = 0
        self.began = monotonic()
        self._requester = requester
        self._file = file

    def of(self, mirror: Mirror) -> list[Piece]:
        return [piece for piece in self.pieces if piece.mirror is mirror]

    def start(self, mirror: Mirror, span: ByteRange | None, if_range: str | None = None) -> None:
        """Ask for `span`, or else for the whole file without a Range header."""
        piece = Piece(mirror, self.call(mirror, span, if_range), span or EVERYTHING, bool(span))
        for other in self.of(mirror):
            piece.had_company = other.had_company = True
        self.add(piece)

    def add(self, piece: Piece) -> None:
        self.pieces.append(piece)
        self.attempts += 1

    def call(self, mirror: Mirror, span: ByteRange | None, if_range: str | None = None) -> BodyCall:
        headers = {"If-Range": if_range} if if_range else {}
        if span:
            to_the_end = span == EVERYTHING or span.end >= self._file.version.size
            last = "" if to_the_end else span.end - 1
            headers |= {"Range": f"bytes={span.start}-{last}", "Accept-Encoding": "identity"}
        options = mirror.options_for(headers, monotonic() - self.began)
        return self._requester.start(mirror.url, options)

    def hand_over(self, piece: Piece, extent: Extent) -> None:
        """Give a response the missing bytes at its start, also if another piece had them."""
        position, end = self._file.gap_from(extent.start)
        end = min(end, extent.end)
        if position - extent.start > _MOST_SKIPPED or position >= end > 0:
            self.cancel(piece)
            return
        for other in self.pieces:
            if other.receiving and other.position > position:
                end = min(end, other.position)
            elif other.receiving:
                other.end = min(other.end, position)
        piece.position, piece.end = position, end
        piece.begin(extent, monotonic())

    def cancel_the_needless(self) -> None:
        for piece in list(self.pieces):
            if piece.receiving:
                # One that is at its response's end may finish, which keeps its connection open.
                needless = piece.position >= piece.end and piece.next_byte < piece.response_end
            else:
                piece.position, end = self._file.gap_from(piece.asked.start)
                piece.end = min(end, piece.asked.end)
                overtaken = piece.position - piece.asked.start > _MOST_SKIPPED
                # A piece that has written those bytes itself is waiting for the engine's retry.
                needless = piece.position >= piece.end or (
                    overtaken and piece.next_byte == piece.asked.start
                )
            if needless:
                self.cancel(piece)

    def cancel(self, piece: Piece) -> None:
        self.remove(piece)
        self._requester.cancel(piece.call)
        if piece.is_overdue(monotonic()):
            piece.mirror.silent = not any(other.receiving for other in self.of(piece.mirror))

    def cancel_all(self, but: Piece | None = None) -> None:
        for piece in [piece for piece in self.pieces if piece is not but]:
            self.cancel(piece)

    def cancel_probe(self, piece: Piece) -> None:
        if piece.probe:
            self._requester.cancel(piece.probe)
        piece.probe = None

    def remove(self, piece: Piece) -> None:
        self.pieces.remove(piece)
        self.cancel_probe(piece)
        if (rate := piece.final_rate(monotonic())) is not None:
            piece.mirror.rate = rate
