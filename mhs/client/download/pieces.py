"""Mirrors, the pieces of a file that they are sending, and what to ask for next. No I/O.

There is no fixed piece size. A request runs to the end of the gap that it starts in. A mirror that
has nothing to do takes the far end of the piece that would finish last, cut so that both should
finish together. The cut takes effect only when its response begins. Until then the first mirror
carries on, so a request that waits for a host's limit, or for a dead server, holds up nothing.
"""

import hashlib
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mhs.client.buffered import BufferedCall
from mhs.client.download.sparse import Span
from mhs.client.download.version import NO_END, Extent
from mhs.request import Options
from mhs.result import Result

_OVERDUE_AFTER = 1.0  # seconds without a response, after which others are asked as well
_RATE_KNOWN_AFTER = 0.3  # seconds
_RATE_SAMPLE_EVERY = 0.25
_RATE_SAMPLES = 8
_LEAST_BLIND_CUT = 1 << 20  # bytes that are worth a request while no rate is known
_LEAST_KEPT = 16 << 10  # bytes. A mirror that would keep fewer may well have stalled.
_LEAST_GAIN = 0.1  # seconds that a cut must save


@dataclass(eq=False)
class Mirror:
    index: int
    url: str
    options: Options
    tag: Any
    most_calls: int
    takes_ranges: bool
    failure: Result | None = None  # why it was dropped
    on_standby: bool = False  # it can't add to the present version, but may begin another
    dead_ends: int = 0  # versions that it began, and that no mirror could complete
    silent: bool = False  # its last request was given up unanswered
    rate: float | None = None  # of its last piece, in bytes a second
    latency: float = 0  # seconds until its last response began

    @cached_property
    def key(self) -> str:
        """Stands for it on disk, where a URL's password must not go."""
        return hashlib.sha256(self.url.encode(errors="replace")).hexdigest()[:16]


class Piece:
    """One call. While `receiving`, it alone may write from `position` to `end`."""

    def __init__(
        self, mirror: Mirror, call: BufferedCall, span: Span, is_ranged: bool, now: float
    ) -> None:
        self.mirror = mirror
        self.call = call
        self.asked = span
        self.is_ranged = is_ranged  # whether a Range header was added
        self.asked_at = now
        self.position, self.end = span
        self.receiving = False
        self.next_byte = span.start  # the place in the file of what the response brings next
        self.response_end = span.end
        self.had_company = False  # whether its mirror had another call at the same time
        self._received = 0
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_SAMPLES)  # time, received

    def is_answered_by(self, extent: Extent) -> bool:
        """A server may shorten a range that it is asked for, but not make one up."""
        return extent.start == self.asked.start and (
            self.is_ranged or extent.end == extent.file_size
        )

    def begin(self, next_byte: int, response_end: int, now: float) -> None:
        self.receiving, self.next_byte, self.response_end = True, next_byte, response_end
        self._samples.clear()
        self._samples.append((now, self._received))

    def take(self, data: bytes) -> bytes:
        """Of the response's next bytes, those that belong at `position`."""
        start = self.next_byte
        self.next_byte += len(data)
        self._received += len(data)
        return data[max(0, self.position - start) : max(0, self.end - start)]

    def sample(self, now: float) -> None:
        if self._samples and now - self._samples[-1][0] >= _RATE_SAMPLE_EVERY:
            self._samples.append((now, self._received))

    def rate(self, now: float) -> float | None:
        """Bytes a second, of late. None if it is too early to tell."""
        if not self.receiving or now - self._samples[0][0] < _RATE_KNOWN_AFTER:
            return None
        since, received_then = self._samples[0]
        return (self._received - received_then) / (now - since)

    def final_rate(self, now: float) -> float | None:
        """Like `rate`, but a piece that was over too soon for that has shown itself quick."""
        rate = self.rate(now)
        if rate is None and self._received >= _LEAST_BLIND_CUT and now > self.asked_at:
            return self._received / (now - self.asked_at)
        return rate

    def is_overdue(self, now: float) -> bool:
        return not self.receiving and now - self.asked_at > _OVERDUE_AFTER


class _Share(NamedTuple):
    """What a piece is expected to write."""

    span: Span
    rate: float | None


def in_order_of_choice(mirrors: list[Mirror], pieces: list[Piece], now: float) -> list[Mirror]:
    """Those that may have another call: the least busy first, then the untried, then the quick."""
    calls = {mirror: sum(piece.mirror is mirror for piece in pieces) for mirror in mirrors}
    overdue = {piece.mirror for piece in pieces if piece.is_overdue(now)}
    free = [m for m in mirrors if calls[m] < m.most_calls and m not in overdue]
    return sorted(
        free, key=lambda m: (m.silent, calls[m], -math.inf if m.rate is None else -m.rate)
    )


def span_for(mirror: Mirror, gaps: list[Span], pieces: list[Piece], now: float) -> Span | None:
    """What to ask `mirror` for. None if it would not make the file whole any sooner."""
    shares = list(_shares(pieces, now))
    if unclaimed := next(_unclaimed(gaps, shares), None):
        return unclaimed
    rate = _rate_of(mirror, pieces, now)
    for share in sorted(shares, key=lambda share: _seconds_left(share, rate), reverse=True):
        if share.span.end != NO_END and (cut := _cut(share, rate, mirror.latency)) is not None:
            return Span(cut, share.span.end)
    return None


def _rate_of(mirror: Mirror, pieces: list[Piece], now: float) -> float | None:
    """What a new call to it is likely to get."""
    rates = [mirror.rate, *(piece.rate(now) for piece in pieces if piece.mirror is mirror)]
    return max((rate for rate in rates if rate is not None), default=None)


def _shares(pieces: list[Piece], now: float) -> Iterator[_Share]:
    """In the file's order. Of two pieces at one position, the later is to replace the other."""
    expected = [p for p in pieces if p.position < p.end and not p.is_overdue(now)]
    expected.sort(key=lambda piece: piece.position)
    for piece, following in zip(expected, [*expected[1:], None], strict=False):
        end = min(piece.end, following.position) if following else piece.end
        rate = piece.rate(now)
        if piece.position < end:
            expected_rate = _rate_of(piece.mirror, pieces, now) if rate is None else rate
            yield _Share(Span(piece.position, end), expected_rate)


def _unclaimed(gaps: list[Span], shares: list[_Share]) -> Iterator[Span]:
    for start, end in gaps:
        for span, _ in shares:
            if start <= span.start < end:
                if start < span.start:
                    yield Span(start, span.start)
                start = span.end
        if start < end:
            yield Span(start, end)


def _seconds_left(share: _Share, usual_rate: float | None) -> float:
    rate = (usual_rate or 1) if share.rate is None else share.rate
    return (share.span.end - share.span.start) / rate if rate else math.inf


def _cut(share: _Share, helper_rate: float | None, latency: float) -> int | None:
    """From where a helper should take over, if that is worth a request."""
    start, end = share.span
    left = end - start
    if helper_rate == 0:
        return None
    if share.rate is None:
        return start + left // 2 if left >= 2 * _LEAST_BLIND_CUT else None
    if share.rate == 0:
        return start
    helper_rate = helper_rate or share.rate
    seconds_together = (left + latency * helper_rate) / (share.rate + helper_rate)
    if left / share.rate - seconds_together < max(_LEAST_GAIN, latency):
        return None
    kept = int(seconds_together * share.rate)
    return start + kept if kept >= _LEAST_KEPT else start
