"""What the scheduler and an instance say to each other, besides the messages of mhs.limits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mhs.limits.messages import (
    FromBroker,
    FromElector,
    FromLedger,
    QuotaReport,
    ToBroker,
    ToElector,
)

Row = dict[str, Any]  # about one host or one client


class Ping(NamedTuple):
    """Asks for a Pong."""

    is_heartbeat: bool


class OwnPorts(NamedTuple):
    """Where the server listens, for the egress guard."""

    addresses: Sequence[tuple[str, int]]


class NewHostLimits(NamedTuple):
    """The host limits of a reloaded config, which hold for older instances too."""

    usual: tuple[int, float, bool]  # the fields of HostLimits, as [engine] has them
    sections: Sequence[tuple[Any, ...]]  # the fields of each HostRule


class NewClients(NamedTuple):
    """The tokens and named clients of a reloaded config, which hold for older instances too."""

    operator_token: str
    clients: Sequence[dict[str, Any]]  # the fields of each ClientSettings


class OpenAccessLog(NamedTuple):
    """Close the access log, and open the file that has this path now, if it isn't empty."""

    path: str


class StopSharing(NamedTuple):
    """Accept no more on the ports that all instances share."""


class Retire(NamedTuple):
    """Accept no more clients, and exit after the last one."""


class Drain(NamedTuple):
    """Like Retire, but with a time limit."""

    seconds: float


class ServerStatus(NamedTuple):
    status: dict[str, Any]


class Ready(NamedTuple):
    """The instance has started."""


class Failed(NamedTuple):
    """The instance couldn't start."""

    cause: str


class Activity(NamedTuple):
    pages: int = 0
    connections: int = 0
    accepted: int = 0  # so far, on its own port
    served: int = 0  # clients that have left, not counting health checks and the like


class Pong(NamedTuple):
    report: dict[str, Any]


class Usage(NamedTuple):
    """What hosts and clients have under way now. It comes before a Pong, but for a heartbeat's."""

    hosts: list[Row]
    clients: list[Row]


class Counts(NamedTuple):
    """What hosts and clients have done since the last Counts."""

    hosts: list[Row]
    clients: list[Row]
    totals: dict[str, Any]  # the part of a Pong's report that outlives the instance


class StatusWanted(NamedTuple):
    """Asks for a ServerStatus."""


class PortClosed(NamedTuple):
    """The instance's own port no longer accepts."""


ToInstance = (
    Ping
    | OwnPorts
    | NewHostLimits
    | NewClients
    | OpenAccessLog
    | StopSharing
    | Retire
    | Drain
    | ServerStatus
    | FromBroker
    | FromElector
    | FromLedger
)
ToScheduler = (
    Ready
    | Failed
    | Activity
    | Pong
    | Usage
    | Counts
    | StatusWanted
    | PortClosed
    | ToBroker
    | ToElector
    | QuotaReport
)
