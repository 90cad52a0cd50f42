"""Following redirects."""

from mhs.engine.rules.base import Hop, HopReply, HopRule
from mhs.errors import TransferError
from mhs.http import heads, hops
from mhs.http.hops import HopFailure, Redirect


class RedirectRule(HopRule):
    def __init__(self, most: int) -> None:
        self._most = most

    def after(self, hop: Hop, reply: HopReply) -> Redirect | HopFailure | None:
        location = heads.location(reply.status, reply.head)
        if not location or (reply.failure and not reply.body_is_broken):
            return None
        if hop.redirects >= self._most:
            message = f"more than max_redirects ({self._most}) redirects"
            return HopFailure("too_many_redirects", message)
        request = hops.with_cookies_of(reply.head, hop.url, hop.origin, hop.request)
        try:
            return hops.follow(hop.url, hop.origin, request, reply.status, location)
        except TransferError as error:
            return HopFailure.of(error)
