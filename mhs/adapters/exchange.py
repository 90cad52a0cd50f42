"""One request and its response, between a library's terms and those of mhs. No I/O."""

from collections.abc import AsyncIterable, Iterable
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from mhs.body_source import BodySource
from mhs.errors import Cause, FetchError, RequestError, ServerError

Content = bytes | Iterable[bytes] | AsyncIterable[bytes]  # pieces are streamed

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
    method: str, headers: Iterable[tuple[str, str]], body: Content, **more: Any
) -> dict[str, Any]:
    """The options that send just this. Header values are Latin-1, standing for bytes."""
    kept = []
    has_body = bool(body)
    length = len(body) if isinstance(body, bytes) else None
    for name, value in headers:
        lowered = name.lower()
        if lowered == "content-length":
            if not value.strip().isdecimal():
                raise RequestError(f"Content-Length is {value}, which is no number")
            if length not in (None, int(value)):
                raise RequestError(f"Content-Length is {value}, but the body has {length} bytes")
            length = int(value)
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
        options["body"] = body if isinstance(body, bytes) else BodySource(body, length)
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


def raise_what_the_body_raised(options: dict[str, Any]) -> None:
    """A program expects the exception of its own file or generator, and not one of mhs."""
    body = options.get("body")
    if isinstance(body, BodySource) and body.error:
        raise body.error from None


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
