"""The HTTP messages that go into WARC records. No I/O.

A response's head keeps its bytes, except where they would mislead a reader about the stored body.
A request is rebuilt from its options, and holds only headers that are known to be no secret.
"""

import re
from collections.abc import Iterator, Sequence

from mhs.http import heads, hops, urls
from mhs.http.hops import HopRequest
from mhs.result import RedirectResponse

_FIELD_START = re.compile(rb"(?<=\n)(?![ \t])")  # a folded line belongs to the one before it
_UNKNOWN_VERSION = re.compile(rb"\AHTTP/(?!1\.[01]\s)\S+")
_FORM = "application/x-www-form-urlencoded"  # what libcurl calls a body that has no type
_NO_SECRET = hops.HARMLESS_HEADERS | hops.BODY_HEADERS
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH")


def response_head(head: bytes, size: int, decoded: bool) -> bytes:
    """`head`, made true of a body of `size` bytes that is stored in one piece."""
    # To a WARC reader, even a line of spaces ends the head.
    lines = b"".join(line + b"\n" for line in head.split(b"\n") if line.strip())
    status_line, *fields = _FIELD_START.split(lines)
    kept = [_UNKNOWN_VERSION.sub(b"HTTP/1.1", status_line)]  # readers know no HTTP/2
    has_length = False
    for field in fields:
        name, _, value = field.lower().partition(b":")
        if name == b"content-length":
            outdated = value.strip() != b"%d" % size
            has_length = has_length or not outdated
        elif name == b"content-encoding":
            outdated = decoded and bool(heads.encodings(head))
        else:
            outdated = name == b"transfer-encoding"
        kept.append(b"X-Archive-Orig-" + field if outdated else field)
    if not has_length:
        kept.append(b"Content-Length: %d\r\n" % size)
    return b"".join(kept) + b"\r\n"


def public_request(request: HopRequest, browser_headers: Sequence[tuple[str, str]]) -> HopRequest:
    """`request` without its secrets, and with the headers that a crawl has added to it.

    A crawl's Referer is a page of the same archive, and tools tell pages from frames by it.
    """
    given = {name.lower() for name, _ in request.headers}
    headers = [pair for pair in request.headers if pair[0].lower() in _NO_SECRET]
    headers += [pair for pair in browser_headers if pair[0].lower() not in given]
    return request._replace(headers=tuple(headers))


def hop_requests(
    first: HopRequest, redirects: Sequence[RedirectResponse], final_url: str
) -> Iterator[HopRequest]:
    """The request that each of the redirects answered, and then that of the final response."""
    request = first
    yield request
    origins = [urls.origin_of(url) for url in (*(each.url for each in redirects), final_url)]
    for redirect, old, new in zip(redirects, origins, origins[1:], strict=False):
        request = hops.redirected(request, redirect.status, old, new)
        yield request


def request_head(url: str, request: HopRequest, body_size: int) -> bytes:
    host, _, path = url.partition("://")[2].partition("/")
    pairs = [("Host", host), *request.headers]
    if request.body is not None or request.method in _METHODS_WITH_BODY:
        if all(name.lower() != "content-type" for name, _ in pairs):
            pairs.append(("Content-Type", _FORM))
        pairs.append(("Content-Length", str(body_size)))
    lines = [name.encode() + b": " + hops.header_bytes(name, value) for name, value in pairs]
    return b"\r\n".join((f"{request.method} /{path} HTTP/1.1".encode(), *lines, b"", b""))
