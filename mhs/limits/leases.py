"""An engine's share of each host: what the broker has granted, and pauses. See broker.py."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mhs.limits.broker import Member, Message
from mhs.net.loop import Loop, Timer

if TYPE_CHECKING:
    from mhs.engine.queue import Lane


class Host:
    __slots__ = (
        "asking",
        "lanes",
        "lease",
        "limited",
        "name",
        "parked",
        "pause",
        "running",
        "slots",
        "starts",
        "wanted",
    )

    def __init__(self, name: str, limited: bool) -> None:
        self.name = name
        self.limited = limited
        self.lanes = 0
        self.parked: dict[Lane, None] = {}  # lanes that wait for something to change here
        self.running = 0
        self.slots = 0
        self.starts = 0
        self.wanted = 0
        self.asking = False
        self.lease: Timer | None = None
        self.pause: Timer | None = None


class Hosts:
    def __init__(
        self,
        loop: Loop,
        limits: Callable[[str], tuple[int, float]],
        to_broker: Member,
        wake: Callable[[Host], None],
    ) -> None:
        self._loop = loop
        self._limits = limits
        self._to_broker = to_broker
        self._wake = wake
        self._hosts: dict[str, Host] = {}
        self._changed: dict[Host, None] = {}

    def get(self, name: str) -> Host:
        host = self._hosts.get(name)
        if host is None:
            host = self._hosts[name] = Host(name, any(self._limits(name)))
        return host

    def allowance(self, host: Host, wanted: int) -> int:
        """How many of `wanted` transfers may start now. If none, the broker is asked."""
        if host.pause:
            return 0
        if not host.limited:
            return wanted
        allowed = min(wanted, host.starts, host.slots - host.running)
        if allowed <= 0 and not host.asking:
            host.wanted += wanted
            self.review(host)
        return allowed

    def review(self, host: Host) -> None:
        """When the turn settles, ask for what `host` lacks and give back what it can't use."""
        if not self._changed:
            self._loop.call_soon(self._report)
        self._changed[host] = None

    def _report(self) -> None:
        changed, self._changed = self._changed, {}
        for host in changed:
            returned = host.slots - host.running if host.limited and not host.starts else 0
            if returned or host.wanted:
                self._to_broker(("need", host.name, host.wanted, returned))
                host.slots -= returned
                host.asking = host.asking or host.wanted > 0
                host.wanted = 0
            if not (host.lanes or host.slots or host.asking or host.pause or host.lease):
                del self._hosts[host.name]

    def pause(self, name: str, seconds: float) -> None:
        """Start nothing at this host for a while, here or in any other engine."""
        self._to_broker(("pause", name, seconds))
        self.receive(("pause", name, seconds))

    def receive(self, message: Message) -> None:
        kind, name, *details = message
        host = self.get(name)
        if kind == "grant":
            slots, starts, lease = details
            self._end_lease(host)
            host.slots += slots
            host.starts = starts
            host.asking = False
            host.lease = self._loop.call_later(lease, self._end_lease, host)
            self._wake(host)
        elif kind == "recall":
            self._end_lease(host)
        elif not host.pause or host.pause.when < self._loop.now + details[0]:
            if host.pause:
                host.pause.cancel()
            host.pause = self._loop.call_later(details[0], self._end_pause, host)

    def _end_lease(self, host: Host) -> None:
        if host.lease:
            host.lease.cancel()
        host.lease = None
        host.starts = 0
        self.review(host)

    def _end_pause(self, host: Host) -> None:
        host.pause = None
        self._wake(host)
        self.review(host)
