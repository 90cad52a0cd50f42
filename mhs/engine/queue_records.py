"""The records of the fair queue: a client's, and those of its transfers to one origin."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

from mhs.engine.routes import Route, RouteKey
from mhs.limits.client_lease import QuotaLease
from mhs.limits.leases import HostLease
from mhs.limits.limit import PLENTY
from mhs.limits.ramp import Ramp
from mhs.net.loop import Timer


class Identity(NamedTuple):
    """Who a client is, for the operator."""

    name: str = ""
    address: str = ""


ClientAndHost = tuple[Identity, str]


class Terms(NamedTuple):
    """What paces a hop besides its host's own limits. Most hops have none."""

    credentials: str = ""  # a digest of them
    crawl_delay: float = 0
    per_host: int = 0
    per_host_rate: float = 0
    gentle: bool = False


QueueKey = RouteKey | tuple[RouteKey, Terms]


class ReadyQueues(Protocol):
    """The order in which a client's origin queues are served. In a deque, they take turns."""

    def __len__(self) -> int: ...

    def append(self, queue: "OriginQueue", /) -> None: ...

    def appendleft(self, queue: "OriginQueue", /) -> None: ...

    def popleft(self) -> "OriginQueue": ...


class ClientQueue:
    """One connection's place in the queue."""

    __slots__ = (
        "byte_quota",
        "has_turn",
        "identity",
        "most_running",
        "origins",
        "own_party",
        "party",
        "paused",
        "per_origin",
        "ready",
        "running",
        "shares",
        "weight",
    )

    def __init__(self) -> None:
        self.identity = Identity()
        # Turns go by party: by the client's name, or without one, by connection.
        self.own_party = object()
        self.party: Hashable = self.own_party
        self.weight = 1
        self.byte_quota: QuotaLease | None = None
        self.origins: dict[QueueKey, OriginQueue] = {}
        self.shares: dict[Route, OriginShare] = {}
        self.ready: ReadyQueues = deque()
        self.has_turn = False
        self.paused = False
        self.per_origin = 0
        self.most_running = PLENTY
        self.running = 0


class OriginShare:
    """What a client has at one origin, over all its queues for it."""

    __slots__ = ("parked", "queues", "running", "timer")

    def __init__(self) -> None:
        self.queues = 0
        self.running = 0
        self.parked: dict[OriginQueue, None] = {}  # by `per_origin`, or by a gentle start
        self.timer: Timer | None = None  # until the gentle start allows more unasked


class OriginQueue:
    """One client's transfers to one origin, on the same terms."""

    __slots__ = (
        "byte_quota",
        "client",
        "connections",
        "key",
        "lease",
        "met_per_origin",
        "party",
        "placed",
        "ramp",
        "route",
        "running",
        "share",
        "waiting",
        "weight",
        "whose",
    )

    def __init__(self, client: ClientQueue, key: QueueKey, lease: HostLease, route: Route) -> None:
        self.client = client
        self.key = key
        self.party, self.weight, self.byte_quota = client.party, client.weight, client.byte_quota
        # What its traffic is counted under. The client may take another name meanwhile.
        self.whose: ClientAndHost = client.identity, lease.lane.host
        self.lease = lease
        self.route = route
        self.share = client.shares.get(route) or client.shares.setdefault(route, OriginShare())
        self.ramp: Ramp | None = None  # its route's, if it is to be gentle
        self.waiting: OrderedDict[Any, None] = OrderedDict()  # the transfers
        self.connections = 1 if route.answers else 0  # a guess, which BusiestFirst keeps up
        self.running = 0
        self.placed = False  # it is among its client's ready ones, or parked at a host or a gate
        self.met_per_origin = False  # its client's own limit has held it back
