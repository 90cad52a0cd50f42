"""The one place that knows how much of each host's limits is in use, over all engines.

It runs in the scheduler, or beside an embedded engine. Engines talk to it in messages, so a frozen
or killed one can't hold a lock: it only keeps its slots until it is detached.

A grant is `slots`, which count against per_host until they are given back, and `starts`, which
count against per_host_rate and lapse after `lease` seconds. A transfer needs one of each. An
engine gives back its free slots once it has no starts left. While nobody else waits, a grant has
many starts, so the engine reuses its slots and messages are rare. Otherwise it has one start for
each slot, and each slot comes back after one transfer.

    engine to broker   ["need", host, wanted, returned]    ["pause", host, seconds]
    broker to engine   ["grant", host, slots, starts, lease]    ["recall", host]
                       ["pause", host, seconds]
"""

from collections.abc import Callable, Sequence
from typing import Any

from mhs.net.loop import Loop, Timer

Message = Sequence[Any]
Member = Callable[[Message], None]  # an engine, known by the function that sends to it

_PLENTY = 1 << 29
_LONG_LEASE = 1.0
_SHORT_LEASE = 0.05  # also the burst that a rate allows, in seconds' worth


class _Account:
    def __init__(self, now: float) -> None:
        self.held: dict[Member, int] = {}
        self.waiting: dict[Member, int] = {}
        self.reusing: set[Member] = set()
        self.tokens = float(_PLENTY)
        self.filled_at = now
        self.timer: Timer | None = None


class Broker:
    def __init__(self, loop: Loop, limits: Callable[[str], tuple[int, float]]) -> None:
        self.limits = limits
        self._loop = loop
        self._members: list[Member] = []
        self._accounts: dict[str, _Account] = {}
        self._pauses: dict[str, Timer] = {}

    def attach(self, member: Member) -> None:
        self._members.append(member)
        for host, timer in self._pauses.items():
            member(("pause", host, timer.when - self._loop.now))

    def detach(self, member: Member) -> None:
        self._members.remove(member)
        for host, account in list(self._accounts.items()):
            account.held.pop(member, None)
            account.waiting.pop(member, None)
            account.reusing.discard(member)
            self._serve(host)

    def receive(self, member: Member, message: Message) -> None:
        if message[0] == "pause":
            self._pause(member, *message[1:])
            return
        _, host, wanted, returned = message
        if host not in self._accounts:
            self._accounts[host] = _Account(self._loop.now)
        account = self._accounts[host]
        if returned:
            account.reusing.discard(member)
            account.held[member] -= returned
            if not account.held[member]:
                del account.held[member]
        if wanted:
            account.waiting[member] = wanted
        self._serve(host)

    def _pause(self, sender: Member, host: str, seconds: float) -> None:
        until = self._loop.now + seconds
        if host in self._pauses:
            if self._pauses[host].when >= until:
                return
            self._pauses[host].cancel()
        self._pauses[host] = self._loop.call_at(until, self._pauses.pop, host)
        for member in self._members:
            if member != sender:
                member(("pause", host, seconds))

    def _serve(self, host: str) -> None:
        account = self._accounts[host]
        at_once, rate = self.limits(host)
        now = self._loop.now
        burst = max(1.0, rate * _SHORT_LEASE) if rate else _PLENTY
        refill = (now - account.filled_at) * rate if rate else _PLENTY
        account.tokens = min(burst, account.tokens + refill)
        account.filled_at = now
        free = (at_once or _PLENTY) - sum(account.held.values())
        waiting = account.waiting
        while waiting and free > 0 and account.tokens >= 1:
            member = min(waiting, key=lambda m: account.held.get(m, 0))
            share = max(1, min(free, int(account.tokens)) // len(waiting))
            starts = slots = min(waiting.pop(member), share)
            lease = _SHORT_LEASE
            if not waiting:
                account.reusing.add(member)
                starts, lease = (int(account.tokens), lease) if rate else (_PLENTY, _LONG_LEASE)
            account.held[member] = account.held.get(member, 0) + slots
            account.tokens -= starts
            free -= slots
            member(("grant", host, slots, starts, lease))
        if free <= 0:
            for member in [m for m in account.reusing if waiting.keys() - {m}]:
                account.reusing.discard(member)
                member(("recall", host))
        self._wait_or_forget(host, account, rate, burst, free)

    def _wait_or_forget(
        self, host: str, account: _Account, rate: float, burst: float, free: int
    ) -> None:
        if account.timer:
            account.timer.cancel()
        unused = not (account.held or account.waiting)
        if unused and (not rate or account.tokens >= burst):
            del self._accounts[host]
        elif rate and (unused or (account.waiting and free > 0)):
            lacking = (burst if unused else 1) - account.tokens
            account.timer = self._loop.call_later(lacking / rate, self._serve, host)
