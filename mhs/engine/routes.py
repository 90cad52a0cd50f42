"""What the engine knows about reaching an origin: its proxy, its addresses, its protocol."""

import contextlib
import ipaddress
import math
import os
import re
from collections.abc import Iterable
from functools import lru_cache

from mhs.config import EngineSettings
from mhs.http.hops import Access
from mhs.http.urls import Origin
from mhs.limits.ramp import Ramp

_REMEMBERED = 2048  # more than have a connection kept alive
_IPV4 = re.compile(r"\d+\.\d+\.\d+\.\d+").fullmatch


class Route:
    __slots__ = (
        "access",
        "addresses",
        "answers",
        "expires",
        "fixed_address",
        "handshake_done",
        "is_http",
        "multiplexed",
        "name",
        "needs_addresses",
        "origin",
        "proxy",
        "public_only",
        "ramp",
        "ready_until",
        "running",
        "state",
        "via",
    )

    def __init__(
        self, origin: Origin, proxy: str, access: Access | None = None, via: "Route | None" = None
    ) -> None:
        """`via` is the route to the proxy itself, if a client has chosen that."""
        host = origin.host
        self.access = access
        self.via = via
        self.public_only = bool(access and access.public_only)
        self.origin = origin
        self.proxy = proxy
        self.is_http = origin.scheme.startswith("http")
        self.running = 0
        self.answers = 0  # good ones, so far
        self.ramp: Ramp | None = None  # once a request has asked to be gentle
        self.state = object()  # replaced whenever a handle that has this route must be told anew
        # As the URL spells it: a final dot rules out the search domains.
        self.name = host + "." if origin.prefix.removesuffix(f":{origin.port}")[-1] == "." else host
        # The address that is known without a lookup, if any.
        self.fixed_address = host if ":" in host or _IPV4(host) else ""
        if host.rpartition(".")[2] == "localhost":
            self.fixed_address = "127.0.0.1"  # libcurl tries ::1 as well, and asks nobody
        self.addresses: tuple[str, ...] = ()  # from the resolver
        # Most proxies are given the name. These two kinds are given an address.
        self.needs_addresses = not proxy or (bool(via) and proxy.startswith(("socks4:", "socks5:")))
        self.expires = 0.0 if self.needs_addresses and not self.fixed_address else math.inf
        self.multiplexed: bool | None = None if origin.scheme == "https" else False
        self.handshake_done = bool(proxy) or self.multiplexed is False
        # Until this time, transfers may start without a word from the route gate.
        self.ready_until = self.expires if self.handshake_done and not via else 0.0

    def note_addresses(self, addresses: tuple[str, ...], expires: float) -> None:
        if addresses != self.addresses:
            self.note_change()
        self.addresses, self.expires = addresses, expires
        self.ready_until = expires if self.handshake_done and not self.via else 0.0

    def note_handshake(self) -> None:
        self.handshake_done, self.ready_until = True, self.expires

    def note_protocol(self, multiplexed: bool) -> None:
        if multiplexed is not self.multiplexed:
            self.multiplexed = multiplexed
            self.note_change()

    def note_change(self) -> None:
        self.state = object()

    @property
    def lookups(self) -> "tuple[Route, ...]":
        """The routes whose addresses libcurl needs for this one, and gets from the engine."""
        own = (self,) if self.needs_addresses else ()
        return (self.via, *own) if self.via else own

    @property
    def relayed(self) -> bool:
        """Whether a proxy reads the requests, rather than passing bytes through a tunnel."""
        socks = self.proxy.lower().startswith(("socks4:", "socks4a:", "socks5:", "socks5h:"))
        return bool(self.proxy) and not socks and self.origin.scheme != "https"


# Requests that reach an origin in different ways share no route, and no queue.
RouteKey = Origin | tuple[Origin, Access]


class Routes:
    def __init__(self, settings: EngineSettings) -> None:
        self.to = lru_cache(_REMEMBERED)(self._make)
        self._proxies = {"all": settings.proxy}
        self._direct = list(settings.no_proxy)
        if settings.proxy == "env":
            self._proxies = {}
        if settings.proxy == "env" and any(name.lower().endswith("_proxy") for name in os.environ):
            from urllib.request import getproxies_environment  # which is slow to import

            self._proxies = getproxies_environment()
            self._direct += self._proxies.pop("no", "").replace(",", " ").split()

    def _make(self, origin: Origin, access: Access | None) -> Route:
        if access and access.proxy:
            return Route(origin, access.proxy.url, access, Route(access.proxy.origin, ""))
        proxy = self._proxies.get(origin.scheme) or self._proxies.get("all", "")
        if proxy and is_listed(origin.host, self._direct):
            proxy = ""
        return Route(origin, proxy, access)


def is_listed(host: str, entries: Iterable[str]) -> bool:
    """Whether a no_proxy list names `host`, a domain above it, or a network around it."""
    for entry in entries:
        domain = entry.lower().lstrip("*").strip(".[]")
        if entry == "*" or host == domain or host.endswith("." + domain):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False
