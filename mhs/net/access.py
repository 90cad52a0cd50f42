"""Who may use the server, and as whom: the tokens, and the trusted networks."""

import hashlib
import ipaddress
from typing import NamedTuple

from mhs.config import ClientSettings, ServerSettings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

UNIX = "unix"  # in place of the address of a client that came through the Unix socket
WRONG_TOKEN_DELAY = 0.5  # seconds for which the refusal of a token is kept back


class TokenHolder(NamedTuple):
    """Somebody who has sent a valid token."""

    digest: str
    client: ClientSettings | None  # None for the operator

    @property
    def name(self) -> str:
        """Empty for the operator."""
        return self.client.name if self.client else ""


def address_of(text: str) -> Address:
    """The address in `text`. IPv4 that is mapped into IPv6 comes back as IPv4."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def is_trusted(server: ServerSettings, peer: str) -> bool:
    """Whether a client at the address `peer` is served without a token."""
    if peer == UNIX or not (server.has_tokens or server.trusted_networks):
        return True
    return bool(server.trusted_networks) and any(
        address_of(peer) in network for network in server.trusted_networks
    )


def holder_of(server: ServerSettings, offered: str) -> TokenHolder | None:
    """None if the token is wrong.

    Only hashes are compared. So the time that it takes tells nothing about how much of a token was
    right, and doesn't grow with the number of clients.
    """
    if not offered:
        return None
    return holder_by_digest(server, hashlib.sha256(offered.encode(errors="replace")).hexdigest())


def holder_by_digest(server: ServerSettings, digest: str) -> TokenHolder | None:
    owners = server.token_owners
    return TokenHolder(digest, owners[digest]) if digest in owners else None
