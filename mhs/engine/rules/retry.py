"""Trying again after a transient failure, and pausing a host that sends Retry-After."""

import random
from collections.abc import Callable

from mhs.config import EngineSettings
from mhs.engine.rules.base import Hop, HopRule, Reply, Retry
from mhs.engine.rules.error_page import error_status_stands
from mhs.errors import FAILURES
from mhs.http.heads import TRANSIENT_STATUSES

PauseHost = Callable[[str, float], None]

_STATUSES_THAT_PAUSE = frozenset({429, 503})
_LONGEST_DELAY = 30.0


class RetryRule(HopRule):
    def __init__(self, retries: int, settings: EngineSettings, pause_host: PauseHost) -> None:
        self._retries = retries
        self._settings = settings
        self._pause_host = pause_host

    def after(self, hop: Hop, reply: Reply) -> Retry | None:
        pause = 0.0
        if reply.status in _STATUSES_THAT_PAUSE:
            pause = min(reply.retry_after, self._settings.max_retry_after)
        if pause > 0:
            self._pause_host(hop.origin.host, pause)
        if hop.attempt > self._retries or reply.is_answer or not _is_transient(hop, reply):
            return None
        delay = max(pause, retry_delay(self._settings.retry_delay, hop.attempt))
        return Retry(delay) if delay < hop.seconds_left else None


def _is_transient(hop: Hop, reply: Reply) -> bool:
    failure = reply.failure
    if failure is None or error_status_stands(hop, reply):
        return reply.status in TRANSIENT_STATUSES
    return FAILURES[failure.name].transient if failure.transient is None else failure.transient


def retry_delay(first: float, attempts: int) -> float:
    """The wait after attempt number `attempts`. Jitter keeps clients from returning together."""
    return min(_LONGEST_DELAY, first * (1 << min(attempts - 1, 30))) * random.uniform(0.75, 1.25)
