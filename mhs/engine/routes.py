"""What the engine knows about reaching an origin: its proxy, its addresses, its protocol."""

import contextlib
import ipaddress
import math
import re
from collections import OrderedDict
from collections.abc import Iterable

from mhs.config import EngineSettings
from mhs.urls import Origin

_REMEMBERED = 10_000
_IPV4 = re.compile(r"\d+\.\d+\.\d+\.\d+").fullmatch


class Route:
    __slots__ = (
        "addresses",
        "expires",
        "fixed_address",
        "handshake_done",
        "is_http",
        "multiplexed",
        "name",
        "origin",
        "proxy",
        "ready_until",
        "running",
        "state",
    )

    def __init__(self, origin: Origin, proxy: str) -> None:
        host = origin.host
        self.origin = origin
        self.proxy = proxy
        self.is_http = origin.scheme.startswith("http")
        self.running = 0
        self.state = object()  # replaced whenever a handle that has this route must be told anew
        # As the URL spells it: a final dot rules out the search domains.
        self.name = host + "." if origin.prefix.removesuffix(f":{origin.port}")[-1] == "." else host
        # The address that is known without a lookup, if any.
        self.fixed_address = host if ":" in host or _IPV4(host) else ""
        if host.rpartition(".")[2] == "localhost":
            self.fixed_address = "127.0.0.1"  # libcurl tries ::1 as well, and asks nobody
        self.addresses: tuple[str, ...] = ()  # from the resolver
        self.expires = math.inf if proxy or self.fixed_address else 0.0
        self.multiplexed: bool | None = None if origin.scheme == "https" else False
        self.handshake_done = bool(proxy) or self.multiplexed is False
        # Until this time, transfers may start without a word from the route gate.
        self.ready_until = self.expires if self.handshake_done else 0.0

    def note_addresses(self, addresses: tuple[str, ...], expires: float) -> None:
        if addresses != self.addresses:
            self.note_change()
        self.addresses, self.expires = addresses, expires
        self.ready_until = expires if self.handshake_done else 0.0

    def note_handshake(self) -> None:
        self.handshake_done, self.ready_until = True, self.expires

    def note_protocol(self, multiplexed: bool) -> None:
        if multiplexed is not self.multiplexed:
            self.multiplexed = multiplexed
            self.note_change()

    def note_change(self) -> None:
        self.state = object()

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

    def to(self, origin: Origin) -> Route:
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
