"""Keeping to a number of requests a second: a token bucket. No I/O, and no clock of its own."""

# Timers are a little late, so a high rate is only reached if some requests may start together.
BURST_SECONDS = 0.05


class Pace:
    """Call `available` first: the other methods go by the time that it was given."""

    __slots__ = ("_burst", "_filled_at", "_tokens", "rate")

    def __init__(self, rate: float, now: float, burst_seconds: float = BURST_SECONDS) -> None:
        self.rate = rate
        self._tokens = self._burst = max(1.0, rate * burst_seconds)
        self._filled_at = now

    def available(self, now: float) -> int:
        """How many requests may start."""
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self.rate)
        self._filled_at = now
        return max(0, int(self._tokens))

    def take(self, count: int) -> None:
        self._tokens -= count

    def give_back(self, count: int) -> None:
        self._tokens = min(self._burst, self._tokens + count)

    def seconds_until_next(self) -> float:
        return max(0.0, 1 - self._tokens) / self.rate

    def seconds_until_full(self) -> float:
        """After that long it is as good as new, and can be forgotten."""
        return (self._burst - self._tokens) / self.rate
