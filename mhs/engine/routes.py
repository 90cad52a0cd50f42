"""What the engine knows about reaching an origin: its proxy, its protocol, its lookup."""

import contextlib
import ipaddress
import re
from collections import OrderedDict
from collections.abc import Iterable

from mhs.config import EngineSettings
from mhs.urls import Origin

_REMEMBERED = 10_000
_LOOKUP_LASTS = 60.0  # in libcurl's cache
_IPV4 = re.compile(r"\d+\.\d+\.\d+\.\d+").fullmatch


class Route:
    __slots__ = (
        "cleared",
        "cleared_at",
        "literal",
        "lookup_failure",
        "multiplexed",
        "origin",
        "proxy",
        "scout",
    )

    def __init__(self, origin: Origin, proxy: str) -> None:
        self.origin = origin
        self.proxy = proxy
        self.multiplexed: bool | None = None if origin.scheme == "https" else False
        self.literal = ":" in origin.host or bool(_IPV4(origin.host))
        # Until a route is cleared, one transfer, the scout, goes ahead of the others. libcurl has
        # few threads for lookups and doesn't merge equal ones, so they wait for the scout's and
        # share its failure. They also wait briefly for its TLS handshake, though never for its
        # page: if that gives HTTP/2, they can all use the one connection.
        self.cleared = bool(proxy) or (self.literal and self.multiplexed is False)
        self.cleared_at = 0.0
        self.scout: object | None = None
        self.lookup_failure: tuple[float, str] | None = None

    @property
    def relayed(self) -> bool:
        """Whether a proxy reads the requests, rather than passing bytes through a tunnel."""
        socks = self.proxy.lower().startswith(("socks4:", "socks4a:", "socks5:", "socks5h:"))
        return bool(self.proxy) and not socks and self.origin.scheme != "https"


class Routes:
    def __init__(self, settings: EngineSettings) -> None:
        self._known: OrderedDict[Origin, Route] = OrderedDict()
        self._proxies = {"all": settings.proxy}
        self._direct = list(settings.no_proxy)
        if settings.proxy == "env":
            from urllib.request import getproxies_environment

            self._proxies = getproxies_environment()
            self._direct += self._proxies.pop("no", "").replace(",", " ").split()

    def to(self, origin: Origin, now: float) -> Route:
        route = self._known.get(origin)
        if route is None:
            proxy = self._proxies.get(origin.scheme) or self._proxies.get("all", "")
            if proxy and is_listed(origin.host, self._direct):
                proxy = ""
            route = self._known[origin] = Route(origin, proxy)
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        else:
            self._known.move_to_end(origin)
            if now - route.cleared_at > _LOOKUP_LASTS and not (route.literal or route.proxy):
                route.cleared = False
        return route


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
