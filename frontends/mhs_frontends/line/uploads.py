"""Streamed request bodies in stream mode: `room` frames out, `#upload` pieces in.

See docs/stream.md. The pieces are taken out of the input before it is cut into lines.
"""

import re
from functools import partial

from mhs import RequestError, frames
from mhs.frontend import StreamedBody, Transport
from mhs_frontends.line.lines import LineBuffer

_MARK = frames.UPLOAD.encode()
_PIECE = re.compile(_MARK + rb"([!-~]{1,64}) (\d{1,19}) (\d{1,18})\s*").fullmatch
_SMALLEST_GRANT = 32 * 1024


class _Incoming:
    """One request's body. It counts bytes from its start."""

    def __init__(self, body: StreamedBody) -> None:
        self.body = body
        self.received = 0
        self.granted = 0


class Uploads:
    def __init__(self, transport: Transport) -> None:
        self.open: dict[bytes, _Incoming] = {}  # by id, until their last piece
        self._transport = transport
        self._piece_for: _Incoming | None = None  # None if its request has ended
        self._piece_left = 0

    def begin(self, id: bytes, announced: object) -> StreamedBody:
        """`announced` is the request's key `upload`. Raises RequestError."""
        if announced is not True and not (type(announced) is int and 0 <= announced < 2**62):
            raise RequestError("upload must be the body's length, or true if that is unknown")
        length = None if announced is True else int(announced)
        body = self._transport.channel.upload(length, partial(self._grant, id))
        self.open[id] = _Incoming(body)
        return body

    def _grant(self, id: bytes) -> None:
        if incoming := self.open.get(id):
            more = incoming.received + incoming.body.room - incoming.granted
            if more >= _SMALLEST_GRANT:
                incoming.granted += more
                self._transport.write(frames.room(id, more))

    def cut(self, data: bytes, most: int, buffer: LineBuffer) -> bytes:
        """Take bytes of a piece, or else give `buffer` up to `most`. Returns what is left."""
        if self._piece_left:
            part = data[: self._piece_left]
            self._piece_left -= len(part)
            if self._piece_for:
                self._piece_for.received += len(part)
                self._piece_for.body.write(part)
            return data[len(part) :]
        # Stop after a line that may announce a piece.
        start = 0 if buffer.unfinished[:1] == b"#" else data.find(_MARK, 0, most)
        end = data.find(b"\n", start, most) + 1 if start >= 0 else 0
        buffer.feed(data[: end or most])
        if end and isinstance(line := buffer.lines[-1], bytes) and (match := _PIECE(line)):
            buffer.lines.pop()
            self._begin_piece(match[1], int(match[2]), int(match[3]))
        return data[end or most :]

    def _begin_piece(self, id: bytes, offset: int, length: int) -> None:
        self._piece_left = length
        incoming = self._piece_for = self.open.get(id)
        if not incoming:
            return
        if offset != incoming.received:
            self._fail(id, f"a piece begins at {offset}, after {incoming.received} bytes")
        elif length and (offset >= incoming.granted or length > frames.LARGEST_UPLOAD_PIECE):
            self._fail(id, "a piece came while there was no room, or is larger than 256 KiB")
        elif not length:
            self.open.pop(id).body.end()

    def _fail(self, id: bytes, message: str) -> None:
        self._piece_for = None
        self.open.pop(id).body.fail(message)

    def break_deadlock(self) -> None:
        """No piece can be read until a request ends, and none will without one."""
        if all(each.received - each.body.taken <= 1 for each in self.open.values()):
            # One that has no room yet may be queued behind one that has.
            for id in [id for id, each in self.open.items() if each.granted][:1]:
                self._fail(id, "its body is stuck behind requests past max_pages or max_memory")

    def fail_all(self) -> None:
        for id in list(self.open):
            self._fail(id, "the client's input ended before the request body did")
