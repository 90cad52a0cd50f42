"""Writing one reply, whole or in parts, and the JSON form of a refusal."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from http import HTTPStatus
from time import time
from wsgiref.handlers import format_date_time

from mhs.frontend import Transport

JSON = "application/json"
HeaderList = Sequence[tuple[str, str]]

ERRORS = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "request_timeout",
    413: "too_large",
    415: "unsupported_media_type",
    431: "too_large",
    501: "not_implemented",
    503: "busy",
}
_IMPLIED = {401: [("WWW-Authenticate", 'Bearer realm="mhs"')], 503: [("Retry-After", "1")]}
_ALWAYS = (
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
)
_CHUNKED = ("Transfer-Encoding", "chunked")
_CLOSE = ("Connection", "close")


class Refusal(Exception):
    """An error reply. Its message must not quote the request, which may hold a secret."""

    def __init__(self, status: int, message: str, headers: HeaderList = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = [*headers, *_IMPLIED.get(status, ())]
        self.body = as_json({"error": ERRORS[status], "message": message})


def as_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


class HttpReply:
    def __init__(self, transport: Transport, on_end: Callable[[], None]) -> None:
        self.transport = transport
        self.last = True  # the connection closes after it
        self.head_only = False
        self.may_be_chunked = True  # an HTTP/1.0 client reads up to the connection's end instead
        self._is_chunked = False
        self._on_end = on_end

    def whole(
        self, body: bytes, content_type: str = JSON, status: int = 200, headers: HeaderList = ()
    ) -> None:
        self._send_head(status, content_type, [("Content-Length", str(len(body))), *headers])
        if not self.head_only:
            self.send(body)
        self.end()

    def refuse(self, refusal: Refusal) -> None:
        self.whole(refusal.body, JSON, refusal.status, refusal.headers)

    def begin(self, status: int, content_type: str, headers: HeaderList = ()) -> None:
        """For a body whose length is not known."""
        self._is_chunked = self.may_be_chunked
        self._send_head(status, content_type, [*headers, _CHUNKED] if self._is_chunked else headers)

    def _send_head(self, status: int, content_type: str, headers: HeaderList) -> None:
        self.transport.write(
            _head(status, content_type, [*headers, _CLOSE] if self.last else headers)
        )

    def send(self, data: bytes) -> None:
        for part in self._framed(data):
            self.transport.write(part)

    def send_from(self, chunks: Iterable[bytes]) -> None:
        """Send `chunks` as the client reads. Send nothing else until the transport has drained."""
        self.transport.write_from(part for data in chunks for part in self._framed(data))

    def end(self) -> None:
        if self._is_chunked:
            self.transport.write(b"0\r\n\r\n")
        self._on_end()

    def _framed(self, data: bytes) -> list[bytes]:
        # Framed, an empty chunk would end the body.
        return [b"%x\r\n" % len(data), data, b"\r\n"] if data and self._is_chunked else [data]


def unasked_reply(refusal: Refusal) -> bytes:
    """The whole reply to a client whose request won't be read."""
    headers = [("Content-Length", str(len(refusal.body))), *refusal.headers, _CLOSE]
    return _head(refusal.status, JSON, headers) + refusal.body


def _head(status: int, content_type: str, headers: HeaderList) -> bytes:
    fields = [("Date", _date(int(time()))), ("Content-Type", content_type), *headers, *_ALWAYS]
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *map(": ".join, fields), "", ""]
    return "\r\n".join(lines).encode()


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return format_date_time(second)
