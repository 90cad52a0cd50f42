"""What engines and the broker say to each other, within one process or over a socket."""

from collections.abc import Callable
from typing import NamedTuple


class Need(NamedTuple):
    """To the broker: what an engine lacks at a host, and what it gives back."""

    host: str
    wanted: int  # transfers that it would start now
    clients: int  # that wait for them
    unused_slots: int
    unused_starts: int
    grant_number: int  # of the grant that those starts came with


class Grant(NamedTuple):
    """To an engine. A transfer needs one slot and one start."""

    host: str
    number: int
    slots: int  # count against per_host, until they are given back
    starts: int  # count against per_host_rate, and lapse after `seconds`
    seconds: float
    contended: bool  # whether other engines wait for this host
    renewable: bool  # whether it goes on for as long as it is used, until a Recall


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


ToBroker = Need | Pause
ToEngine = Grant | Wait | Recall | Pause

# How an engine reaches whoever coordinates it with other engines.
Coordinator = Callable[[ToBroker], None]
