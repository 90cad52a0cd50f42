"""Reading from the end of a hop what it says about its host, for those who pace the host.

The broker hears of trouble and of stated limits, and of good answers only while it watches the
host. So a host that has shown neither costs no message.
"""

import time
from typing import NamedTuple

from mhs.config import EngineSettings
from mhs.engine.curl.handle import Handle
from mhs.engine.transfer import Excuses, Transfer
from mhs.http import heads
from mhs.http.hops import HopFailure
from mhs.http.rate_limits import StatedLimit, stated_limit
from mhs.limits.leases import Leases
from mhs.limits.messages import Feedback

SIGN_OF_A_LIMIT = b"limit"  # a head in lower case that lacks this states no rate limit

_FORBIDDEN, _TOO_MANY_REQUESTS, _UNAVAILABLE = 403, 429, 503
_FAILURES_OF_OVERLOAD = {
    "connect": "refused connections",
    "reset": "reset connections",
    "timeout": "timeouts",
    "stalled": "timeouts",
}
_SHORTEST_TIMEOUT = 1.0  # seconds. One client's haste must not slow a host down for the others.
_MOST_EXCUSES = 10  # for one request, so that a URL that always fails comes to an end

# Seconds for which a host may serve nothing before it counts as down, rather than as busy.
_PATIENCE_WITH_A_STRANGER = 2.0  # that has never served anything
_PATIENCE_WITH_OVERLOAD = 10.0
_PATIENCE_WITH_A_RATE_LIMIT = 70.0  # many count by the minute


class _Trouble(NamedTuple):
    words: str = ""
    is_personal: bool = False
    retry_after: float = 0


class HostFeedback:
    def __init__(self, leases: Leases, settings: EngineSettings) -> None:
        self._leases = leases
        self._longest_wait = settings.max_retry_after

    def note(self, handle: Handle, status: int, head: bytes, failure: HopFailure | None) -> float:
        """Call it while the hop has its slot. Gives the seconds that the host has asked to wait."""
        transfer = handle.transfer
        queue = transfer.queue
        assert queue
        lease, route, seconds = queue.lease, queue.route, handle.age()
        stated = self._stated_limit(head) if lease.adapts else None
        trouble = self._refusal(handle, status, stated) if status else _Trouble()
        is_clients_fault = handle.sender and handle.sender.is_waiting
        is_under_load = route.answers and route.running > 1
        if is_under_load and status in heads.GATEWAY_STATUSES:
            trouble = _Trouble(f"status {status}")
        elif is_under_load and failure and not (status or is_clients_fault):
            is_hasty = failure.name in ("timeout", "stalled") and seconds < _SHORTEST_TIMEOUT
            trouble = _Trouble("" if is_hasty else _FAILURES_OF_OVERLOAD.get(failure.name, ""))
        if not (lease.adapts or (trouble.retry_after and status != _FORBIDDEN)):
            trouble = _Trouble()
        is_good = status > 0 and not trouble.words and status not in heads.TRANSIENT_STATUSES
        if is_good:
            route.answers += 1
            if queue.ramp and queue.ramp.is_reached:
                queue.ramp.note_answer(time.monotonic(), handle.began, _response_time(handle))
        elif trouble.words and queue.ramp and lease.watch and lease.watch.is_throttled:
            _excuse(transfer, route.answers)
        if trouble.words or stated or (is_good and lease.watch):
            now = time.monotonic()
            news = Feedback(
                lease.lane,
                now - seconds,
                now,
                lease.running,
                trouble.words,
                trouble.is_personal,
                is_repeat=transfer.attempts > 1,
                patience=self._patience(transfer, trouble, has_served=route.answers > 0),
                retry_after=trouble.retry_after,
                remaining=stated.remaining if stated else None,
                reset=stated.reset if stated else 0,
            )
            self._leases.send_feedback(news)
        is_used_up = stated and not stated.remaining and trouble.words
        return trouble.retry_after or (stated.reset if stated and is_used_up else 0)

    def _stated_limit(self, head: bytes) -> StatedLimit | None:
        if not (self._longest_wait and SIGN_OF_A_LIMIT in head.lower()):
            return None
        stated = stated_limit(head, time.time())
        return stated and stated._replace(reset=min(stated.reset, self._longest_wait))

    def _refusal(self, handle: Handle, status: int, stated: StatedLimit | None) -> _Trouble:
        if status not in (_FORBIDDEN, _TOO_MANY_REQUESTS, _UNAVAILABLE):
            return _Trouble()
        retry_after = max(0.0, min(handle.retry_after(), self._longest_wait))
        if status == _FORBIDDEN and not (retry_after or (stated and not stated.remaining)):
            return _Trouble()
        return _Trouble(f"status {status}", status != _UNAVAILABLE, retry_after)

    def _patience(self, transfer: Transfer, trouble: _Trouble, has_served: bool) -> float:
        if trouble.is_personal and transfer.plan.max_wait:
            return transfer.plan.max_wait
        seconds = _PATIENCE_WITH_A_RATE_LIMIT if trouble.is_personal else _PATIENCE_WITH_OVERLOAD
        seconds = seconds if has_served else _PATIENCE_WITH_A_STRANGER
        return min(seconds, self._longest_wait or seconds)


def _response_time(handle: Handle) -> float:
    """How long the host took to begin its answer. 0 if the body took longer than that."""
    first_byte = handle.microseconds_to_first_byte() / 1e6
    waited = first_byte - handle.microseconds_to_connect() / 1e6
    return waited if waited >= handle.age() - first_byte else 0.0


def _excuse(transfer: Transfer, answers: int) -> None:
    """A refusal for overload costs no retry, if the host has served others since the last one."""
    count, answers_then = transfer.excuses
    if count < _MOST_EXCUSES and answers != answers_then:
        transfer.excuses = Excuses(count + 1, answers)
