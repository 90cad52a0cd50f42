"""A hop that the cache couldn't answer: it waits for an equal one, or is recorded on its way.

Equal hops join one flight. Its leader fetches the page, and hands the entry to the others.
They find a large body in the cache. They stop waiting as soon as that can't come about, or would
take long for a reason that isn't the origin's: the answer can't be shared, is an endless stream, or
the leader's client holds it up.
"""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from mhs.cache import Handover, Hit, Miss, ResponseAction
from mhs.engine.rules.base import (
    Answer,
    Contact,
    HopControl,
    HopReply,
    Parked,
    Proceed,
    Resend,
    Services,
    Verdict,
)
from mhs.errors import FAILURES
from mhs.http import heads
from mhs.http.hops import HopFailure, HopRequest
from mhs.limits.messages import FlightEnd
from mhs.net.loop import Loop, Timer

_STORED, _UNSHAREABLE, _FAILED = ("stored",), ("unshareable",), ()
_MOST_WAITS = 2  # the first answer may only tell which headers the page varies by
_REVIEW_EVERY = 0.5
_CHECKS_IN_A_WAIT = 8
_LONGEST_BODY_OF_UNKNOWN_LENGTH = 5.0  # seconds, after which it may be a stream
# The others wait for a large body's file this long, and a second for so many bytes. A cache that
# takes longer is overloaded, and the origin is the quicker way.
_LONGEST_WRITE, _SLOWEST_DISK = 0.25, 20e6
_HAS_LENGTH = re.compile(rb"\ncontent-length:", re.I).search


class Patience(NamedTuple):
    """How long a request may wait for an equal one, in seconds. 0 is no limit."""

    timeout: float  # of the attempt. The wait is part of that.
    silence: float  # the shortest of its other limits, after which it goes by itself


class PageFlights:
    """What one engine knows about the flights for pages."""

    _SECONDS, _MOST = 60.0, 4096
    _MOST_HANDED = 4 << 20  # bytes. A follower that takes too long looks in the folder instead.

    def __init__(self, loop: Loop) -> None:
        self.leaders: dict[str, HopControl] = {}  # those in this engine
        self._loop = loop
        self._until: LRUCache[str, float] = LRUCache(self._MOST)
        self._handed: LRUCache[str, Sequence[str]] = LRUCache(
            self._MOST_HANDED, lambda texts: sum(map(len, texts))
        )

    def is_unshareable(self, key: str) -> bool:
        """Whether it was lately found so. Equal requests then don't wait for each other."""
        return self._until.get(key, 0) > self._loop.now

    def note(self, outcome: FlightEnd) -> None:
        if tuple(outcome.texts) == _UNSHAREABLE:
            self._until[outcome.key] = self._loop.now + self._SECONDS
        elif _has_handover(outcome):
            self._handed[outcome.key] = outcome.texts[1:]

    def handover_of(self, key: str | None) -> Handover | None:
        texts = self._handed.get(key) if key else None
        return Handover.from_texts(*texts) if texts else None


def _has_handover(outcome: FlightEnd) -> bool:
    return len(outcome.texts) > len(_STORED)


class CacheMiss:
    """A flight's Participant until its hop may go, and then that hop's Recorder too."""

    def __init__(
        self,
        services: Services,
        flights: PageFlights,
        control: HopControl,
        request: HopRequest,
        cookies: str,
        patience: Patience,
        *,
        look_up: Callable[[float, Handover | None], Hit | Miss | None],
        answer: Callable[[Hit], Answer],
    ) -> None:
        self.asked = self.sent = request
        self._services = services
        self._flights = flights
        self._control: HopControl | None = control  # until the hop has ended
        self._cookies = cookies
        self._patience = patience
        self._look_up = look_up
        self._answer = answer
        self._miss: Miss
        self._key: str | None = None  # of the flight that it is in
        self._leads = False
        self._is_awaited = False
        self._waits_left = 0 if request.bandwidth else _MOST_WAITS
        self._waiting_since = 0.0
        self._handed_by: str | None = None  # the key of the flight, if that had a Handover
        self._silent_until = self._counted_until = 0.0  # by the engine's clock
        self._timer: Timer | None = None
        self._action: ResponseAction | None = None  # once the head has come
        self._is_void = False  # the response isn't to the request that was looked up
        self._stream_after = 0.0
        self._size = 0
        self._kept_for = 0.0  # seconds, by the elector

    # Before the hop goes

    def decide(self, miss: Miss) -> Verdict:
        self._miss, key = miss, miss.flight_key
        if key != self._key:
            self._leave_flight()
        if key and not self._leads and self._waits_left and not self._flights.is_unshareable(key):
            self._key, self._waits_left = key, self._waits_left - 1
            self._waiting_since = self._waiting_since or time.time()
            self._counted_until = self._services.clock.now()
            self._silent_until = self._counted_until + (self._patience.silence or math.inf)
            self._check_later()
            self._services.flights.join(key, self)
            return Parked(self.abandon, "an equal request")
        if self.asked.resends:  # its validators may have got a 304 that was of no use
            miss.validators = ()
        if miss.validators:
            self.sent = self.asked._replace(headers=self.asked.headers + miss.validators)
        return Proceed(recorder=self)

    def lead(self) -> None:
        assert self._key
        assert self._control
        self._count_wait()
        self._leads, self._flights.leaders[self._key] = True, self._control
        self._resume()

    def hear(self, outcome: FlightEnd) -> None:
        self._flights.note(outcome)
        self._count_wait()
        self._key = None
        self._handed_by = outcome.key if _has_handover(outcome) else None
        if tuple(outcome.texts[:1]) != _STORED:
            self._waits_left = 0
        self._resume()

    def _seconds_left(self) -> float:
        assert self._control
        return (self._patience.timeout or math.inf) - self._control.seconds_spent

    def _check_later(self) -> None:
        wait = min(
            self._silent_until - self._counted_until,
            self._seconds_left(),
            (self._patience.timeout or math.inf) / _CHECKS_IN_A_WAIT,
        )
        if wait < math.inf:
            self._timer = self._services.loop.call_later(wait, self._check_wait)

    def _check_wait(self) -> None:
        self._count_wait()
        if self._seconds_left() > 0 and self._counted_until < self._silent_until:
            self._check_later()
        else:
            self._leave_flight()
            self._waits_left = 0
            self._resume()

    def _count_wait(self) -> None:
        """The wait is part of the attempt, unless the leader only stands in its host's queue."""
        assert self._control
        now, leader = self._services.clock.now(), self._flights.leaders.get(self._key or "")
        if not (leader and leader.is_queued):
            self._control.seconds_spent += now - self._counted_until
        self._counted_until = now

    def _resume(self) -> None:
        assert self._control
        self._stop_timer()
        self._control.resume(self._look_again)

    def _look_again(self) -> Verdict:
        found = self._look_up(self._waiting_since, self._flights.handover_of(self._handed_by))
        if isinstance(found, Hit):
            self._conclude(_STORED)
            self._control = None
            return self._answer(found)
        assert found
        if self._seconds_left() > 0:
            return self.decide(found)
        self.abandon()
        if stale := found.stale_for_failure():
            return self._answer(stale)
        limit = self._patience.timeout
        return HopFailure(
            "timeout", f"timed out after {limit:g} s while it waited for an equal request"
        )

    # While it leads

    def is_awaited(self) -> None:
        self._is_awaited = True
        if self._miss.handover:
            self._services.loop.call_soon(self._hand_over)
        elif self._control and not self._timer:
            self._control.hurry()
            wait = 0 if self._seems_a_stream() else _REVIEW_EVERY
            self._timer = self._services.loop.call_later(wait, self._review)

    def _seems_a_stream(self) -> bool:
        return 0 < self._stream_after < self._services.loop.now

    def _review(self) -> None:
        assert self._control
        if self._seems_a_stream():
            self._conclude(_UNSHAREABLE)
        elif self._control.hurry():
            self._timer = self._services.loop.call_later(_REVIEW_EVERY, self._review)
        else:
            self._waits_left = 0
            self._leave_flight()

    def _conclude(self, texts: tuple[str, ...], seconds: float = 0) -> None:
        """Tell those who wait, if it leads."""
        if key := self._miss.flight_key:
            outcome = FlightEnd(key, texts, seconds)
            self._flights.note(outcome)
            self._services.flights.conclude(outcome, self)
        self._leave_flight()

    def _leave_flight(self) -> None:
        if self._leads and self._key:
            self._flights.leaders.pop(self._key, None)
        key, self._key, self._leads = self._key, None, False
        self._stop_timer()
        if key:
            self._services.flights.leave(key, self)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    # The response

    def begin(self, head: bytes, contact: Contact) -> bool:
        if self._action is None:
            self._action = self._action_for(head, contact)
            if self._action is ResponseAction.PASS:
                is_transient = self._is_void or heads.status(head) in heads.TRANSIENT_STATUSES
                self._conclude(_FAILED if is_transient else _UNSHAREABLE)
            elif not _HAS_LENGTH(head):
                self._stream_after = self._services.loop.now + _LONGEST_BODY_OF_UNKNOWN_LENGTH
        return self._action is not ResponseAction.REPLACE

    def _action_for(self, head: bytes, contact: Contact) -> ResponseAction:
        # While the hop was queued, its jar may have got a login. That page is not for strangers.
        if contact.cookies not in (None, self._cookies) and self.asked.method in ("GET", "HEAD"):
            self._is_void = True
            is_ours = self._miss.validators and heads.status(head) == heads.NOT_MODIFIED
            return ResponseAction.REPLACE if is_ours else ResponseAction.PASS
        action = self._miss.begin(head, " ".join(contact.addresses), contact.seconds)
        if action is ResponseAction.STORE and heads.is_event_stream(head):
            self._miss.abandon()
            return ResponseAction.PASS
        return action

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._action is ResponseAction.STORE and data and not self._miss.write(data):
            self._action = ResponseAction.PASS
            self._conclude(_UNSHAREABLE)

    def end(self, reply: HopReply) -> Answer | Resend | None:
        failure, hit = reply.failure, None
        self._control = None
        self._stop_timer()
        if self._is_void or (failure and self._action is not ResponseAction.REPLACE):
            if failure and FAILURES[failure.name].transient and self._action is None:
                hit = self._miss.stale_for_failure()
            if not (failure and failure.name == "deadline"):  # which is nobody else's concern
                self._conclude(_FAILED)
            self.abandon()
        else:
            hit = self._finish()
        if hit:
            return self._answer(hit)
        if self._action is ResponseAction.REPLACE:  # what was to take its place has gone
            return Resend(self.asked._replace(resends=self.asked.resends + 1))
        if self.asked.method in ("GET", "HEAD"):
            self._services.add_to_counter("cache_miss")
        return None

    def _finish(self) -> Hit | None:
        """It leads until the page is written, or another engine's next request would miss it."""
        if not (self._leads and (self._is_awaited or self._services.flights.has_other_engines)):
            hit = self._miss.finish(None)
            self._leave_flight()
            return hit
        hit = self._miss.finish(self._written)
        handover = self._miss.handover
        if not handover:
            seconds = _LONGEST_WRITE + self._size / _SLOWEST_DISK
            self._timer = self._services.loop.call_later(seconds, self._conclude, _UNSHAREABLE)
        elif self._is_awaited:
            self._hand_over()
        elif not handover.entry.lifetime:  # it is too old for whoever comes next
            self._leave_flight()
        return hit

    def _hand_over(self) -> None:
        if self._leads and (handover := self._miss.handover):
            # Until it is written, the elector passes it on to other engines' later requests.
            if self._services.flights.has_other_engines:
                self._kept_for = min(_LONGEST_WRITE, handover.entry.lifetime)
            self._conclude((*_STORED, *handover.as_texts()), self._kept_for)

    def _written(self, is_found: bool) -> None:
        if self._kept_for and self._miss.flight_key:
            self._services.flights.withdraw(self._miss.flight_key)
        self._conclude(_STORED if is_found else _FAILED)

    def abandon(self) -> None:
        self._control = None
        self._miss.abandon()
        self._leave_flight()
