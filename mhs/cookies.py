"""A cookie jar, after RFC 6265. No I/O.

publicsuffixlist tells which domains nobody may set a cookie for. The store is our own:
http.cookiejar's looks at every cookie for each request, and libcurl's can't tell which of its
cookies are the oldest. Neither has a bound.

Text is UTF-8 with surrogateescape, so that a server gets its own bytes back.
"""

import heapq
import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from mhs.cookie_date import parse_cookie_date
from mhs.errors import RequestError

MOST_COOKIES = 3000
MOST_BYTES = 4 << 20

_ROOM_TO_COLLECT = 300  # cookies that responses may add to a jar that its user has filled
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
_DOMAIN = re.compile(r"[^\x00-\x20\x7f/]+")
_LATEST_TIME = 2**53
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
    name: str
    value: str
    domain: str
    path: str = "/"
    subdomains: bool = False  # whether it is for those too
    secure: bool = False
    http_only: bool = False
    expires: float = math.inf  # Unix time

    @property
    def size(self) -> int:
        return _OVERHEAD + len(self.domain) + len(self.path) + len(self.name) + len(self.value)


class _StoredCookie(NamedTuple):
    serial: int  # the higher, the more recently set
    cookie: Cookie


class CookieJar:
    """When it is full, the cookies that responses set longest ago go.

    Those that its user has given, such as logins, outlast them, also with a new value.
    """

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self.size = 0  # about the bytes of memory that it takes
        self.evicted = 0  # cookies that had to make room
        self.on_stored: Callable[[list[Cookie]], None] | None = None  # told what a response set
        self._most_bytes = most_bytes
        self._serial = 0
        self._by_age: OrderedDict[int, Cookie] = OrderedDict()
        self._given: OrderedDict[int, Cookie] = OrderedDict()  # these two are its parts
        self._collected: OrderedDict[int, Cookie] = OrderedDict()
        self._by_place: dict[
            str, dict[str, dict[str, _StoredCookie]]
        ] = {}  # by domain, path and name

    def __iter__(self) -> Iterator[Cookie]:
        """Oldest first."""
        now = time.time()
        return iter([cookie for cookie in self._by_age.values() if cookie.expires > now])

    def is_given(self, cookie: Cookie) -> bool:
        entry = self._by_place.get(cookie.domain, {}).get(cookie.path, {}).get(cookie.name)
        return entry is not None and entry.serial in self._given

    def add(self, cookie: Cookie, given: bool = False) -> None:
        """It replaces its namesake. So one that has expired just removes that."""
        part = self._given if given or self.is_given(cookie) else self._collected
        self._remove(cookie)
        if cookie.expires <= time.time():
            return
        self._serial += 1
        self._by_age[self._serial] = part[self._serial] = cookie
        names = self._by_place.setdefault(cookie.domain, {}).setdefault(cookie.path, {})
        names[cookie.name] = _StoredCookie(self._serial, cookie)
        self.size += cookie.size
        self.shrink_to(self._most_bytes)

    def shrink_to(self, size: int) -> None:
        given, collected = self._given, self._collected
        while len(given) > MOST_COOKIES:
            self._evict_from(given)
        while len(collected) > max(MOST_COOKIES - len(given), _ROOM_TO_COLLECT):
            self._evict_from(collected)
        while self.size > size:
            self._evict_from(collected or given)

    def _evict_from(self, part: OrderedDict[int, Cookie]) -> None:
        self._remove(next(iter(part.values())))
        self.evicted += 1

    def _remove(self, namesake: Cookie) -> None:
        paths = self._by_place.get(namesake.domain, {})
        names = paths.get(namesake.path, {})
        entry = names.pop(namesake.name, None)
        if entry:
            self.size -= self._by_age.pop(entry.serial).size
            del (self._given if entry.serial in self._given else self._collected)[entry.serial]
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
        if cookies and self.on_stored:
            self.on_stored(cookies)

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
        """What a request sends, in order. If that is too much, the user's own and the newest."""
        entries = self._newest_for(place)
        if self._given:
            entries = iter(sorted(entries, key=lambda entry: entry.serial not in self._given))
        chosen, room = [], _LONGEST_HEADER
        for entry in islice(entries, _MOST_IN_A_REQUEST):
            room -= len(entry.cookie.name) + len(entry.cookie.value) + len("=; ")
            if room < 0:
                break
            chosen.append(entry)
        chosen.sort(key=lambda entry: (-len(entry.cookie.path), entry.serial))
        return [entry.cookie for entry in chosen]

    def _newest_for(self, place: Place) -> Iterator[_StoredCookie]:
        candidates: list[Iterator[_StoredCookie]] = []
        for domain in _domains_of(place.host):
            paths = self._by_place.get(domain, {})
            candidates += (reversed(paths[p].values()) for p in _paths_above(place.path, paths))
        now, secure = time.time(), place.secure
        for entry in heapq.merge(*candidates, key=attrgetter("serial"), reverse=True):
            cookie = entry.cookie
            fits_host = cookie.subdomains or cookie.domain == place.host
            if fits_host and cookie.expires > now and (secure or not cookie.secure):
                yield entry


def check_cookie(cookie: object) -> Cookie:
    """A user's cookie, with its domain as URLs have it. Raises RequestError, without its text."""
    import ada_url

    if not isinstance(cookie, Cookie):
        raise RequestError(f"expected an mhs.Cookie, not {type(cookie).__name__}")
    name, value, domain, path, *flags, expires = cookie
    if not all(isinstance(text, str) for text in (name, value, domain, path)):
        raise RequestError("a cookie's name, value, domain and path must be strings")
    if not all(isinstance(flag, bool) for flag in flags):
        raise RequestError("a cookie's subdomains, secure and http_only must be true or false")
    if not isinstance(expires, int | float) or expires != expires:
        raise RequestError("a cookie's expiry must be a number of Unix seconds")
    try:
        pair = f"{name}={value}".encode(errors="surrogateescape")
        path.encode(errors="surrogateescape")
        host = domain.lower().removeprefix(".").strip("[]")
        host = host if host.isascii() else ada_url.idna.encode(host).decode()
    except ValueError:
        raise RequestError("a cookie must be valid Unicode text") from None
    if not name or "=" in name or b";" in pair or _CONTROL.search(pair):
        raise RequestError("a cookie needs a name without '=', and no ';' or control character")
    if len(pair) > _LONGEST_COOKIE:
        raise RequestError(f"a cookie's name and value may have {_LONGEST_COOKIE} bytes")
    if not _DOMAIN.fullmatch(host) or host.count(":") == 1 or not path.startswith("/"):
        raise RequestError("a cookie's domain must be a host alone, and its path start with '/'")
    return cookie._replace(domain=host, subdomains=cookie.subdomains or domain.startswith("."))


def whole_seconds(expires: float) -> int | None:
    """None for a cookie that lasts as long as its session."""
    return None if expires == math.inf else int(max(0, min(expires, _LATEST_TIME)))


def cookie_to_json(cookie: Cookie) -> dict[str, Any]:
    return cookie._asdict() | {"expires": whole_seconds(cookie.expires)}


def cookie_from_json(value: object) -> Cookie:
    """It has yet to be checked."""
    if isinstance(value, dict):
        with suppress(TypeError):
            return Cookie(**{key: item for key, item in value.items() if item is not None})
    raise RequestError(f"a cookie is an object with the first three of {', '.join(Cookie._fields)}")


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
    if len(line) > _LONGEST_SET_COOKIE or line.count(b";") > _MOST_ATTRIBUTES:
        return None
    pair = line.partition(b";")[0]
    if len(pair) > _LONGEST_COOKIE or _CONTROL.search(pair):
        return None
    parts = line.decode(errors="surrogateescape").split(";")
    first, *others = (part.partition("=") for part in parts)
    name, equals, value = (text.strip(" \t") for text in first)
    pairs = [(key.strip(" \t").lower(), text.strip(" \t")) for key, _, text in others]
    attributes = {key: text for key, text in pairs if text or key != "domain"}
    domain = (attributes.get("domain") or "").lower().removeprefix(".")
    path = attributes.get("path") or ""
    subdomains = bool(domain) and domain in _shared_domains(place.host)
    if not (name and equals) or not (subdomains or domain in ("", place.host)):
        return None
    cookie = Cookie(
        domain=domain or place.host,
        subdomains=subdomains,
        path=path if path.startswith("/") else place.path.rpartition("/")[0] or "/",
        name=name,
        value=value,
        secure="secure" in attributes,
        http_only="httponly" in attributes,
        expires=_expiry(pairs),
    )
    if name.lower().startswith("__host-") and (domain or path != "/"):
        return None
    if name.lower().startswith(("__host-", "__secure-")) and not cookie.secure:
        return None
    return cookie if place.secure or not cookie.secure else None


def _expiry(attributes: list[tuple[str, str]]) -> float:
    """The last valid Max-Age counts, or else the last valid Expires."""
    for key, text in reversed(attributes):
        if key == "max-age" and _SECONDS.fullmatch(text):
            return time.time() + float(text)
    for key, text in reversed(attributes):
        if key == "expires" and (date := parse_cookie_date(text)) is not None:
            return date
    return math.inf


def site_of(host: str) -> str:
    """The widest domain that shares cookies with `host`, such as `example.org` for its `www`."""
    return min(_shared_domains(host), key=len, default=host)


@lru_cache(maxsize=64)
def _shared_domains(host: str) -> list[str]:
    """Those that `host` may set cookies for. Not `com` or `co.uk`, where anybody has a name."""
    import ada_url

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
