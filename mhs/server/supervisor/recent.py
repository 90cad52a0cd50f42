"""Counts that cover only the last few seconds. No I/O."""

from collections import Counter, deque
from collections.abc import Mapping

_RATE_SECONDS = 10
_MINUTE = 60
_STEP = 5  # seconds. Counts leave the last minute in steps of this length.


class RecentRate:
    """Events a second, as the mean of the last ten seconds."""

    __slots__ = ("_seconds",)

    def __init__(self) -> None:
        self._seconds: dict[int, int] = {}  # events by second, the oldest first

    def add(self, count: int, now: float) -> None:
        seconds, second = self._seconds, int(now)
        seconds[second] = seconds.get(second, 0) + count
        if len(seconds) > _RATE_SECONDS + 1:
            del seconds[next(iter(seconds))]

    def events(self, now: float) -> float:
        """The oldest second counts only in part, so that a steady rate shows as steady."""
        since = now - _RATE_SECONDS
        return sum(
            count * min(1.0, second + 1 - since)
            for second, count in self._seconds.items()
            if second + 1 > since
        )

    def per_second(self, now: float) -> float:
        return round(self.events(now) / _RATE_SECONDS, 1)


class LastMinute:
    """Counts by name."""

    __slots__ = ("_steps", "_total")

    def __init__(self) -> None:
        self._steps: deque[tuple[float, Counter[str]]] = deque()  # each with its beginning
        self._total: Counter[str] = Counter()

    def add(self, counts: Mapping[str, int], now: float) -> None:
        if not counts:
            return
        self.total(now)
        if not self._steps or now - self._steps[-1][0] >= _STEP:
            self._steps.append((now, Counter()))
        self._steps[-1][1].update(counts)
        self._total.update(counts)

    def total(self, now: float) -> Counter[str]:
        """The caller must not change it."""
        while self._steps and now - self._steps[0][0] > _MINUTE:
            self._total -= self._steps.popleft()[1]
        return self._total
