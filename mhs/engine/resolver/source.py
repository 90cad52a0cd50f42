"""What the resolver expects of a source of addresses."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple, Protocol


class Addresses(NamedTuple):
    addresses: tuple[str, ...]
    ttl: float
    ipv4_failed: bool = False  # so these are for IPv6, which many machines can't reach


class Problem(Enum):
    NO_SUCH_NAME = "no such name"
    NO_ADDRESS = "the name has no address"
    SERVER_FAILED = "the name server failed for the moment"
    UNREACHABLE = "the name server didn't answer, and can't be reached"
    NO_ANSWER = "the name server didn't answer"

    @property
    def is_transient(self) -> bool:
        return self not in (Problem.NO_SUCH_NAME, Problem.NO_ADDRESS)


Outcome = Addresses | Problem
OnOutcome = Callable[[str, Outcome], None]


def lacks_ipv4(outcome: Outcome) -> bool:
    """Whether the name exists, and no IPv4 address has come for it."""
    if isinstance(outcome, Addresses):
        return all(":" in address for address in outcome.addresses)
    return outcome is Problem.NO_ADDRESS


def with_ipv4(ipv6: Addresses, ipv4: Outcome) -> Addresses:
    """The outcome of asking for IPv4 once more, added to the addresses that came at first."""
    if isinstance(ipv4, Addresses):
        return Addresses(ipv6.addresses + ipv4.addresses, min(ipv6.ttl, ipv4.ttl))
    return Addresses(ipv6.addresses, 0, ipv4_failed=True) if ipv4.is_transient else ipv6


class AddressSource(Protocol):
    """Made with an OnOutcome, which it calls from the loop, at least once for each `ask`."""

    capacity: int  # lookups at once
    under_way: int
    retry_delays: tuple[float, ...]  # the waits before asking again after a server's failure

    def ask(self, name: str) -> None: ...

    def tick(self) -> None:
        """Called many times a second while any name is awaited."""

    def rest(self) -> None:
        """No name is awaited any more."""

    def close(self) -> None: ...
