"""Rate and trend of a transfer, from a few samples. No I/O.

libcurl's own figure freezes during a stall, which is just when people ask.
"""

from collections.abc import Sequence
from itertools import pairwise

Sample = tuple[float, int]  # a time, and the bytes received until then

_WINDOW = 1.0
_DEAD_BAND = 0.2


def _received_at(samples: Sequence[Sample], when: float) -> float:
    if when <= samples[0][0]:
        return samples[0][1]
    for (start, before), (end, after) in pairwise(samples):
        if when < end:
            return before + (after - before) * (when - start) / (end - start)
    return samples[-1][1]


def _mean(samples: Sequence[Sample], end: float, window: float) -> float:
    if window <= 0:
        return 0.0
    return (_received_at(samples, end) - _received_at(samples, end - window)) / window


def rate(samples: Sequence[Sample], now: float) -> int:
    return max(0, round(_mean(samples, now, min(_WINDOW, now - samples[0][0]))))


def trend(samples: Sequence[Sample], now: float) -> str:
    window = min(_WINDOW, (now - samples[0][0]) / 2)
    latest, before = _mean(samples, now, window), _mean(samples, now - window, window)
    if abs(latest - before) <= _DEAD_BAND * max(latest, before):
        return "constant"
    return "increasing" if latest > before else "decreasing"
