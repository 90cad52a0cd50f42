"""The URL of a proxy that a request names. No message here quotes it: it may hold a login."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from mhs.errors import RequestError, TransferError
from mhs.http import urls

_PROXY = re.compile(
    r"(?:(?P<scheme>https?|socks4a?|socks5h?)://)?(?!.*://)(?:(?P<login>.*)@)?"
    r"(?P<host>\[[0-9a-f:.]+\]|[^\s:/?#\\@\[\]]+)(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE,
)
_LONGEST = 2048
_PORTS = range(1, 65536)
_EXPECTED = "proxy must be a URL such as http://HOST:PORT or socks5h://LOGIN:PASSWORD@HOST:PORT"


class Proxy(NamedTuple):
    url: str  # spelled so that libcurl reads the same host and port as in `origin`
    origin: urls.Origin


def parse_proxy(text: str) -> Proxy:
    """Raises RequestError."""
    # "env" is a word of the config's, and would pass for a host's name here.
    match = len(text) <= _LONGEST and text.lower() != "env" and _PROXY.fullmatch(text)
    if not match:
        raise RequestError(_EXPECTED)
    scheme = (match["scheme"] or "http").lower()
    port = int(match["port"] or (443 if scheme == "https" else 1080))  # as in curl
    try:
        plain = urls.origin_of(f"http://{match['host']}/")
    except TransferError:
        raise RequestError(_EXPECTED) from None
    login = [unquote_to_bytes(part) for part in (match["login"] or "").split(":", 1)]
    if port not in _PORTS or re.search(rb"[\x00-\x1f]", b"".join(login)):
        raise RequestError(_EXPECTED)
    address = f"{plain.authority}:{port}"
    credentials = ":".join(quote(part, safe="") for part in login) + "@" if any(login) else ""
    origin = urls.Origin(f"{scheme}://{address}", scheme, plain.host, port)
    return Proxy(f"{scheme}://{credentials}{address}", origin)
