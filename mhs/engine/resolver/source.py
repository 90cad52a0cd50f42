"""What the resolver expects of a source of addresses."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple, Protocol


class Addresses(NamedTuple):
    addresses: tuple[str, ...]
    ttl: float


class Problem(Enum):
    NO_SUCH_NAME = "no such name"
    NO_ADDRESS = "the name has no address"
    SERVER_FAILED = "the name server failed for the moment"
    UNREACHABLE = "the name server didn't answer, and can't be reached"
    NO_ANSWER = "the name server didn't answer"


Outcome = Addresses | Problem
OnOutcome = Callable[[str, Outcome], None]


class Source(Protocol):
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
