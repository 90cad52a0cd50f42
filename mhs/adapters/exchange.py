"""One request and its response, between a library's terms and those of mhs. No I/O."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from mhs.errors import Cause, FetchError, RequestError, ServerError

LARGEST_UPLOAD = 256 << 20

_SHORTEST_TIMEOUT = 0.001  # 0 would mean none
_PROXY_PORTS = {"http": 80, "https": 443}
# The library does all of this itself, whatever the config says.
_ONE_BARE_EXCHANGE = {
    "follow_redirects": False,
    "cookies": False,
    "retries": 0,
    "decode": False,
    "exact_headers": True,
    "exact_url": True,
}


def request_options(
    method: str, headers: Iterable[tuple[str, str]], body: bytes, **more: Any
) -> dict[str, Any]:
    """The options that send just this. Header values are Latin-1, standing for bytes."""
    kept = []
    has_body = bool(body)
    for name, value in headers:
        lowered = name.lower()
        if lowered == "content-length":
            if value.strip() != str(len(body)):
                raise RequestError(f"Content-Length is {value}, but the body has {len(body)} bytes")
            has_body = has_body or method != "HEAD"
        elif lowered == "transfer-encoding":
            if value.lower() != "chunked":
                raise RequestError(f"mhs can't send a body with Transfer-Encoding: {value}")
        elif lowered == "upgrade":
            raise RequestError("mhs can't upgrade a connection, as for a WebSocket")
        else:
            kept.append((name, value))
    options = {"method": method, "headers": kept, **_ONE_BARE_EXCHANGE}
    if has_body:
        options["body"] = body
    return options | {name: value for name, value in more.items() if value is not None}


def seconds(timeout: float | None) -> float:
    """A library's timeout as an option's value."""
    return 0 if timeout is None else min(max(timeout, _SHORTEST_TIMEOUT), 1e9)


def proxy_url(url: str, login: tuple[bytes, bytes] | None = None) -> str:
    """With its port spelled out, since libcurl's default is not the libraries'."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    place = parts.netloc
    if not parts.port and parts.scheme in _PROXY_PORTS:
        place = f"{place.removesuffix(':')}:{_PROXY_PORTS[parts.scheme]}"
    if login:
        place = ":".join(quote(part, safe="") for part in login) + "@" + place.rpartition("@")[2]
    return f"{parts.scheme}://{place}"


class UploadBuffer:
    """Collects a body that a program gives in pieces, because mhs takes a request whole."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()

    def add(self, piece: bytes) -> None:
        if self._buffer.tell() + len(piece) > LARGEST_UPLOAD:
            most = f"{LARGEST_UPLOAD >> 20} MiB"
            raise RequestError(f"mhs holds a request's body in memory, and takes at most {most}")
        self._buffer.write(piece)

    def whole(self) -> bytes:
        return self._buffer.getvalue()


class ResponseHead(NamedTuple):
    version: bytes  # such as HTTP/1.1 or HTTP/2
    reason: bytes
    headers: list[tuple[bytes, bytes]]


def parse_head(head: bytes) -> ResponseHead:
    """libcurl has checked it, and joined folded lines."""
    status_line, *lines = head.split(b"\n")
    version, _status, *reason = status_line.split(None, 2)
    fields = [line.partition(b":") for line in lines]
    headers = [(name, value.strip()) for name, colon, value in fields if colon]
    return ResponseHead(version, b"".join(reason).strip(), headers)


def cause_of(error: Exception) -> Cause:
    """Raises RequestError instead if mhs refuses the request itself, which no retry would mend."""
    if not isinstance(error, FetchError):
        return Cause.CONNECT if isinstance(error, ServerError) else Cause.OTHER
    cause: Cause = error.result.cause
    if cause is Cause.REQUEST:
        raise RequestError(f"mhs refuses this request: {error.result.message}") from None
    return cause
