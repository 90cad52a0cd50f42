"""Telling a failure that is this machine's own from one that is the origin's."""

from mhs.config import EngineSettings
from mhs.engine.clock import Clock
from mhs.engine.curl.handle import Handle
from mhs.http.hops import HopFailure
from mhs.net.descriptors import lacks_descriptors

_FAILURES_OF_A_SHORTAGE = ("dns", "connect", "certificate", "internal")


def is_our_fault(
    failure: HopFailure, handle: Handle | None, clock: Clock, settings: EngineSettings
) -> bool:
    """Whether a hop failed for a reason that lies on this side, and can simply be redone."""
    if handle and handle.lacked_resources:
        return True
    if handle and (handle.lines or not handle.may_repeat):
        return False
    if handle and failure.name == "timeout" and failure.code:
        # libcurl's own clock, which is the one for connecting, knows nothing of suspensions.
        suspended = clock.suspended_seconds - handle.suspended_before
        return suspended > settings.connect_timeout / 2
    suspect = failure.name in _FAILURES_OF_A_SHORTAGE and failure.transient is not False
    return suspect and lacks_descriptors()
