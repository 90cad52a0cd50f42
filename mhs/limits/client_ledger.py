"""The scheduler's count of each named client's quotas. The engines' side is in client_lease.py.

An engine leases a small part of a quota, and spends that without a message. What is leased is set
aside, so the parts never add up to more than is left. Before a client is refused, all leases are
called in, so it gets the whole of its quota however it is spread. An engine that dies is taken to
have spent its lease.
"""

from collections.abc import Callable
from typing import NamedTuple

from mhs.config import ClientSettings
from mhs.config.clients import QuotaSetting
from mhs.limits.messages import FromLedger, QuotaGrant, QuotaRecall, QuotaRefusal, QuotaReport
from mhs.net.loop import Loop

LedgerMember = Callable[[FromLedger], None]  # an engine, known by the function that sends to it

_LEASES_IN_A_QUOTA = 50
_LEASES_IN_THE_REST = 4  # near the end they shrink, so that few have to be called in


class QuotaLeft(NamedTuple):
    limit: int
    left: int
    renews_in: float | None  # seconds. None until the period's first request.


class _Count:
    """One quota of one client."""

    def __init__(self) -> None:
        self.began: float | None = None  # the present period
        self.used = 0
        self.leased: dict[LedgerMember, int] = {}
        self.recalled: set[LedgerMember] = set()
        self.waiting: dict[LedgerMember, None] = {}

    def renew_if_due(self, quota: QuotaSetting | None, now: float) -> None:
        if quota and self.began is not None and now >= self.began + quota.seconds:
            self.began, self.used = None, 0

    def use(self, amount: int, now: float) -> None:
        self.used += amount
        if self.began is None:
            self.began = now


class ClientLedger:
    def __init__(self, loop: Loop, settings_of: Callable[[str], ClientSettings | None]) -> None:
        self._loop = loop
        self._settings_of = settings_of
        self._counts: dict[tuple[str, str], _Count] = {}  # by client and config key

    def left(self, client: str, key: str) -> QuotaLeft | None:
        """As of the engines' latest reports. None where there is no such quota."""
        quota = self._quota(client, key)
        if quota is None:
            return None
        count = self._count(client, key)
        renews_in = None if count.began is None else count.began + quota.seconds - self._loop.now
        return QuotaLeft(quota.amount, max(0, quota.amount - count.used), renews_in)

    def receive(self, member: LedgerMember, report: QuotaReport) -> None:
        count = self._count(report.client, report.key)
        if report.spent or report.wants_more:
            count.use(report.spent, self._loop.now)
        if rest := count.leased.pop(member, 0) - report.spent - report.returned:
            count.leased[member] = rest
        if report.wants_more:
            count.waiting[member] = None
        self._serve(report.client, report.key)

    def detach(self, member: LedgerMember) -> None:
        for client, key in self._counts:
            count = self._count(client, key)
            count.waiting.pop(member, None)
            count.recalled.discard(member)
            if member in count.leased:
                count.use(count.leased.pop(member), self._loop.now)
                self._serve(client, key)

    def reconsider(self) -> None:
        """The config has changed."""
        for client, key in self._counts:
            self._serve(client, key)

    def _quota(self, client: str, key: str) -> QuotaSetting | None:
        quota: QuotaSetting | None = getattr(self._settings_of(client), key, None)
        return quota

    def _count(self, client: str, key: str) -> _Count:
        count = self._counts.setdefault((client, key), _Count())
        count.renew_if_due(self._quota(client, key), self._loop.now)
        return count

    def _serve(self, client: str, key: str) -> None:
        count, quota = self._count(client, key), self._quota(client, key)
        for member in list(count.waiting):
            if amount := _next_lease(count, quota):
                del count.waiting[member]
                count.recalled.discard(member)
                count.leased[member] = count.leased.get(member, 0) + amount
                member(QuotaGrant(client, key, amount))
        if quota is None:
            return
        is_used_up = count.used >= quota.amount
        if count.waiting or _unleased(count, quota) < 0:
            for member in count.leased.keys() - count.recalled:
                count.recalled.add(member)
                member(QuotaRecall(client, key))
        while is_used_up and count.waiting:
            assert count.began is not None
            renews_in = count.began + quota.seconds - self._loop.now
            count.waiting.popitem()[0](QuotaRefusal(client, key, renews_in))


def _unleased(count: _Count, quota: QuotaSetting) -> int:
    return quota.amount - count.used - sum(count.leased.values())


def _next_lease(count: _Count, quota: QuotaSetting | None) -> int:
    if quota is None:  # a reload is under way, and the engine's config is not the current one
        return 1
    free = _unleased(count, quota)
    usual = min(quota.amount // _LEASES_IN_A_QUOTA, free // _LEASES_IN_THE_REST)
    return max(1, usual) if free > 0 else 0
