"""The egress guard: may the engine connect to this address?

It judges addresses, never names, at the moment a socket is opened. So every spelling of a host,
every redirect and every answer from DNS meets the same test.
"""

import errno
import socket
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network

from mhs.config import Config
from mhs.net.access import Address, address_of
from mhs.settings import Network

# Spelled out, because what ipaddress calls global differs between Python releases.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        "2001::/23",
        "2001:db8::/32",
        "3fff::/20",
    )
)
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")


def destination(text: str) -> Address:
    """Where a connection to the address `text` ends up."""
    address = address_of(text)
    if address.is_unspecified:
        return address_of("127.0.0.1" if address.version == 4 else "::1")
    return address


def _forms(address: Address) -> list[Address]:
    """The address, and last the IPv4 address that a gateway would turn it into."""
    if isinstance(address, IPv6Address):
        inner = IPv4Address(address.packed[12:]) if address in _NAT64 else address.sixtofour
        if inner:
            return [address, inner]
    return [address]


def is_public(address: Address) -> bool:
    address = _forms(address)[-1]
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return not any(address in network for network in _NOT_PUBLIC)


def refusal(
    address: Address, public_only: bool, allow: Sequence[Network], deny: Sequence[Network]
) -> str | None:
    """Why `address` is refused, or None."""
    if any(form in network for network in deny for form in _forms(address)):
        return f"{address} is in egress_deny"
    if public_only and not is_public(address) and not any(address in net for net in allow):
        return f"{address} is not a public address, and not in egress_allow"
    return None


class Guard:
    def __init__(self, config: Config) -> None:
        self._engine = config.engine
        mode = config.engine.egress
        self._public_only = mode == "public" or (mode == "auto" and not config.server.loopback_only)
        self._own: dict[int, list[Address]] = {}
        self._by_ranges = lru_cache(maxsize=1024)(self._judge_by_ranges)  # asked at each cache hit

    def set_own_ports(self, listening: Collection[tuple[str, int]]) -> None:
        self._own = {}
        for host, port in listening:
            self._own.setdefault(port, []).append(address_of(host))

    def refusal(self, host: str, port: int, public_only: bool = False) -> str | None:
        """Why a connection to the numeric address `host` is refused, or None."""
        for own in self._own.get(port, ()):
            address = destination(host)
            if address == own or (own.is_unspecified and _is_local(address)):
                return f"port {port} of {address} is this server's own"
        public_only = public_only or self._public_only
        return (
            self._by_ranges(host, public_only) if public_only or self._engine.egress_deny else None
        )

    def address_test(self, port: int, public_only: bool) -> Callable[[str], bool] | None:
        """Whether an address is allowed. None where every one is."""
        if public_only or self._public_only or self._engine.egress_deny or port in self._own:
            return lambda host: not (host and self.refusal(host, port, public_only))
        return None

    def _judge_by_ranges(self, host: str, public_only: bool) -> str | None:
        engine = self._engine
        return refusal(destination(host), public_only, engine.egress_allow, engine.egress_deny)


def _is_local(address: Address) -> bool:
    if address.is_loopback:
        return True
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True
