"""The one place that knows a host's limits and how much of them is in use, over all engines.

It runs in the scheduler, or beside an embedded engine. Engines talk to it in messages, so a frozen
or killed one can't hold a lock: it only keeps its slots until it is detached.

Engines ask only about hosts that have a set limit or are *watched*. A host is watched from its
first sign of trouble until all that was learned from that has been undone or forgotten.
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mhs.config import HostLimits
from mhs.limits.host_account import HostAccount, Member
from mhs.limits.learned import LearnedLimits
from mhs.limits.limit import PLENTY
from mhs.limits.messages import Feedback, FromBroker, Need, ToBroker, Watch
from mhs.net.loop import Loop, Timer

LimitsOfHost = Callable[[str], HostLimits]

_MOST_WATCHED = 10_000  # hosts. Beyond that, the one with the oldest trouble is forgotten.
_REMEMBERED_SECONDS = 600.0  # after the latest trouble or stated limit
_FORGETTING_EVERY = 60.0


class SlowedHost(NamedTuple):
    host: str
    cause: str
    paused_for: float  # seconds
    is_holding_back: bool  # False for a stated limit that isn't used up


class Broker:
    def __init__(
        self, loop: Loop, limits: LimitsOfHost, share_of: Callable[[str], int] = lambda client: 1
    ) -> None:
        self._share_of = share_of
        self._limits = limits
        self._loop = loop
        self._members: list[Member] = []
        self._accounts: dict[str, HostAccount] = {}  # of the hosts that are in use
        self._learned: OrderedDict[str, LearnedLimits] = OrderedDict()  # the latest trouble last
        # Served once for all the needs that come in a turn, of which many clients bring dozens.
        self._unserved: OrderedDict[HostAccount, None] = OrderedDict()
        self._grant_numbers = itertools.count(1)
        self._forgetting: Timer | None = None

    def attach(self, member: Member) -> None:
        self._members.append(member)
        for host, learned in self._learned.items():
            member(Watch(host, True, learned.is_throttled))

    def attach_local(self, receive: Member) -> Callable[[ToBroker], None]:
        """Attach an engine on the broker's own loop. Gives the function that it sends with."""

        def member(message: FromBroker) -> None:
            self._loop.call_soon(partial(receive, message))

        self.attach(member)
        return partial(self.receive, member)

    def detach(self, member: Member) -> None:
        self._members.remove(member)
        for account in list(self._accounts.values()):
            if account.remove(member):
                self._serve(account)

    def reconsider(self) -> None:
        """The config has changed, so leases must end, and those who wait may have room now."""
        for host in [host for host in self._learned if not self._limits(host).adapt]:
            if self._learned[host].is_throttled:
                self._forget(host)
        for host, account in list(self._accounts.items()):
            account.set_limits(self._limits(host), self._loop.now)
            account.recall_all()
            self._serve(account)

    def slowed_hosts(self, most: int) -> list[SlowedHost]:
        """Those that a learned limit holds back now, with the latest trouble first."""
        now, found = self._loop.now, []
        for host in itertools.islice(reversed(self._learned), most):
            limits = self._learned[host].all()
            tightest = max(limits, key=lambda limit: (limit.closed_until > now, -limit.at_once))
            if tightest.at_once < PLENTY:
                paused_for = max(0, tightest.closed_until - now)
                is_holding_back = paused_for > 0 or self._learned[host].is_throttled
                found.append(SlowedHost(host, tightest.cause(), paused_for, is_holding_back))
        return found

    def receive(self, member: Member, message: ToBroker) -> None:
        host = message.lane.host
        account = self._accounts.get(host)
        if account is None:
            account = HostAccount(host, self._limits(host), self._learned.get(host), self._loop.now)
            self._accounts[host] = account
        if isinstance(message, Need):
            client = message.lane.client
            weight = self._share_of(client) if client else max(1, message.clients)
            account.note_need(member, message, weight, self._loop.now)
            if not self._unserved:
                self._loop.call_soon(self._serve_all)
            self._unserved[account] = None
        else:
            self._learn(member, message, account)
            self._serve(account)

    def _serve_all(self) -> None:
        while self._unserved:
            self._serve(next(iter(self._unserved)))

    def _serve(self, account: HostAccount) -> None:
        self._unserved.pop(account, None)
        if account.timer:
            account.timer.cancel()
        delay = account.serve(self._loop.now, self._grant_numbers)
        account.timer = self._loop.call_later(delay, self._serve, account) if delay else None
        if not delay and account.is_idle:
            del self._accounts[account.host]

    def _learn(self, sender: Member, news: Feedback, account: HostAccount) -> None:
        host, now = account.host, self._loop.now
        learned = self._learned.get(host) or LearnedLimits()
        before = Watch(host, bool(learned), learned.is_throttled)
        learned.prepare(news, self._limits(host).adapt)
        has_new_limit = account.set_learned(learned, now)
        learned.learn(news, now, account.slots_of(sender, news.lane) - news.running)
        account.set_learned(learned, now)
        if news.trouble or has_new_limit:
            account.recall_all()
        if not learned:
            self._learned.pop(host, None)
        elif news.trouble or news.remaining is not None:
            longest_wait = max(news.retry_after, news.reset)
            learned.needed_until = max(learned.needed_until, now + longest_wait)
            self._remember(host, learned)
        after = Watch(host, bool(learned), learned.is_throttled)
        if after != before:
            self._tell_all(after)
        elif not learned:
            sender(after)  # it has begun to watch by itself, so as to lose no time

    def _remember(self, host: str, learned: LearnedLimits) -> None:
        self._learned[host] = learned
        self._learned.move_to_end(host)
        if len(self._learned) > _MOST_WATCHED:
            self._forget(next(iter(self._learned)))
        if not self._forgetting:
            self._forgetting = self._loop.call_later(_FORGETTING_EVERY, self._forget_the_old)

    def _forget_the_old(self) -> None:
        since = self._loop.now - _REMEMBERED_SECONDS
        for host in [host for host, each in self._learned.items() if each.needed_until < since]:
            self._forget(host)
        self._forgetting = None
        if self._learned:
            self._forgetting = self._loop.call_later(_FORGETTING_EVERY, self._forget_the_old)

    def _forget(self, host: str) -> None:
        del self._learned[host]
        self._tell_all(Watch(host, False))
        if account := self._accounts.get(host):
            account.set_learned(None, self._loop.now)
            self._serve(account)

    def _tell_all(self, message: Watch) -> None:
        for member in self._members:
            member(message)
