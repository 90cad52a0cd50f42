"""The broker's account of one host: who holds its slots, who waits, and who is served next.

Each lane of each engine stands in line by itself, and one grant covers all the limits on it. So a
lane that waits for its Crawl-delay, or for its credentials' quota, holds up no other. shares.py
keeps the order of that line.

An engine gives back its free slots once it has no starts left. While nobody else waits, a grant
has many starts, so the engine reuses its slots and messages are rare. Otherwise it has one start
for each slot, and each slot comes back after one transfer.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from mhs.config import HostLimits
from mhs.limits.learned import LearnedLimits
from mhs.limits.limit import PLENTY, CrawlDelay, Limit, SetLimit
from mhs.limits.messages import FromBroker, Grant, Lane, Need, Recall, Wait
from mhs.limits.pace import BURST_SECONDS, Pace
from mhs.limits.shares import Party, WaitingLine, next_for_a_slot
from mhs.net.loop import Timer

Member = Callable[[FromBroker], None]  # an engine, known by the function that sends to it

_LONG_LEASE = 1.0
_FEW_LANES = 32  # beyond that many, only the first in line count, and idle ones are forgotten
_SHORTEST_DELAY = 1e-6


class _Standing:
    """How one lane of one engine stands."""

    __slots__ = (
        "knows_of_others",
        "lane",
        "limits",
        "member",
        "party",
        "slots",
        "told",
        "wanted",
    )

    def __init__(self, member: Member, lane: Lane, party: Party["_Standing"]) -> None:
        self.member = member
        self.lane = lane
        self.limits: list[Limit] = []
        self.slots = 0
        self.wanted = 0
        self.party = party
        self.knows_of_others = False
        self.told: tuple[str, int] | None = None  # why it waits, and until when

    def add_slots(self, count: int) -> None:
        self.slots += count
        self.party.slots += count
        for limit in self.limits:
            limit.slots_in_use += count

    def obstacles(self, now: float) -> list[Limit]:
        return [x for x in self.limits if x.free_starts(now) <= 0 or x.free_slots <= 0]


class HostAccount:
    def __init__(
        self, host: str, limits: HostLimits, learned: LearnedLimits | None, now: float
    ) -> None:
        self.host = host
        self.timer: Timer | None = None
        self._whole = _set_limit(limits.per_host, limits.per_host_rate, now)
        self._of_requests: dict[object, Limit] = {}  # shared by the lanes that ask for the same
        self._learned = learned
        self._learned_version = learned.version if learned else 0
        self._standings: dict[tuple[Member, Lane], _Standing] = {}
        self._waiting: WaitingLine[_Standing] = WaitingLine()
        self._askers: list[_Standing] = []  # since the last serving
        self._out_of_slots = False  # rather than out of starts

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._whole.slots_in_use)

    def slots_of(self, member: Member, lane: Lane) -> int:
        standing = self._standings.get((member, lane))
        return standing.slots if standing else 0

    # Which limits cover which lane

    def set_limits(self, limits: HostLimits, now: float) -> None:
        pace, self._whole = self._whole.pace, _set_limit(limits.per_host, limits.per_host_rate, now)
        if pace and pace.rate == limits.per_host_rate:
            self._whole.pace = pace
        self._recount(now)

    def set_learned(self, learned: LearnedLimits | None, now: float) -> bool:
        """Whether that has added or dropped a limit."""
        version = learned.version if learned is not None else 0
        if learned is self._learned and version == self._learned_version:
            return False
        is_change = bool(learned or self._learned_version)
        self._learned, self._learned_version = learned, version
        if is_change:
            self._recount(now)
        return is_change

    def _recount(self, now: float) -> None:
        learned = self._learned.all() if self._learned else ()
        for limit in (self._whole, *self._of_requests.values(), *learned):
            limit.slots_in_use = 0
        for standing in self._standings.values():
            standing.limits = self._limits_on(standing.lane, now)
            for limit in standing.limits:
                limit.slots_in_use += standing.slots

    def _limits_on(self, lane: Lane, now: float) -> list[Limit]:
        limits: list[Limit] = [self._whole]
        shared = self._of_requests
        if lane.per_host or lane.per_host_rate:
            own = lane.per_host, lane.per_host_rate
            limits.append(shared.setdefault(own, _set_limit(*own, now)))
        if lane.crawl_delay:
            limits.append(shared.setdefault(lane.crawl_delay, CrawlDelay(lane.crawl_delay, now)))
        if self._learned:
            limits += self._learned.covering(lane)
        return limits

    # What the engines say

    def note_need(self, member: Member, need: Need, weight: int, now: float) -> None:
        key = member, need.lane
        standing = self._standings.get(key)
        if standing is None:
            party = self._waiting.party_for_new_lane(need.lane.client)
            standing = self._standings[key] = _Standing(member, need.lane, party)
            standing.limits = self._limits_on(need.lane, now)
        if need.unused_slots:
            standing.add_slots(-need.unused_slots)
        for limit in standing.limits:
            # After a later grant, taking them back would let two requests start too close together.
            if limit.pace and need.grant_number == limit.last_grant:
                limit.pace.give_back(need.unused_starts)
        if need.wanted:
            standing.wanted, standing.party.weight = need.wanted, weight
            standing.told = None
            self._waiting.add(standing.party, standing)
            self._askers.append(standing)
        elif not (standing.slots or standing.wanted) and len(self._standings) > _FEW_LANES:
            self._standings.pop(key).party.lanes -= 1

    def remove(self, member: Member) -> bool:
        """Whether the engine had any part in this host."""
        keys = [key for key in self._standings if key[0] == member]
        for key in keys:
            standing = self._standings.pop(key)
            standing.add_slots(-standing.slots)
            standing.party.lanes -= 1
            standing.wanted = 0
            self._waiting.remove(standing.party, standing)
        return bool(keys)

    # Serving

    def serve(self, now: float, grant_numbers: Iterator[int]) -> float:
        """Grant what can be. Gives the seconds until time alone changes something, or 0."""
        askers, self._askers = self._askers, []
        # Most hosts have one lane, and then there is nothing to share out.
        if (sole := self._waiting.sole_lane()) and not sole.obstacles(now):
            self._grant(sole, 0, next(grant_numbers), now)
        while self._waiting:
            unblocked = (each for each in self._candidates(now) if not each.obstacles(now))
            ready = list(islice(unblocked, _FEW_LANES))
            if not ready:
                return self._keep_waiting(askers, now)
            self._grant_to_some(ready, grant_numbers, now)
        self._out_of_slots = False
        if self._whole.slots_in_use:
            return 0
        # An account can be forgotten once a new one would allow no more.
        paces = [limit.pace for limit in (self._whole, *self._of_requests.values()) if limit.pace]
        for pace in paces:
            pace.available(now)
        return max([pace.seconds_until_full() for pace in paces], default=0)

    def _grant_to_some(self, ready: list[_Standing], numbers: Iterator[int], now: float) -> None:
        """A long list of ready lanes is costly to make, so it serves while its order holds."""
        while not (standing := self._next_of(ready)).obstacles(now):
            ready.remove(standing)
            self._grant(standing, len(ready), next(numbers), now)
            if standing.party.waiting or len(ready) < _FEW_LANES // 2:
                return

    def _candidates(self, now: float) -> Iterable[_Standing]:
        """While the whole host is at its limit, the first few can stand for all that wait."""
        whole = self._whole
        has_room = whole.free_starts(now) > 0 and whole.free_slots > 0
        return self._waiting if has_room else islice(self._waiting, _FEW_LANES)

    def _next_of(self, ready: list[_Standing]) -> _Standing:
        """Scarce slots are shared out by weight. For starts, the parties take turns."""
        if len(ready) == 1 or not self._out_of_slots:
            return ready[0]
        party = next_for_a_slot(list(dict.fromkeys(each.party for each in ready)))
        return next(each for each in ready if each.party is party)

    def _grant(self, standing: _Standing, rivals: int, number: int, now: float) -> None:
        free_starts = free_slots = PLENTY
        is_paced = one_start_each = False
        for limit in standing.limits:
            free_starts = min(free_starts, limit.free_starts(now))
            free_slots = min(free_slots, limit.free_slots)
            is_paced = is_paced or limit.pace is not None
            one_start_each = one_start_each or limit.counts_each_start
        slots = min(standing.wanted, max(1, min(free_slots, free_starts) // (rivals + 1)))
        self._waiting.remove(standing.party, standing, starts=slots)
        # Lanes that still wait for another limit count too, once they have caused a recall.
        # They would otherwise recall each grant before the engine could use it.
        contended = rivals > 0 or (standing.knows_of_others and bool(self._waiting))
        starts = slots if contended or one_start_each else free_starts
        for limit in standing.limits if is_paced else ():
            if limit.pace:
                limit.pace.take(starts)
                limit.last_grant = number
        standing.add_slots(slots)
        standing.wanted, standing.knows_of_others = 0, contended
        renewable = not (is_paced or contended or one_start_each)
        seconds = _LONG_LEASE if renewable else BURST_SECONDS
        standing.member(Grant(standing.lane, number, slots, starts, seconds, contended, renewable))

    def _keep_waiting(self, askers: list[_Standing], now: float) -> float:
        """Tell the lanes why, and call in the slots that they lack. Gives when to look again."""
        delay = math.inf
        lacking: dict[Limit, list[_Standing]] = {}
        for standing in self._candidates(now):
            obstacles = standing.obstacles(now)
            self._explain(standing, obstacles, now)
            full = [limit for limit in obstacles if limit.free_slots <= 0]
            for limit in full:
                if limit.closed_until <= now:
                    lacking.setdefault(limit, []).append(standing)
            if not full:
                delay = min(delay, max(limit.seconds_until_start(now) for limit in obstacles))
            delay = min(delay, *(limit.review_at - now for limit in obstacles))
        self._out_of_slots = bool(lacking)
        for holder in self._standings.values() if lacking else ():
            if holder.slots and not holder.knows_of_others:
                rivals = (each for limit in holder.limits for each in lacking.get(limit, ()))
                if any(rival is not holder for rival in rivals):
                    holder.knows_of_others = True
                    holder.member(Recall(holder.lane, contended=True))
        # An engine keeps room for a transfer until it hears a word, so it must hear at once.
        for standing in askers:
            if standing.wanted and not standing.told:
                self._explain(standing, standing.obstacles(now), now)
        return max(delay, _SHORTEST_DELAY) if delay < math.inf else 0

    def _explain(self, standing: _Standing, obstacles: list[Limit], now: float) -> None:
        limit = max(obstacles, key=lambda each: each.seconds_until_start(now))
        cause, seconds = limit.cause(), limit.seconds_until_start(now)
        told = cause, round(now + seconds) if seconds > 1 else 0
        if not standing.told or standing.told[0] != cause or told[1] > standing.told[1]:
            standing.told = told
            is_learned = not isinstance(limit, SetLimit | CrawlDelay)
            standing.member(Wait(standing.lane, cause, seconds, is_learned))

    def recall_all(self) -> None:
        """A limit may have become tighter than the leases that are out."""
        for standing in self._standings.values():
            if standing.slots:
                standing.member(Recall(standing.lane, standing.knows_of_others))


def _set_limit(at_once: int, rate: float, now: float) -> Limit:
    return SetLimit(at_once, Pace(rate, now) if rate else None)
