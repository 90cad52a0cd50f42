"""What an engine may spend of one quota of one named client. See client_ledger.py."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

from mhs.config.clients import QuotaSetting
from mhs.http.hops import HopFailure
from mhs.limits.messages import FromLedger, QuotaGrant, QuotaRefusal, QuotaReport
from mhs.net.loop import Loop, Timer

# Given None when it may go on, or else the refusal.
QuotaWaiter = Callable[[HopFailure | None], None]

_UNLIMITED = 1 << 62
# A lease is kept this long after its recall. Those who were waiting for it get to start meanwhile,
# or two engines could pass the last of a quota back and forth for ever.
_RECALL_DELAY = 0.01


class QuotaLease:
    def __init__(
        self, loop: Loop, send: Callable[[QuotaReport], None], client: str, key: str, price: int
    ) -> None:
        """`price` is what going on costs at once. Bytes are spent afterwards, so theirs is 0."""
        self.left = _UNLIMITED  # below 0 if transfers in flight have brought more than was left
        self._loop = loop
        self._send = send
        self._client = client
        self._key = key
        self._price = price
        self._quota: QuotaSetting | None = None
        self._unreported = 0
        self._waiters: OrderedDict[QuotaWaiter, None] = OrderedDict()
        self._is_asking = False
        self._attending: Timer | None = None
        self._refused_until = 0.0

    def configure(self, quota: QuotaSetting | None) -> None:
        """Called after each reload, which may have lifted a refusal."""
        self._refused_until = 0.0
        if quota != self._quota:
            self.give_back()
            self._quota, self._unreported = quota, 0
            self.left = 0 if quota else _UNLIMITED
        if self._waiters:
            self._attend_soon()

    def take(self) -> bool:
        """Pay the price and go on, if that needs no waiting."""
        if self.left <= 0 or self._waiters:
            return False
        self.spend(self._price)
        return True

    def spend(self, amount: int) -> None:
        self.left -= amount
        self._unreported += amount
        if self.left <= 0:
            self._attend_soon()

    def wait(self, waiter: QuotaWaiter) -> None:
        """After `take` has failed. The waiter is called once, later, with the price paid."""
        self._waiters[waiter] = None
        self._attend_soon()

    def forget(self, waiter: QuotaWaiter) -> None:
        self._waiters.pop(waiter, None)

    def refusal(self) -> HopFailure | None:
        """None unless the quota is known to be used up."""
        seconds = self._refused_until - self._loop.now
        if seconds <= 0 or not self._quota:
            return None
        when = datetime.fromtimestamp(math.ceil(time.time() + seconds), timezone.utc)
        return HopFailure(
            "quota",
            f"{self._client} has used up its {self._key} ({self._quota.text}), which renews at "
            f"{when:%Y-%m-%d %H:%M:%S} UTC, in {timedelta(seconds=math.ceil(seconds))}",
        )

    def report(self) -> None:
        """Tell the ledger what has been spent, so that the status is up to date."""
        self._report(returned=min(0, self.left))

    def give_back(self) -> None:
        self._report(returned=self.left)

    def receive(self, message: FromLedger) -> None:
        if isinstance(message, QuotaGrant):
            self._is_asking = False
            if self._quota:
                self.left += message.amount
            else:
                self._send(QuotaReport(self._client, self._key, 0, message.amount, False))
        elif isinstance(message, QuotaRefusal):
            self._is_asking, self._refused_until = False, self._loop.now + message.renews_in
        else:
            self._loop.call_later(_RECALL_DELAY, self.give_back)
        self._attend_soon()

    def _report(self, returned: int, wants_more: bool = False) -> None:
        if self._quota and (self._unreported or returned or wants_more):
            spent, self._unreported = self._unreported, 0
            self.left -= returned
            self._is_asking |= wants_more
            self._send(QuotaReport(self._client, self._key, spent, returned, wants_more))

    def _attend_soon(self) -> None:
        if not self._attending:
            self._attending = self._loop.call_later(0, self._attend)

    def _attend(self) -> None:
        self._attending = None
        waiters, refusal, deadline = self._waiters, self.refusal(), self._loop.deadline()
        while waiters and (refusal or self.left > 0):
            if not refusal:
                self.spend(self._price)
            waiters.popitem(last=False)[0](refusal)
            if time.monotonic() > deadline:
                self._attend_soon()
                break
        if self.left <= 0:
            self._report(self.left, wants_more=bool(waiters) and not (refusal or self._is_asking))
