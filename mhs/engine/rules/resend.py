"""Sending a hop again that its server has not acted on. That is no retry, and needs none.

An HTTP/2 server that closes a connection with GOAWAY refuses the streams that it hasn't begun.
libcurl sends them again five times, but on a busy origin it may be unlucky each time.
"""

from mhs.engine.rules.base import Hop, HopReply, HopRule, Resend

_MOST_RESENDS = 4


class ResendRule(HopRule):
    def after(self, hop: Hop, reply: HopReply) -> Resend | None:
        resends = hop.request.resends
        if reply.failure and reply.failure.resendable and resends < _MOST_RESENDS:
            return Resend(hop.request._replace(resends=resends + 1))
        return None
