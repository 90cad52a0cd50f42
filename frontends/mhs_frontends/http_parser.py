"""Reading HTTP/1 requests, for the HTTP frontend and the proxy. No I/O.

httptools checks the headers and decodes chunks. It can't be paused, so it is never given bytes past
the end of a message. The request line is read here, because httptools refuses what real clients
send: methods that it doesn't know, and URLs with bytes beyond ASCII.
"""

import contextlib
import re
from typing import NamedTuple

import httptools

_TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]"
_REQUEST_LINE = re.compile(rb"(%b{1,64}) ([!-~\x80-\xff]+) HTTP/1\.([01])\r\n" % _TOKEN).match
_START_OF_A_REQUEST = re.compile(rb"%b{1,64}(?: |\Z)|\r\Z" % _TOKEN).match
_EMPTY_LINES = re.compile(rb"(?:\r\n)+").match
_BARE_LINE_FEED = re.compile(rb"(?<!\r)\n").search
_END = b"\r\n\r\n"  # of a head, and of a chunked body
_STAND_IN_LINE = b"POST / HTTP/1.1\r\n"
_MOST_HEADERS = 1000
_LARGEST_KEPT_BLOCK = 4096
_CHUNKED_STEP = 4096  # bytes, where chunks are tiny or full of empty lines

NOT_HTTP = "this is not a whole, valid HTTP/1.1 request"


class MalformedRequest(Exception):
    """Its message never quotes the request, which may hold a secret."""

    def __init__(self, status: int = 400, message: str = NOT_HTTP) -> None:
        super().__init__(message)
        self.status = status


class HeaderBlock(NamedTuple):
    """A request's headers. Values are Latin-1, standing for bytes."""

    pairs: list[tuple[str, str]]
    fields: dict[str, str]  # by lower-case name; repeated ones are joined
    connection: frozenset[str]  # the words of Connection, in lower case
    body_length: int | None  # None if the body is chunked


class RequestHead(NamedTuple):
    method: bytes
    target: bytes
    is_http_1_0: bool
    headers: HeaderBlock

    @property
    def keeps_alive(self) -> bool:
        return not self.is_http_1_0 and "close" not in self.headers.connection

    @property
    def expects_continue(self) -> bool:
        expectation = self.headers.fields.get("expect", "")
        return not self.is_http_1_0 and expectation.lower() == "100-continue"


class _HeaderCollector:
    def __init__(self) -> None:
        self.pairs: list[tuple[str, str]] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.pairs.append((name.decode("latin-1"), value.strip(b" \t").decode("latin-1")))


class _ChunkedBody:
    """Trailers are dropped as they come."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.is_complete = False
        self.on_body = self.pieces.append

    def on_message_complete(self) -> None:
        self.is_complete = True


class RequestParser:
    """Add what arrives to `buffer`. After each `next_head`, call `next_body` while `in_body`."""

    def __init__(self, max_header: int) -> None:
        self.buffer = bytearray()
        self.in_body = False
        self._max_header = max_header
        self._searched = 0  # how much of an unfinished head has been looked at
        self._body_left = 0
        self._chunked: tuple[httptools.HttpRequestParser, _ChunkedBody] | None = None
        # Most clients send the same headers with every request on a connection.
        self._previous: tuple[bytearray, HeaderBlock] | None = None

    @property
    def has_begun(self) -> bool:
        """Whether a part of a request has come."""
        return self.in_body or bool(self.buffer)

    def take_rest(self) -> bytes:
        """What has come after the last request, where another protocol begins."""
        rest = bytes(self.buffer)
        self.buffer.clear()
        self._previous = None
        return rest

    def next_head(self) -> RequestHead | None:
        """None until a whole head has come. Raises MalformedRequest."""
        buffer = self.buffer
        if buffer.startswith(b"\r\n") and (empty := _EMPTY_LINES(buffer)):
            del buffer[: empty.end()]
        end = buffer.find(_END, self._searched, self._max_header) + len(_END)
        if end < len(_END):
            self._check_unfinished_head()
            return None
        line = _REQUEST_LINE(buffer)
        if not line:
            raise MalformedRequest
        method, target, minor_version = line.groups()
        block = buffer[line.end() : end]
        del buffer[:end]
        self._searched = 0
        if self._previous and self._previous[0] == block:
            headers = self._previous[1]
        else:
            headers = _parse_headers(block)
            self._previous = (block, headers) if end < _LARGEST_KEPT_BLOCK else None
        head = RequestHead(method, target, minor_version == b"0", headers)
        if "host" not in headers.fields and not head.is_http_1_0 and method != b"CONNECT":
            raise MalformedRequest(400, "an HTTP/1.1 request needs a Host header")
        if headers.body_length != 0:
            self._begin_body(head)
        return head

    def _check_unfinished_head(self) -> None:
        buffer = self.buffer
        if len(buffer) >= self._max_header:
            message = f"the request's head exceeds max_header ({self._max_header})"
            raise MalformedRequest(431, message)
        if buffer and (not _START_OF_A_REQUEST(buffer) or _BARE_LINE_FEED(buffer, self._searched)):
            raise MalformedRequest
        self._searched = max(0, len(buffer) - len(_END) + 1)

    def _begin_body(self, head: RequestHead) -> None:
        self.in_body = True
        if head.headers.body_length is not None:
            self._body_left = head.headers.body_length
            return
        if head.is_http_1_0:
            raise MalformedRequest(400, "HTTP/1.0 has no Transfer-Encoding")
        body = _ChunkedBody()
        parser = httptools.HttpRequestParser(body)
        parser.feed_data(_STAND_IN_LINE + b"Transfer-Encoding: chunked" + _END)
        self._chunked = parser, body

    def next_body(self) -> bytes:
        """Take a part of the body from `buffer`. It may be empty. Raises MalformedRequest."""
        if self._chunked:
            return self._next_chunks(*self._chunked)
        data = bytes(self.buffer[: self._body_left])
        del self.buffer[: len(data)]
        self._body_left -= len(data)
        self.in_body = self._body_left > 0
        return data

    def _next_chunks(self, parser: httptools.HttpRequestParser, body: _ChunkedBody) -> bytes:
        buffer, start = self.buffer, 0
        while start < min(len(buffer), _CHUNKED_STEP) and not body.is_complete:
            # The body can end only after an empty line, whose first bytes may have come earlier.
            end = buffer.find(b"\n", start, start + len(_END) - 1) + 1
            if not end:
                found = buffer.find(_END, start)
                end = len(buffer) if found < 0 else found + len(_END)
            try:
                parser.feed_data(buffer[start:end])
            except httptools.HttpParserError:
                raise MalformedRequest(400, "the request's chunks are malformed") from None
            start = end
        del buffer[:start]
        if body.is_complete:
            self.in_body, self._chunked = False, None
        data = b"".join(body.pieces)
        body.pieces.clear()
        return data


def _parse_headers(block: bytearray) -> HeaderBlock:
    if block.count(b"\n") > _MOST_HEADERS:
        raise MalformedRequest(431, f"a request must have fewer than {_MOST_HEADERS} headers")
    collector, fault = _HeaderCollector(), ""
    try:
        with contextlib.suppress(httptools.HttpParserUpgrade):
            httptools.HttpRequestParser(collector).feed_data(_STAND_IN_LINE + block)
    except httptools.HttpParserError as error:
        fault = str(error)  # one of its fixed phrases
    fields: dict[str, str] = {}
    for name, value in collector.pairs:
        name = name.lower()
        if name in fields and name == "host":
            raise MalformedRequest(400, "a request may have only one Host header")
        fields[name] = f"{fields[name]}, {value}" if name in fields else value
    coding = fields.get("transfer-encoding")
    if coding is not None and "content-length" in fields:
        raise MalformedRequest(400, "send Content-Length or Transfer-Encoding, not both")
    if coding is not None and coding.lower() != "chunked":
        raise MalformedRequest(501, "the only Transfer-Encoding understood is chunked")
    if fault:
        raise MalformedRequest(400, f"the request's headers are malformed: {fault}")
    words = frozenset(fields.get("connection", "").lower().replace(",", " ").split())
    # httptools has checked the digits, but there may be more leading zeros than `int` takes.
    length = None if coding else int(fields.get("content-length", "").lstrip("0") or 0)
    return HeaderBlock(collector.pairs, fields, words, length)
