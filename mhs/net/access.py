"""Who may use the server: the token, and the trusted networks."""

import hmac
import ipaddress

from mhs.config import ServerSettings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

UNIX = "unix"  # in place of the address of a client that came through the Unix socket


def address_of(text: str) -> Address:
    """The address in `text`. IPv4 that is mapped into IPv6 comes back as IPv4."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def is_trusted(server: ServerSettings, peer: str) -> bool:
    """Whether a client at the address `peer` is served without a token."""
    if peer == UNIX or not (server.token or server.trusted_networks):
        return True
    address = address_of(peer)
    return any(address in network for network in server.trusted_networks)


def is_token(server: ServerSettings, offered: str) -> bool:
    encoded = offered.encode(errors="replace")
    return bool(server.token) and hmac.compare_digest(server.token.encode(), encoded)
