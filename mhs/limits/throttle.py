"""Learning from refusals how much a host can take. No I/O, and no clock of its own.

A host doesn't say why it refuses, so the throttle tries the cheapest cure first:

1. A few refusals close together lower the number of requests at once, to those that the host
   is still serving. Refusals that are spread thinly are put down to single bad URLs.
2. If the host refuses even one at a time, it limits the rate. The new rate is a little below what
   it served between two runs of refusals, since its allowance was used up at both of those times.
3. While it serves nothing at all, the gaps between requests grow.

Good answers undo that: quickly up to where the trouble began, and past it only after a long run,
which gets longer with each probe that fails.

Slowing down can't cure a host that is down, or that fails a share of its URLs at any speed. It
would only keep a long list from ending, so the throttle lets go in both cases.
"""

import math

from mhs.limits.limit import PLENTY, Limit
from mhs.limits.pace import Pace

# Each refusal adds 1 to the pressure, and each good answer takes a little away.
_PRESSURE_TO_CUT = 2.5
_RELIEF = 1 / 8
_RELIEF_NEAR_THE_LIMIT = 1 / 30  # just past a host's limit, only a small share is refused
_CUT = 0.75
_RATE_MARGIN = 0.9
_LOWEST_RATE = 0.1  # requests a second

# Good answers that earn a step up.
_BEFORE_RECOVERY = 3
_BEFORE_FIRST_PROBE, _BEFORE_LATEST_PROBE, _PROBE_BACKOFF = 100, 1600, 4
_BETWEEN_STEPS = 10
# Time earns it too, or a few long transfers could hold the only slots for good.
_SECONDS_PER_ANSWER = 0.3
_FIRST_RATE_STEP = 0.1
_RECOVERED_AT = 64  # at once, where the trouble had nothing to do with that number
_OUTGROWN = 3  # times the level of the trouble

_SHORTEST_GAP = 0.05  # seconds
_LONGEST_GAP_SHARE = 1 / 8  # of the patience
_AT_ONCE_WHILE_DOWN = 4
_FUTILE_CUTS = 4  # with no long run of good answers between them
_LONG_RUN = 25
_OUTAGE_SECONDS = 0.5
_DEAF_SECONDS = 60.0
_LONGEST_MEASUREMENT = 90.0  # seconds. Over more, the mean rate would include idle time.


class Throttle(Limit):
    def __init__(self) -> None:
        super().__init__()
        self.trouble = ""  # the latest kind, such as "status 503"
        self._pressure = 0.0
        self._cut_at = -math.inf
        self._trouble_at_once = PLENTY  # the number at which it began
        self._trouble_rate = self._rate_before_step = 0.0
        self._before_probe = _BEFORE_FIRST_PROBE
        self._rate_step = _FIRST_RATE_STEP
        self._good_since_change = 0
        self._good_since_cut = 0
        self._good_in_a_row = 0
        self._refused_in_a_row = 0
        self._refusing_since = 0.0
        self._silent_at = self._measured_from = -math.inf
        self._good_since_measured = 0
        self._window = 0.0  # seconds over which the host seems to count
        self._rate_set_at = 0.0
        self._futile_cuts = 0
        self._deaf_until = 0.0

    @property
    def is_slowing(self) -> bool:
        return self.at_once < PLENTY

    def is_needed(self, now: float) -> bool:
        is_wary = self._pressure > 0 or self._was_silent(now)
        return self.is_slowing or is_wary or now < self._deaf_until

    def _was_silent(self, now: float) -> bool:
        return now - self._silent_at < _LONGEST_MEASUREMENT

    def cause(self) -> str:
        level = f"{self.pace.rate:.3g} a second" if self.pace else f"{self.at_once} at once"
        return f"a limit of {level} after {self.trouble}"

    # Slowing down

    def note_refusal(
        self, now: float, sent: float, load: int, patience: float, is_repeat: bool
    ) -> None:
        """`load` counts the requests that were under way, with this one.

        `patience` is for how many seconds the host may serve nothing before it counts as down.
        """
        if is_repeat and self._refused_in_a_row < 2 and not (self.pace or self._was_silent(now)):
            return  # a URL that fails again while others are served is itself the cause
        if not self._refused_in_a_row:
            self._refusing_since = now
        self._refused_in_a_row += 1
        self._good_in_a_row = 0
        silence = now - self._refusing_since
        if now < self._deaf_until and self._refused_in_a_row < _LONG_RUN:
            return
        if silence > patience and self.is_slowing:
            before = self._trouble_at_once if self._trouble_at_once < PLENTY else 0
            self.at_once, self.pace = max(_AT_ONCE_WHILE_DOWN, before // 2), None
        elif sent < self._cut_at:
            # The last cut has answered for this one. But it shows how many the host has kept.
            self.at_once = max(1, min(self.at_once, load - 1))
        else:
            self._pressure += 1
            if self._pressure >= _PRESSURE_TO_CUT:
                self._cut(now, load)
            if self.at_once == 1 and self._refused_in_a_row > 1:
                gap = min(max(_SHORTEST_GAP, silence / 2), patience * _LONGEST_GAP_SHARE)
                self.closed_until = now + gap
                if silence > _OUTAGE_SECONDS:  # so it wasn't the number at once that it minded
                    self._trouble_at_once, self._futile_cuts = PLENTY, 0
                    self._silent_at = now
        self._plan_review(now)

    def _cut(self, now: float, load: int) -> None:
        if self._is_futile(load):
            self._let_go()
            self._deaf_until = now + _DEAF_SECONDS
            return
        if self._is_probing:
            self._before_probe = min(_BEFORE_LATEST_PROBE, self._before_probe * _PROBE_BACKOFF)
        if load > 1 and (self._good_since_change or not self.is_slowing or self._is_probing):
            self._trouble_at_once = min(load, self.at_once)
        step_back = self.at_once == self._trouble_at_once  # one fewer was fine
        load = min(load, self.at_once)
        self.at_once = max(1, load - 1 if step_back else min(load - 1, math.ceil(load * _CUT)))
        self._cut_at, self._pressure = now, 0.0
        self._good_since_change = self._good_since_cut = 0
        # A host that has served nothing for a while may be one that counts in windows.
        was_silent = self._silent_at >= self._measured_from
        if now - self._measured_from > _LONGEST_MEASUREMENT or (load > 1 and not was_silent):
            self._measured_from, self._good_since_measured = now, 0
            if self.pace:
                self._set_rate(self.pace.rate * _CUT, now)
        elif load == 1 and self._good_since_measured > 1:
            self._cut_rate(now)

    def _cut_rate(self, now: float) -> None:
        span = max(now - self._measured_from, 1e-3)
        served = self._good_since_measured / span
        self._window = span if self._silent_at >= self._measured_from else 0.0
        if self.pace:
            least = self._rate_before_step if self._is_probing else self.pace.rate / 2
            served = min(self.pace.rate, max(least, served))
        self._measured_from, self._good_since_measured = now, 0
        self._trouble_rate, self._rate_step = served, _FIRST_RATE_STEP
        self._set_rate(served * _RATE_MARGIN, now)

    def _is_futile(self, load: int) -> bool:
        """Whether cut after cut has left the host refusing some requests and serving others."""
        if self.is_slowing and self._good_since_cut > load:
            self._futile_cuts += 1
        return self._futile_cuts >= _FUTILE_CUTS

    def _set_rate(self, rate: float, now: float) -> None:
        self.pace = Pace(max(_LOWEST_RATE, rate), now, burst_seconds=0.01)
        self.pace.take(1)
        self._rate_set_at = now

    # Speeding up

    def note_good_answer(self, now: float, sent: float, load: int) -> None:
        near_the_limit = self.pace or self._is_probing
        relief = _RELIEF_NEAR_THE_LIMIT if near_the_limit else _RELIEF
        self._pressure = max(0.0, self._pressure - relief)
        self._refused_in_a_row, self.closed_until = 0, 0.0
        self._good_in_a_row += 1
        if self._good_in_a_row >= _LONG_RUN:
            self._futile_cuts = 0
        if not self.is_slowing:
            return
        if sent < self._cut_at:
            # It was served while others were refused, so the host was full rather than down.
            self._trouble_at_once = self.at_once + 1
            return
        self._good_since_change += 1
        self._good_since_cut += 1
        self._good_since_measured += 1
        # A limit that isn't reached says nothing about a higher one.
        is_tested = load >= self.at_once or self._is_recovering
        if self._good_since_change >= self._answers_needed and is_tested and not self._pressure:
            self._step_up(now)

    def review(self, now: float) -> None:
        if self.slots_in_use >= self.at_once or self._is_recovering or self.pace:
            self._step_up(now, by_time=True)
        self._plan_review(now)

    def _step_up(self, now: float, by_time: bool = False) -> None:
        if self.pace and now < self._rate_set_at + self._window:
            return  # the host hasn't yet had the time to object
        was_recovering = self._is_recovering
        if self.pace:
            self._rate_before_step = self.pace.rate
            self._set_rate(self.pace.rate * (1 + self._rate_step), now)
            self._rate_step *= 1.5
            if self.pace.rate > _OUTGROWN * self._trouble_rate:
                self.pace = None
        elif was_recovering:
            self.at_once = min(self.at_once * 2 if by_time else self.at_once + 1, self._safe)
        else:
            self.at_once += max(1, (self.at_once - self._safe) // 2)
        if not (was_recovering and self._is_recovering):
            self._good_since_change = 0
        if self.at_once >= _OUTGROWN * self._trouble_at_once or (
            self._trouble_at_once == PLENTY and self.at_once >= _RECOVERED_AT
        ):
            self._let_go()
        self._plan_review(now)

    def _let_go(self) -> None:
        self.at_once, self.pace, self.closed_until = PLENTY, None, 0.0
        self._trouble_at_once, self._before_probe = PLENTY, _BEFORE_FIRST_PROBE
        self._futile_cuts, self._pressure = 0, 0.0

    def _plan_review(self, now: float) -> None:
        wait = self._answers_needed * _SECONDS_PER_ANSWER if self.is_slowing else math.inf
        if self.pace:
            wait = max(wait, _BETWEEN_STEPS / self.pace.rate)
        self.review_at = max(now, self.closed_until) + wait

    # Where it stands, compared with where the trouble began

    @property
    def _safe(self) -> int:
        return self._trouble_at_once - 1

    @property
    def _is_recovering(self) -> bool:
        return not self.pace and self.at_once < self._safe

    @property
    def _is_probing(self) -> bool:
        if self.pace:
            return self._rate_step > _FIRST_RATE_STEP
        return self._safe < self.at_once < PLENTY

    @property
    def _answers_needed(self) -> int:
        if self._is_recovering:
            return _BEFORE_RECOVERY
        if self._is_probing:
            return max(_BETWEEN_STEPS, self.at_once)
        # A rate is only an estimate, and is tested sooner.
        return self._before_probe // _PROBE_BACKOFF if self.pace else self._before_probe
