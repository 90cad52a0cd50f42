"""Mirrors, the pieces of a file that they are sending, and what to ask for next. No I/O.

There is no fixed piece size. A request runs to the end of the gap that it starts in. A mirror that
has nothing to do takes the far end of the piece that would finish last, cut so that both should
finish together. The cut takes effect only when its response begins. Until then the first mirror
carries on, so a request that waits for a host's limit, or for a dead server, holds up nothing.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple, Protocol

from mhs.download.compression import UNCOMPRESSED
from mhs.download.partial import ByteRange
from mhs.download.version import NO_END, Extent, key_of, stated_length
from mhs.http import heads
from mhs.request import Options, with_defaults
from mhs.result import Progress, Result, failed

EVERYTHING = ByteRange(0, NO_END)
_OVERDUE_AFTER = 1.0  # seconds without a response, after which others are asked as well
_RATE_KNOWN_AFTER = 0.3  # seconds
_RATE_SAMPLE_EVERY = 0.25
_RATE_SAMPLES = 8
_LEAST_BLIND_CUT = 1 << 20  # bytes that are worth a request while no rate is known
_LEAST_KEPT = 16 << 10  # bytes. A mirror that would keep fewer may well have stalled.
_LEAST_GAIN = 0.1  # seconds that a cut must save
_SIGNS_OF_A_FILE = frozenset({"etag", "last-modified", "accept-ranges"})
_MOST_DEAD_ENDS = 2  # after which a mirror is asked for the whole file in one response
_SHORTEST_DEADLINE = 0.001  # 0 would mean none


class BodyCall(Protocol):
    """A request whose news waits to be read. Another thread may be adding to it."""

    events: deque[Result | bytes]  # heads and bytes. A head voids what came before it.
    unseen_progress: deque[Progress]  # renewed four times a second
    finished: bool
    result: Result

    def take(self) -> Result | bytes: ...


@dataclass(eq=False)
class Mirror:
    """One URL of a file, which may be its only one."""

    url: str
    options: Options
    tag: Any = None
    most_calls: int = 1
    takes_ranges: bool = True
    compresses: bool = True  # whether it may be asked for compression, and later again without
    overrun: Result | None = None  # the failure, unless it states a length without compression
    retries_used: int = 0  # by requests that broke off, and were continued by others
    failure: Result | None = None  # why it was dropped
    on_standby: bool = False  # it can't add to the present version, but may begin another
    dead_ends: int = 0  # versions that it began, and that no mirror could complete
    silent: bool = False  # its last request was given up unanswered
    rate: float | None = None  # of its last piece, in bytes a second
    latency: float = 0  # seconds until its last response began

    @cached_property
    def key(self) -> str:
        return key_of(self.url)

    def options_for(self, headers: dict[str, str], seconds_spent: float) -> Options:
        """Those of its next request, with what is left of the deadline and the retries."""
        deadline, retries = self.options.deadline, self.options.retries
        changes = Options(
            headers=headers or None,
            deadline=deadline and max(_SHORTEST_DEADLINE, deadline - seconds_spent),
            retries=retries and max(0, retries - self.retries_used),
        )
        return with_defaults(changes, self.options)

    def stop_compression(self) -> None:
        self.compresses = False
        self.options = with_defaults(UNCOMPRESSED, self.options)

    def note_dead_end(self) -> None:
        self.dead_ends += 1
        self.takes_ranges &= self.dead_ends < _MOST_DEAD_ENDS


class Piece:
    """One call. While `receiving`, it alone may write from `position` to `end`."""

    def __init__(self, mirror: Mirror, call: BodyCall, span: ByteRange, is_ranged: bool) -> None:
        self.mirror = mirror
        self.call = call
        self.asked = span
        self.is_ranged = is_ranged  # whether a Range header was added
        self.asked_at = monotonic()
        self.position, self.end = span
        self.receiving = False
        self.next_byte = span.start  # the place in the file of what the response brings next
        self.response_end = span.end
        self.had_company = False  # whether its mirror had another call at the same time
        self.compressed = False  # whether the response has a content coding
        self.probe: BodyCall | None = None  # which asks about the file behind that
        self.may_probe = False
        self.status = 0
        self.progress = Progress("queued", 0, None, 0)  # the call's latest
        self.length: int | None = None  # that the response has stated
        self.answered_at: float | None = None  # when the response began
        self.received = 0  # of the response, after decoding
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_SAMPLES)  # time, received

    def is_answered_by(self, extent: Extent) -> bool:
        """A server may shorten a range that it is asked for, but not make one up."""
        return extent.start == self.asked.start and (
            self.is_ranged or extent.end == extent.file_size
        )

    def begin(self, extent: Extent, now: float) -> None:
        self.receiving, self.next_byte, self.response_end = True, extent.start, extent.end
        if extent.end != NO_END:
            self.length = extent.end - extent.start
        self._samples.clear()
        self._samples.append((now, self.received))

    @property
    def has_news(self) -> bool:
        call, probe = self.call, self.probe
        return bool(
            call.events or call.unseen_progress or call.finished or (probe and probe.events)
        )

    def note_head(self, response: Result, now: float) -> None:
        self.receiving, self.received, self.answered_at = False, 0, now
        self.status, self.length = response.status, stated_length(response.headers)
        self.compressed = bool(heads.encodings(response.head))
        # What is made for each request has no ranges, and may be costly to make twice.
        self.may_probe = self.compressed and not _SIGNS_OF_A_FILE.isdisjoint(response.headers)

    def note_progress(self, progress: Progress, now: float) -> None:
        """It tells the length of an FTP file too, and of a redirect's body, which is dropped."""
        self.progress = progress
        if progress.state != "receiving":
            self.answered_at = None
        elif not self.receiving or self.length is None:
            self.length, self.answered_at = progress.total, self.answered_at or now

    def open_ended(self, now: float) -> tuple[int, float] | None:
        """The bytes and seconds of a response so far, unless it keeps to a stated length."""
        size = max(self.received, 0 if self.receiving else self.progress.received)
        if self.answered_at is None or (self.length is not None and size <= self.length):
            return None
        return size, now - self.answered_at

    def take(self, data: bytes) -> bytes:
        """Of the response's next bytes, those that belong at `position`."""
        start = self.next_byte
        self.next_byte += len(data)
        return data[max(0, self.position - start) : max(0, self.end - start)]

    def sample(self, now: float) -> None:
        if self._samples and now - self._samples[-1][0] >= _RATE_SAMPLE_EVERY:
            self._samples.append((now, self.received))

    def rate(self, now: float) -> float | None:
        """Bytes a second, of late. None if it is too early to tell."""
        if not self.receiving or now - self._samples[0][0] < _RATE_KNOWN_AFTER:
            return None
        since, received_then = self._samples[0]
        return (self.received - received_then) / (now - since)

    def final_rate(self, now: float) -> float | None:
        """Like `rate`, but a piece that was over too soon for that has shown itself quick."""
        rate = self.rate(now)
        if rate is None and self.received >= _LEAST_BLIND_CUT and now > self.asked_at:
            return self.received / (now - self.asked_at)
        return rate

    def failure(self, error: str, message: str) -> Result:
        result = failed(self.mirror.url, error, message)
        result.status = self.status
        return result

    def is_overdue(self, now: float) -> bool:
        return not self.receiving and now - self.asked_at > _OVERDUE_AFTER


class _Expected(NamedTuple):
    """What a piece is expected to write."""

    span: ByteRange
    rate: float | None


def in_order_of_choice(mirrors: list[Mirror], pieces: list[Piece], now: float) -> list[Mirror]:
    """Those that may have another call: the least busy first, then the untried, then the quick."""
    calls = {mirror: sum(piece.mirror is mirror for piece in pieces) for mirror in mirrors}
    overdue = {piece.mirror for piece in pieces if piece.is_overdue(now)}
    free = [m for m in mirrors if calls[m] < m.most_calls and m not in overdue]
    return sorted(
        free, key=lambda m: (m.silent, calls[m], -math.inf if m.rate is None else -m.rate)
    )


def span_for(
    mirror: Mirror, gaps: list[ByteRange], pieces: list[Piece], now: float
) -> ByteRange | None:
    """What to ask `mirror` for. None if it would not make the file whole any sooner."""
    shares = list(_shares(pieces, now))
    if unclaimed := next(_unclaimed(gaps, shares), None):
        return unclaimed
    rate = _rate_of(mirror, pieces, now)
    for share in sorted(shares, key=lambda share: _seconds_left(share, rate), reverse=True):
        if share.span.end != NO_END and (cut := _cut(share, rate, mirror.latency)) is not None:
            return ByteRange(cut, share.span.end)
    return None


def _rate_of(mirror: Mirror, pieces: list[Piece], now: float) -> float | None:
    """What a new call to it is likely to get."""
    rates = [mirror.rate, *(piece.rate(now) for piece in pieces if piece.mirror is mirror)]
    return max((rate for rate in rates if rate is not None), default=None)


def _shares(pieces: list[Piece], now: float) -> Iterator[_Expected]:
    """In the file's order. Of two pieces at one position, the later is to replace the other."""
    expected = [p for p in pieces if p.position < p.end and not p.is_overdue(now)]
    expected.sort(key=lambda piece: piece.position)
    for piece, following in zip(expected, [*expected[1:], None], strict=False):
        end = min(piece.end, following.position) if following else piece.end
        rate = piece.rate(now)
        if piece.position < end:
            expected_rate = _rate_of(piece.mirror, pieces, now) if rate is None else rate
            yield _Expected(ByteRange(piece.position, end), expected_rate)


def _unclaimed(gaps: list[ByteRange], shares: list[_Expected]) -> Iterator[ByteRange]:
    for start, end in gaps:
        for span, _ in shares:
            if start <= span.start < end:
                if start < span.start:
                    yield ByteRange(start, span.start)
                start = span.end
        if start < end:
            yield ByteRange(start, end)


def _seconds_left(share: _Expected, usual_rate: float | None) -> float:
    rate = (usual_rate or 1) if share.rate is None else share.rate
    return (share.span.end - share.span.start) / rate if rate else math.inf


def _cut(share: _Expected, helper_rate: float | None, latency: float) -> int | None:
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
