"""An error status counts for more than what becomes of its page."""

from mhs.engine.rules.base import Hop, HopReply, HopRule
from mhs.errors import usual_cause
from mhs.http import heads
from mhs.http.hops import HopFailure

_PROXY_CHALLENGE = 407


class ErrorPageRule(HopRule):
    def after(self, hop: Hop, reply: HopReply) -> HopFailure | None:
        if reply.failure and error_status_stands(hop, reply):
            return incomplete_error_page(reply.status, reply.failure)
        return None


def incomplete_error_page(status: int, failure: HopFailure) -> HopFailure:
    message = f"HTTP status {status}; its page is incomplete: {failure.message}"
    return HopFailure("http_status", message, cause=failure.cause or usual_cause(failure.name))


def error_status_stands(hop: Hop, reply: HopReply) -> bool:
    """Whether the hop's outcome is a status of 400 or more, whatever befell the body."""
    if reply.status < heads.FIRST_ERROR_STATUS:
        return False
    if reply.failure is None:
        return True
    # libcurl answers a challenge within the hop, so it may be that second request which failed.
    if reply.status == _PROXY_CHALLENGE or (
        reply.status == heads.UNAUTHORIZED and hop.request.auth
    ):
        return False
    cut_off = reply.failure.name in ("too_large", "timeout") and not heads.defect(reply.head)
    return cut_off or reply.body_is_broken
