"""The one place that knows how much of each host's limits is in use, over all engines.

It runs in the scheduler, or beside an embedded engine. Engines talk to it in messages, so a frozen
or killed one can't hold a lock: it only keeps its slots until it is detached.

An engine gives back its free slots once it has no starts left. While nobody else waits, a grant
has many starts, so the engine reuses its slots and messages are rare. Otherwise it has one start
for each slot, and each slot comes back after one transfer.
"""

import itertools
from collections.abc import Callable
from functools import partial

from mhs.limits.messages import FromBroker, Grant, Need, Pause, Recall, ToBroker, Wait
from mhs.limits.pace import BURST_SECONDS, Pace
from mhs.net.loop import Loop, Timer

Member = Callable[[FromBroker], None]  # an engine, known by the function that sends to it
HostLimits = Callable[[str], tuple[int, float]]  # per_host and per_host_rate, by the host's name

_PLENTY = 1 << 29
_LONG_LEASE = 1.0


class _Standing:
    """How one engine stands at one host."""

    __slots__ = ("clients", "crawl_delay", "knows_of_others", "next_turn", "slots", "wanted")

    def __init__(self) -> None:
        self.slots = 0
        self.wanted = 0
        self.clients = 1
        self.crawl_delay = 0.0
        # The lowest is served first. It rises with each start, the slower the more clients wait.
        self.next_turn = 0.0
        self.knows_of_others = False


class _Account:
    """The use of one host."""

    __slots__ = ("engines", "last_grant", "next_crawl_at", "out_of_slots", "pace", "timer", "turn")

    def __init__(self) -> None:
        self.engines: dict[Member, _Standing] = {}
        self.pace: Pace | None = None
        self.turn = 0.0
        self.last_grant = 0
        self.next_crawl_at = 0.0  # the earliest start for an engine that keeps a Crawl-delay
        self.out_of_slots = False  # rather than out of starts
        self.timer: Timer | None = None

    def crawl_wait(self, member: Member, now: float) -> float:
        return max(0.0, self.next_crawl_at - now) if self.engines[member].crawl_delay else 0.0

    def next_in_line(self, waiting: list[Member]) -> Member:
        """Scarce slots are shared out evenly over the clients. For starts, they take turns."""

        def rank(member: Member) -> tuple[float, float]:
            standing = self.engines[member]
            return self.out_of_slots * standing.slots / standing.clients, standing.next_turn

        return waiting[0] if len(waiting) == 1 else min(waiting, key=rank)


class Broker:
    def __init__(self, loop: Loop, limits: HostLimits) -> None:
        self._limits = limits
        self._loop = loop
        self._members: list[Member] = []
        self._accounts: dict[str, _Account] = {}
        self._pauses: dict[str, Timer] = {}
        self._grant_numbers = itertools.count(1)

    def attach(self, member: Member) -> None:
        self._members.append(member)
        for host, timer in self._pauses.items():
            member(Pause(host, timer.when - self._loop.now))

    def detach(self, member: Member) -> None:
        self._members.remove(member)
        for host, account in list(self._accounts.items()):
            if account.engines.pop(member, None):
                self._serve(host)

    def reconsider(self) -> None:
        """The limits have changed, so leases must end, and those who wait may have room now."""
        for host, account in list(self._accounts.items()):
            for member, standing in account.engines.items():
                if standing.slots:
                    member(Recall(host))
            self._serve(host)

    def receive(self, member: Member, message: ToBroker) -> None:
        if isinstance(message, Pause):
            self._pause(member, message)
        else:
            self._note_need(member, message)

    def _note_need(self, member: Member, need: Need) -> None:
        account = self._accounts.get(need.host)
        if account is None:
            account = self._accounts[need.host] = _Account()
        standing = account.engines.get(member)
        if standing is None:
            standing = account.engines[member] = _Standing()
        standing.slots -= need.unused_slots
        standing.crawl_delay = need.crawl_delay
        # After a later grant, taking them back would let two requests start too close together.
        if account.pace and need.grant_number == account.last_grant:
            account.pace.give_back(need.unused_starts)
        if need.wanted:
            standing.wanted, standing.clients = need.wanted, max(1, need.clients)
            standing.next_turn = max(standing.next_turn, account.turn)
        self._serve(need.host)
        if need.wanted and standing.wanted:
            member(Wait(need.host, account.out_of_slots))

    def _pause(self, sender: Member, pause: Pause) -> None:
        host, until = pause.host, self._loop.now + pause.seconds
        if host in self._pauses:
            if self._pauses[host].when >= until:
                return
            self._pauses[host].cancel()
        self._pauses[host] = self._loop.call_at(until, self._pauses.pop, host)
        for member in self._members:
            if member != sender:
                member(pause)

    def _serve(self, host: str) -> None:
        account, now = self._accounts[host], self._loop.now
        at_once, rate = self._limits(host)
        if not account.pace or account.pace.rate != rate:
            account.pace = Pace(rate, now) if rate else None
        pace, engines = account.pace, account.engines
        free_starts = pace.available(now) if pace else _PLENTY
        free_slots = (at_once or _PLENTY) - sum([standing.slots for standing in engines.values()])
        waiting = [member for member, standing in engines.items() if standing.wanted]
        while waiting and free_slots > 0 and free_starts > 0:
            ready = [member for member in waiting if not account.crawl_wait(member, now)]
            if not ready:
                break
            member = account.next_in_line(ready)
            standing = engines[member]
            slots = min(standing.wanted, max(1, min(free_slots, free_starts) // len(waiting)))
            waiting.remove(member)
            starts = slots if waiting else free_starts
            if standing.crawl_delay:
                slots = starts = 1
                account.next_crawl_at = now + standing.crawl_delay
            renewable = not (pace or waiting or standing.crawl_delay)
            seconds = _LONG_LEASE if renewable else BURST_SECONDS
            free_slots -= slots
            free_starts -= starts
            if pace:
                pace.take(starts)
            standing.slots += slots
            standing.wanted = 0
            standing.knows_of_others = bool(waiting)
            account.turn = max(account.turn, standing.next_turn)
            standing.next_turn += slots / standing.clients
            account.last_grant = next(self._grant_numbers)
            terms = seconds, bool(waiting), renewable, standing.crawl_delay
            member(Grant(host, account.last_grant, slots, starts, *terms))
        account.out_of_slots = bool(waiting) and free_slots <= 0
        if account.out_of_slots:
            self._recall(host, account, waiting)
        self._wait_or_forget(host, account, waiting)

    def _recall(self, host: str, account: _Account, waiting: list[Member]) -> None:
        for member, standing in account.engines.items():
            if standing.slots and not standing.knows_of_others and waiting != [member]:
                standing.knows_of_others = True
                member(Recall(host))

    def _wait_or_forget(self, host: str, account: _Account, waiting: list[Member]) -> None:
        if account.timer:
            account.timer.cancel()
        pace, now, delay = account.pace, self._loop.now, 0.0
        if waiting:
            if not account.out_of_slots:
                crawl_wait = min(account.crawl_wait(member, now) for member in waiting)
                delay = max(crawl_wait, pace.seconds_until_next() if pace else 0.0)
        elif not any(standing.slots for standing in account.engines.values()):
            delay = max(account.next_crawl_at - now, pace.seconds_until_full() if pace else 0.0)
            if not delay:
                del self._accounts[host]
        account.timer = self._loop.call_later(delay, self._serve, host) if delay else None


def local_coordinator(
    loop: Loop, limits: HostLimits, receive: Member
) -> Callable[[ToBroker], None]:
    """A broker for one engine alone, in that engine's process."""
    broker = Broker(loop, limits)

    def member(message: FromBroker) -> None:
        loop.call_soon(partial(receive, message))

    broker.attach(member)
    return partial(broker.receive, member)
