"""The fair queue: which waiting transfer starts next.

libcurl's own queue lets one slow host stall the others and counts waiting against the timeout, so
nothing is handed to it before it may run.

A lane holds one client's transfers to one origin. Clients take turns, and so do a client's lanes.
A lane that can't start anything is parked at its host, and costs nothing until that host changes.
"""

from collections import OrderedDict, deque
from collections.abc import Callable

from mhs.config import Config
from mhs.engine.routes import Route, Routes
from mhs.engine.transfer import Transfer
from mhs.limits.broker import Member
from mhs.limits.leases import Host, Hosts
from mhs.net.loop import Loop
from mhs.urls import Origin

# Opening thousands of connections in one turn would keep every other client waiting. libcurl looks
# through all of a host's connections at each start, so the more there are, the fewer may start.
_FULL_BATCH_UP_TO = 500  # transfers running
# libcurl runs about ten lookups at once, and the others wait there against connect_timeout.
_MOST_LOOKUPS = 32
_UNLIMITED = 1 << 30


class Share:
    """One client's place in the queue."""

    __slots__ = ("lanes", "listed", "paused", "per_lane", "ready", "running")

    def __init__(self) -> None:
        self.lanes: dict[Origin, Lane] = {}
        self.ready: deque[Lane] = deque()
        self.listed = False
        self.paused = False
        self.per_lane = 0
        self.running = 0


class Lane:
    __slots__ = ("host", "listed", "route", "running", "share", "waiting")

    def __init__(self, share: Share, host: Host, route: Route) -> None:
        self.share = share
        self.host = host
        self.route = route
        self.waiting: OrderedDict[Transfer, None] = OrderedDict()
        self.running = 0
        self.listed = False  # in its share's `ready`, or parked


class FairQueue:
    def __init__(
        self,
        loop: Loop,
        config: Config,
        capacity: int,
        reserve: int,
        batch: int,
        to_broker: Member,
        start: Callable[[Lane, int], None],
    ) -> None:
        """`start(lane, count)` must take that many transfers from the front of `lane.waiting`."""
        self.hosts = Hosts(loop, config.host_limits, to_broker, self.wake)
        self.running = 0
        self.lookups: set[Route] = set()  # whose scouts are looking up their names
        self._loop = loop
        self._routes = Routes(config.engine)
        self._start = start
        self._capacity = capacity
        self._batch = batch
        # The reserve is for hosts that have nothing running, and half of it for such clients
        # alone, so that neither a slow host nor a greedy client can shut the others out.
        self._common = capacity - reserve
        self._for_newcomers = capacity - reserve // 2
        self._unresolved: OrderedDict[Share, deque[Lane]] = OrderedDict()
        self._crowded: OrderedDict[Host, None] = OrderedDict()
        self._turns: deque[Share] = deque()
        self._due = False

    def add(self, transfer: Transfer, share: Share, origin: Origin, first: bool = False) -> None:
        lane = share.lanes.get(origin)
        if lane is None:
            host = self.hosts.get(origin.host)
            host.lanes += 1
            route = self._routes.to(origin, self._loop.now)
            lane = share.lanes[origin] = Lane(share, host, route)
        transfer.lane = lane
        lane.waiting[transfer] = None
        if first:
            lane.waiting.move_to_end(transfer, last=False)
        if not lane.listed:
            self._list(lane)

    def withdraw(self, transfer: Transfer, lane: Lane) -> None:
        """Take out a transfer that hasn't started."""
        del lane.waiting[transfer]
        transfer.lane = None
        if not (lane.running or lane.waiting):
            self._drop(lane)

    def release(self, lane: Lane) -> None:
        """A transfer of this lane has stopped running."""
        host = lane.host
        self.running -= 1
        host.running -= 1
        lane.running -= 1
        lane.share.running -= 1
        if host.limited and not host.starts:
            self.hosts.review(host)
        if host.parked:
            self.wake(host)
        if not (lane.running or lane.waiting):
            self._drop(lane)
        if not self._due and (self._turns or self._crowded or self._unresolved):
            self._schedule()

    def wake(self, host: Host) -> None:
        parked, host.parked = host.parked, {}
        self._crowded.pop(host, None)
        for lane in parked:
            self._list(lane)

    def clear(self, route: Route) -> None:
        """Let the transfers behind a route's scout go."""
        if not route.cleared:
            route.cleared, route.cleared_at = True, self._loop.now
            route.scout = route.lookup_failure = None
            self.looked_up(route)
            host = self.hosts.get(route.origin.host)
            self.wake(host)
            self.hosts.review(host)

    def looked_up(self, route: Route) -> bool:
        """Make room for another lookup. False if this route had none under way."""
        if route not in self.lookups:
            return False
        self.lookups.remove(route)
        if self._unresolved:
            self._schedule()
        return True

    def resume(self, share: Share) -> None:
        if share.ready and not share.listed:
            share.listed = True
            self._turns.append(share)
            self._schedule()

    def _list(self, lane: Lane) -> None:
        lane.listed = True
        lane.share.ready.append(lane)
        self.resume(lane.share)

    def _drop(self, lane: Lane) -> None:
        del lane.share.lanes[lane.route.origin]
        host = lane.host
        host.parked.pop(lane, None)
        host.lanes -= 1
        if not host.lanes:
            self._crowded.pop(host, None)
            self.hosts.review(host)

    def _schedule(self) -> None:
        if not self._due:
            self._due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        turns, batch = self._turns, self._batch
        budget = min(batch, 1 + batch * _FULL_BATCH_UP_TO // (self.running + 1))
        while budget > 0 and self.running < self._capacity:
            if self._unresolved and len(self.lookups) < _MOST_LOOKUPS:
                budget -= self._serve_unresolved()
                continue
            if self._crowded and self.running < self._common:
                self.wake(next(iter(self._crowded)))
            if not turns:
                if self._crowded and self.running < self._common:
                    continue
                break
            share = turns.popleft()
            if not share.paused:
                lane = share.ready.popleft()
                rivals = turns or share.ready or self._crowded
                budget -= self._serve(lane, 1 if rivals else budget)
            if share.ready and not share.paused:
                turns.append(share)
            else:
                share.listed = False
        self._due = budget <= 0
        if self._due:
            self._loop.call_later(0, self._dispatch)

    def _serve_unresolved(self) -> int:
        """Clients take turns at lookups too."""
        share, lanes = self._unresolved.popitem(False)
        lane = lanes.popleft()
        if lanes:
            self._unresolved[share] = lanes
        if share.paused:
            self._list(lane)
            return 0
        count = self._serve(lane, 1)
        self.resume(share)
        return count

    def _serve(self, lane: Lane, most: int) -> int:
        """Start up to `most` of a lane's transfers, and put the lane where it now belongs."""
        waiting, host, share = lane.waiting, lane.host, lane.share
        if not waiting:
            lane.listed = False
            return 0
        route = lane.route
        if len(self.lookups) >= _MOST_LOOKUPS and not (
            route.cleared or route.literal or route.scout
        ):
            self._unresolved.setdefault(share, deque()).append(lane)
            return 0
        count = min(most, self._allowance(lane))
        if count <= 0:
            host.parked[lane] = None
            return 0
        self.running += count
        host.running += count
        lane.running += count
        share.running += count
        if host.limited:
            host.starts -= count
            if not host.starts:
                self.hosts.review(host)
        self._start(lane, count)
        if waiting:
            share.ready.append(lane)
        else:
            lane.listed = False
        return count

    def _allowance(self, lane: Lane) -> int:
        host, route = lane.host, lane.route
        wanted = min(len(lane.waiting), (lane.share.per_lane or _UNLIMITED) - lane.running)
        if wanted <= 0 or route.scout:
            return 0
        room = self._common - self.running
        if room <= 0:
            if lane.share.running and (host.running or self.running >= self._for_newcomers):
                self._crowded[host] = None
                return 0
            room = 1
        return self.hosts.allowance(host, min(wanted, room) if route.cleared else 1)
