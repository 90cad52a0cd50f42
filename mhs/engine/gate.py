"""The route gate: keeps an origin's transfers waiting until their route is ready.

They wait for two things, and take no slot meanwhile. One is the lookup of the host's name, or
that of a client's proxy, so a dead name delays no other. The other is the first TLS handshake with
an origin: one transfer goes ahead, and if it gets HTTP/2, all can use its connection. They never
wait for its page.

A named client's transfers also wait here while the engine has no lease on its quota of bytes.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable
from functools import partial
from time import monotonic
from typing import NamedTuple

from mhs.config import EngineSettings
from mhs.engine.clock import Clock
from mhs.engine.queue_records import OriginQueue
from mhs.engine.resolver import Resolution, Resolver
from mhs.engine.routes import Route
from mhs.engine.transfer import Lookup, Transfer
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop, Timer

_LONGEST_HANDSHAKE_WAIT = 0.5
# Addresses serve the transfer that they were looked up for, even if it has to wait for a slot.
_LONGEST_USE_AFTER_EXPIRY = 300.0
# A client with more lookups than this leaves a part of the resolver's room to others.
_FEW_LOOKUPS = 8
_SHARE_FOR_MANY = 0.75
_AT_A_TIME = 128  # lookups to begin, or transfers to fail, in one turn of the loop
_ANY_NUMBER = 1 << 30


class _FirstHandshake(NamedTuple):
    waiting: list[OriginQueue]
    timer: Timer


class _WantedLookup(NamedTuple):
    queue: OriginQueue
    route: Route  # whose name is to be looked up: the queue's own, or its proxy's


class RouteGate:
    def __init__(
        self,
        loop: Loop,
        clock: Clock,
        settings: EngineSettings,
        unpark: Callable[[OriginQueue], None],
        on_lookup: Callable[[Transfer], None],
        on_failure: Callable[[Transfer, HopFailure], None],
    ) -> None:
        """`on_lookup` is told when a transfer's attempt begins with a lookup."""
        self._loop = loop
        self._clock = clock
        self.resolver = Resolver(loop, clock, settings, self._serve_backlog)
        self._unpark = unpark
        self._on_lookup = on_lookup
        self._on_failure = on_failure
        self._lookups: Counter[Hashable] = Counter()
        # Queues that wait for room at one of the resolver's sources. Their clients take turns.
        self._backlog: OrderedDict[tuple[Hashable, str], deque[_WantedLookup]] = OrderedDict()
        self._handshakes: dict[Route, _FirstHandshake] = {}

    def admit(self, queue: OriginQueue) -> int:
        """How many of its transfers may start. With 0, the queue is kept until some may."""
        if queue.byte_quota and queue.byte_quota.left <= 0:
            queue.byte_quota.wait(partial(self._quota_answered, queue))
            return 0
        route = queue.route
        for named in route.lookups:
            if named.expires <= self._loop.now and not self._has_addresses(queue, named):
                return 0
        if route.handshake_done:
            return _ANY_NUMBER
        if route in self._handshakes:
            self._handshakes[route].waiting.append(queue)
            return 0
        return 1

    def close(self) -> None:
        self.resolver.close()

    def _quota_answered(self, queue: OriginQueue, refusal: HopFailure | None) -> None:
        if refusal:
            self._fail(queue, refusal, monotonic())
        else:
            self._unpark(queue)

    # Lookups

    def _has_addresses(self, queue: OriginQueue, route: Route) -> bool:
        lookup = _front(queue).lookup
        recent = self._loop.now < route.expires + _LONGEST_USE_AFTER_EXPIRY
        if lookup and lookup.ended and route.addresses and recent:
            return True
        known = self.resolver.known(route.name)
        if known and not known.failure:
            route.note_addresses(known.addresses, known.expires)
            return True
        key = queue.party, self.resolver.source_for(route.name)
        needs_no_room = known or self.resolver.is_under_way(route.name)
        if needs_no_room or (key not in self._backlog and self._has_room(*key)):
            self._look_up(queue, route)
        else:
            self._backlog.setdefault(key, deque()).append(_WantedLookup(queue, route))
        return False

    def _has_room(self, party: Hashable, source: str) -> bool:
        many = self._lookups[party] > _FEW_LOOKUPS
        return self.resolver.has_room(source, _SHARE_FOR_MANY if many else 1)

    def _serve_backlog(self) -> None:
        backlog, without_room = self._backlog, 0
        for _ in range(_AT_A_TIME):
            if without_room >= len(backlog):
                return
            key, queues = next(iter(backlog.items()))
            backlog.move_to_end(key)
            if not self._has_room(*key):
                without_room += 1
                continue
            without_room = 0
            queue, route = queues.popleft()
            if not queues:
                del backlog[key]
            if queue.waiting:
                self._look_up(queue, route)
            else:
                self._unpark(queue)
        self._loop.call_later(0, self._serve_backlog)

    def _look_up(self, queue: OriginQueue, route: Route) -> None:
        """The lookup is part of the first transfer's attempt. The others are still just queued."""
        transfer = _front(queue)
        transfer.lookup = Lookup(self._clock.now())
        self._on_lookup(transfer)
        self._lookups[queue.party] += 1
        self.resolver.resolve(route.name, partial(self._resolved, queue, route, transfer))

    def _resolved(
        self, queue: OriginQueue, route: Route, first: Transfer, resolution: Resolution
    ) -> None:
        self._lookups[queue.party] -= 1
        if not self._lookups[queue.party]:
            del self._lookups[queue.party]
        if first.lookup and first.queue is queue:
            first.lookup = Lookup(first.lookup.began, self._clock.now())
        if failure := resolution.failure:
            if route is not queue.route:
                failure = failure._replace(name="proxy", message=f"the proxy: {failure.message}")
            self._loop.call_soon(partial(self._fail, queue, failure, monotonic()))
        else:
            route.note_addresses(resolution.addresses, resolution.expires)
            self._unpark(queue)

    def _fail(self, queue: OriginQueue, failure: HopFailure, failed_at: float) -> None:
        """All that were waiting share the failure. Those that have come since get a new lookup."""
        for _ in range(_AT_A_TIME):
            if not queue.waiting or _front(queue).queued_at > failed_at:
                self._unpark(queue)
                return
            self._on_failure(_front(queue), failure)
        self._loop.call_later(0, self._fail, queue, failure, failed_at)

    # Handshakes

    def handshake_begins(self, route: Route) -> None:
        timer = self._loop.call_later(_LONGEST_HANDSHAKE_WAIT, self.handshake_ends, route, True)
        self._handshakes[route] = _FirstHandshake([], timer)

    def handshake_ends(self, route: Route, for_good: bool) -> None:
        """If not `for_good`, the transfer that went ahead has ended without it, and another may."""
        handshake = self._handshakes.pop(route, None)
        if for_good:
            route.note_handshake()
        if handshake:
            handshake.timer.cancel()
            for queue in handshake.waiting:
                self._unpark(queue)


def _front(queue: OriginQueue) -> Transfer:
    transfer: Transfer = next(iter(queue.waiting))
    return transfer
