"""The fair queue: which waiting transfer starts next.

libcurl's own queue lets one slow host stall the others and counts waiting against the timeout, so
nothing is handed to it before it may run.

An origin queue holds one client's transfers to one origin. Clients take turns, those with the same
name as one party, and so do a client's origin queues. One that can't start anything is parked at
whatever it waits for, and costs nothing until that changes: at its lease for a host's limit, at its
client's share of the origin for the client's own limit, or with the route gate for a lookup, a
handshake or its client's quota.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from time import monotonic
from typing import cast

from mhs.config import Config
from mhs.engine.batches import batch_among
from mhs.engine.busiest_first import BusiestFirst
from mhs.engine.queue_records import ClientQueue, OriginQueue, OriginShare, QueueKey, Terms
from mhs.engine.routes import Routes
from mhs.engine.traffic import TrafficTable
from mhs.engine.turns import Turns
from mhs.http.hops import Access
from mhs.http.urls import Origin
from mhs.limits.broker import Broker
from mhs.limits.leases import HostLease, Leases
from mhs.limits.limit import PLENTY
from mhs.limits.messages import Coordinator, FromBroker, Lane
from mhs.limits.ramp import Ramp
from mhs.net.loop import Loop

# Opening thousands of connections in one turn would keep every other client waiting. libcurl looks
# through all of a host's connections at each start, so the more there are, the fewer may start.
_FULL_BATCH_UP_TO = 500  # transfers running
_MOST_WITHOUT_RESERVE = 256  # whoever allows so few expects them all to run, also on one host
_BATCH_WHILE_BEHIND = 4
_NO_TERMS = Terms()


class FairQueue:
    def __init__(
        self,
        loop: Loop,
        config: Config,
        capacity: int,
        batch: int,
        coordinator: Coordinator | None,
        admit: Callable[[OriginQueue], int],
        start: Callable[[OriginQueue, int], None],
        is_behind: Callable[[], bool] = bool,
    ) -> None:
        """`start(queue, count)` must take that many transfers from the front of `queue.waiting`.

        `admit` is asked how many may start, where a route isn't known to be ready or a quota's
        lease is spent. If it says 0, it keeps the origin queue, and gives it back through `unpark`.
        While `is_behind()`, few start: the running ones have more ready than can be served, and
        more would only wait.
        """
        self.broker = Broker(loop, config.host_limits)  # unused if there is a coordinator
        to_broker = coordinator or self.broker.attach_local(self.receive)
        self.leases = Leases(loop, config.host_limits, to_broker, self._lease_changed)
        self.running = 0
        self._origin_queues = 0  # starts that are spread over many don't get dearer in libcurl
        self._most = capacity
        self.was_full = False  # when it last started what it could
        self.traffic: TrafficTable | None = None  # counts the starts, if somebody puts one here
        self._loop = loop
        self.routes = Routes(config.engine)
        self._admit = admit
        self._start = start
        self._is_behind = is_behind
        self._batch = batch
        self._turns: Turns[ClientQueue] = Turns()
        self._granted: deque[HostLease] = deque()  # their starts would lapse, so they go first
        self._freed: OrderedDict[HostLease, None] = (
            OrderedDict()
        )  # may have room for a parked queue
        self._crowded: Turns[OriginQueue] = Turns()  # wait for a common slot
        self._freed_goes_next = False
        self._due = False
        self._divide(capacity)

    def _divide(self, capacity: int) -> None:
        # The reserve is for hosts that have nothing running, and half of it for such clients
        # alone, so that neither a slow host nor a greedy client can shut the others out.
        reserve = capacity // 16 if capacity > _MOST_WITHOUT_RESERVE else 0
        self.capacity = capacity
        self._common = capacity - reserve
        self._for_new_hosts = capacity - reserve // 2

    def set_capacity(self, capacity: int) -> None:
        """At most what it was made with. Transfers that are running go on."""
        self._divide(min(capacity, self._most))
        self._schedule()

    def receive(self, message: FromBroker) -> None:
        """A message from the broker."""
        self.leases.receive(message)

    def add(
        self,
        transfer: object,
        client: ClientQueue,
        origin: Origin,
        access: Access | None = None,
        first: bool = False,
        terms: Terms | None = None,
    ) -> OriginQueue:
        route_key = (origin, access) if access else origin
        key = (route_key, terms) if terms else route_key
        queue = client.origins.get(key) or self._open(client, key, origin, access, terms)
        queue.waiting[transfer] = None
        if first:
            queue.waiting.move_to_end(transfer, last=False)
        if not queue.placed:
            self._make_ready(queue)
        return queue

    def _open(
        self,
        client: ClientQueue,
        key: QueueKey,
        origin: Origin,
        access: Access | None,
        terms: Terms | None,
    ) -> OriginQueue:
        credentials, crawl_delay, per_host, rate, gentle = terms or _NO_TERMS
        lane = Lane(
            origin.host, origin.port, credentials, crawl_delay, per_host, rate, client.identity.name
        )
        lease, route = self.leases.get(lane), self.routes.to(origin, access)
        queue = client.origins[key] = OriginQueue(client, key, lease, route)
        if gentle and lease.adapts:
            queue.ramp = route.ramp = route.ramp or Ramp()
        self._origin_queues += 1
        queue.share.queues += 1
        lease.queues.append(queue)
        return queue

    def withdraw(self, transfer: object, queue: OriginQueue) -> None:
        """Take out a transfer that hasn't started."""
        del queue.waiting[transfer]
        if not (queue.running or queue.waiting):
            self._drop(queue)

    def release(self, queue: OriginQueue, size: int = 0) -> None:
        """A transfer of this origin queue has stopped running, and has brought `size` bytes."""
        if queue.byte_quota:
            queue.byte_quota.spend(size)
        lease, client, share = queue.lease, queue.client, queue.share
        self.running -= 1
        queue.running -= 1
        share.running -= 1
        client.running -= 1
        queue.route.running -= 1
        lease.running -= 1
        if type(client.ready) is BusiestFirst:
            client.ready.note_release(queue)
        if lease.limited and not lease.starts:
            self.leases.review(lease)
        if lease.waiting:
            self._freed[lease] = None
        if share.parked:
            self._wake_one(share)
        if not queue.waiting:
            if not queue.running:
                self._drop(queue)
        elif (
            self._crowded
            and not (lease.running and client.running)
            and self._crowded.discard(queue)
        ):
            self._make_ready(queue)  # the reserve is open to it now
        if client.ready and not (client.has_turn or client.paused):  # it was at `most_running`
            self._give_turn(client)
        if not self._due and (self._turns or self._freed or self._crowded or self._granted):
            self._schedule()

    def others_wait_for(self, queue: OriginQueue) -> bool:
        """Whether a slot that this queue gave up would let another client's transfer start."""
        lease = queue.lease
        if self.running >= self._common and (self._turns or self._crowded or self._freed):
            return True
        waiting = (cast(OriginQueue, other).client for other in lease.waiting)
        return lease.limited and (lease.contended or any(not client.paused for client in waiting))

    def unpark(self, queue: OriginQueue) -> None:
        """Take back a queue from the route gate. It has had its turn, so it goes first."""
        queue.client.ready.appendleft(queue)
        self._give_turn(queue.client)

    def set_paused(self, client: ClientQueue, paused: bool) -> None:
        """Nothing of a paused client starts."""
        client.paused = paused
        if client.ready and not paused:
            self._give_turn(client)

    def limit_client(self, client: ClientQueue, count: int) -> None:
        """Start a client's transfers only while fewer than `count` run. 0: any number.

        Only a batch job asks for this, to which the end of the whole matters, and not each wait.
        """
        if count and isinstance(client.ready, deque):
            client.ready = BusiestFirst(client.ready)
        client.most_running = count or PLENTY
        self.set_paused(client, client.paused)

    def _make_ready(self, queue: OriginQueue) -> None:
        queue.placed = True
        queue.client.ready.append(queue)
        self._give_turn(queue.client)

    def _give_turn(self, client: ClientQueue) -> None:
        if not client.has_turn:
            client.has_turn = True
            # While slots are free, everyone's turn comes soon. One with nothing running goes first.
            idle = not client.running and self.running < self._common
            self._turns.add(client, first=idle)
            self._schedule()

    def _drop(self, queue: OriginQueue) -> None:
        client, share = queue.client, queue.share
        del client.origins[queue.key]
        share.parked.pop(queue, None)
        self._origin_queues -= 1
        share.queues -= 1
        if not share.queues:
            del client.shares[queue.route]
            if share.timer:
                share.timer.cancel()
        queue.lease.waiting.pop(queue, None)
        if self._crowded:
            self._crowded.discard(queue)
        self.leases.leave(queue.lease, queue)

    def _lease_changed(self, lease: HostLease) -> None:
        if lease.starts:
            self._granted.append(lease)
        elif lease.waiting and not lease.asking:
            self._freed[lease] = None
        self._schedule()

    def _schedule(self) -> None:
        if not self._due:
            self._due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        turns, batch, unanswered = self._turns, self._batch, self.leases.unanswered
        budget = min(batch, 1 + batch * _FULL_BATCH_UP_TO // (self.running + 1))
        budget = batch_among(min(self.running, self._origin_queues), budget, self._loop)
        if self._is_behind():
            budget = min(budget, _BATCH_WHILE_BEHIND)
        deadline = self._loop.deadline()
        while budget > 0 and self.running < self.capacity:
            if self._granted:
                budget -= self._serve_lease(self._granted.popleft(), budget)
            # A slot is kept for each host that the broker is being asked about. Without one, the
            # start that it grants would lapse.
            elif self.running + len(unanswered) >= self.capacity:
                break
            elif self._freed and (self._freed_goes_next or not turns):
                self._freed_goes_next = False
                budget -= self._serve_lease(self._freed.popitem(last=False)[0], budget)
            else:
                if self._crowded and self.running < self._common:
                    self._make_ready(self._crowded.take())
                if not turns:
                    break
                self._freed_goes_next = True
                budget -= self._serve_client(turns.take(), budget, deadline)
            if monotonic() > deadline:  # requests with many headers are slow to start
                budget = 0
        self.was_full = self.running >= self._common
        self._due = budget <= 0
        if self._due:
            self._loop.call_later(0, self._dispatch)

    def _serve_client(self, client: ClientQueue, budget: int, deadline: float) -> int:
        """Gives how much of the budget it took. It keeps its turn while nobody else waits."""
        taken, unanswered = 0, self.leases.unanswered
        while taken < budget and client.ready and _may_start(client):
            queue = client.ready.popleft()
            others = self._turns or self._crowded or self._freed or self._granted
            count = self._serve(queue, 1 if others or client.ready else budget - taken)
            if count and queue.waiting:
                client.ready.append(queue)
            taken += count or 1
            is_full = self.running + len(unanswered) >= self.capacity
            if others or is_full or monotonic() > deadline:
                break
        if client.ready and _may_start(client):
            self._turns.add(client)
        else:
            client.has_turn = False
        return taken or 1

    def _serve_lease(self, lease: HostLease, budget: int) -> int:
        """Serve the queue that has waited longest. The others, maybe hundreds, aren't touched."""
        if not lease.waiting or self.leases.allowance(lease, _wanted_at(lease)) <= 0:
            return 1
        queue, count = cast(OriginQueue, lease.waiting.popitem(last=False)[0]), 0
        if not (lease.limited and _may_start(queue.client)):
            self._make_ready(queue)
        else:
            rivals = lease.waiting or self._turns or self._freed or self._granted
            count = self._serve(queue, 1 if rivals else budget)
            if count and queue.waiting:
                if type(queue.client.ready) is BusiestFirst and not lease.waiting:
                    self._make_ready(queue)  # since the leases take turns
                else:
                    lease.waiting[queue] = None
        if lease.waiting:
            self._freed[lease] = None
        return count or 1

    def _serve(self, queue: OriginQueue, most: int) -> int:
        """Start up to `most` transfers. If none can start, put the queue where it now belongs."""
        lease, client, route = queue.lease, queue.client, queue.route
        wanted = min(len(queue.waiting), client.most_running - client.running)
        share = queue.share
        # A first transfer by itself is within any share.
        if (client.per_origin or queue.ramp) and (wanted > 1 or share.running or share.parked):
            wanted = self._within_share(queue, wanted)
        if wanted <= 0:
            queue.placed = False  # until it gets a transfer, or its share has room
            return 0
        quota = queue.byte_quota
        if route.ready_until <= self._loop.now or (quota and quota.left <= 0):
            wanted = min(wanted, self._admit(queue))
            if not wanted:
                return 0
        room = self._common - self.running
        if room <= 0:
            if client.running and (lease.running or self.running >= self._for_new_hosts):
                self._crowded.add(queue)
                return 0
            room = 1
        count = min(most, self.leases.allowance(lease, min(wanted, room)))
        if count <= 0:
            lease.waiting[queue] = None
            return 0
        self.running += count
        queue.running += count
        share.running += count
        client.running += count
        route.running += count
        self.leases.note_starts(lease, count)
        if self.traffic is not None:
            self.traffic[queue.whose].sent += count
        self._start(queue, count)
        queue.placed = bool(queue.waiting)
        return count

    def _within_share(self, queue: OriginQueue, wanted: int) -> int:
        """How many of `wanted` the client's own limits at the origin allow. With 0, it parks."""
        share, ramp, per_origin = queue.share, queue.ramp, queue.client.per_origin or PLENTY
        room = min(per_origin, ramp.at_once if ramp else PLENTY) - share.running
        if room > 0:
            if share.parked:  # this queue may not get to use the room
                self._wake_one(share)
            return min(wanted, room)
        if queue.waiting:
            share.parked[queue] = None
            queue.met_per_origin = share.running >= per_origin
            if ramp and not queue.met_per_origin:
                review_at = ramp.note_reached(self._loop.now)
                if not share.timer:
                    share.timer = self._loop.call_at(review_at, self._review_ramp, share, ramp)
        return 0

    def _wake_one(self, share: OriginShare) -> None:
        while share.parked:
            queue = next(iter(share.parked))
            del share.parked[queue]
            if queue.waiting and not queue.placed:
                self._make_ready(queue)
                return

    def _review_ramp(self, share: OriginShare, ramp: Ramp) -> None:
        share.timer = None
        ramp.review(self._loop.now)
        self._wake_one(share)


def _may_start(client: ClientQueue) -> bool:
    return not client.paused and client.running < client.most_running


def _wanted_at(lease: HostLease) -> int:
    return max(1, len(cast(OriginQueue, next(iter(lease.waiting))).waiting))
