"""An engine's share of each host: what the broker has granted it, and pauses. See broker.py."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from mhs.limits.broker import HostLimits
from mhs.limits.messages import FromBroker, Grant, Need, Pause, Recall, ToBroker
from mhs.net.loop import Loop, Timer


class Host:
    __slots__ = (
        "asking",
        "contended",
        "grant_number",
        "lease",
        "limited",
        "name",
        "out_of_slots",
        "pause",
        "queues",
        "running",
        "slots",
        "starts",
        "unused_starts",
        "waiting",
        "wanted",
    )

    def __init__(self, name: str, limited: bool) -> None:
        self.name = name
        self.limited = limited
        self.queues: list[Any] = []  # that have transfers for it
        self.waiting: OrderedDict[object, None] = OrderedDict()  # those that it keeps waiting
        self.running = 0
        self.slots = 0
        self.starts = 0
        self.unused_starts = 0
        self.grant_number = 0
        self.wanted = 0
        self.asking = False
        self.contended = False  # as far as is known, other engines wait for it
        self.out_of_slots = False  # rather than of starts, when the broker last said to wait
        self.lease: Timer | None = None
        self.pause: Timer | None = None


class Leases:
    def __init__(
        self,
        loop: Loop,
        limits: HostLimits,
        coordinator: Callable[[ToBroker], None],
        on_change: Callable[[Host], None],
    ) -> None:
        """`on_change` is told when the broker has answered for a host, or its pause has ended."""
        self.unanswered: set[Host] = set()  # asked for, and the broker hasn't yet said a word
        self.paused: dict[Host, None] = {}
        self.limits = limits
        self._loop = loop
        self._coordinator = coordinator
        self._on_change = on_change
        self._hosts: dict[str, Host] = {}
        self._changed: dict[Host, None] = {}
        self._crawl_delays: dict[Host, dict[object, float]] = {}  # by the queue that keeps it

    def find(self, name: str) -> Host | None:
        """The record of a host, if it is in use or paused."""
        return self._hosts.get(name)

    def leave(self, host: Host, queue: object) -> None:
        host.queues.remove(queue)
        if host.limited and (delays := self._crawl_delays.get(host)):
            delays.pop(queue, None)
            if not delays:
                del self._crawl_delays[host]
                if host.asking:  # others must not wait out the delay
                    self._coordinator(Need(host.name, 0, 0, 0, 0, 0))
        if not (host.queues or host.limited or host.pause or host in self._changed):
            del self._hosts[host.name]
        elif not host.queues:
            self.review(host)

    def get(self, name: str) -> Host:
        """The record of a host. It is kept while any queue is in its `queues`."""
        host = self._hosts.get(name)
        if host is None:
            host = self._hosts[name] = Host(name, any(self.limits(name)))
        return host

    def set_limits(self, limits: HostLimits) -> None:
        """Take on the limits of a reloaded config.

        A host that loses its limit is still asked for while it is in use. The broker grants all.
        """
        self.limits = limits
        for host in self._hosts.values():
            if host.limited:
                self._end_lease(host)
            elif any(limits(host.name)):
                self._begin_to_limit(host)

    def _begin_to_limit(self, host: Host) -> None:
        host.limited, host.slots = True, host.running
        if host.running:  # they take their slots unasked, as negative unused ones
            self._coordinator(Need(host.name, 0, 0, -host.running, 0, 0))

    def keep_crawl_delay(self, host: Host, queue: object, seconds: float) -> None:
        """Space this engine's starts at the host, for as long as `queue` has transfers."""
        is_new = host not in self._crawl_delays
        self._crawl_delays.setdefault(host, {})[queue] = seconds
        if not host.limited:
            self._begin_to_limit(host)
        elif is_new and host.starts:
            self._end_lease(host)

    def crawl_delay(self, host: Host) -> float:
        return max(self._crawl_delays[host].values()) if host in self._crawl_delays else 0.0

    def allowance(self, host: Host, wanted: int) -> int:
        """How many of `wanted` transfers may start now. If none, the broker is asked."""
        if host.pause:
            return 0
        if not host.limited:
            return wanted
        allowed = min(wanted, host.starts, host.slots - host.running)
        if allowed <= 0 and not host.asking:
            host.wanted += wanted
            self.unanswered.add(host)
            self.review(host)
        return allowed

    def note_starts(self, host: Host, count: int) -> None:
        host.running += count
        if host.limited:
            host.starts -= count
            if not host.starts:
                self.review(host)

    def review(self, host: Host) -> None:
        """When the turn settles, ask for what `host` lacks and give back what it can't use."""
        if not self._changed:
            self._loop.call_soon(self._report)
        self._changed[host] = None

    def _report(self) -> None:
        changed, self._changed = self._changed, {}
        for host in changed:
            unused = host.slots - host.running if host.limited and not host.starts else 0
            if unused or host.wanted:
                clients = len(host.waiting)
                wanted = max(host.wanted, clients) if host.wanted else 0
                need = Need(
                    host.name,
                    wanted,
                    clients,
                    unused,
                    host.unused_starts,
                    host.grant_number,
                    self.crawl_delay(host),
                )
                host.slots -= unused
                host.asking = host.asking or wanted > 0
                host.wanted = host.unused_starts = 0
                self._coordinator(need)
            if not (host.queues or host.slots or host.asking or host.pause or host.lease):
                del self._hosts[host.name]

    def pause(self, name: str, seconds: float) -> None:
        """Start nothing at this host for a while, here or in any other engine."""
        self._coordinator(Pause(name, seconds))
        self.receive(Pause(name, seconds))

    def receive(self, message: FromBroker) -> None:
        host = self.get(message.host)
        if isinstance(message, Pause):
            self._begin_pause(host, message.seconds)
        elif isinstance(message, Recall):
            host.contended = True
            self._end_lease(host)
        else:
            if isinstance(message, Grant):
                self._begin_lease(host, message)
            else:
                host.out_of_slots = message.out_of_slots
            self.unanswered.discard(host)
            self._on_change(host)

    def _begin_lease(self, host: Host, grant: Grant) -> None:
        if host.lease:
            host.lease.cancel()
        host.slots += grant.slots
        host.starts, host.unused_starts, host.grant_number = grant.starts, 0, grant.number
        host.contended = grant.contended
        host.asking = False
        self._run_lease(host, grant)
        if host in self._crawl_delays and not grant.crawl_delay:  # it was asked for before that
            self._end_lease(host)

    def _run_lease(self, host: Host, grant: Grant) -> None:
        host.lease = self._loop.call_later(grant.seconds, self._lease_due, host, grant, host.starts)

    def _lease_due(self, host: Host, grant: Grant, starts_before: int) -> None:
        # A steady client would otherwise wait for the broker once a second.
        if grant.renewable and starts_before - host.starts > 1 and host.starts:
            self._run_lease(host, grant)
        else:
            self._end_lease(host)

    def _end_lease(self, host: Host) -> None:
        if host.lease:
            host.lease.cancel()
        host.lease = None
        host.unused_starts += host.starts
        host.starts = 0
        self.review(host)

    def _begin_pause(self, host: Host, seconds: float) -> None:
        if host.pause and host.pause.when >= self._loop.now + seconds:
            return
        if host.pause:
            host.pause.cancel()
        host.pause = self._loop.call_later(seconds, self._end_pause, host)
        self.paused[host] = None

    def _end_pause(self, host: Host) -> None:
        host.pause = None
        del self.paused[host]
        self._on_change(host)
        self.review(host)
