"""A cookie jar, after RFC 6265. No I/O.

The standard library parses Set-Cookie, and publicsuffixlist tells which domains nobody may set a
cookie for. The store is our own: http.cookiejar's looks at every cookie for each request, and
libcurl's can't tell which of its cookies are the oldest. Neither has a bound.

Text is UTF-8 with surrogateescape, so that a server gets its own bytes back.
"""

import heapq
import math
import re
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import ada_url

_MOST_COOKIES = 3000
_MOST_BYTES = 4 << 20
_OVERHEAD = 600  # about the bytes of memory that a cookie takes besides its text
_MOST_IN_A_RESPONSE = 150
_MOST_IN_A_REQUEST = 150
_LONGEST_HEADER = 8000  # servers refuse much more
_LONGEST_COOKIE = 4096  # name and value
_LONGEST_SET_COOKIE = 5000
_MOST_ATTRIBUTES = 20
_LONGEST_HOST = 253
_SHORT_PATH = 256
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SET_COOKIE = re.compile(rb"\nset-cookie:([^\n]*)", re.I)
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_SECONDS = re.compile(r"-?[0-9]+")


class Place(NamedTuple):
    """Where a request goes, as far as cookies care."""

    host: str
    path: str
    https: bool

    @property
    def secure(self) -> bool:
        return self.https or self.host in _LOOPBACK


class Cookie(NamedTuple):
    domain: str
    subdomains: bool  # whether it is for those too
    path: str
    name: str
    value: str
    secure: bool = False
    http_only: bool = False
    expires: float = math.inf  # Unix time

    @property
    def size(self) -> int:
        return _OVERHEAD + len(self.domain) + len(self.path) + len(self.name) + len(self.value)


class _Entry(NamedTuple):
    serial: int  # the higher, the more recently set
    cookie: Cookie


class CookieJar:
    """When it is full, the cookies that were set longest ago go."""

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self.size = 0  # about the bytes of memory that it takes
        self._most_bytes = most_bytes
        self._serial = 0
        self._by_age: OrderedDict[int, Cookie] = OrderedDict()
        self._by_place: dict[str, dict[str, dict[str, _Entry]]] = {}  # by domain, path and name

    def __iter__(self) -> Iterator[Cookie]:
        """Oldest first."""
        now = time.time()
        return iter([cookie for cookie in self._by_age.values() if cookie.expires > now])

    def add(self, cookie: Cookie) -> None:
        """It replaces its namesake. So one that has expired just removes that."""
        self._remove(cookie)
        if cookie.expires <= time.time():
            return
        self._serial += 1
        self._by_age[self._serial] = cookie
        names = self._by_place.setdefault(cookie.domain, {}).setdefault(cookie.path, {})
        names[cookie.name] = _Entry(self._serial, cookie)
        self.size += cookie.size
        while len(self._by_age) > _MOST_COOKIES or self.size > self._most_bytes:
            self._remove(next(iter(self._by_age.values())))

    def _remove(self, namesake: Cookie) -> None:
        paths = self._by_place.get(namesake.domain, {})
        names = paths.get(namesake.path, {})
        entry = names.pop(namesake.name, None)
        if entry:
            self.size -= self._by_age.pop(entry.serial).size
            if not names:
                del paths[namesake.path]
            if not paths:
                del self._by_place[namesake.domain]

    def store(self, place: Place, head: bytes) -> None:
        """Take the cookies that a response from `place` sets."""
        cookies = cookies_in(place, head)
        if cookies and not place.secure:
            # Whoever can tamper with plain HTTP must not replace a Secure cookie, or hide it.
            protected = self._secure_names(place.host)
            cookies = [cookie for cookie in cookies if cookie.name not in protected]
        for cookie in cookies:
            self.add(cookie)

    def _secure_names(self, host: str) -> set[str]:
        now = time.time()
        return {
            cookie.name
            for domain in _domains_of(host)
            for names in self._by_place.get(domain, {}).values()
            for _, cookie in names.values()
            if cookie.secure and cookie.expires > now and (cookie.subdomains or domain == host)
        }

    def cookies_for(self, place: Place) -> list[Cookie]:
        """What a request sends, in order. If that would be too much, the newest."""
        candidates: list[Iterator[_Entry]] = []
        for domain in _domains_of(place.host):
            paths = self._by_place.get(domain, {})
            candidates += (reversed(paths[p].values()) for p in _paths_above(place.path, paths))
        chosen: list[Cookie] = []
        room, now, secure = _LONGEST_HEADER, time.time(), place.secure
        for _, cookie in heapq.merge(*candidates, key=attrgetter("serial"), reverse=True):
            fits_host = cookie.subdomains or cookie.domain == place.host
            if fits_host and cookie.expires > now and (secure or not cookie.secure):
                room -= len(cookie.name) + len(cookie.value) + len("=; ")
                if room < 0 or len(chosen) == _MOST_IN_A_REQUEST:
                    break
                chosen.append(cookie)
        chosen.reverse()
        return sorted(chosen, key=lambda cookie: -len(cookie.path))


def _domains_of(host: str) -> list[str]:
    """The host, and each domain above it."""
    labels = host.split(".")
    if ":" in host or labels[-1].isdigit() or len(host) > _LONGEST_HOST:
        return [host]
    return [".".join(labels[start:]) for start in range(len(labels))]


def _paths_above(path: str, paths: Collection[str]) -> list[str]:
    """Those of `paths` whose cookies are for `path`."""
    if len(path) < _SHORT_PATH and path.count("/") < len(paths):  # it is quicker to look each up
        ends = [match.start() for match in re.finditer("/", path)]
        prefixes = {path, *(path[:end] for end in ends), *(path[: end + 1] for end in ends)}
        return [prefix for prefix in prefixes if prefix in paths]
    return [p for p in paths if path.startswith(p) and (p[-1] == "/" or _ends_at(path, len(p)))]


def _ends_at(path: str, index: int) -> bool:
    return path[index : index + 1] in ("", "/")


def cookies_in(place: Place, head: bytes) -> list[Cookie]:
    """The cookies in a response's head that `place` is allowed to set."""
    lines = (line.strip() for line in _SET_COOKIE.findall(head)[:_MOST_IN_A_RESPONSE])
    return [cookie for line in lines if (cookie := _parse(place, line))]


def _parse(place: Place, line: bytes) -> Cookie | None:
    from http.cookiejar import parse_ns_headers  # type: ignore[attr-defined]

    if len(line) > _LONGEST_SET_COOKIE or line.count(b";") > _MOST_ATTRIBUTES:
        return None
    pair = line.partition(b";")[0]
    if len(pair) > _LONGEST_COOKIE or _CONTROL.search(pair):
        return None
    try:
        [[(name, value), *pairs]] = parse_ns_headers([line.decode(errors="surrogateescape")])
    except (ValueError, OverflowError):  # no name, or a date that can't be
        return None
    attributes = {key.lower(): text for key, text in pairs}
    domain = (attributes.get("domain") or "").lower().removeprefix(".")
    path = attributes.get("path") or ""
    subdomains = bool(domain) and domain in _shared_domains(place.host)
    if value is None or not (subdomains or domain in ("", place.host)):
        return None
    cookie = Cookie(
        domain=domain or place.host,
        subdomains=subdomains,
        path=path if path.startswith("/") else place.path.rpartition("/")[0] or "/",
        name=name,
        value=value,
        secure="secure" in attributes,
        http_only="httponly" in attributes,
        expires=_expiry(attributes),
    )
    if name.lower().startswith("__host-") and (domain or path != "/"):
        return None
    if name.lower().startswith(("__host-", "__secure-")) and not cookie.secure:
        return None
    return cookie if place.secure or not cookie.secure else None


def _expiry(attributes: dict[str, Any]) -> float:
    max_age, date = attributes.get("max-age") or "", attributes.get("expires")
    if _SECONDS.fullmatch(max_age):
        return time.time() + float(max_age)
    return math.inf if date is None else date


@lru_cache(maxsize=64)
def _shared_domains(host: str) -> list[str]:
    """Those that `host` may set cookies for. Not `com` or `co.uk`, where anybody has a name."""
    name = host
    with suppress(ValueError):
        name = ada_url.idna.decode(host)
    site = _public_suffixes().privatesuffix(name)
    return [d for d in _domains_of(host) if d.count(".") >= site.count(".")] if site else []


@cache
def _public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    # Adding each name's Punycode would make loading several times slower.
    return PublicSuffixList(accept_encoded_idn=False)
