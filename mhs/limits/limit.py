"""One limit on some of a host's requests, as the broker sees it. No I/O, and no clock."""

import math

from mhs.limits.pace import Pace

PLENTY = 1 << 29  # stands for no limit


class Limit:
    """A transfer may start when each limit that covers it has a free slot and a free start.

    This class keeps fixed numbers. Its subclasses learn theirs from the host's answers.
    """

    # Whether a slot serves one transfer only, so that the broker decides on each start.
    counts_each_start = False

    def __init__(self, at_once: int = 0, pace: Pace | None = None) -> None:
        self.at_once = at_once or PLENTY
        self.pace = pace
        self.closed_until = 0.0  # nothing starts before this time
        self.review_at = math.inf  # when time alone changes the numbers
        self.slots_in_use = 0
        self.last_grant = 0  # the number of the latest grant that took starts from `pace`

    def review(self, now: float) -> None:
        """`review_at` has come."""

    def cause(self) -> str:
        """Why a request waits for this limit, in words that can follow "it waited for"."""
        raise NotImplementedError

    def free_starts(self, now: float) -> int:
        """Call this first: the other methods go by the time that it was given."""
        if now >= self.review_at:
            self.review(now)
        starts = self.pace.available(now) if self.pace else PLENTY
        return 0 if now < self.closed_until else starts

    @property
    def free_slots(self) -> int:
        return self.at_once - self.slots_in_use

    def seconds_until_start(self, now: float) -> float:
        return max(self.closed_until - now, self.pace.seconds_until_next() if self.pace else 0.0)


class SetLimit(Limit):
    """`per_host` and `per_host_rate`, from the config or from a request's options."""

    def cause(self) -> str:
        if self.pace and self.free_slots > 0:
            return f"per_host_rate ({self.pace.rate:g} a second)"
        return f"per_host ({self.at_once})"


class CrawlDelay(Limit):
    def __init__(self, seconds: float, now: float) -> None:
        super().__init__(pace=Pace(1 / seconds, now, burst_seconds=0))
        self._seconds = seconds

    def cause(self) -> str:
        return f"the Crawl-delay ({self._seconds:g} s)"
