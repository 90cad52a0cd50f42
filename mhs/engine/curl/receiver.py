"""The receiving half of a handle: what has arrived in the present hop, and libcurl's figures on it.

The write callback only collects chunks. When there is more to do, it flags the handle for its body
pump, and past twice its portion it pauses until the pump has taken them.
"""

from collections import deque
from collections.abc import Callable

import pycurl

from mhs.engine.curl.options import READ_SIZE
from mhs.engine.curl.shared import SharedCurlState
from mhs.engine.routes import Route
from mhs.engine.transfer import Transfer
from mhs.http import heads
from mhs.http.hops import HopFailure, HopRequest, too_large

MOST_HEADER_LINES = 2000
# libcurl calls back for every chunk in what it has read, be they of one byte each. Once the hop is
# paused it joins them itself, and reads no further.
_MOST_CHUNKS = 256
_SHORT_READ = 16 * 1024
_FEW_STREAMS = 8
_MOST_HEADS = 4  # in one hop: interim ones, a challenge, a proxy's, trailers
_LINE_OVERHEAD = 100  # bytes, in Python and libcurl together
_CONNECT_TIME = pycurl.PRETRANSFER_TIME_T
_FIRST_BYTE_TIME = pycurl.STARTTRANSFER_TIME_T


_PLAIN_GET = HopRequest()


class HopReceiver:
    __slots__ = (
        "_drain_at_size",
        "_loop",
        "_number",
        "_shared",
        "_taken",
        "_used_hard",
        "attended_at",
        "began",
        "chunks",
        "curl",
        "failure",
        "flagged",
        "last_write_at",
        "lines",
        "paused",
        "request",
        "route",
        "size",
        "suspended_before",
        "transfer",
    )

    # Set for each hop.
    transfer: Transfer
    began: float
    suspended_before: float  # the clock's suspended_seconds when it began
    last_write_at: float
    _drain_at_size: int  # past this size, the next write flags the handle

    def __init__(self, shared: SharedCurlState, route: Route) -> None:
        self._shared = shared
        self._loop = shared.loop
        self.route = route
        self.chunks: list[bytes] = []
        # libcurl bounds the headers, but not trailers or an FTP server's talk.
        self.lines: deque[bytes] = deque(maxlen=MOST_HEADER_LINES)
        self.size = 0  # of the body so far, as it came over the wire
        self.request = _PLAIN_GET
        self.curl = pycurl.Curl()
        self._number: Callable[[int], int] = self.curl.getinfo
        self._reset()

    def _reset(self) -> None:
        """Undo what only a connecting, long, large or failed hop changes."""
        self.failure: HopFailure | None = None
        self.flagged = False
        self.paused = False
        self.attended_at = 0  # the number of lines plus the size, when its pump last looked
        self._used_hard = False  # whether this method is due
        self._taken = 0  # how much of `size` has left `chunks`

    # The head, and libcurl's figures

    def age(self) -> float:
        """Seconds that the engine has had for this hop."""
        return self._shared.clock.now() - (self.began - self.suspended_before)

    def head(self) -> bytes:
        """The last response's head. An interim one, a challenge or a proxy's may come before."""
        block = b"".join(self.lines)
        if self.failure and not self._number(pycurl.RESPONSE_CODE):
            return b""  # at most a proxy has answered
        if block.find(b"\n\r\n") + 3 == len(block) and block[:5] == b"HTTP/":
            return block
        return heads.last_head(block)

    @property
    def has_final_head(self) -> bool:
        """Whether a head has come to its end, and libcurl won't go on to another."""
        if self.size or not self.lines or self.lines[-1].strip():
            return self.size > 0
        status = self._number(pycurl.RESPONSE_CODE)  # 0 after a proxy's answer to CONNECT
        answers_it = {401: self.request.auth, 407: self.route.proxy}.get(status)
        return status >= 200 and self.route.is_http and not answers_it

    def bytes_kept_for_head(self) -> int:
        """Here, and in libcurl's own copy. Raises TransferError if that passes max_header."""
        size = sum(map(len, self.lines))
        if size > _MOST_HEADS * self._shared.max_header or len(self.lines) == MOST_HEADER_LINES:
            raise self._head_too_large().as_error()
        return 2 * size + _LINE_OVERHEAD * len(self.lines)

    def _head_too_large(self) -> HopFailure:
        bounds = f"max_header ({self._shared.max_header}) or {MOST_HEADER_LINES} lines"
        return HopFailure("too_large", f"the headers exceed {bounds}")

    def bytes_kept_while_paused(self) -> int:
        """About what would pile up here and in libcurl, if nobody took the body."""
        most, length = READ_SIZE + 2 * self._shared.portion, self.announced_length()
        return most if length is None else min(most, length - self._taken)

    @property
    def is_connected(self) -> bool:
        # Until libcurl has looked at a pooled handle, it shows the previous hop's figures.
        return self._shared.multi.acted_at > self.began and self._number(_CONNECT_TIME) > 0

    def microseconds_to_connect(self) -> int:
        return self._number(_CONNECT_TIME)

    def microseconds_to_first_byte(self) -> int:
        return self._number(_FIRST_BYTE_TIME)

    def received(self) -> int:
        return self._number(pycurl.SIZE_DOWNLOAD_T)

    def announced_length(self) -> int | None:
        length = self._number(pycurl.CONTENT_LENGTH_DOWNLOAD_T)
        return None if length < 0 else length

    def stages(self) -> int:
        """The heads that have come to their end, interim ones too, or an FTP server's replies."""
        return sum(not (self.route.is_http and line.strip()) for line in self.lines)

    def bytes_moved(self) -> int:
        return sum(map(len, self.lines)) + self.received() + self._number(pycurl.SIZE_UPLOAD_T)

    def retry_after(self) -> int:
        return self._number(pycurl.RETRY_AFTER)

    # The body

    def _write(self, data: bytes) -> int | None:
        self.last_write_at = self._loop.now
        size, chunks = self.size + len(data), self.chunks
        if size > self._drain_at_size or len(chunks) >= _MOST_CHUNKS:
            if size > self.transfer.plan.max_body and size > self.most_on_the_wire():
                self.failure = self.too_large()
                return 0
            self.flag()
            if self.size - self._taken > 2 * self._shared.portion or len(chunks) >= _MOST_CHUNKS:
                if not (self._shares_connection() and self._shared.overflow(self)):
                    self.paused = True
                    return pycurl.WRITEFUNC_PAUSE
                if self.failure:
                    return 0
                chunks = self.chunks
        self.size = size
        chunks.append(data)
        return None

    def _shares_connection(self) -> bool:
        if self.route.multiplexed is None:
            self.route.note_protocol(multiplexed=not self.head().startswith(b"HTTP/1"))
        return bool(self.route.multiplexed)

    def _write_paced(self, data: bytes) -> int | None:
        # libcurl's own limiter works in bursts of a second, and starts afresh after each pause.
        if self.lead() <= 0:
            return self._write(data)
        self.flag()
        self.paused = True
        return pycurl.WRITEFUNC_PAUSE

    def lead(self) -> float:
        """Seconds by which this hop is ahead of its bandwidth."""
        bandwidth = self.request.bandwidth
        return self.size / bandwidth - self.age() if bandwidth else 0

    def most_on_the_wire(self) -> int:
        """Compression can add a little, and max_body counts a body without it."""
        most = self.transfer.plan.max_body
        return most + most // 8 + 1024 if heads.encodings(self.head()) else most

    def too_large(self) -> HopFailure:
        return too_large(self.transfer.plan.max_body)

    def flag(self) -> None:
        """Ask for the body pump's attention."""
        if not self.flagged:
            self.flagged = self._used_hard = True
            self._shared.flagged.append(self)

    def unflag(self) -> None:
        """Its pump attends to it."""
        crowded = self.route.multiplexed and self.route.running > _FEW_STREAMS
        if crowded or len(self.chunks) >= _MOST_CHUNKS:
            # libcurl works through all that it reads, and for every stream, in a single call.
            self.curl.setopt(pycurl.BUFFERSIZE, _SHORT_READ)
        self.flagged = False
        self.attended_at = len(self.lines) + self.size

    def take_chunks(self) -> list[bytes]:
        chunks, self.chunks = self.chunks, []
        self._taken, self._used_hard = self.size, True
        self._drain_at_size = min(self.size + self._shared.portion, self.transfer.plan.max_body)
        return chunks
