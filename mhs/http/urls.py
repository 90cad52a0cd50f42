"""URLs as browsers read them, reduced to what libcurl can take.

ada does the parsing. Most URLs need no change, so patterns recognise those: ada takes
twenty times as long, which shows when each URL has another host.
"""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import ada_url

from mhs.errors import TransferError

_SCHEMES = ("http", "https", "ftp", "ftps")
_PLAIN = re.compile(r"(https?://[a-z0-9.:-]{1,260})/[!$%&(-;=?-Z_a-z~]*").fullmatch
# A name that needs no change: no Punycode to check, and no last label that could be a number.
_PLAIN_NAME = re.compile(
    r"(https?)://(?!.*xn--)((?:[a-z0-9-]+\.)*[a-z][a-z0-9-]*)(?::([1-9][0-9]{0,4}))?"
).fullmatch
_PORTS = {"http": 80, "https": 443, "ftp": 21}

Credentials = tuple[bytes, bytes]


class Origin(NamedTuple):
    prefix: str  # scheme://host[:port]
    scheme: str
    host: str  # without brackets or a final dot: what host limits go by
    port: int

    @property
    def authority(self) -> str:
        """The host and the port, as in a Host header."""
        return self.prefix.partition("://")[2]


def parse(url: str) -> tuple[str, Origin, Credentials | None]:
    """The URL without fragment and credentials, its origin, and the credentials."""
    plain = _PLAIN(url)
    # "/." and "/%2e" may open a dot segment, which the parser would fold.
    if plain and "/." not in url and "/%2" not in url:
        origin = _normal_origin(plain[1])
        if origin:
            return url, origin, None
    return parse_fully(url)


def origin_of(url: str) -> Origin:
    """Raises TransferError."""
    return parse(url)[1]


@lru_cache(maxsize=1024)
def _normal_origin(prefix: str) -> Origin | None:
    if named := _PLAIN_NAME(prefix):
        scheme, host, port = named.groups()
        usual = _PORTS[scheme]
        if not port or usual != int(port) < 65536:
            return Origin(prefix, scheme, host, int(port or usual))
    try:
        origin = parse_fully(prefix)[1]
    except TransferError:
        return None
    return origin if origin.prefix == prefix else None


def parse_fully(url: str, base: str | None = None) -> tuple[str, Origin, Credentials | None]:
    try:
        parsed = ada_url.URL(url, base)
        scheme = parsed.protocol[:-1]
        if scheme == "ftps":
            return _parse_ftps(parsed.href)
    except ValueError:
        hint = "" if base or "://" in url else "; it must start with http://, https:// or ftp://"
        raise TransferError("bad_url", f"malformed URL{hint}") from None
    if scheme not in _SCHEMES:
        raise TransferError("bad_scheme", "the URL's scheme is not http, https, ftp or ftps")
    credentials = None
    if parsed.username or parsed.password:
        credentials = unquote_to_bytes(parsed.username), unquote_to_bytes(parsed.password)
        if re.search(rb"[\0\r\n]", b"".join(credentials)):
            raise TransferError("bad_url", "the URL's login or password holds CR, LF or NUL")
        parsed.username = parsed.password = ""
    port = int(parsed.port or _PORTS[scheme])
    host = parsed.hostname.strip("[]").removesuffix(".")
    origin = Origin(f"{scheme}://{parsed.host}", scheme, host, port)
    return parsed.href.partition("#")[0], origin, credentials


def _parse_ftps(href: str) -> tuple[str, Origin, Credentials | None]:
    # To ada, ftps is an unknown scheme whose host stays as typed. Read it as ftp instead.
    port = int(ada_url.URL(href).port or 990)
    url, origin, credentials = parse_fully("ftp" + href.removeprefix("ftps"))
    host = origin.authority.removesuffix(f":{origin.port}")
    prefix = f"ftps://{host}" if port == 990 else f"ftps://{host}:{port}"
    return (
        prefix + url[len(origin.prefix) :],
        Origin(prefix, "ftps", origin.host, port),
        credentials,
    )
