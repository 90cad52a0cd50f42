"""An engine's share of each host: what the broker has granted it. See broker.py.

The broker answers every request at once, if only with "wait". Until the answer comes, the engine
keeps room for a transfer to that host, and it gives back the slots that it doesn't use. So a limit
slows nothing down until it is reached.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any

from mhs.limits.broker import LimitsOfHost
from mhs.limits.messages import (
    Feedback,
    FromBroker,
    Grant,
    Lane,
    Need,
    Recall,
    ToBroker,
    Wait,
    Watch,
)
from mhs.net.loop import Loop, Timer


class HostLease:
    """What an engine has and lacks in one lane."""

    __slots__ = (
        "adapts",
        "asking",
        "contended",
        "grant_number",
        "lane",
        "limited",
        "queues",
        "running",
        "slots",
        "starts",
        "timer",
        "unused_starts",
        "wait",
        "wait_ends",
        "waiting",
        "wanted",
        "watch",
    )

    def __init__(self, lane: Lane, limited: bool, adapts: bool, watch: Watch | None) -> None:
        self.lane = lane
        self.limited = limited  # whether a start needs the broker's grant
        self.adapts = adapts
        self.watch = watch  # None unless the host is watched
        self.queues: list[Any] = []  # that have transfers for it
        self.waiting: OrderedDict[object, None] = OrderedDict()  # those that it keeps waiting
        self.running = 0
        self.slots = 0
        self.starts = 0
        self.unused_starts = 0
        self.grant_number = 0
        self.wanted = 0
        self.asking = False
        self.contended = False  # as far as is known, other lanes wait for its host
        self.wait: Wait | None = None  # the broker's latest reason for granting nothing
        self.wait_ends = 0.0  # at the earliest
        self.timer: Timer | None = None  # runs while the starts may be used


class Leases:
    def __init__(
        self,
        loop: Loop,
        limits: LimitsOfHost,
        to_broker: Callable[[ToBroker], None],
        on_change: Callable[[HostLease], None],
    ) -> None:
        """`on_change` is told when the broker has answered for a lane."""
        self.unanswered: set[HostLease] = set()  # asked for, and the broker hasn't yet said a word
        self.to_broker = to_broker
        self._limits = limits
        self._loop = loop
        self._on_change = on_change
        self._hosts: dict[str, dict[Lane, HostLease]] = {}
        self._watched: dict[str, Watch] = {}
        self._changed: dict[HostLease, None] = {}

    def at(self, host: str) -> Collection[HostLease]:
        """The leases of a host that are in use."""
        return self._hosts.get(host, {}).values()

    def get(self, lane: Lane) -> HostLease:
        """It is kept while any queue is in its `queues`."""
        leases = self._hosts.setdefault(lane.host, {})
        lease = leases.get(lane)
        if lease is None:
            at_once, rate, adapts = self._limits(lane.host)
            watch = self._watched.get(lane.host)
            has_own_limits = lane.crawl_delay or lane.per_host or lane.per_host_rate
            limited = bool(at_once or rate or watch or has_own_limits)
            lease = leases[lane] = HostLease(lane, limited, adapts, watch)
        return lease

    def leave(self, lease: HostLease, queue: object) -> None:
        lease.queues.remove(queue)
        if not (lease.queues or lease.limited or lease in self._changed):
            self._drop(lease)
        elif not lease.queues:
            self.review(lease)

    def _drop(self, lease: HostLease) -> None:
        leases = self._hosts[lease.lane.host]
        del leases[lease.lane]
        if not leases:
            del self._hosts[lease.lane.host]

    def set_limits(self, limits: LimitsOfHost) -> None:
        """Take on the limits of a reloaded config.

        A host that loses its limit is still asked for while it is in use. The broker grants all.
        """
        self._limits = limits
        for host, leases in list(self._hosts.items()):
            at_once, rate, adapts = limits(host)
            for lease in leases.values():
                lease.adapts = adapts
                if lease.limited:
                    self._end_lease(lease)
                elif at_once or rate:
                    self._begin_to_limit(lease)

    def _begin_to_limit(self, lease: HostLease) -> None:
        lease.limited, lease.slots = True, lease.running
        if lease.running:  # they take their slots unasked, as negative unused ones
            self.to_broker(Need(lease.lane, 0, 0, -lease.running, 0, 0))

    def allowance(self, lease: HostLease, wanted: int) -> int:
        """How many of `wanted` transfers may start now. If none, the broker is asked."""
        if not lease.limited:
            return wanted
        allowed = min(wanted, lease.starts, lease.slots - lease.running)
        if allowed <= 0 and not lease.asking:
            lease.wanted += wanted
            self.unanswered.add(lease)
            self.review(lease)
        return allowed

    def note_starts(self, lease: HostLease, count: int) -> None:
        lease.running += count
        if lease.limited:
            lease.starts -= count
            if not lease.starts:
                self.review(lease)

    def review(self, lease: HostLease) -> None:
        """When the turn settles, ask for what `lease` lacks and give back what it can't use."""
        if not self._changed:
            self._loop.call_soon(self._report)
        self._changed[lease] = None

    def _report(self) -> None:
        changed, self._changed = self._changed, {}
        for lease in changed:
            unused = lease.slots - lease.running if lease.limited and not lease.starts else 0
            if unused or lease.wanted:
                clients = len(lease.waiting)
                wanted = max(lease.wanted, clients) if lease.wanted else 0
                starts, number = lease.unused_starts, lease.grant_number
                lease.slots -= unused
                lease.asking = lease.asking or wanted > 0
                lease.wanted = lease.unused_starts = 0
                self.to_broker(Need(lease.lane, wanted, clients, unused, starts, number))
            if not (lease.queues or lease.slots or lease.asking or lease.timer):
                self._drop(lease)

    def send_feedback(self, news: Feedback) -> None:
        """After bad news, nothing more starts at the host until the broker has heard it."""
        host = news.lane.host
        if host not in self._watched:
            self._set_watch(Watch(host, True))
        if news.trouble:
            for lease in self.at(host):
                self._end_lease(lease)
        self.to_broker(news)

    def receive(self, message: FromBroker) -> None:
        if isinstance(message, Watch):
            self._set_watch(message)
            return
        lease = self.get(message.lane)
        if isinstance(message, Recall):
            lease.contended = message.contended
            self._end_lease(lease)
            return
        if isinstance(message, Grant):
            self._begin_lease(lease, message)
        else:
            lease.wait, lease.wait_ends = message, self._loop.now + message.seconds
        self.unanswered.discard(lease)
        self._on_change(lease)

    def _set_watch(self, watch: Watch) -> None:
        if watch.is_watched:
            self._watched[watch.host] = watch
        else:
            self._watched.pop(watch.host, None)
        for lease in self.at(watch.host):
            lease.watch = watch if watch.is_watched else None
            if watch.is_watched and not lease.limited:
                self._begin_to_limit(lease)

    def _begin_lease(self, lease: HostLease, grant: Grant) -> None:
        if lease.timer:
            lease.timer.cancel()
        lease.slots += grant.slots
        lease.starts, lease.unused_starts, lease.grant_number = grant.starts, 0, grant.number
        lease.contended = grant.contended
        lease.asking = False
        self._run_lease(lease, grant)

    def _run_lease(self, lease: HostLease, grant: Grant) -> None:
        due = self._lease_due
        lease.timer = self._loop.call_later(grant.seconds, due, lease, grant, lease.starts)

    def _lease_due(self, lease: HostLease, grant: Grant, starts_before: int) -> None:
        # A steady client would otherwise wait for the broker once a second.
        if grant.renewable and starts_before - lease.starts > 1 and lease.starts:
            self._run_lease(lease, grant)
        else:
            self._end_lease(lease)

    def _end_lease(self, lease: HostLease) -> None:
        if lease.timer:
            lease.timer.cancel()
        lease.timer = None
        lease.unused_starts += lease.starts
        lease.starts = 0
        self.review(lease)
