"""Keeping a named client's hop waiting until its engine has a lease on the client's quota."""

from mhs.engine.rules.base import Hop, HopControl, HopRule, Parked, Verdict
from mhs.http.hops import HopFailure
from mhs.limits.client_lease import QuotaLease

WAITS_FOR = "the scheduler to count its client's quota"


class RequestQuotaRule(HopRule):
    """For one request that found the lease empty. Most pay as they are submitted, with no rule."""

    def __init__(self, lease: QuotaLease) -> None:
        self._lease = lease
        self._has_paid = False  # for its redirects and retries too

    def before(self, hop: Hop, control: HopControl) -> Verdict:
        def heard(refusal: HopFailure | None) -> None:
            self._has_paid = refusal is None
            control.resume(lambda: refusal)

        self._has_paid = self._has_paid or self._lease.take()
        if self._has_paid:
            return None
        self._lease.wait(heard)
        return Parked(lambda: self._lease.forget(heard), WAITS_FOR)


class ByteQuotaRule(HopRule):
    """For what the cache may answer. Hops that go out are checked again as they leave the queue."""

    def __init__(self, lease: QuotaLease) -> None:
        self._lease = lease

    def before(self, hop: Hop, control: HopControl) -> Verdict:
        def heard(refusal: HopFailure | None) -> None:
            control.resume(lambda: refusal or self.before(hop, control))

        if self._lease.left > 0:
            return None
        self._lease.wait(heard)
        return Parked(lambda: self._lease.forget(heard), WAITS_FOR)
