"""A libcurl easy handle with its callbacks: one hop of one transfer at a time.

Handles are pooled, and keep their options from one hop to the next, so a plain GET costs one
setopt. A handle that could carry something over to another client (cookies, a password, Digest
state) is closed instead.

The write callback only collects chunks. When there is more to do, it puts the handle on the
flow's `attention` list, and past twice its portion it pauses until the engine has done it.
"""

import errno
import os
import socket
from collections import deque
from time import monotonic
from typing import TYPE_CHECKING, Any

import pycurl

from mhs import heads
from mhs.engine.body import meter
from mhs.engine.body.decoder import Decoder, encodings
from mhs.engine.curl import codes
from mhs.engine.curl.options import apply_shape
from mhs.engine.routes import Route
from mhs.engine.transfer import Transfer
from mhs.hops import HopRequest
from mhs.result import Facts, Progress, Result

if TYPE_CHECKING:
    from mhs.engine.engine import Engine

SAMPLE_EVERY = 0.25
MOST_HEADER_LINES = 2000
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_HANDSHAKE_PATIENCE = 0.5
_LARGEST_POOLED_BODY = 4096
_PLAIN = HopRequest()
_UNANSWERED = ("reset", "the connection closed before a response came")


class Handle:
    __slots__ = (
        "away",
        "begun",
        "chunks",
        "connects",
        "curl",
        "decoder",
        "due",
        "ended",
        "engine",
        "failure",
        "flagged",
        "flushed",
        "last",
        "lines",
        "loop",
        "mark",
        "moved",
        "obstacle",
        "paused",
        "reusable",
        "route",
        "samples",
        "sent",
        "shape",
        "size",
        "transfer",
        "unwanted",
        "waits",
    )

    # Set for each hop.
    transfer: Transfer
    begun: float
    away: float  # the engine's `away` at `begun`
    due: float  # when the next write asks for a sample
    mark: int  # the size past which the next write asks for attention
    last: float  # when the latest write came

    def __init__(self, engine: "Engine") -> None:
        self.engine = engine
        self.loop = engine.loop
        self.chunks: list[bytes] = []
        # libcurl bounds the headers, but not trailers or an FTP server's talk.
        self.lines: deque[bytes] = deque(maxlen=MOST_HEADER_LINES)
        self.size = 0
        self.shape = _PLAIN
        self.route: Route | None = None
        self.waits: bool | None = False
        self.reusable = True
        self.sent = False  # the server may have acted on the request; kept if it can't be repeated
        self.forget()
        self.curl = curl = pycurl.Curl()
        for option, value in engine.common_options:
            curl.setopt(option, value)
        curl.setopt(pycurl.WRITEFUNCTION, self._write)
        curl.setopt(pycurl.HEADERFUNCTION, self.lines.append)
        curl.setopt(pycurl.OPENSOCKETFUNCTION, self._open_socket)
        curl.setopt(pycurl.SOCKOPTFUNCTION, self._adopt_socket)
        curl.setopt(pycurl.RESOLVER_START_FUNCTION, self._lookup_starts)

    def forget(self) -> None:
        """Reset what only a connecting, long, large or failed hop changes."""
        self.connects = False  # rather than using a kept-alive connection
        self.flushed = 0
        self.unwanted = False  # the body is to be dropped
        self.flagged = False
        self.paused = False
        self.decoder: Decoder | None = None
        self.ended = False  # libcurl has finished, but the decoder hasn't
        self.obstacle: tuple[str, str] | None = None  # why the latest address wasn't tried
        self.samples: deque[meter.Sample] | None = None
        self.moved: tuple[int, float] | None = None  # bytes so far, and since when
        self.failure: tuple[str, str] | None = None

    @property
    def may_repeat(self) -> bool:
        return self.shape.repeatable or not self.sent

    def set_shape(self, shape: HopRequest, route: Route) -> None:
        previous, self.shape = self.shape, shape
        if shape == previous:
            return
        curl = self.curl
        apply_shape(curl, shape)
        write = self._write_paced if shape.bandwidth else self._write
        # For HEAD with FTP, libcurl makes up headers and writes them as the body.
        curl.setopt(pycurl.WRITEFUNCTION, len if shape.method == "HEAD" else write)
        if shape.verbatim_url:
            start = 0 if route.relayed else len(route.origin.prefix)
            curl.setopt(pycurl.REQUEST_TARGET, shape.verbatim_url[start:])
        if not shape.repeatable:
            curl.setopt(pycurl.PREREQFUNCTION, self._before_request)
            # Some proxies close after every reply without saying so, which would fail this request.
            curl.setopt(pycurl.FRESH_CONNECT, int(route.relayed))
            if route.multiplexed is not False:
                curl.setopt(pycurl.DEBUGFUNCTION, self._overhear)
                curl.setopt(pycurl.VERBOSE, 1)
        if shape.cookies:
            self.transfer.channel._cookies().attach(curl)
        bulky = len(shape.body or b"") > _LARGEST_POOLED_BODY
        marked = shape.auth or shape.cookies or shape.verbatim_url
        self.reusable = shape.repeatable and not (marked or bulky)

    def scout(self, route: Route) -> None:
        route.scout = self
        if not route.literal:
            self.engine.queue.lookups.add(route)
        self.reusable = False
        self.curl.setopt(pycurl.PREREQFUNCTION, self._before_request)
        if route.lookup_failure:
            # libcurl remembers a failed lookup, also one that failed only for the moment.
            self.curl.setopt(pycurl.DNS_CACHE_TIMEOUT, 0)

    def set_route(self, route: Route) -> None:
        if route.proxy != (self.route.proxy if self.route else ""):
            self.curl.setopt(pycurl.PROXY, route.proxy.encode())
        # Without PIPEWAIT, simultaneous HTTP/2 requests each open a connection. With it, against
        # HTTP/1.1, they all wait for the first response. So it is for origins known to multiplex.
        self.curl.setopt(pycurl.PIPEWAIT, int(bool(route.multiplexed)))
        self.route, self.waits = route, route.multiplexed

    def _write(self, data: bytes) -> int | None:
        self.last = now = self.loop.now
        size = self.size + len(data)
        if size > self.mark or now > self.due:
            if size > self.transfer.plan.max_body and size > self.most_on_the_wire():
                self.failure = self.too_large()
                return 0
            self.flag()
            if self.size - self.flushed > 2 * self.engine.flow.portion:
                self.paused = True
                return pycurl.WRITEFUNC_PAUSE
        self.size = size
        self.chunks.append(data)
        return None

    def _write_paced(self, data: bytes) -> int | None:
        # libcurl's own limiter works in bursts of a second, and starts afresh after each pause.
        if self.lead() <= 0:
            return self._write(data)
        self.flag()
        self.paused = True
        return pycurl.WRITEFUNC_PAUSE

    def lead(self) -> float:
        """Seconds by which this hop is ahead of its bandwidth."""
        bandwidth = self.shape.bandwidth
        return self.size / bandwidth - self.engine.watchdog.spent(self) if bandwidth else 0

    def most_on_the_wire(self) -> int:
        """Compression can add a little, and max_body counts a body without it."""
        most = self.transfer.plan.max_body
        return most + most // 8 + 1024 if encodings(self.header_block()) else most

    def cause(self, code: int, message: str) -> tuple[str, str]:
        """The failure that libcurl's error stands for."""
        assert self.route
        if self.obstacle and code == pycurl.E_COULDNT_CONNECT:
            return self.obstacle if self.may_repeat else _UNANSWERED
        return codes.explain(code, message, bool(self.route.proxy))

    def too_large(self) -> tuple[str, str]:
        return "too_large", f"the body exceeds max_body ({self.transfer.plan.max_body})"

    def flag(self) -> None:
        if not self.flagged:
            self.flagged = True
            self.engine.flow.attention.append(self)

    def _lookup_starts(self, *_: object) -> int:
        self.engine.multi.epoch += 1
        return 0

    def _open_socket(self, purpose: int, address: Any) -> socket.socket | int:
        engine, route = self.engine, self.route
        assert route
        engine.multi.epoch += 1
        self.connects = True
        if route.scout is self and route.multiplexed is None:
            engine.queue.looked_up(route)
            self.loop.call_later(_HANDSHAKE_PATIENCE, engine.queue.clear, route)
        elif route.scout is self:
            engine.queue.clear(route)
        refusal = None if route.proxy else engine.guard.refusal(*address.addr[:2])
        if refusal:
            self.obstacle = ("blocked", f"refused by the egress guard: {refusal}")
            return pycurl.SOCKET_BAD
        self.obstacle = None
        try:
            # pycurl makes its own copy of the descriptor, so there must be room for two.
            engine.opening = socket.socket(address.family, address.socktype, address.protocol)
            os.close(os.dup(engine.opening.fileno()))
        except OSError as error:
            engine.close_opening()
            if error.errno in _SHORTAGES:
                self.obstacle = ("starved", "")
            return pycurl.SOCKET_BAD
        return engine.opening

    def _adopt_socket(self, fd: int, purpose: int) -> int:
        self.engine.close_opening()
        os.set_inheritable(fd, False)
        return pycurl.SOCKOPT_OK

    def _before_request(self, *_: object) -> int:
        assert self.route
        if self.route.scout is self:
            self.engine.queue.clear(self.route)
        if self.shape.repeatable:
            return pycurl.PREREQFUNC_OK
        # When a kept-alive connection dies without an answer, libcurl sends the request again,
        # although the server may have acted on it.
        if self.sent and not any(heads.status(line) in (401, 407) for line in self.lines):
            self.failure = _UNANSWERED
            return pycurl.PREREQFUNC_ABORT
        self.sent = True
        self.lines.clear()
        return pycurl.PREREQFUNC_OK

    def _overhear(self, kind: int, text: bytes) -> None:
        # A refused HTTP/2 stream is safe to send again, and only libcurl's log tells of one.
        if kind == pycurl.INFOTYPE_TEXT and (b"refused by" in text or b"REFUSED_STREAM" in text):
            self.sent = False

    def header_block(self) -> bytes:
        """The last response's head. An interim one, a challenge or a proxy's may come before."""
        block = b"".join(self.lines)
        if self.failure and not self.curl.getinfo(pycurl.RESPONSE_CODE):
            return b""  # at most a proxy has answered
        if block.find(b"\n\r\n") + 3 == len(block) and block[:5] == b"HTTP/":
            return block
        return heads.last_head(block)

    def head(self, transfer: Transfer) -> Result | None:
        if not (self.size or (self.lines and not self.lines[-1].strip())):
            return None
        head = self.header_block()
        facts = Facts(0, transfer.attempts, 0, 0, 0, 0, 0, transfer.target.encode())
        return Result(transfer.url, heads.status(head), None, "", head, b"", facts)

    def sample(self) -> None:
        if self.samples is None:
            self.samples = deque([(self.begun, 0)], maxlen=12)
        self.samples.append((self.last, self.curl.getinfo(pycurl.SIZE_DOWNLOAD_T)))
        self.due = self.loop.now + SAMPLE_EVERY

    def history(self) -> list[meter.Sample]:
        samples = list(self.samples or [(self.begun, 0)])
        if self.size:
            samples.append((self.last, self.curl.getinfo(pycurl.SIZE_DOWNLOAD_T)))
        return samples

    def progress(self) -> Progress:
        info = self.curl.getinfo
        if not self.lines:
            # Until libcurl has looked at a pooled handle, it shows the previous hop's figures.
            started = self.engine.multi.acted_at > self.begun
            connected = started and info(pycurl.PRETRANSFER_TIME_T) > 0
            return Progress("connected" if connected else "connecting", 0, None, 0)
        received, total = info(pycurl.SIZE_DOWNLOAD_T), info(pycurl.CONTENT_LENGTH_DOWNLOAD_T)
        rate = meter.rate(self.history(), monotonic())
        return Progress("receiving", received, None if total < 0 else total, rate)
