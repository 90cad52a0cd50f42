"""Passing one transfer's response on to the client, framed anew for its connection."""

from collections.abc import Callable
from typing import Any

from mhs.errors import Cause
from mhs.frontend import Body
from mhs.result import Result
from mhs_frontends.http_parser import RequestHead
from mhs_frontends.proxy.messages import response_lines
from mhs_frontends.proxy.refusals import ProxyRefusal
from mhs_frontends.proxy.wire import ClientWire

_PROXY_CHALLENGE = 407
_NO_CONTENT, _NOT_MODIFIED = 204, 304


class ResponseRelay:
    """It is the transfer's `stream`, and `done` is its `on_done`."""

    __slots__ = ("_left", "_on_end", "_request", "_wire", "closes", "is_chunked", "writes")

    def __init__(
        self, wire: ClientWire, request: RequestHead, closes: bool, on_end: Callable[[], None]
    ) -> None:
        self.closes = closes  # the connection ends with this response
        self.writes = 0
        self.is_chunked = False
        self._wire = wire
        self._request = request
        self._on_end = on_end
        self._left: int | None = None  # bytes of an announced length

    def begin(self, tag: Any, head: Result) -> None:
        if self.writes:  # a second attempt, and what the first has sent can't be taken back
            self.break_off()
        elif refusal := _refusal_for(head):
            self._wire.write(refusal.reply(self._request.method))
            self._wire.close()
        else:
            self._wire.write(self._head(head, None))

    def chunk(self, tag: Any, data: bytes) -> None:
        if not data:  # which as a chunk would end the body
            return
        self.writes += 1
        if self._left is not None:
            self._left -= len(data)
            if self._left < 0:
                self.break_off()
                return
        self._wire.write(b"%x\r\n%b\r\n" % (len(data), data) if self.is_chunked else data)

    def done(self, tag: Any, result: Result, body: Body | None) -> None:
        refusal = _refusal_for(result) if result.error or result.status < 200 else None
        if not self.writes and refusal:
            self._wire.write(refusal.reply(self._request.method, self.closes))
        elif not self.writes:
            head = self._head(result, len(result.body))
            self._wire.write(head if self._left == 0 else head + result.body)
        else:
            self.chunk(tag, result.body)
            if refusal or self._left:
                self.break_off()
                return
            if self.is_chunked:
                self._wire.write(b"0\r\n\r\n")
        self._on_end()

    def break_off(self) -> None:
        """End the connection so that the client can tell that its response is incomplete."""
        if self.is_chunked or self._left is not None:
            self._wire.transport.close()
        else:
            self._wire.transport.reset()

    def _head(self, result: Result, whole_size: int | None) -> bytes:
        self.writes += 1
        lines, length = response_lines(result.head)
        if result.status == _NO_CONTENT:
            length, self._left = None, 0
        elif result.status == _NOT_MODIFIED or self._request.method == b"HEAD":
            self._left = 0  # the length is that of the body which a GET would have had
        else:
            self._left = length = length if whole_size is None else whole_size
            # An HTTP/1.0 client knows no chunks. Its connection's end tells it the body's.
            self.is_chunked = length is None and not self._request.is_http_1_0
        if length is not None:
            lines.append(b"Content-Length: %d" % length)
        elif self.is_chunked:
            lines.append(b"Transfer-Encoding: chunked")
        lines.append(b"Connection: close\r\n\r\n" if self.closes else b"\r\n")
        return b"\r\n".join(lines)


def _refusal_for(result: Result) -> ProxyRefusal | None:
    if result.status == _PROXY_CHALLENGE:  # which the client would take for this proxy's
        message = "the next server wants a proxy's login (see proxy under [engine])"
        return ProxyRefusal(502, message, "proxy")
    if result.error and result.cause is not Cause.STATUS:
        return ProxyRefusal.for_result(result)
    if result.status < 200:
        return ProxyRefusal(502, "the origin gave no final response", "protocol")
    return None
