"""What engines say to the broker and the elector, and back, within one process or over a socket."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Need(NamedTuple):
    """To the broker: what an engine lacks at a host, and what it gives back."""

    host: str
    wanted: int  # transfers that it would start now
    clients: int  # that wait for them
    unused_slots: int
    unused_starts: int
    grant_number: int  # of the grant that those starts came with
    crawl_delay: float = 0  # seconds that each of these starts keeps from the one before


class Grant(NamedTuple):
    """To an engine. A transfer needs one slot and one start."""

    host: str
    number: int
    slots: int  # count against per_host, until they are given back
    starts: int  # count against per_host_rate, and lapse after `seconds`
    seconds: float
    contended: bool  # whether other engines wait for this host
    renewable: bool  # whether it goes on for as long as it is used, until a Recall
    crawl_delay: float = 0  # that was kept before this start


class Wait(NamedTuple):
    """To an engine: the limit binds, so its Grant will come later."""

    host: str
    out_of_slots: bool = False  # rather than out of starts


class Recall(NamedTuple):
    """To an engine: others wait, so give each slot back when its transfer ends."""

    host: str


class Pause(NamedTuple):
    """In both directions: start nothing at this host for a while."""

    host: str
    seconds: float


class Join(NamedTuple):
    """To the elector: an engine wants this flight's outcome. See single_flight.py."""

    key: str


class Lead(NamedTuple):
    """To an engine: it is to do the flight's work."""

    key: str


class Awaited(NamedTuple):
    """To the engine that leads a flight: another waits for it. It answers StillLeading."""

    key: str


class StillLeading(NamedTuple):
    """To the elector: this engine isn't frozen."""


class Leave(NamedTuple):
    """To the elector: the engine that leads a flight gives it up."""

    key: str


class Outcome(NamedTuple):
    """In both directions: a flight has ended."""

    key: str
    texts: Sequence[str]  # none: there is nothing to share, so each does the work by itself
    seconds: float  # for which it also holds for those who come later


ToBroker = Need | Pause
FromBroker = Grant | Wait | Recall | Pause
ToElector = Join | StillLeading | Leave | Outcome
FromElector = Lead | Awaited | Outcome

# How an engine reaches whoever coordinates it with other engines.
Coordinator = Callable[[ToBroker | ToElector], None]
