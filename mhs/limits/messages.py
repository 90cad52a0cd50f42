"""What engines say to the broker, the elector and the ledger of quotas, and back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Lane(NamedTuple):
    """Those of an engine's requests to a host that the same limits cover."""

    host: str
    port: int
    credentials: str = ""  # a digest of them
    crawl_delay: float = 0
    # What the requests' own options ask for, besides the config's limits.
    per_host: int = 0
    per_host_rate: float = 0
    client: str = ""  # its name. Clients with names take turns over all engines.


class Need(NamedTuple):
    """To the broker: what an engine lacks in a lane, and what it gives back."""

    lane: Lane
    wanted: int  # transfers that it would start now
    clients: int  # that wait for them
    unused_slots: int
    unused_starts: int
    grant_number: int  # of the grant that those starts came with


class Feedback(NamedTuple):
    """To the broker: how a hop has ended, at a host that is watched or gives cause to be."""

    lane: Lane
    # On the monotonic clock, which all processes of a machine share. The message itself may be
    # held up, so the time of its arrival doesn't tell which of two answers is the newer.
    sent: float
    answered: float
    running: int  # in this lane of this engine, with the hop itself
    trouble: str = ""  # such as "status 503". Empty for a good answer.
    is_personal: bool = False  # whether the trouble is about these credentials, and not the host
    is_repeat: bool = False  # whether the same request has failed before
    patience: float = 0  # seconds for which the host may serve nothing before it counts as down
    retry_after: float = 0
    remaining: int | None = None  # requests, as the host has stated
    reset: float = 0  # seconds for which that statement holds


class Grant(NamedTuple):
    """To an engine. A transfer needs one slot and one start."""

    lane: Lane
    number: int
    slots: int  # count against limits on transfers at once, until they are given back
    starts: int  # count against rates, and lapse after `seconds`
    seconds: float
    contended: bool  # whether other lanes wait for this host
    renewable: bool  # whether it goes on for as long as it is used, until a Recall


class Wait(NamedTuple):
    """To an engine: a limit binds, so its Grant will come later."""

    lane: Lane
    cause: str  # words that can follow "it waited for"
    seconds: float  # at least. 0 if it waits for a transfer to end.
    is_learned: bool  # whether the limit comes from the host's answers


class Recall(NamedTuple):
    """To an engine: the lease is over, so give each slot back when its transfer ends."""

    lane: Lane
    contended: bool  # whether that is because others wait


class Watch(NamedTuple):
    """To an engine: whether to ask before each start at this host, and to send Feedback."""

    host: str
    is_watched: bool
    is_throttled: bool = False  # whether its refusals have been taken for overload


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


class FlightEnd(NamedTuple):
    """In both directions: a flight has ended."""

    key: str
    texts: Sequence[str]  # none: there is nothing to share, so each does the work by itself
    seconds: float  # for which it also holds for those who come later


class Withdraw(NamedTuple):
    """To the elector: a flight's outcome no longer holds for those who come later."""

    key: str


class QuotaReport(NamedTuple):
    """To the ledger: what has become of an engine's lease. See client_ledger.py."""

    client: str
    key: str  # of the quota, in the config
    spent: int  # since the last report
    returned: int  # negative if more was spent than was leased
    wants_more: bool  # then a QuotaGrant or a QuotaRefusal follows


class QuotaGrant(NamedTuple):
    client: str
    key: str
    amount: int


class QuotaRefusal(NamedTuple):
    client: str
    key: str
    renews_in: float  # seconds


class QuotaRecall(NamedTuple):
    """To an engine: give back what is left of the lease."""

    client: str
    key: str


FromLedger = QuotaGrant | QuotaRefusal | QuotaRecall
ToBroker = Need | Feedback
FromBroker = Grant | Wait | Recall | Watch
ToElector = Join | StillLeading | Leave | FlightEnd | Withdraw
FromElector = Lead | Awaited | FlightEnd

# How an engine reaches whoever coordinates it with other engines.
Coordinator = Callable[[ToBroker | ToElector], None]
