"""Keeping to a limit that a host has stated: so many more requests, until such a time. No I/O.

A Retry-After is such a statement too, with no request left.
"""

import math

from mhs.limits.limit import PLENTY, Limit

_REOPENED_AT = 64  # requests at once
_SECONDS_TO_DOUBLE = 1.0


class Quota(Limit):
    """The host may not have counted the requests that are under way, so each takes one of those
    that are left. That makes the number left a limit on requests at once.

    When the time is over, nothing is known until the next answer. So requests begin one at a
    time, and each answer allows one more.
    """

    counts_each_start = True

    def __init__(self, reopens_gently: bool) -> None:
        super().__init__()
        self._reopens_gently = reopens_gently
        self._is_reopening = False
        self._is_retry_after = False
        self._stated_at = -math.inf
        self._rounding = 0.0  # seconds to add, for a host that rounds its times down

    def is_needed(self, now: float) -> bool:
        return self.at_once < PLENTY

    def cause(self) -> str:
        return "a Retry-After" if self._is_retry_after else "the stated rate limit"

    def note_statement(self, now: float, sent: float, remaining: int, seconds: float) -> None:
        # Answers can overtake each other. Only one that was asked for later is sure to be newer.
        if remaining < self.at_once or sent >= self._stated_at:
            self._state(now, remaining, now + seconds + self._rounding, is_retry_after=False)

    def note_retry_after(self, now: float, seconds: float) -> None:
        self._state(now, 0, now + seconds, is_retry_after=True)

    def note_refusal(self) -> None:
        if self._is_reopening and not self._is_retry_after:
            self._rounding = 1.0

    def note_good_answer(self, now: float, sent: float) -> None:
        if self._is_reopening and sent >= self._stated_at:
            self._widen(now, self.at_once + 1)

    def review(self, now: float) -> None:
        at_once = 2 * self.at_once if self._is_reopening else max(1, self.at_once)
        self._is_reopening = True
        self._widen(now, at_once if self._reopens_gently else PLENTY)

    def _state(self, now: float, remaining: int, until: float, is_retry_after: bool) -> None:
        if now < self.closed_until and (remaining or until <= self.closed_until):
            return  # a pause is never cut short
        self.at_once, self.review_at = min(remaining, PLENTY - 1), until
        self._stated_at = max(self._stated_at, now)
        self.closed_until = 0.0 if remaining else until
        self._is_reopening, self._is_retry_after = False, is_retry_after

    def _widen(self, now: float, at_once: int) -> None:
        self.at_once, self.review_at = at_once, now + _SECONDS_TO_DOUBLE
        if at_once >= _REOPENED_AT:
            self.at_once, self.review_at = PLENTY, math.inf
