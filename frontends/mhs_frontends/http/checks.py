"""Judging a request by its head. No I/O.

A web page can make the user's browser send requests to a loopback port. Three things stop it. It
can't send the JSON content type elsewhere without a preflight, which is never granted. It can't
forge Origin. And if it points its own name at this server (DNS rebinding), Host gives it away.
"""

import ipaddress
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from mhs.frontend import LimitSettings
from mhs_frontends.http.reply import JSON, Refusal
from mhs_frontends.http_parser import HeaderBlock, RequestHead

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+?)\.?)(?::[0-9]*)?")
_ABSOLUTE_TARGET = re.compile(rb"https?://([^/?#]*)(.*)", re.IGNORECASE)
_LOOPBACK_NAMES = ("localhost", "*.localhost")
_LONGEST_HOST = 260
_NO_PROXY = (
    "this is the HTTP frontend, which is no proxy: add proxy to frontends under [server], "
    "and use the port of [frontend:proxy], by default 2003"
)

Fields = dict[str, str]


def split_target(target: bytes) -> tuple[str | None, bytes]:
    """The authority, if the target is a whole URL, and the path with its query (RFC 9112, 3.2)."""
    url = _ABSOLUTE_TARGET.fullmatch(target)
    if not url:
        return None, target
    authority, path = url[1].decode("latin-1"), url[2]
    if len(authority) > _LONGEST_HOST or not _HOST.fullmatch(authority.lower()):
        raise Refusal(400, "a URL as the request's target needs a valid host, and no login")
    return authority, path if path.startswith(b"/") else b"/" + path


def check_not_for_a_proxy(
    head: RequestHead, authority: str | None, own_port: int, allowed: Iterable[str]
) -> None:
    """A client may send this server a whole URL. But it is mistaken if that leads elsewhere."""
    fields = head.headers.fields
    mistaken = head.method == b"CONNECT"
    if authority:
        port = authority.rpartition("]")[2].partition(":")[2]
        is_own = port in ("", str(own_port)) and is_own_host(authority, allowed)
        leads_elsewhere = authority == fields.get("host") and not is_own
        mistaken = leads_elsewhere or any(name.startswith("proxy-") for name in fields)
    if mistaken:
        raise Refusal(400, _NO_PROXY)


def body_too_large(limits: LimitSettings) -> Refusal:
    return Refusal(413, f"the request's body exceeds max_post ({limits.max_post})")


def is_own_host(host: str, allowed: Iterable[str]) -> bool:
    """Whether a Host header is an address, a loopback name or one of the `allowed` names."""
    match = len(host) <= _LONGEST_HOST and _HOST.fullmatch(host.lower())
    if not match:
        return False
    try:
        ipaddress.ip_address(match[1] or match[2])
    except ValueError:
        return any(fnmatchcase(match[2] or "", name) for name in (*_LOOPBACK_NAMES, *allowed))
    return True


def check_host(fields: Fields, allowed: Iterable[str]) -> None:
    # Only HTTP/1.0 may leave it out, and no browser does.
    if "host" in fields and not is_own_host(fields["host"], allowed):
        raise Refusal(403, "the name in Host is not in allowed_hosts under [frontend:http]")


def token_of(fields: Fields) -> str:
    scheme, _, token = fields.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def name_of(fields: Fields) -> str:
    """What the client calls itself, or else its program, such as curl."""
    name = fields.get("mhs-client") or fields.get("user-agent", "").partition("/")[0]
    return name.encode("latin-1").decode(errors="replace")


def check_post(headers: HeaderBlock, limits: LimitSettings) -> None:
    fields = headers.fields
    origin = fields.get("origin")
    if origin is not None and origin.partition("://")[2] != fields.get("host"):
        raise Refusal(403, "a web page from another origin may not use this server")
    if fields.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise Refusal(415, f"send the header Content-Type: {JSON}")
    if fields.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "the request's body must not be compressed")
    if (headers.body_length or 0) > limits.max_post:
        raise body_too_large(limits)


def check_get(headers: HeaderBlock) -> None:
    if headers.body_length != 0:
        raise Refusal(400, "a GET or HEAD request takes no body")
