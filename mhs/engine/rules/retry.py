"""Trying again after a transient failure."""

import random

from mhs.engine.rules.base import Hop, HopReply, HopRule, Retry
from mhs.engine.rules.error_page import error_status_stands
from mhs.errors import FAILURES
from mhs.http.heads import TRANSIENT_STATUSES

_LONGEST_DELAY = 30.0


class RetryRule(HopRule):
    def __init__(self, retries: int, first_delay: float) -> None:
        self._retries = retries
        self._first_delay = first_delay

    def after(self, hop: Hop, reply: HopReply) -> Retry | None:
        attempt = max(1, hop.attempt)
        if attempt > self._retries or reply.is_answer or not _is_transient(hop, reply):
            return None
        # The retry waits out its host's pause in the queue, like any other request.
        delay = retry_delay(self._first_delay, attempt)
        return Retry(delay) if max(delay, reply.retry_after) < hop.seconds_left else None


def _is_transient(hop: Hop, reply: HopReply) -> bool:
    failure = reply.failure
    if failure is None or error_status_stands(hop, reply):
        return reply.status in TRANSIENT_STATUSES or reply.retry_after > 0
    return FAILURES[failure.name].transient if failure.transient is None else failure.transient


def retry_delay(first: float, attempts: int) -> float:
    """The wait after attempt number `attempts`. Jitter keeps clients from returning together."""
    return min(_LONGEST_DELAY, first * (1 << min(attempts - 1, 30))) * random.uniform(0.75, 1.25)
