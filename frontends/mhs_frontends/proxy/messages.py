"""What a request and a response look like on the proxy's other side (RFC 9110, 7.6). No I/O."""

import re
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from mhs import RequestError
from mhs.request import Options
from mhs_frontends.http_parser import RequestHead
from mhs_frontends.proxy.refusals import ProxyRefusal

# These concern one connection, as do the headers that Connection names.
_HOP_BY_HOP = frozenset(
    {
        "connection",
        "content-length",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authentication-info",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_NOT_FORWARDED = _HOP_BY_HOP | {"expect", "host"}
_HOST_AND_PORT = r"(?:\[([0-9a-f:.]{2,45})\]|([a-z0-9_.-]{1,253}?)\.?)(?::([0-9]{1,5}))?"
_AUTHORITY = re.compile(_HOST_AND_PORT, re.I | re.ASCII).fullmatch
_ABSOLUTE_URL = re.compile(r"(https?://)([^/\\?#]+)(.*)", re.I).fullmatch
_COUNT = re.compile(r"[0-9]{1,9}").fullmatch
_ASCII = bytes(range(128))
_USUAL_PORTS = {"http": 80, "https": 443}

_STATUS_LINE = re.compile(rb"\S+[ \t]+(\d{3})[ \t]*([^\r\n\0]*)").match
_HEADER = re.compile(rb"\n(([!#$%&'*+.^_`|~0-9A-Za-z-]+)([ \t]*):([^\r\n\0]*))").findall
_HOP_BY_HOP_BYTES = frozenset(name.encode() for name in _HOP_BY_HOP)


class ProxyTarget(NamedTuple):
    """Where a CONNECT leads."""

    host: str  # in lower case, without brackets or a final dot
    port: int
    authority: str  # as it was written

    def prefix(self, scheme: str) -> str:
        return f"{scheme}://{self.authority.removesuffix(f':{_USUAL_PORTS[scheme]}')}"


def destination_of(target: bytes) -> ProxyTarget:
    authority = target.decode("latin-1").lower()
    match = _AUTHORITY(authority)
    if not match or not 0 < int(match[3] or 0) < 65536:
        raise ProxyRefusal(400, "CONNECT needs HOST:PORT as its target")
    return ProxyTarget(match[1] or match[2], int(match[3]), authority)


def locate(head: RequestHead, prefix: str) -> tuple[str, str]:
    """The request's URL, and its Host if that names another place.

    Inside a CONNECT, `prefix` is the origin that it leads to, which no request can change.
    """
    target = head.target
    url = target.decode() if target.isascii() else quote_from_bytes(target, _ASCII)
    absolute = _ABSOLUTE_URL(url)
    if not prefix:
        if not absolute:
            raise ProxyRefusal(
                400,
                "this port is [frontend:proxy], which takes whole http and https URLs; "
                "name it as a proxy, as with curl -x or http_proxy",
            )
        if "@" in absolute[2]:
            raise ProxyRefusal(400, "send a login in Authorization, not in the URL")
        return url, ""
    host = head.headers.fields.get("host", "")
    if absolute:
        host, url = absolute[2], "/" + absolute[3].removeprefix("/")
    if url[0] != "/":
        raise ProxyRefusal(400, "a request's target must be a path or a URL")
    if not host or host == prefix.partition("://")[2]:
        return prefix + url, ""
    if not _AUTHORITY(host):
        raise ProxyRefusal(400, "Host must be a host's name or address, with or without a port")
    return prefix + url, host


def forwards_left(head: RequestHead) -> int | None:
    """How many more proxies may pass the request on, if it says so."""
    if head.method not in (b"OPTIONS", b"TRACE"):
        return None
    digits = _COUNT(head.headers.fields.get("max-forwards", ""))
    return int(digits[0]) if digits else None


def end_to_end(head: RequestHead, host: str) -> list[tuple[str, str]]:
    dropped = _NOT_FORWARDED | head.headers.connection
    pairs = [pair for pair in head.headers.pairs if pair[0].lower() not in dropped]
    if left := forwards_left(head):
        pairs = [(n, str(left - 1) if n.lower() == "max-forwards" else v) for n, v in pairs]
    return [("Host", host), *pairs] if host else pairs


def options_for(head: RequestHead, host: str, body: bytes | None) -> Options:
    """The options that send just this request. The client does all else itself."""
    headers = end_to_end(head, host)
    if head.headers.fields.get("authorization", "").lower().startswith(("ntlm ", "negotiate ")):
        # These log the connection in, which would then serve other clients.
        headers.append(("Connection", "close"))
    try:
        return Options(
            method=head.method.decode(),
            headers=headers,
            body=body,
            exact_headers=True,
            exact_url=True,
            follow_redirects=False,
            cookies=False,
            decode=False,
            retries=0,
            min_rate=0,
        )
    except RequestError as error:
        raise ProxyRefusal(400, str(error)) from None


def is_websocket(head: RequestHead) -> bool:
    headers = head.headers
    asked = "upgrade" in headers.connection and headers.fields.get("upgrade", "").lower()
    return asked == "websocket" and head.method == b"GET" and headers.body_length == 0


def websocket_request(head: RequestHead, url: str, host: str) -> bytes:
    match = _ABSOLUTE_URL(url)
    assert match
    pairs = end_to_end(head, host or match[2])
    pairs += [("Connection", "Upgrade"), ("Upgrade", "websocket")]
    lines = [f"GET /{match[3].removeprefix('/')} HTTP/1.1", *map(": ".join, pairs), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def response_lines(head: bytes) -> tuple[list[bytes], int | None]:
    """A response's status line and end-to-end headers, and the length that it announces."""
    status = _STATUS_LINE(head)
    assert status
    lines, lengths, named = [b"HTTP/1.1 %b %b" % status.groups()], set(), b""
    for line, written_name, space, value in _HEADER(head):
        name = written_name.lower()
        if name not in _HOP_BY_HOP_BYTES:
            # A proxy must take out any space before the colon (RFC 9112, 5.1).
            lines.append(written_name + b":" + value if space else line)
        elif space:
            continue  # libcurl hasn't framed the body by it
        elif name == b"content-length":
            lengths.update(value.replace(b",", b" ").split())
        elif name == b"transfer-encoding":
            lengths.add(b"")  # which overrules any length
        elif name == b"connection":
            named += b"," + value.lower()
    if named and named != b", keep-alive":
        starts = tuple(word.strip() + b":" for word in named.split(b","))
        lines = [line for line in lines if not line.lower().startswith(starts)]
    digits = lengths.pop() if len(lengths) == 1 else b""
    return lines, int(digits) if digits.isdigit() and len(digits) < 20 else None
