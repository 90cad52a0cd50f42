"""Starting gently, and adding requests only while that makes things faster. No I/O.

The number of requests at once begins small, and doubles after each round of answers. If twice as
many requests each take about twice as long, the host does no more work than before: they only
wait there. Then the number goes back, and the next try comes later each time.

Only the wait for an answer's first byte counts, without connecting. The rest depends on the size
of the body and on the link.
"""

_FIRST_AT_ONCE = 2
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 32
# Response times are noisy, so the typical answer must be much slower, and the quick ones too.
_SLOWER_MEDIAN, _SLOWER_QUARTILE = 1.7, 1.35
_NOTABLE_SECONDS = 0.02  # a smaller difference may be this machine's own work
_FIRST_HOLD, _LONGEST_HOLD, _HOLD_BACKOFF = 8, 2048, 4  # answers between two tries
_SHORTEST_PATIENCE = 1.0  # seconds
_PATIENCE_IN_ANSWERS = 4


class Ramp:
    __slots__ = (
        "_before",
        "_changed_at",
        "_hold",
        "_median",
        "_samples",
        "_setbacks",
        "_wait_began",
        "at_once",
        "is_reached",
    )

    def __init__(self) -> None:
        self.at_once = _FIRST_AT_ONCE
        self.is_reached = False  # whether `at_once` has held a request back since it was set
        self._changed_at = self._wait_began = 0.0
        self._samples: list[float] = []
        self._before = 0.0  # the median with half as many at once, or 0 if that is unknown
        self._median = 0.0  # of the latest round
        self._hold = 0
        self._setbacks = 0  # in a row

    @property
    def is_slowing(self) -> bool:
        """Whether more requests have made the host slower too often for chance."""
        return self._setbacks > 1

    def cause(self) -> str:
        if self.is_slowing:
            return f"a limit of {self.at_once} at once, since more only made it slower"
        return f"a gentle start ({self.at_once} at once)"

    def note_reached(self, now: float) -> float:
        """A request is held back. Gives the time at which to call `review`."""
        if not self.is_reached:
            self.is_reached, self._wait_began = True, now
        return self._wait_began + max(_SHORTEST_PATIENCE, _PATIENCE_IN_ANSWERS * self._median)

    def review(self, now: float) -> None:
        """Long transfers give no answers to judge by, and must not hold up the others."""
        if self.is_reached and now >= self.note_reached(now):
            self._before = 0.0
            self._change(2 * self.at_once, now)

    def note_answer(self, now: float, sent: float, seconds: float) -> None:
        """Call it only while `is_reached`. `seconds` is the wait for the first byte."""
        self._wait_began = now
        if sent < self._changed_at:
            return
        if self._hold:
            self._hold -= 1
            return
        samples = self._samples
        samples.append(seconds)
        if len(samples) < min(max(_FEWEST_SAMPLES, self.at_once), _MOST_SAMPLES):
            return
        samples.sort()
        median, quartile = samples[len(samples) // 2], samples[len(samples) // 4]
        self._median = median
        if self._before and _is_slower(self._before, median, quartile):
            self._hold = min(_LONGEST_HOLD, _FIRST_HOLD * _HOLD_BACKOFF ** min(self._setbacks, 8))
            self._setbacks += 1
            self._before = 0.0
            self._change(self.at_once // 2, now)
        else:
            self._setbacks = 0 if self._before else self._setbacks
            self._before = median
            self._change(2 * self.at_once, now)

    def _change(self, at_once: int, now: float) -> None:
        self.at_once, self._changed_at, self.is_reached = at_once, now, False
        self._samples.clear()


def _is_slower(before: float, median: float, quartile: float) -> bool:
    is_notable = median - before > _NOTABLE_SECONDS
    return is_notable and median > _SLOWER_MEDIAN * before and quartile > _SLOWER_QUARTILE * before
